"""A misfiled study in a real Orthanc, from the flag to its correction."""

import io

import pydicom
import pytest
from pydicom.uid import generate_uid

from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.types import Answer
from dejascan.service.reports.tables import write_reports
from dejascan.service.sweep import sweep_now
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, encoded
from support import assert_valid_sr, decide, groups, live_cases, table, texts


@pytest.mark.parametrize("keeps_uids", [True, False])
@pytest.mark.slow
def test_a_misfiled_study_of_three_contrasts(
    service, start_orthanc, workspace, real_data, tmp_path, keeps_uids
):
    def sweep():
        assert not sweep_now(here, (), silently, dry_run=False, any_hour=False)["main"].problems
        write_reports(here)
        return [
            (r["status"], r["task"], r["subject"], r["other_subject"], r["accession"])
            for r in table(here.folder, "worklist")
        ]

    orthanc, folder = start_orthanc(routes=False), real_data / "head" / "ljubljana_ms_long"
    for number, (patient, source) in enumerate(
        (("OWNER", "01_study1"), ("B", "01_study2"), ("B", "12_study1")), 1
    ):
        for contrast in ("T1W", "T2W", "FLAIR"):
            volume = read_volume(folder / f"ljlong{source}_{contrast}.nii.gz")
            study = {"StudyInstanceUID": f"1.2.{number}", "AccessionNumber": f"ACC{number}"}
            for instance in dicom_series(volume, patient, SeriesDescription=contrast, **study):
                orthanc.api("POST", "/instances", data=encoded(instance))
    service.configure(pacs_main=orthanc.by_dicomweb | {"reports": True, "baseline": False})
    here = Workspace(service.workspace, create=True)
    assert (sweep(), orthanc.reports()) == ([], [])
    ((topic, status, _),) = live_cases(here.folder)
    assert (topic, status) == ("misfiled_visit", "open")

    decide(here, 1, Answer.YES)
    assert sweep() == [("open", "move_study", "B", "OWNER", "ACC2")]
    (flag,) = orthanc.reports()
    assert (flag.StudyInstanceUID, flag.PatientID) == ("1.2.2", "B")
    assert "may not be this patient's" in texts(flag)["Finding"]
    assert not any(word in f"{flag}\n" for word in ("OWNER", "ACC1", "UI: 1.2.1\n"))
    flag.save_as(tmp_path / "sr")
    assert_valid_sr(tmp_path / "sr")

    (stray,) = orthanc.api(
        "POST", "/tools/find", json={"Level": "Study", "Query": {"AccessionNumber": "ACC2"}}
    ).json()
    files = [
        orthanc.api("GET", f"/instances/{one['ID']}/file").content
        for one in orthanc.api("GET", f"/studies/{stray}/instances").json()
    ]
    orthanc.api("DELETE", f"/studies/{stray}")
    for instance in (pydicom.dcmread(io.BytesIO(file)) for file in files):  # with its SR
        instance.PatientID, instance.PatientName = "OWNER", "Synthetic^OWNER"
        for name in (
            () if keeps_uids else ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
        ):
            instance[name].value = generate_uid(entropy_srcs=[instance[name].value])
        moved = orthanc.api("POST", "/instances", data=encoded(instance)).json()["ParentStudy"]
    assert sweep() == [("closed", "move_study", "B", "OWNER", "ACC2")]
    assert (live_cases(here.folder), groups(here)) == ([], [])
    (withdrawal,) = (r for r in orthanc.reports() if texts(r)["Finding"].startswith("Withdrawn"))
    now_in = orthanc.api("GET", f"/studies/{moved}").json()["MainDicomTags"]["StudyInstanceUID"]
    assert (withdrawal.StudyInstanceUID, withdrawal.PatientID) == (now_in, "OWNER")
    assert "disregard" not in str(texts(withdrawal)).lower()
    identities = {(row["subject"], row["identity"]) for row in table(here.folder, "visits")}
    assert identities == {("OWNER", "verified"), ("B", "no_reference")}

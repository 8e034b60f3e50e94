"""One contract of sweeping and delivering, for every kind of archive."""

import copy
import time

import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, evt

from archives import Azure, Dcm4chee, Dcmqrscp, RealOrthanc
from dejascan.adapters.network.dimse_client import DimsePacs
from dejascan.service.config.clients import connect
from dejascan.service.config.file import load_settings
from dejascan.service.sr import send as sending
from demo.series import dicom_series, encoded
from demo.servers import free_port, send, wait_for
from served import reported
from support import blob, flagged, table

ORTHANCS = ["orthanc dicomweb", "orthanc get", "orthanc move"]
MOCKS = ["dcm4chee", "azure"]
ALL = [*ORTHANCS, "dcmqrscp get", "dcmqrscp move", *MOCKS]


@pytest.fixture
def archive(request, service, start_orthanc, tmp_path):
    kind, _, way = request.param.partition(" ")
    made = {
        "orthanc": lambda: RealOrthanc(start_orthanc, way),
        "dcmqrscp": lambda: Dcmqrscp(tmp_path / "dcmqrscp", service.dicom_port, way),
        "dcm4chee": Dcm4chee,
        "azure": Azure,
    }[kind]()
    service.configure(pacs_main=made.settings | {"reports": True, "baseline": False})
    yield made
    made.close()


def on(kinds):
    return pytest.mark.parametrize("archive", kinds, indirect=True)


def scans(service):
    rows = table(service.workspace, "scans")
    return sorted((r["subject"], r["status"], r["shape"]) for r in rows if r["status"] != "skipped")


def odd(instance, sop_class):
    (made := copy.deepcopy(instance)).SOPClassUID, made.SOPInstanceUID = (
        sop_class,
        uid.generate_uid(),
    )
    del made.PixelData
    return made


@on(ALL)
def test_the_contract(archive, service, sweep):
    """Other alphabets, an odd object in a series, a series that grows, and each SR once."""
    names = {"Б-123": "Пример^Тест", "P2": "Żółć^Test"}
    one, two = (dicom_series(blob(1), key, PatientName=name) for key, name in names.items())
    growing = dicom_series(blob(2), "P3", StudyDate="")
    archive.add([*one[:6], odd(one[0], uid.RawDataStorage), *one[6:], *two, *growing[:6]])
    first = sweep()
    assert (first.studies, first.series, first.problems) == (3, 3, [])
    assert flagged(service.workspace) == [("exact", "P2", "Б-123")]
    archive.add(growing[6:])
    for fetched in (1, 0):
        again = sweep()
        assert (again.series, again.refiled, again.removed, again.problems) == (fetched, 0, 0, [])
    assert scans(service) == [(name, "checked", "28x26x12") for name in ("P2", "P3", "Б-123")]
    assert sorted((r.PatientID, r.PatientName) for r in archive.reports()) == sorted(names.items())


@on(ORTHANCS)
def test_private_classes_and_rare_syntaxes_stop_nothing(archive, service, sweep):
    series = dicom_series(blob(1), "A", SOPClassUID=uid.XRay3DAngiographicImageStorage)
    series[3].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    archive.add(
        [odd(series[0], "1.3.46.670589.11.0.0.12.2"), odd(series[0], "1.2.826.0.1.99"), *series]
    )
    assert sweep().problems == []
    assert scans(service) == [("A", "checked", "28x26x12")]


@on(ORTHANCS)
def test_a_correction_is_followed_under_the_images_own_letters(archive, service, sweep):
    archive.add(series := dicom_series(blob(1), "Б-1"))
    sweep()
    (before,) = table(service.workspace, "scans")
    (patient,) = archive.orthanc.api("GET", "/patients").json()
    archive.orthanc.api("DELETE", f"/patients/{patient}")
    for instance in series:
        instance.PatientID = "Б-2"
    archive.add(series)
    assert (sweep().refiled, sweep().refiled) == (1, 0)
    (after,) = table(service.workspace, "scans")
    assert (after["scan_id"], after["subject"], after["shape"]) == (
        before["scan_id"],
        "Б-2",
        "28x26x12",
    )


@on(["dcm4chee"])
def test_series_keep_their_own_ids_in_a_study_that_is_listed_under_one(archive, service, sweep):
    for seed, patient in enumerate("AB"):
        archive.add(dicom_series(blob(seed), patient, StudyInstanceUID="1.2"))
    assert [sweep().refiled for _ in range(3)] == [0] * 3
    assert [subject for subject, *_ in scans(service)] == ["A", "B"]


@on(MOCKS)
def test_a_short_series_is_compared_but_fails_until_it_is_whole(archive, service, sweep):
    archive.add(dicom_series(blob(1), "A"))
    for count, shape in ((1, ""), (6, "28x26x6")):
        archive.sends = lambda instances, count=count: instances[:count]
        assert sweep().problems == ["it sent fewer instances of a series than it holds"]
        assert scans(service) == [("A", "failed", shape)]
    assert "incomplete: 6 of" in table(service.workspace, "scans")[0]["reason"]
    archive.sends = lambda instances: instances[6:]
    assert sweep().problems == []
    assert scans(service) == [("A", "checked", "28x26x12")]


@on(["dcm4chee"])
def test_a_series_that_arrives_unusable_is_not_taken_for_fetched(archive, service, sweep):
    def nameless(instances):
        for instance in (sent := copy.deepcopy(instances)):
            instance.SeriesInstanceUID = ""
        return sent

    archive.add(dicom_series(blob(1), "A"))
    archive.sends = nameless
    assert sweep().failed == 1
    archive.sends = list
    assert (sweep().problems, scans(service)) == ([], [("A", "checked", "28x26x12")])


@on(MOCKS)
def test_every_study_is_listed(archive, sweep):
    for n in range(230):
        day = "20260105" if n < 205 else "" if n < 210 else f"20{n % 20:02}0101"
        when = {
            "StudyDate": day,
            "StudyTime": f"{n % 24:02}0000" if n % 9 else "",
            "Modality": "US",
        }
        archive.add(dicom_series(blob(0, (2, 2, 1)), f"P{n}", **when))
    outcome = sweep()
    assert (outcome.studies, outcome.problems) == (230, [])


@on(MOCKS)
def test_an_sr_whose_reply_was_lost_is_stored_once(archive, service, sweep):
    archive.add([*dicom_series(blob(1), "A"), *dicom_series(blob(1), "B")])
    archive.loses_replies = 2
    sweep()
    time.sleep(1.1)  # the pause after a first failure
    sweep()
    service.start()
    assert (len(archive.reports()), service.gauge("outbox")) == (2, 0)


@on(["dcm4chee"])
def test_no_sr_holds_up_another(archive, sweep, monkeypatch):
    archive.add([*dicom_series(blob(1), "A"), *dicom_series(blob(1), "B")])
    write = sending.write_sr
    monkeypatch.setattr(
        sending, "write_sr", lambda c: write(c) if c.study_tags["PatientID"] == "B" else 1 / 0
    )
    sweep()
    assert [report.PatientID for report in archive.reports()] == ["B"]


@on(["azure"])
def test_a_token_file_is_read_again(archive, tmp_path):
    settings = f'[pacs.main]\ndicomweb = "{archive.url}/rs"\ntoken = "file:{tmp_path}/token"'
    (tmp_path / "a.toml").write_text(settings)
    (tmp_path / "token").write_text("expired")
    pacs = connect(load_settings(tmp_path / "a.toml"), "main")
    (tmp_path / "token").write_text("t0\n")
    assert pacs.find("STUDY", {"PatientID": ""}) == []


def test_a_receiver_that_prefers_big_endian():
    entity, port, got = AE(), free_port(), []
    entity.add_supported_context(
        uid.MRImageStorage, [uid.ExplicitVRBigEndian, uid.ImplicitVRLittleEndian]
    )
    handlers = [(evt.EVT_C_STORE, lambda event: got.append(event.dataset.PatientID) or 0)]
    entity.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    try:
        DimsePacs("127.0.0.1", port, "IT", "US", 10).store(encoded(dicom_series(blob(1), "A")[0]))
    finally:
        entity.shutdown()
    assert got == ["A"]


def note_on(instances, title):
    note = odd(instances[0], uid.KeyObjectSelectionDocumentStorage)
    note.Modality, note.SeriesInstanceUID = "KO", uid.generate_uid()
    code, study, series = (pydicom.Dataset() for _ in range(3))
    code.CodeValue, code.CodingSchemeDesignator = title, "DCM"
    series.SeriesInstanceUID, series.ReferencedSOPSequence = instances[0].SeriesInstanceUID, []
    for instance in instances:
        series.ReferencedSOPSequence.append(item := pydicom.Dataset())
        item.ReferencedSOPInstanceUID = instance.SOPInstanceUID
    study.StudyInstanceUID, study.ReferencedSeriesSequence = note.StudyInstanceUID, [series]
    note.ConceptNameCodeSequence, note.CurrentRequestedProcedureEvidenceSequence = [code], [study]
    return note


@pytest.mark.slow
def test_orthanc_routes_odd_objects_and_rejection_notes(service, start_orthanc):
    orthanc = start_orthanc()
    service.configure(pacs_main=orthanc.by_dimse)
    service.start()
    a, b, c = (dicom_series(blob(seed), name) for name, seed in zip("ABC", (1, 1, 2), strict=True))
    for instance in (odd(a[0], "1.3.46.670589.11.0.0.12.1"), *a, *b, *c):
        orthanc.api("POST", "/instances", data=encoded(instance))
    wait_for(lambda: service.gauge('scans{status="checked"}') == 3 and service.gauge("open_cases"))
    assert send([note_on(a, "113037")], service.dicom_port, "STRANGER") == [0]
    for note in (note_on(a, "113000"), note_on(b, "113038"), note_on(c[:2], "113001")):
        orthanc.api("POST", "/instances", data=encoded(note))
    left = [("A", "checked", "28x26x12"), ("C", "checked", "28x26x10")]
    wait_for(lambda: reported(service) and scans(service) == left)
    assert flagged(service.workspace) == []

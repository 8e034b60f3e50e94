"""The service as a process, with real Orthanc and DCMTK."""

import pytest

from dejascan.adapters.dicom.sr import SERIES_DESCRIPTION
from demo.series import dicom_series
from demo.servers import send, wait_for
from served import settled
from support import assert_valid_sr, blob, dejascan, head, texts


@pytest.mark.parametrize("way", ["by_dicomweb", "by_dimse"])
def test_one_person_under_two_ids_gets_one_sr_each(service, start_orthanc, tmp_path, way):
    orthanc = start_orthanc()
    service.configure(pacs_main=getattr(orthanc, way) | {"reports": True})
    service.start()
    people = {"ALPHA": head(1), "STRANGER1": head(2), "BRAVO": head(1, 1), "STRANGER2": head(3)}
    studies = {
        name: dicom_series(
            volume, name, AccessionNumber=f"ACC{name}", SeriesDescription=f"T1 of {name}"
        )
        for name, volume in people.items()
    }
    for instances in studies.values():
        send(instances, orthanc.dicom_port)
    wait_for(lambda: len(orthanc.reports()) == 2)

    for instances in studies.values():
        send(instances, orthanc.dicom_port)
        assert set(send(instances, service.dicom_port)) == {0}
    settled(service, 4)
    assert service.stop() == 0
    service.start()
    assert send(orthanc.reports(), service.dicom_port) == [0, 0]
    settled(service, 4)
    assert service.gauge("scans") == 4
    assert service.gauge("reports_today") == 2

    reports = {report.PatientID: report for report in orthanc.reports()}
    assert (len(orthanc.reports()), set(reports)) == (2, {"ALPHA", "BRAVO"})
    assert orthanc.api("GET", "/statistics").json()["CountStudies"] == 4
    for own, other in (("ALPHA", "BRAVO"), ("BRAVO", "ALPHA")):
        report = reports[own]
        report.save_as(tmp_path / "sr")
        assert_valid_sr(tmp_path / "sr")
        assert (report.StudyInstanceUID, report.SeriesDescription) == (
            studies[own][0].StudyInstanceUID,
            SERIES_DESCRIPTION,
        )
        named = {e.value for e in report.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
        assert named == {instance.SOPInstanceUID for instance in studies[own]}
        assert "same person" in texts(report)["Finding"]
        assert "Nobody has reviewed" in texts(report)["Review"]
        assert texts(report)["Link"].endswith(f":{service.web_port}/cases/1")
        first, content = studies[other][0], (tmp_path / "sr").read_bytes()
        theirs = [
            other,
            first.StudyInstanceUID,
            first.SeriesInstanceUID,
            *(i.SOPInstanceUID for i in studies[other]),
        ]
        assert not [word for word in theirs if word.encode() in content]
    assert (
        "ALPHA" not in service.log.read_text() + service.session.get(f"{service.url}/metrics").text
    )


@pytest.mark.slow
def test_the_outbox_waits_for_a_pacs_that_is_down(service, receiver):
    receiver.stop()
    service.configure(pacs_qa=receiver.by_dimse | {"reports": True})
    service.start()
    for patient in "AB":
        send(dicom_series(blob(1), patient), service.dicom_port)
    wait_for(lambda: "cannot be reached" in service.log.read_text())
    service.stop()
    assert "2 in the outbox" in dejascan("status", "-w", service.workspace).stdout
    service.start()
    receiver.start()
    settled(service, 2)
    assert sorted(report.PatientID for report in receiver.received) == ["A", "B"]

"""The service as a process, with real Orthanc and DCMTK."""

import errno
import os
import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest
import requests
from dicomweb_client import DICOMwebClient

from dejascan.adapters.sr import SERIES_DESCRIPTION
from demo.series import dicom_series, encoded, save_series
from demo.servers import send, wait_for
from support import (
    assert_valid_sr,
    blob,
    changed,
    dejascan,
    flagged,
    head,
    manifest,
    program,
    run,
    table,
    texts,
)

TOKEN = {"Authorization": "Bearer secret-token"}


def settled(service, checked):
    """Waits until so many scans are checked, then for a report that is still to come."""
    wait_for(
        lambda: service.gauge('scans{status="checked"}') == checked and not service.gauge("backlog")
    )
    time.sleep(1.5)
    wait_for(lambda: not service.gauge("outbox"))


def reported(service):
    dejascan("report", "-w", service.workspace)
    return service.workspace


def stow(service, parts, headers=TOKEN, path="", cut=None):
    body = b"".join(
        b"--b\r\nContent-Type: application/dicom\r\n\r\n" + part + b"\r\n" for part in parts
    )
    kind = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
    return service.session.post(
        f"{service.url}/dicom-web/studies{path}", (body + b"--b--")[:cut], headers=headers | kind
    )


@pytest.fixture
def stow_token(monkeypatch):
    monkeypatch.setenv("DEJASCAN_WEB__STOW_TOKENS__ROUTER", "secret-token")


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


def test_a_series_in_halves_from_ten_senders_and_across_a_kill(service):
    service.start()
    studies = [dicom_series(blob(n), f"../../{n}", SeriesInstanceUID=f"1.{n}") for n in range(10)]
    with ThreadPoolExecutor(10) as senders:
        assert (
            list(senders.map(lambda s: set(send(s[:4], service.dicom_port)), studies)) == [{0}] * 10
        )
    settled(service, 10)
    before = {row["subject"]: row["scan_id"] for row in table(reported(service), "scans")}
    for study in studies:
        send(study[4:8], service.dicom_port)
    os.killpg(service.process.pid, signal.SIGKILL)
    service.process.wait()
    service.start()
    for study in studies:
        send(study[8:], service.dicom_port)
    settled(service, 10)
    rows = table(reported(service), "scans")
    assert {row["subject"]: row["scan_id"] for row in rows} == before
    assert {row["shape"] for row in rows} == {"28x26x12"}


def test_dcmtk_sends_every_encoding_and_audit_works_meanwhile(service, real_data, tmp_path):
    service.start()
    place = ["127.0.0.1", service.dicom_port]
    run(program("echoscu", "dcmtk"), *place)
    for number, file in enumerate(sorted((real_data / "dicom" / "transfer_syntaxes").iterdir())):
        instance = pydicom.dcmread(file)
        instance.PatientID = str(number)
        instance.save_as(tmp_path / "instance")
        run(program("dcmsend", "dcmtk"), *place, "--decompress-never", tmp_path / "instance")
    settled(service, 9)
    dejascan(
        "audit",
        manifest(tmp_path, [("d", "A", blob(1)), ("d", "B", blob(1))]),
        "-w",
        service.workspace,
    )
    assert [kind for kind, *_ in flagged(service.workspace)] == ["exact"] * (36 + 1)
    spooled = {
        pydicom.dcmread(f).file_meta.TransferSyntaxUID
        for f in service.workspace.glob("spool/series/*/*/*.dcm")
    }
    assert sum(syntax.is_compressed for syntax in spooled) == 4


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


def test_refusals(service, stow_token):
    service.configure(dicom={"allow_ae_titles": ["SCANNER"]}, storage={"least_free_gb": 1e9})
    service.start()
    instance, nameless = dicom_series(blob(1), "A")[:2]
    del nameless.SeriesInstanceUID
    assert send([instance, nameless], service.dicom_port) == [0xA700, 0xC000]
    assert send([instance], service.dicom_port, "OTHER") == [None]
    assert stow(service, [encoded(instance)]).status_code == 503
    for port in (service.dicom_port, service.web_port):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.2", port)) == errno.ECONNREFUSED
    second = run(*service.command("serve"), check=False)
    assert (second.returncode, "served already" in second.stderr) == (2, True)
    assert not list(service.workspace.glob("spool/**/*.dcm"))


def test_stow(service, stow_token):
    service.start()
    instances = dicom_series(blob(1), "A")
    parts = [encoded(instance) for instance in instances]
    assert (
        stow(service, parts, {}).status_code
        == stow(service, parts, {"Authorization": "Bearer x"}).status_code
        == 401
    )
    assert stow(service, parts[:1], cut=-200).status_code == 400
    assert stow(service, parts[:1], path="/1.2.3").status_code == 409
    assert not list(service.workspace.glob("spool/**/*.dcm"))
    assert stow(service, [parts[0], b"not DICOM"]).status_code == 202
    reply = DICOMwebClient(f"{service.url}/dicom-web", headers=TOKEN).store_instances(instances)
    assert [item.ReferencedSOPInstanceUID for item in reply.ReferencedSOPSequence] == [
        i.SOPInstanceUID for i in instances
    ]
    send(instances, service.dicom_port)
    send(dicom_series(blob(1), "B"), service.dicom_port)
    settled(service, 2)
    assert flagged(reported(service)) == [("exact", "A", "B")]


def test_tls_on_both_ports_with_client_certificates(service, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    run(
        program("openssl", "openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        "-subj",
        "/CN=localhost",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    )
    (both := tmp_path / "both.pem").write_text(certificate.read_text() + key.read_text())
    itself = {
        "ae_title": "DEJASCAN",
        "host": "127.0.0.1",
        "port": service.dicom_port,
        "tls": True,
        "authority": certificate,
    }
    service.configure(
        dicom={"certificate": both, "client_authority": certificate},
        web={"certificate": certificate, "private_key": key},
        pacs_known=itself | {"client_certificate": both},
        pacs_unknown=itself | {"timeout_seconds": 2},
    )
    service.start(wait=False)
    wait_for(lambda: "Measuring" in service.log.read_text())
    assert service.session.get(
        f"https://127.0.0.1:{service.web_port}/health", verify=str(certificate)
    ).ok
    with pytest.raises(requests.ConnectionError):
        service.session.get(f"{service.url}/health")
    place = ["127.0.0.1", service.dicom_port]
    run(program("echoscu", "dcmtk"), "+tls", key, certificate, "+cf", certificate, *place)
    assert run(program("echoscu", "dcmtk"), *place, check=False).returncode
    seen = run(*service.command("doctor"), check=False)
    assert [line.split(":")[0] for line in seen.stdout.splitlines() if line.startswith("FAIL")] == [
        "FAIL  pacs.unknown"
    ]


def children(process):
    """By what they run. They are this test's own grandchildren."""
    ids = [
        n
        for task in Path(f"/proc/{process.pid}/task").iterdir()
        for n in (task / "children").read_text().split()
    ]
    return {int(n): Path(f"/proc/{n}/cmdline").read_text() for n in ids}


def test_the_listener_has_no_torch_and_is_revived(service):
    service.start()
    (listener,) = (n for n, command in children(service.process).items() if "spawn_main" in command)
    send(dicom_series(blob(1), "A"), service.dicom_port)
    settled(service, 1)
    for process in (listener, service.process.pid):
        assert "libtorch" not in Path(f"/proc/{process}/maps").read_text()
    os.kill(listener, signal.SIGKILL)
    wait_for(lambda: send(dicom_series(blob(2), "B")[:1], service.dicom_port) == [0])


@pytest.mark.parametrize("rounds", [3, pytest.param(50, marks=pytest.mark.long)])
def test_kills_at_random_moments_lose_nothing(service, start_orthanc, tmp_path, rounds):
    """Patients 2n and 2n+1 share a scan. DCMTK sends an instance until it is acknowledged."""
    orthanc, rng = start_orthanc(routes=False), random.Random(rounds)
    service.configure(
        dicom={"quiet_seconds": 0.3},
        check={"every_seconds": 0.3},
        pacs_main=orthanc.by_dicomweb | {"reports": True},
    )
    unsent = []

    def sending():
        words = [program("storescu", "dcmtk"), "-v", "127.0.0.1", str(service.dicom_port), *unsent]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def note_acknowledged(sender):
        del unsent[: sender.communicate(timeout=120)[0].count("Received Store Response (Success)")]

    for number in range(rounds):
        body = blob(number, (40, 40, 30))
        for patient, volume in (
            (2 * number, body),
            (2 * number + 1, changed(body, body.voxels[number % 2 * 3 :])),
        ):
            folder = save_series(
                dicom_series(volume, f"P{patient}"), tmp_path / "send" / str(patient)
            )
            unsent += sorted(folder.iterdir())
        service.start()
        sender = sending()
        time.sleep(rng.choice([rng.uniform(0, 0.5), rng.uniform(0.5, 6)]))
        for worker in (
            n
            for n, command in children(service.process).items()
            if "workers" in command and number % 3 == 1
        ):
            os.kill(worker, signal.SIGKILL)
            time.sleep(rng.uniform(0, 2))
        os.killpg(service.process.pid, signal.SIGKILL)
        service.process.wait()
        note_acknowledged(sender)
    service.start()
    if unsent:
        note_acknowledged(sending())
    assert not unsent
    settled(service, 2 * rounds)
    assert {row["shape"][-3:] for row in table(reported(service), "scans")} == {"x30"}
    expected = [
        ("copy" if n % 2 else "exact", *sorted([f"P{2 * n}", f"P{2 * n + 1}"]))
        for n in range(rounds)
    ]
    assert flagged(service.workspace) == sorted(expected)
    assert sorted(report.PatientID for report in orthanc.reports()) == sorted(
        f"P{n}" for n in range(2 * rounds)
    )


@pytest.mark.long
def test_a_full_disk_refuses_and_then_recovers(service, receiver):
    mounting = run(
        "mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", service.workspace, check=False
    )
    if mounting.returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    try:
        service.configure(
            storage={"least_free_gb": 0}, pacs_qa=receiver.by_dimse | {"reports": True}
        )
        service.start()
        first, second = (dicom_series(blob(1, (128, 128, 20)), patient) for patient in "AB")
        assert set(send(first, service.dicom_port)) == {0}
        with suppress(OSError):
            (service.workspace / "filler").write_bytes(bytes(20 << 20))
        assert set(send(second, service.dicom_port)) == {0xA700}
        wait_for(lambda: service.session.get(f"{service.url}/health").status_code == 503)
        (service.workspace / "filler").unlink()
        assert set(send(second, service.dicom_port)) == {0}
        settled(service, 2)
        assert sorted(report.PatientID for report in receiver.received) == ["A", "B"]
        assert service.session.get(f"{service.url}/health").ok
    finally:
        service.stop()
        run("umount", "--lazy", service.workspace)


@pytest.mark.long
def test_a_500_mb_object_by_both_doors(service, stow_token):
    service.start()
    instance = dicom_series(
        changed(blob(1), np.zeros((512, 512, 1))),
        "A",
        SOPClassUID=pydicom.uid.EnhancedMRImageStorage,
    )[0]
    instance.NumberOfFrames, instance.PerFrameFunctionalGroupsSequence = 1000, []
    for number in range(1000):
        groups, plane = pydicom.Dataset(), pydicom.Dataset()
        plane.ImagePositionPatient = [0, 0, number]
        groups.PlanePositionSequence = [plane]
        instance.PerFrameFunctionalGroupsSequence.append(groups)
    instance.PixelData = (
        np.random.default_rng(0).integers(0, 999, 512 * 512 * 1000, "<i2").tobytes()
    )
    assert send([instance], service.dicom_port) == [0]
    instance.PatientID = "B"
    assert stow(service, [encoded(instance)]).status_code == 200
    settled(service, 2)
    assert flagged(reported(service)) == [("exact", "A", "B")]

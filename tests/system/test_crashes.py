"""The service survives kills and a full disk."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from demo.series import dicom_series, save_series
from demo.servers import send, wait_for
from served import reported, settled
from support import blob, changed, flagged, program, run, table


@pytest.mark.slow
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
@pytest.mark.slow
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
            if "compute.processes" in command and number % 3 == 1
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

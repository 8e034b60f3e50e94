"""Durable receiving beside Orthanc, with the same senders, and the time from scan to SR."""

import os
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from demo.series import dicom_series, encoded, save_series
from demo.servers import Dejascan, Orthanc, send, wait_for

from .common import print_table, run, scanner_sized_head, seconds, system_program

ROUNDS = 7


def main(scratch: Path) -> None:
    os.environ |= {"DEJASCAN_WEB__STOW_TOKENS__BENCH": "bench", "TCP_NODELAY": "1"}
    service, head = Dejascan(scratch / "workspace"), scanner_sized_head(0)
    orthanc = Orthanc(scratch / "orthanc", service.dicom_port, routes=False)
    service.configure(dicom={"quiet_seconds": 3600})
    service.session.headers["Authorization"] = "Bearer bench"
    rates: dict[tuple[str, object], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        for server in (orthanc, service):
            server.start()
            stack.callback(server.stop)
        time.sleep(5)  # the service's first worker is still loading
        for number in range(ROUNDS):
            one, *four = (
                save_series(dicom_series(head, "P"), scratch / f"{number} {n}") for n in range(5)
            )
            parts = (
                b"--b\r\nContent-Type: application/dicom\r\n\r\n%s\r\n" % encoded(i)
                for i in dicom_series(head, "P")
            )
            body = b"".join(parts) + b"--b--"
            os.sync()
            for server in (orthanc, service):
                rates["C-STORE", server].append(176 / _store(server, [one]))
                rates["C-STORE, four senders", server].append(4 * 176 / _store(server, four))
                rates["STOW-RS", server].append(176 / _stow(server, body))
        rows = [
            [way, *(statistics.median(rates[way, s]) for s in (service, orthanc))]
            for way in ("C-STORE", "C-STORE, four senders", "STOW-RS")
        ]
        print_table(
            ("Instances a second", "dejascan", "Orthanc"),
            ([way, round(a), round(b)] for way, a, b in rows),
        )

        service.stop()
        service = Dejascan(scratch / "second")
        service.configure(pacs_main=orthanc.by_dicomweb | {"reports": True})
        service.start()
        stack.callback(service.stop)
        send(dicom_series(head, "A"), service.dicom_port)
        wait_for(lambda: service.gauge('scans{status="checked"}'))
        head.voxels[:] = head.voxels[::-1]
        send(dicom_series(head, "B"), service.dicom_port)
        waited = seconds(lambda: wait_for(lambda: len(orthanc.reports()) == 2))
        print(f"From a mirrored copy's last instance to both SRs in Orthanc: {waited:.1f} s,")
        print("with a quiet period of 1 s and a check every 1 s.")


def _store(server: Dejascan | Orthanc, folders: list[Path]) -> float:
    """Sends each folder by a sender of its own, all at once."""
    store = partial(run, system_program("storescu"), "+sd", "127.0.0.1", server.dicom_port)
    with ThreadPoolExecutor(len(folders)) as senders:
        return seconds(lambda: list(senders.map(store, folders)))


def _stow(server: Dejascan | Orthanc, body: bytes) -> float:
    headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
    url = f"{server.url}/dicom-web/studies"
    return seconds(lambda: server.session.post(url, body, headers=headers).raise_for_status())

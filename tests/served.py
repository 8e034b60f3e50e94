"""What the tests of a running service share."""

import time

from demo.servers import wait_for
from support import dejascan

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

"""What the tests of a running service share."""

from dejascan.service.pipeline import is_settled
from dejascan.service.sr.plan import plan_reports
from dejascan.service.workspace import Workspace
from demo.servers import wait_for
from support import dejascan

TOKEN = {"Authorization": "Bearer secret-token"}


def settled(service, checked):
    """Waits until so many scans are checked, and every SR that they call for is sent."""
    wait_for(
        lambda: service.gauge('scans{status="checked"}') == checked and not service.gauge("backlog")
    )
    here = Workspace(service.workspace)
    with here.db() as db:
        wait_for(lambda: db.rollback() or is_settled(db))
    with here.step():  # whether or not the service has come to it yet
        plan_reports(here)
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

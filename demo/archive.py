"""A made-up archive with one of each mistake in it, and the service that checks it."""

import secrets
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid

from dejascan.models.volume import Volume

from .chests import synthetic_chest
from .heads import synthetic_head, synthetic_t2
from .series import dicom_series
from .servers import Dejascan, Orthanc, Receiver, orthanc_program, send, wait_for

USER = "demo"
REPORTS = 6  # for both records of three cases; that of the misfiled study waits for a Yes
_T2 = {"SeriesDescription": "synthetic T2"}
_CT = {"SeriesDescription": "synthetic CT", "Modality": "CT", "SOPClassUID": uid.CTImageStorage}


@dataclass(frozen=True)
class Demo:
    service: Dejascan
    reports: list[Dataset]
    password: str


def studies() -> Iterator[tuple[str, str, Volume, dict]]:
    """Each study's patient ID, what it is, its scan, and further attributes."""
    copied = synthetic_head(2)
    mirrored = Volume(copied.voxels[::-1, 6:, 10:], copied.spacing)
    yield "DEMO-01", "a T1 head scan", synthetic_head(1), {}
    yield "DEMO-02", "a T1 head scan", copied, {}
    yield "DEMO-03", "a chest CT", synthetic_chest(3), _CT
    yield "DEMO-04", "a T1 head scan", synthetic_head(4), {}
    yield "DEMO-04", "a second visit", synthetic_head(4, 1), {}
    yield "DEMO-05", "a T1 head scan", synthetic_head(5), {}
    yield "DEMO-06", "a chest CT", synthetic_chest(6), _CT
    yield "DEMO-07", "the person of DEMO-01, now in a T2", synthetic_t2(1, 1), _T2
    yield "DEMO-08", "the scan of DEMO-02, mirrored and cropped", mirrored, {}
    yield "DEMO-09", "the person of DEMO-03, in another CT", synthetic_chest(3, 1), _CT
    yield "DEMO-04", "a study of DEMO-05, filed under the wrong ID", synthetic_head(5, 1), {}


@contextmanager
def checked_archive(say: Callable[[str], object]) -> Iterator[Demo]:
    """Starts a PACS and the service, sends the studies, and waits for their SRs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dejascan-demo-")))
        service = Dejascan(folder / "workspace")
        pacs: Orthanc | Receiver
        if orthanc_program():
            say("Studies go to Orthanc, which routes them to dejascan and takes its SRs.")
            pacs = Orthanc(folder / "orthanc", service.dicom_port)
            connection, port = pacs.by_dicomweb, pacs.dicom_port
        else:
            say("Orthanc is not installed. Studies go straight to dejascan, and SRs to a stand-in.")
            pacs = Receiver()
            connection, port = pacs.by_dimse, service.dicom_port
        service.configure(pacs_main=connection | {"reports": True})
        for server in (pacs, service):
            stack.callback(server.stop)
            server.start()
        for number, (patient, what, volume, attributes) in enumerate(studies(), 1):
            order = {"StudyDate": f"2026{number:02}05", "AccessionNumber": f"A{number:04}"}
            send(dicom_series(volume, patient, **order | attributes), port)
            say(f"  Sent {patient}: {what}")
        password = secrets.token_urlsafe(9)
        adding = service.command("user", "add", USER, "--reviewer", "*")
        subprocess.run(adding, input=password, text=True, check=True, capture_output=True)
        wait_for(lambda: service.gauge('scans{status="checked"}') == number, 300)
        wait_for(lambda: len(pacs.reports()) >= REPORTS)
        yield Demo(service, pacs.reports(), password)

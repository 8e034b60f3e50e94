"""Sends a made-up archive with planted duplicates over DICOM, and shows the SRs that come back."""

import secrets
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path

from dejascan.models.volume import Volume

from .heads import synthetic_head
from .series import dicom_series
from .servers import Dejascan, Orthanc, Receiver, orthanc_program, send, wait_for

PLANTED = 3  # cases between two records, each of which gets an SR


def archive() -> list[tuple[str, str, Volume]]:
    copied = synthetic_head(3)
    return [
        ("DEMO-01", "", synthetic_head(1)),
        ("DEMO-02", "", synthetic_head(2)),
        ("DEMO-03", "", copied),
        ("DEMO-04", "", synthetic_head(4)),
        ("DEMO-05", "", synthetic_head(5)),
        ("DEMO-06", "the same scan as DEMO-01", synthetic_head(1)),
        ("DEMO-07", "the person of DEMO-02, scanned again", synthetic_head(2, visit=1)),
        (
            "DEMO-08",
            "DEMO-03, mirrored and cropped",
            Volume(copied.voxels[::-1, 6:, 10:], copied.spacing),
        ),
        ("DEMO-04", "someone else under this ID; its SR waits for review", synthetic_head(6)),
    ]


def main() -> None:
    print("The heads in this demo are synthetic: an average head with random folds.\n")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dejascan-demo-")))
        service = Dejascan(folder / "workspace")
        pacs: Orthanc | Receiver
        if orthanc_program():
            print("Studies go to Orthanc, which routes them to dejascan and takes its SRs.")
            pacs = Orthanc(folder / "orthanc", service.dicom_port)
            connection, port = pacs.by_dicomweb, pacs.dicom_port
        else:
            print(
                "Orthanc is not installed. Studies go straight to dejascan, and SRs to a stand-in."
            )
            pacs = Receiver()
            connection, port = pacs.by_dimse, service.dicom_port
        service.configure(pacs_main=connection | {"reports": True})
        for server in (pacs, service):
            stack.callback(server.stop)
            server.start()
        scans = archive()
        for patient, planted, volume in scans:
            send(dicom_series(volume, patient), port)
            print(f"  sent {patient}  {planted}")
        wait_for(lambda: service.gauge('scans{status="checked"}') == len(scans), 300)
        wait_for(lambda: len(pacs.reports()) >= 2 * PLANTED)
        for report in sorted(pacs.reports(), key=lambda report: report.PatientID):
            print(f"\nSR for {report.PatientID}")
            for item in (item for item in report.ContentSequence if "TextValue" in item):
                name = f"  {item.ConceptNameCodeSequence[0].CodeMeaning:13}"
                print(
                    textwrap.fill(
                        item.TextValue, 100, initial_indent=name, subsequent_indent=" " * 15
                    )
                )
        if sys.stdin.isatty():
            password = secrets.token_urlsafe(9)
            adding = service.command("user", "add", "demo", "--reviewer", "*")
            subprocess.run(adding, input=password, text=True, check=True, capture_output=True)
            input(f"\nReview at {service.url} as demo, password {password}\nEnter ends the demo. ")


if __name__ == "__main__":
    main()

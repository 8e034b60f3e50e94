"""Sends a made-up archive over DICOM, and shows the cases and SRs that come of it."""

import csv
import subprocess
import sys
import textwrap
from collections import defaultdict

from pydicom import Dataset

from dejascan.models.types import Topic
from dejascan.service.cases.wording import TITLES

from .archive import USER, checked_archive
from .servers import Dejascan


def main() -> None:
    print("The scans in this demo are synthetic, and show nobody.\n")
    with checked_archive(print) as demo:
        for report in sorted(demo.reports, key=lambda report: report.PatientID):
            _show_report(report)
        _show_cases(demo.service)
        print("The SR of a misfiled study waits until a reviewer says Yes.")
        if sys.stdin.isatty():
            print(f"\nReview the cases at {demo.service.url}")
            print(f"Log in as {USER}, with the password {demo.password}")
            input("Press Enter to end the demo. ")


def _show_report(report: Dataset) -> None:
    print(f"\nSR for {report.PatientID}")
    for item in (item for item in report.ContentSequence if "TextValue" in item):
        name = f"  {item.ConceptNameCodeSequence[0].CodeMeaning:13}"
        print(textwrap.fill(item.TextValue, 100, initial_indent=name, subsequent_indent=" " * 15))


def _show_cases(service: Dejascan) -> None:
    subprocess.run(service.command("report"), check=True, capture_output=True)
    subjects = defaultdict(list)
    with (service.workspace / "report" / "cases.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            subjects[row["case"], Topic(row["topic"])].append(row["subject"])
    print()
    for (number, topic), own in subjects.items():
        print(f"Case {number}: {TITLES[topic]} ({', '.join(sorted(own))})")


if __name__ == "__main__":
    main()

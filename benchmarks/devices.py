"""One audit of gzipped 1 mm heads on the CPU, one on the GPU if there is one, and their flags.

`PEOPLE=2000 make bench ONLY=devices`. One person in fifty has a rescan, and one a mirrored copy.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from dejascan.adapters.compute.resources import cores
from dejascan.adapters.formats.nifti import Sidecar, write_nifti
from dejascan.models.volume import Volume
from dejascan.service.workers.device import find_device

from .common import DEJASCAN, print_table, read_rows, run, scanner_sized_head, seconds

PLANTED_EVERY = 50


def main(scratch: Path) -> None:
    best = find_device("auto")
    count = write_heads(scratch / "data", int(os.environ.get("PEOPLE", "50")), best)
    flags, rows = [], []
    for device in dict.fromkeys((best, "cpu")):
        audit = *DEJASCAN, "audit", scratch / "data", "-w", scratch / device
        spent = seconds(partial(run, *audit, env=os.environ | {"DEJASCAN_COMPUTE__DEVICE": device}))
        pairs = read_rows(scratch / device / "report" / "pairs.csv")
        flags.append({(p["kind"], *sorted((p["subject_a"], p["subject_b"]))) for p in pairs})
        rows.append([device, spent, count / spent, len(flags[-1])])
    print_table((f"{count:,} heads, on", "Seconds", "Heads a second", "Pairs"), rows)
    if len(flags) == 1:
        print("There is no GPU to compare with.")
    elif differing := flags[0] ^ flags[1]:
        raise SystemExit(f"Flagged on only one device: {sorted(differing)}")
    else:
        print("Both devices gave the same flags.")


def write_heads(folder: Path, people: int, device: str) -> int:
    """Returns the number of files."""
    with ThreadPoolExecutor(cores()) as threads:
        return sum(threads.map(partial(_write_person, folder, device), range(people)))


def _write_person(folder: Path, device: str, person: int) -> int:
    scans = {f"{person}": (head := scanner_sized_head(person, 0, device))}
    if person % PLANTED_EVERY == 0:
        scans[f"{person} rescanned"] = scanner_sized_head(person, 1, device)
    elif person % PLANTED_EVERY == 1:
        scans[f"{person} mirrored"] = Volume(head.voxels[::-1, 5:], head.spacing)
    for name, scan in scans.items():
        write_nifti(folder / f"{name}.nii.gz", scan.voxels, np.diag([*scan.spacing, 1]), Sidecar())
    return len(scans)

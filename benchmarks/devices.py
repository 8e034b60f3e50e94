"""One audit of generated heads on the CPU, and one on the GPU if there is one, and their flags."""

import os
from functools import partial
from pathlib import Path

from dejascan.models.volume import Volume
from dejascan.service.workers.measure import find_device
from demo.heads import synthetic_head

from .common import DEJASCAN, print_table, read_rows, run, save, seconds


def main(scratch: Path) -> None:
    (data := scratch / "data").mkdir()
    for person in range(people := int(os.environ.get("PEOPLE", "40"))):
        save(head := synthetic_head(person), data / f"{person}.nii.gz")
        if person % 4 == 0:
            save(synthetic_head(person, 1), data / f"{person} rescanned.nii.gz")
        elif person % 4 == 1:
            save(Volume(head.voxels[::-1, 5:], head.spacing), data / f"{person} mirrored.nii.gz")
    flags, rows = [], []
    for device in dict.fromkeys(("cpu", find_device("auto"))):
        settings = os.environ | {"DEJASCAN_COMPUTE__DEVICE": device}
        spent = seconds(
            partial(run, *DEJASCAN, "audit", data, "-w", scratch / device, env=settings)
        )
        pairs = read_rows(scratch / device / "report" / "pairs.csv")
        flags.append({(p["kind"], *sorted((p["subject_a"], p["subject_b"]))) for p in pairs})
        rows.append([device, spent, len(flags[-1])])
    print_table((f"{people} people, on", "Seconds", "Pairs"), rows)
    if len(flags) == 1:
        print("There is no GPU to compare with.")
    elif differing := flags[0] ^ flags[1]:
        raise SystemExit(f"Flagged on only one device: {sorted(differing)}")
    else:
        print("Both devices gave the same flags.")

"""Whole commands on 1 mm heads, beside the floor and, with antspyx, HAPPEN's steps."""

import hashlib
import importlib.util
import os
import sys
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from .common import DEJASCAN, print_table, run, scanner_sized_head, seconds

HEADS, UNCHANGED = 24, 10_000
# HAPPEN runs N4 twice, strips the skull and registers rigidly. This is one N4 and the registration.
_ANTS = """
import ants, sys
fixed, moving = map(ants.image_read, sys.argv[2:])
if sys.argv[1] == "Rigid":
    moving = ants.n4_bias_field_correction(moving)
ants.registration(fixed, moving, sys.argv[1])
"""


def main(scratch: Path) -> None:
    (data := scratch / "data").mkdir()
    for number in range(HEADS):
        head = scanner_sized_head(number)
        nib.save(
            nib.Nifti1Image(head.voxels.astype(np.int16), np.diag([*head.spacing, 1])),
            data / f"{number}.nii.gz",
        )
    files, out = sorted(data.iterdir()), scratch / "workspace"
    one_core = ("taskset", "-c", min(os.sched_getaffinity(0)))
    floor = seconds(
        lambda: [hashlib.sha256(np.asarray(nib.load(f).dataobj).T.copy()) for f in files]
    )
    rows = [
        ("Reading and hashing a head, one core", floor / HEADS),
        (
            "`audit`, a head, one core",
            seconds(lambda: run(*one_core, *DEJASCAN, "audit", data, "-w", out)) / HEADS,
        ),
        (
            "`audit`, a head, all cores",
            seconds(lambda: run(*DEJASCAN, "audit", data, "-w", scratch / "second")) / HEADS,
        ),
    ]
    ants = os.environ.get("ANTS_PYTHON") or (importlib.util.find_spec("ants") and sys.executable)
    for name, kind in (
        ("N4 and rigid registration", "Rigid"),
        ("`QuickRigid` alone", "QuickRigid"),
    ):
        if ants:
            rows.append(
                (
                    f"antspyx, {name}, one core",
                    seconds(partial(run, *one_core, ants, "-c", _ANTS, kind, *files[:2])),
                )
            )
    rows += [
        ("`--help`", seconds(lambda: run(*DEJASCAN, "--help"), 5)),
        ("`status`", seconds(lambda: run(*DEJASCAN, "status", "-w", out), 5)),
        (f"`audit` of {UNCHANGED:,} unchanged files", _again(scratch / "many")),
    ]
    print_table(("Work", "Seconds"), rows)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    print(f"Workspace: {size / HEADS / 1e6:.2f} MB a scan")


def _again(folder: Path) -> float:
    """The files are tiny, as a second run opens none of them."""
    (folder / "data").mkdir(parents=True)
    for number, voxels in enumerate(
        np.random.default_rng(0).random((UNCHANGED, 6, 6, 2), np.float32)
    ):
        nib.save(nib.Nifti1Image(voxels, np.eye(4)), folder / "data" / f"{number}.nii")
    audit = partial(run, *DEJASCAN, "audit", folder / "data", "-w", folder / "workspace")
    audit()
    return seconds(audit)

"""Whole commands on 1 mm heads, beside the floor and, with antspyx, HAPPEN's steps."""

import hashlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from dejascan.adapters.formats.patterns import Patterns
from dejascan.models.volume import Volume
from dejascan.service.audit import audit
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, save_series

from .common import DEJASCAN, print_table, read_rows, run, save, scanner_sized_head, seconds

HEADS, SERIES, SMALL = 100, 20, 2000
ONE_CORE = ("taskset", "-c", min(os.sched_getaffinity(0)))
# HAPPEN runs N4 twice, strips the skull and registers rigidly. This is one N4 and the registration.
_ANTS = """
import ants, sys
fixed, moving = map(ants.image_read, sys.argv[2:])
if sys.argv[1] == "Rigid":
    moving = ants.n4_bias_field_correction(moving)
ants.registration(fixed, moving, sys.argv[1])
"""

Rows = Iterator[tuple[str, float]]


def main(scratch: Path) -> None:
    (data := scratch / "data").mkdir()
    for number in range(HEADS):
        head = scanner_sized_head(number)
        image = nib.Nifti1Image(head.voxels.astype(np.int16), np.diag([*head.spacing, 1]))
        nib.save(image, data / f"{number}.nii.gz")
        if number < SERIES:
            save_series(dicom_series(head, str(number)), scratch / "dicom" / str(number))
    print_table(("Work", "Seconds"), [*_audits(scratch), *_ants(data), *_coordinator(scratch)])
    pairs = len(read_rows(scratch / "one" / "report" / "pairs.csv"))
    print(f"False flags among these {HEADS} strangers: {pairs}")
    size = sum(path.stat().st_size for path in (scratch / "one").rglob("*") if path.is_file())
    print(f"Workspace: {size / HEADS / 1e6:.2f} MB a scan")


def _audits(scratch: Path) -> Rows:
    def timed(*words: object, repeats: int = 1) -> float:
        return seconds(partial(run, *words), repeats)

    files, auditing = sorted((scratch / "data").iterdir()), (*DEJASCAN, "audit")
    floor = seconds(
        lambda: [hashlib.sha256(np.asarray(nib.load(f).dataobj).T.copy()) for f in files]
    )
    yield "Reading and hashing a head, one core", floor / HEADS
    for name, cores in (("one", ONE_CORE), ("all", ())):
        spent = timed(*cores, *auditing, scratch / "data", "-w", scratch / name)
        yield f"`audit` of {HEADS} heads, a head, cores: {name}", spent / HEADS
    spent = timed(*ONE_CORE, *auditing, scratch / "dicom", "-w", scratch / "series")
    yield f"`audit` of {SERIES} DICOM series, a series, one core", spent / SERIES
    yield "`audit` of one head", timed(*auditing, files[0], "-w", scratch / "single")
    yield "`--help`", timed(*DEJASCAN, "--help", repeats=5)
    for words in (["status"], ["explain", 0], ["split", scratch / "splits.csv"], ["report"]):
        yield f"`{words[0]}`", timed(*DEJASCAN, *words, "-w", scratch / "one", repeats=5)


def _ants(data: Path) -> Rows:
    python = os.environ.get("ANTS_PYTHON") or (importlib.util.find_spec("ants") and sys.executable)
    kinds = {"N4 and rigid registration": "Rigid", "`QuickRigid` alone": "QuickRigid"}
    for name, kind in kinds.items() if python else ():
        command = *ONE_CORE, python, "-c", _ANTS, kind, data / "0.nii.gz", data / "1.nii.gz"
        yield f"antspyx, {name}, one core", seconds(partial(run, *command))


def _coordinator(scratch: Path) -> Rows:
    """What workers cannot share out. The scans are tiny, as it never sees their voxels."""
    (folder := scratch / "small").mkdir()
    for number, voxels in enumerate(np.random.default_rng(0).random((SMALL, 8, 8, 8), np.float32)):
        save(Volume(voxels, np.ones(3)), folder / f"{number}.nii")
    start = time.process_time()
    audit(Workspace(scratch / "coordinated", create=True), [folder], Patterns(), silently)
    yield "The coordinator's own CPU, a scan", (time.process_time() - start) / SMALL

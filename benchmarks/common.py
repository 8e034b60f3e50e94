"""Inputs, clocks and tables that the benchmarks share."""

import csv
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch

from dejascan.models.imaging.grid import Grid
from dejascan.models.volume import Volume
from demo.heads import synthetic_head

DEJASCAN = (sys.executable, "-m", "dejascan.service")
SHAPE = (256, 256, 176)


def real_data() -> Path:
    folder = Path(os.environ.get("DEJASCAN_TEST_DATA", "")).absolute()
    if not (folder / "volumes.csv").exists():
        sys.exit("Set DEJASCAN_TEST_DATA to the folder of real volumes (docs/contributing.md).")
    return folder


def real_volumes(split: str) -> list[dict[str, str]]:
    """The rows of `volumes.csv`, with absolute paths."""
    folder = real_data()
    rows = read_rows(folder / "volumes.csv")
    return [row | {"path": str(folder / row["path"])} for row in rows if row["split"] == split]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def scanner_sized_head(person: int, visit: int = 0, device: str = "cpu") -> Volume:
    """256×256×176 at about 1 mm, with noise of its own, so that it compresses like a real one."""
    small = synthetic_head(person, visit, device)
    extent = small.spacing * small.voxels.shape
    large = Grid(torch.tensor(small.voxels.T, device=device), extent[::-1]).filtered(0, SHAPE[::-1])
    rng = torch.Generator(device).manual_seed(person * 100 + visit)
    noise = torch.randn(large.values.shape, generator=rng, device=device)
    voxels = large.values.add_(noise, alpha=6).abs_().round_().short()
    return Volume(voxels.cpu().numpy().T, extent / SHAPE)


def save(volume: Volume, path: Path) -> Path:
    nib.save(nib.Nifti1Image(volume.voxels, np.diag([*volume.spacing, 1])), path)
    return path


def system_program(name: str) -> str:
    """Not from this environment, where pynetdicom's scripts have DCMTK's names."""
    folders = [f for f in os.environ["PATH"].split(":") if Path(f) != Path(sys.executable).parent]
    return shutil.which(name, path=":".join(folders)) or sys.exit(f"Install {name}.")


def run(*words: object, **options: Any) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True, **options)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean CPU time, of this process and those that it waited for."""

    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = used()
    for _ in range(repeats):
        work()
    return (used() - start) / repeats


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for cells in rows:
        print(
            "|",
            " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
            "|",
            flush=True,
        )
    print()

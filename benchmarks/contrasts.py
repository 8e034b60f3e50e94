"""Verifying beside fingerprinting, where every record has four contrasts and a duplicate.

The heads are real clinical ones. Each duplicate is a simulated second visit, or a cropped copy.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
from psutil import Process

from dejascan.adapters.formats.patterns import Patterns
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.volume import Volume
from dejascan.service.audit import queue_paths
from dejascan.service.pipeline import Pipeline
from dejascan.service.store.pairs import load_pairs
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace

from .alterations import rescan
from .common import print_table, real_volumes, save

CONTRASTS = 4


def main(scratch: Path) -> None:
    os.environ["DEJASCAN_COMPUTE__WORKERS"] = "1"
    visits = defaultdict(list)
    for row in (*real_volumes("train"), *real_volumes("test")):
        visits[row["person"], row["session"]].append(Path(row["path"]))
    people = [paths for paths in visits.values() if len(paths) == CONTRASTS]
    rng = np.random.default_rng(0)
    duplicates = {
        "A second visit": lambda volume: rescan(volume, rng),
        "A cropped copy": lambda volume: Volume(volume.voxels[3:, 4:], volume.spacing),
    }
    rows = []
    for name, duplicate in duplicates.items():
        for person, paths in enumerate(people):
            for number, volume in enumerate(map(read_volume, paths)):
                for letter, own in (("a", volume), ("b", duplicate(volume))):
                    (folder := scratch / name / f"sub-{person}{letter}").mkdir(
                        parents=True, exist_ok=True
                    )
                    save(own, folder / f"{number}.nii.gz")
        rows.append([name, *_timed(scratch / name), len(people) * CONTRASTS**2])
    print_table(("CPU seconds", "Fingerprinting", "Checking", "Ratio", "Pairs found", "Of"), rows)


def _timed(folder: Path) -> tuple[float, float, float, int]:
    workspace = Workspace(folder.with_suffix(".workspace"), create=True)
    with closing(Pipeline(workspace)) as pipeline:
        pipeline.warm_up()
        queue_paths(workspace, pipeline, [folder], Patterns(), silently)
        fingerprinting, checking = map(_cpu_seconds, (pipeline.fingerprint, pipeline.check))
    with workspace.db() as db:
        pairs = sum(not pair.within_record for pair in load_pairs(db))
    return fingerprinting, checking, checking / fingerprinting, pairs


def _cpu_seconds(step: Callable[[], object]) -> float:
    """Of this process and its running worker."""

    def used() -> float:
        return sum(sum(p.cpu_times()[:2]) for p in (Process(), *Process().children()))

    start = used()
    step()
    return used() - start

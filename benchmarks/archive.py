"""A whole archive through `dejascan audit`: `SCANS=10000 make bench ONLY=archive`.

The planted matches are real: every alteration of the `test` split's heads and bodies, and its real
rescans. They are audited alone first, and then among generated strangers.
"""

import atexit
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import faiss
import numpy as np
import psutil
from sqlalchemy import delete, select

from dejascan.adapters.db.schema import ComparisonRow, DescriptorsRow, PairRow
from dejascan.adapters.formats.patterns import Patterns
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.adapters.search.keypoints import NEIGHBOURS
from dejascan.service import cli
from dejascan.service.audit import queue_paths
from dejascan.service.check import run as check_run
from dejascan.service.check.index import LiveIndex
from dejascan.service.pipeline import Pipeline
from dejascan.service.store.fingerprints import INDEXED_KEYPOINTS
from dejascan.service.store.pairs import load_pairs
from dejascan.service.store.scans import load_scans
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace
from demo.heads import synthetic_head

from . import alterations
from .common import DEJASCAN, print_table, real_volumes, run, save, seconds
from .generated_scans import link_files, stand_in_for_reading

NEW_SCANS = 5


def main(scratch: Path) -> None:
    prepare(scratch)
    for count in map(int, os.environ.get("SCANS", "10000 100000").split()):
        measure(scratch, count)


def audit_models(scratch: Path) -> Workspace:
    """Audits the heads that strangers are modelled on."""
    (scratch / "models").mkdir()
    for number, row in enumerate(real_volumes("train")):
        if row["use"] == "t1":
            shutil.copy(row["path"], scratch / "models" / f"{number}.nii.gz")
    run(*DEJASCAN, "audit", scratch / "models", "-w", scratch / "modelled")
    return Workspace(scratch / "modelled")


def prepare(scratch: Path) -> None:
    """Audits the models, and the planted matches alone."""
    audit_models(scratch)
    rows = [row for row in real_volumes("test") if row["use"] != "republished"]
    (scratch / "planted").mkdir()
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        lines = list(pool.map(partial(_plant, scratch / "planted"), range(len(rows)), rows))
    (scratch / "planted.csv").write_text("".join(["path,dataset,subject\n", *lines]))
    run(*DEJASCAN, "audit", scratch / "planted.csv", "-w", scratch / "alone")


def _plant(folder: Path, number: int, row: dict[str, str]) -> str:
    """Manifest lines. A scan's copies share a record, so that each makes one pair, with it."""
    kinds = {} if row["use"] == "rescan" else dict(alterations.ANY)
    kinds |= alterations.HEAD if (row["use"], row["skull"]) == ("t1", "yes") else {}
    kinds |= alterations.CT if row["contrast"] == "CT" else {}
    volume, rng = read_volume(Path(row["path"])), np.random.default_rng(number)
    lines = f"{row['path']},real,{number}\n"
    for label, alter in kinds.items():
        path = save(alter(volume, rng), folder / f"{number} {label}.nii")
        lines += f'"{path}",altered,{number}\n'
    return lines


def measure(scratch: Path, count: int) -> None:
    home = scratch / str(count)
    shutil.copytree(scratch / "alone", out := home / "workspace", copy_function=shutil.copy)
    workspace, modelled = Workspace(out), Workspace(scratch / "modelled")
    with workspace.db() as db, modelled.db() as other:
        planted, models = {(p.a.label, p.b.label) for p in load_pairs(db)}, load_scans(other)
        link_files(models, count - len(load_scans(db)), home / "data")
        db.execute(delete(PairRow))
        db.execute(delete(ComparisonRow))
        db.commit()
    with closing(Pipeline(workspace)) as pipeline:
        queue_paths(workspace, pipeline, [home / "data"], Patterns(), silently)
    stand_in_for_reading(workspace, models, modelled)

    audit = [*DEJASCAN, "audit", scratch / "planted.csv", home / "data", "-w", out]
    timed = [sys.executable, "-m", __name__, *audit[len(DEJASCAN) :]]
    total, peak = _watched(timed)
    with workspace.db() as db:
        found = {(p.a.label, p.b.label) for p in load_pairs(db)}
    rows = [
        ("`audit` of the fingerprinted scans, s", total),
        ("Its peak memory, workers included, GB", peak),
        ("Planted matches found", f"{len(planted & found):,} of {len(planted):,}"),
        ("Pairs in all", f"{len(found):,}"),
        ("`audit` again, nothing changed, s", seconds(lambda: run(*audit))),
        ("`status`, s", seconds(lambda: run(*DEJASCAN, "status", "-w", out), 3)),
        ("Database, kB a scan", (out / "dejascan.sqlite").stat().st_size / count / 1e3),
        *_new_scans(workspace, home / "new"),
        (
            "Keypoints alone, all against all by exhaustive search, s",
            _exhaustively(workspace) * count,
        ),
    ]
    print_table((f"{count:,} scans", ""), rows)
    for lost in sorted(planted - found):
        print("Lost:", *(Path(label).name for label in lost))


def _watched(command: list) -> tuple[float, float]:
    """Its seconds, and the most GB that it and its children held. A shared page counts once."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = (process, *process.children())
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(1)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e9


def _new_scans(workspace: Workspace, folder: Path) -> list[tuple[str, float]]:
    """As the service checks them, one at a time. The first has to build the index."""
    folder.mkdir()
    times = []
    with closing(Pipeline(workspace)) as pipeline:
        for number in range(1 + NEW_SCANS):
            path = save(synthetic_head(number), folder / f"{number}.nii")
            queue_paths(workspace, pipeline, [path], Patterns(), silently)
            pipeline.fingerprint()
            times.append(seconds(pipeline.check))
    return [
        ("Loading the index at a start, s", times[0]),
        ("Checking one new scan, s", float(np.median(times[1:]))),
    ]


def _exhaustively(workspace: Workspace) -> float:
    """Seconds for one scan's keypoints, from those of ten scans."""
    spent, queries = 0.0, None
    with workspace.db() as db:
        for part in db.scalars(select(DescriptorsRow.descriptors)).yield_per(5000).partitions():
            rows = np.frombuffer(b"".join(part), np.uint8).reshape(-1, 64).astype(np.float32)
            queries = rows[: 10 * INDEXED_KEYPOINTS] if queries is None else queries
            spent += seconds(partial(faiss.knn, queries, rows, NEIGHBOURS))
    return spent / 10


def _audit_with_clocks() -> None:
    """The command itself, which also prints how long its steps took."""
    spent: Counter[str] = Counter()

    def clocked(step: str, work: Callable) -> Callable:
        def run_it(*args: object) -> object:
            start = time.perf_counter()
            result = work(*args)
            spent[step] += time.perf_counter() - start
            return result

        return run_it

    LiveIndex.updated = clocked("Building the index", LiveIndex.updated)
    check_run.search = clocked("Searching", check_run.search)
    check_run.find_similar = clocked("Verifying", check_run.find_similar)
    atexit.register(lambda: print_table(("Step", "Seconds"), spent.items()))
    cli.main()


if __name__ == "__main__":
    _audit_with_clocks()

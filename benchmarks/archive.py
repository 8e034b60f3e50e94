"""A whole archive through `dejascan audit`: `SCANS=10000 make bench ONLY=archive`.

The planted matches are real: every alteration of the `test` split's heads and of a fifth of
its CTs, and its real rescans. They are audited alone first, and then among generated strangers.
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

import numpy as np
import psutil
from sqlalchemy import delete

from dejascan.adapters.db.schema import ComparisonRow, PairRow
from dejascan.adapters.formats.patterns import Patterns
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.adapters.search.segment import size_of
from dejascan.service import cli
from dejascan.service.audit import queue_paths
from dejascan.service.check import run as check_run
from dejascan.service.check.index import LiveIndex
from dejascan.service.check.search import Search
from dejascan.service.pipeline import Pipeline
from dejascan.service.store.pairs import load_pairs
from dejascan.service.store.scans import load_scans
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace
from demo.heads import synthetic_head

from . import alterations
from .common import DEJASCAN, print_table, real_volumes, run, save, seconds
from .generated_scans import link_files, stand_in_for_reading
from .multiplied import multiply

NEW_SCANS = 7
CT_EVERY = 5
_START = """
import pathlib, sys
from dejascan.service.pipeline import Pipeline, Workspace
Pipeline(Workspace(pathlib.Path(sys.argv[1]))).check()
"""


def main(scratch: Path) -> None:
    prepare(scratch)
    for count in map(int, os.environ.get("SCANS", "100000").split()):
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
    rows = [row for n, row in enumerate(rows) if row["contrast"] != "CT" or n % CT_EVERY == 0]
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
    rows = _audited(workspace, [scratch / "planted.csv", home / "data"], planted)
    print_table((f"{count:,} scans", ""), rows + served(workspace, count))
    multiply(workspace, 10)
    print_table((f"{10 * count:,} scans", ""), served(workspace, 10 * count))


def served(workspace: Workspace, count: int) -> list[tuple[str, object]]:
    out = workspace.folder
    (new := out.with_name(f"new among {count}")).mkdir()
    for person in range(count, count + 1 + NEW_SCANS):
        save(synthetic_head(person), new / f"{person}.nii")
    return [
        ("A service's peak memory, GB", _watched([sys.executable, "-m", __name__, out, new])[1]),
        ("`status`, s", seconds(lambda: run(*DEJASCAN, "status", "-w", out), 3)),
        ("Database, kB a scan", (out / "dejascan.sqlite").stat().st_size / count / 1e3),
        ("Index, kB a scan", sum(map(size_of, workspace.index.iterdir())) / count / 1e3),
    ]


def _audited(workspace: Workspace, sources: list[Path], planted: set) -> list[tuple[str, object]]:
    audit = ["audit", *sources, "-w", workspace.folder]
    total, peak = _watched([sys.executable, "-m", __name__, *audit])
    with workspace.db() as db:
        found = {(p.a.label, p.b.label) for p in load_pairs(db)}
    for lost in sorted(planted - found):
        print("Lost:", *(Path(label).name for label in lost))
    return [
        ("`audit` of the fingerprinted scans, s", total),
        ("Its peak memory, workers included, GB", peak),
        ("Planted matches found", f"{len(planted & found):,} of {len(planted):,}"),
        ("Pairs in all", f"{len(found):,}"),
        ("`audit` again, nothing changed, s", seconds(lambda: run(*DEJASCAN, *audit))),
    ]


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


def _check_new_scans(out: str, folder: str) -> None:
    """Starts as the service does, and then checks one scan at a time."""
    times = []
    with closing(Pipeline(workspace := Workspace(Path(out)))) as pipeline:
        pipeline.check()
        for path in sorted(Path(folder).iterdir()):
            queue_paths(workspace, pipeline, [path], Patterns(), silently)
            pipeline.fingerprint()
            times.append(seconds(pipeline.check))
    rows = [
        (
            "From a process's start to a ready index",
            seconds(lambda: run(sys.executable, "-c", _START, out), 3),
        ),
        ("Checking the first new scan", times[0]),
        ("Checking each further one", float(np.median(times[1:]))),
    ]
    print_table(("A service", "Seconds"), rows)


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
    Search.neighbours = clocked("Searching", Search.neighbours)
    check_run.find_similar = clocked(
        "Searching, and verifying what is proposed", check_run.find_similar
    )
    check_run.find_mixed = clocked("Verifying within records", check_run.find_mixed)
    atexit.register(lambda: print_table(("Step", "Seconds"), spent.items()))
    cli.main()


if __name__ == "__main__":
    if sys.argv[1] == "audit":
        _audit_with_clocks()
    else:
        _check_new_scans(*sys.argv[1:])

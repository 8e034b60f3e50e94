"""`submit` to a running service that holds `SCANS` generated scans, and `compare` from cold."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from dejascan.adapters.formats.patterns import Patterns
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.service.audit import queue_paths
from dejascan.service.pipeline import Pipeline
from dejascan.service.store.scans import load_scans
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace
from demo.servers import Dejascan

from .alterations import rescan
from .archive import audit_models
from .common import DEJASCAN, print_table, real_volumes, run, seconds
from .generated_scans import link_files, stand_in_for_reading

PEOPLE = 5
SHAPE = np.array([176, 256, 256])


def main(scratch: Path) -> None:
    count = int(os.environ.get("SCANS", "100000"))
    heads = [r for r in real_volumes("test") if (r["use"], r["skull"]) == ("t1", "yes")]
    files = [
        _visits(Path(row["path"]), scratch / f"{n}")
        for n, row in enumerate(heads[: 2 * PEOPLE + 1])
    ]
    service = _filled(scratch, count)
    rows = list(_compare(files))
    service.start()
    try:
        rows += _submit(service, files)
    finally:
        service.stop()
    print_table((f"1 mm heads, against {count:,} scans", "Median s", "Most s", "Answers"), rows)


def _visits(source: Path, stem: Path) -> list[Path]:
    """The head and a simulated rescan of it, as a scanner would write them."""
    volume, rng = read_volume(source), np.random.default_rng(0)
    paths = [stem.with_suffix(f".{visit}.nii.gz") for visit in range(2)]
    for path, own in zip(paths, (volume, rescan(volume, rng)), strict=True):
        zoom = SHAPE / own.voxels.shape
        voxels = ndimage.zoom(own.voxels * (900 / own.voxels.max()), zoom, order=1)
        voxels = np.abs(voxels + rng.normal(0, 6, voxels.shape)).astype(np.int16)
        nib.save(nib.Nifti1Image(voxels, np.diag([*own.spacing / zoom, 1])), path)
    return paths


def _filled(scratch: Path, count: int) -> Dejascan:
    """The generated scans are strangers, so they are marked as checked without comparing them."""
    modelled, service = audit_models(scratch), Dejascan(scratch / "served")
    service.configure(check={"every_seconds": 60})
    workspace = Workspace(service.workspace, create=True)
    with modelled.db() as db:
        link_files(models := load_scans(db), count, scratch / "data")
    with closing(Pipeline(workspace)) as pipeline:
        pipeline.run_once()
        queue_paths(workspace, pipeline, [scratch / "data"], Patterns(), silently)
    stand_in_for_reading(workspace, models, modelled, checked=True)
    return service


def _compare(files: list[list[Path]]) -> Iterator[list]:
    for name, others in (("a rescan", files), ("a stranger", files[1:])):
        commands = [
            ("compare", a[0], b[1], "--json") for a, b in zip(files[:PEOPLE], others, strict=False)
        ]
        yield _row(f"`compare` with {name}", [_timed(*words) for words in commands], "verdict")


def _submit(service: Dejascan, files: list[list[Path]]) -> Iterator[list]:
    def by_command(person: int, visit: int) -> tuple[float, dict]:
        where = "--dataset", "trial", "--subject", person, "--session", visit
        return _timed("submit", files[person][visit], *where, "--json", "-w", service.workspace)

    def by_http(person: int, visit: int) -> tuple[float, dict]:
        where = {"dataset": "trial", "subject": person, "session": visit, "name": "scan.nii.gz"}
        body, replies = files[person][visit].read_bytes(), []
        url = f"{service.url}/api/visits"
        spent = seconds(
            lambda: replies.append(service.session.post(url, body, params=where).json())
        )
        return spent, replies[0]

    run(*service.command("user", "add", "lab", "--reviewer", "*", "--no-password"))
    token = subprocess.check_output(service.command("user", "token", "lab"), text=True).strip()
    service.session.headers["Authorization"] = f"Bearer {token}"
    yield _row("The first, while the index is built", [by_command(2 * PEOPLE, 0)], "identity")
    for name, send, first in (("`submit`", by_command, 0), ("HTTP", by_http, PEOPLE)):
        for visit, what in enumerate(("a baseline", "a follow-up")):
            sent = [send(person, visit) for person in range(first, first + PEOPLE)]
            yield _row(f"{name}, {what}", sent, "identity")


def _timed(*words: object) -> tuple[float, dict]:
    command, done = [*DEJASCAN, *map(str, words)], []
    spent = seconds(lambda: done.append(subprocess.run(command, capture_output=True).stdout))
    return spent, json.loads(done[0])


def _row(name: str, results: list[tuple[float, dict]], field: str) -> list:
    times, answers = [spent for spent, _ in results], sorted({reply[field] for _, reply in results})
    return [name, statistics.median(times), max(times), ", ".join(answers)]

"""The reading step: workers read and measure the sources that wait."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.compute.resources import spare_bytes
from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import (
    ScanRow,
    SourceRow,
)
from dejascan.adapters.db.values import JobState
from dejascan.adapters.formats.folders import size_of
from dejascan.models.types import Format, ScanAttributes, Status

from ..store.scans import SCAN_STATES, ScanEvent
from ..store.sources import SOURCE_STATES, SourceEvent
from ..workers.device import GPU_BATCH
from ..workers.jobs import Room, run_each
from ..workers.measure import measure_read
from ..workers.pool import Compute
from ..workers.progress import Progress
from ..workers.read import ReadScan, not_read, read_dicom_source, read_file_source
from ..workspace import Workspace
from .scans import store_scans

BYTES_A_BYTE = 6  # of memory for each of a source's: thrice compressed, and held twice over
WAITING_SOURCES = select(SourceRow.id).filter_by(job_state=JobState.WAITING).order_by(SourceRow.id)
_NO_SCAN: dict[str, object] = {
    "part": "",
    "study_uid": "",
    "series_uid": "",
    "derived": False,
    "irregular": False,
}
_NO_SCAN |= {"attributes": ScanAttributes(), "study_tags": {}, "slices": []}


def read_sources(
    workspace: Workspace, db: Session, ids: Sequence[int], compute: Compute, progress: Progress
) -> None:
    """Has workers read and measure the sources, and commits each as it comes back."""
    readable = _list_unusable(db, ids)
    done = itertools.count(1 + len(ids) - len(readable))

    def jobs() -> Iterator[tuple[SourceRow, Callable[[], list[ReadScan]]]]:
        for source in filter(None, (db.get(SourceRow, n) for n in readable)):
            if source.problem:
                unusable = ReadScan("", source.problem.status, source.problem.reason)
                store_scans(workspace, db, source, [unusable])
                db.commit()
                progress("Reading", next(done), len(ids))
            else:
                db.commit()
                yield source, _reader(workspace, source)
        db.commit()  # no write lock is held while waiting for workers

    def memory(source: SourceRow) -> int:
        return BYTES_A_BYTE * sum(size_of(workspace.folder / file) for file in source.files)

    room = None if workspace.settings.compute.scheduler else Room(spare_bytes(), memory)
    device = workspace.settings.compute.device
    measure = partial(measure_read, workspace.fingerprints, device, workspace.methods)
    together = compute.share(len(readable), GPU_BATCH)
    for source, result in run_each(compute.workers, jobs(), together, room, measure):
        scans = [not_read(result)] if isinstance(result, Exception) else result
        store_scans(workspace, db, source, scans)
        db.commit()
        progress("Reading", next(done), len(ids))


def _list_unusable(db: Session, ids: Sequence[int]) -> list[int]:
    """Gives each new source that needs no reading its row, many at once. Returns the others."""
    listed: set[int] = set()
    new = ~select(ScanRow.id).where(ScanRow.source_id == SourceRow.id).exists()
    columns = select(SourceRow.id, SourceRow.record_id, SourceRow.session, SourceRow.problem)
    for part in in_parts(ids):
        unusable = columns.where(SourceRow.id.in_(part), SourceRow.problem.is_not(None), new)
        sources = db.execute(unusable).all()
        for status, state in ((Status.SKIPPED, JobState.DONE), (Status.FAILED, JobState.FAILED)):
            own = {source.id: source for source in sources if source.problem.status is status}
            read = (
                SOURCE_STATES.fire(db, SourceEvent.READ, SourceRow.id.in_(own), to=state)
                if own
                else []
            )
            rows = [
                {"source_id": n, "record_id": own[n].record_id, "session": own[n].session}
                | SCAN_STATES.values(ScanEvent.READ, status)
                | _NO_SCAN
                | {"reason": own[n].problem.reason}
                for n in sorted(read)
            ]
            if rows:
                db.execute(insert(ScanRow), rows)
            listed |= own.keys()
        db.commit()
    return [n for n in ids if n not in listed]


def _reader(workspace: Workspace, source: SourceRow) -> Callable[[], list[ReadScan]]:
    files = [workspace.folder / file for file in source.files]
    store, device = workspace.fingerprints, workspace.settings.compute.device
    if source.format is Format.FILE:
        return partial(read_file_source, files[0], store, device)
    folder = workspace.folder / "nifti" / source.key[:2] / source.key
    derived = workspace.settings.check.include_derived
    return partial(read_dicom_source, files, store, folder, device, include_derived=derived)

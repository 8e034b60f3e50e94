"""The reading step: sources become scans, which keep their IDs as they grow or move."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from sqlalchemy import ColumnElement, delete, insert, or_, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import CASES_STALE, set_fact
from dejascan.adapters.db.schema import (
    FingerprintRow,
    InstanceRow,
    JobState,
    PairRow,
    ScanRow,
    SourceRow,
    now,
)
from dejascan.models.types import Format, Status

from ..workers.jobs import run_each
from ..workers.progress import Progress
from ..workers.read import ReadScan, not_read, read_dicom_source, read_nifti_source
from ..workspace import Workspace

WAITING_SOURCES = select(SourceRow.id).filter_by(work=JobState.WAITING).order_by(SourceRow.id)


def read_sources(
    workspace: Workspace, db: Session, ids: Sequence[int], workers: Executor, progress: Progress
) -> Iterator[str]:
    """Commits each source as it is read. Yields the keys of previews that wait to be measured."""
    done = itertools.count(1)

    def jobs() -> Iterator[tuple[SourceRow, Callable[[], list[ReadScan]]]]:
        for source in filter(None, (db.get(SourceRow, n) for n in ids)):
            if source.problem:
                problem = Status(source.problem["status"]), source.problem["reason"]
                _store(workspace, db, source, [ReadScan("", *problem)])
                progress("Reading", next(done), len(ids))
            else:
                db.commit()
                yield source, _reader(workspace, source)
        db.commit()  # no write lock is held while waiting for workers

    for source, result in run_each(workers, jobs()):
        scans = [not_read(result)] if isinstance(result, Exception) else result
        rows = _store(workspace, db, source, scans)
        db.commit()
        progress("Reading", next(done), len(ids))
        yield from (f.key for row in rows if (f := row.fingerprint) and f.work is JobState.WAITING)


def _reader(workspace: Workspace, source: SourceRow) -> Callable[[], list[ReadScan]]:
    files = [workspace.folder / file for file in source.files]
    if source.format is Format.NIFTI:
        return partial(read_nifti_source, files[0], workspace.fingerprints)
    folder = workspace.folder / "nifti" / source.key[:2] / source.key
    derived = workspace.settings.check.include_derived
    return partial(
        read_dicom_source, files, workspace.fingerprints, folder, include_derived=derived
    )


def _store(
    workspace: Workspace, db: Session, source: SourceRow, scans: list[ReadScan]
) -> list[ScanRow]:
    work = JobState.FAILED if any(scan.status is Status.FAILED for scan in scans) else JobState.DONE
    unchanged = update(SourceRow).filter_by(
        id=source.id, signature=source.signature, work=JobState.WAITING
    )
    if not db.scalar(unchanged.values(work=work).returning(SourceRow.id)):
        return []  # it grew or went while it was being read
    old = {row.part: row for row in db.scalars(select(ScanRow).filter_by(source_id=source.id))}
    if not source.whole:
        old = _set_aside(db, old, scans)
    spare = [row for part, row in old.items() if part not in {scan.part for scan in scans}]
    rows = []
    for scan in scans:
        # The lone slice that a series began with becomes its volume.
        row = (
            old.get(scan.part) or (spare.pop() if spare else None) or _predecessor(db, source, scan)
        )
        rows.append(row or ScanRow())
        _fill(workspace, db, rows[-1], source, scan)
    for row in spare:
        _invalidate(db, row)
        db.delete(row)
    return rows


def _set_aside(db: Session, old: dict[str, ScanRow], scans: list[ReadScan]) -> dict[str, ScanRow]:
    """Stragglers that come after the spool let a series go must not take the place of its scans."""
    arrived = {instance for scan in scans for instance in scan.instances.items()}
    for row in old.values():
        held = db.execute(select(InstanceRow.uid, InstanceRow.pixels).filter_by(scan_id=row.id))
        if not {tuple(instance) for instance in held} <= arrived and "earlier" not in row.part:
            row.part = f"{row.part} earlier {row.id}".strip()
    return {part: row for part, row in old.items() if "earlier" not in row.part}


def _predecessor(db: Session, source: SourceRow, scan: ReadScan) -> ScanRow | None:
    """The scan that this one was before it was moved or re-filed, whose ID it keeps."""
    if not scan.ranks:
        return None
    same_place = or_(ScanRow.record_id == source.record_id, SourceRow.label == source.label)
    twins = (
        select(ScanRow)
        .join(SourceRow)
        .where(ScanRow.ranks == scan.ranks, ScanRow.sha256 == scan.sha256)
    )
    for twin in db.scalars(twins.where(same_place, ScanRow.source_id != source.id)):
        audited = twin.source.format is not Format.RECEIVED
        if twin.source.work is JobState.GONE or (
            audited and not Path(twin.source.files[0]).exists()
        ):
            twin.source.work = JobState.GONE
            return twin
    return None


def _fill(
    workspace: Workspace, db: Session, row: ScanRow, source: SourceRow, scan: ReadScan
) -> None:
    fingerprint = _fingerprint(db, scan, workspace.method.version)
    slices = [[piece.SOPInstanceUID, piece.Frame] for piece in scan.uids.Slices]
    original = _original(db, row, source, scan, slices)
    was = (row.record_id, row.sha256, row.fingerprint_id, row.slices, row.repeat_of)
    same = was == (source.record_id, scan.sha256, fingerprint and fingerprint.id, slices, None)
    if row.id and not same:
        _invalidate(db, row)
    if not (same and row.status is Status.CHECKED):
        row.status = scan.status
    row.source_id, row.record_id, row.session = source.id, source.record_id, source.session
    row.part, row.reason, row.sha256, row.ranks = scan.part, scan.reason, scan.sha256, scan.ranks
    row.study_uid, row.series_uid = scan.uids.StudyInstanceUID, scan.uids.SeriesInstanceUID
    row.facts = scan.facts | {"sop_class": scan.uids.SOPClassUID}
    row.identity, row.slices, row.read_at = scan.identity, slices, now()
    row.nifti = str(scan.nifti.relative_to(workspace.folder)) if scan.nifti else None
    row.derived, row.irregular = scan.derived, scan.irregular
    row.fingerprint, row.repeat_of = fingerprint, original
    if original:
        row.status, row.ranks, row.fingerprint = Status.SKIPPED, None, None
        row.reason = f"the same record, UIDs and pixels as scan {original}"
    db.add(row)
    db.flush()
    if row.ranks and scan.instances and not same:
        instances = [{"uid": u, "scan_id": row.id, "pixels": p} for u, p in scan.instances.items()]
        db.execute(insert(InstanceRow), instances)


def _original(
    db: Session, row: ScanRow, source: SourceRow, scan: ReadScan, slices: list[list]
) -> int | None:
    """The same DICOM, from a folder and over the network, is one scan."""
    if not (scan.identity and scan.ranks):
        return None
    twins = select(ScanRow).filter_by(
        ranks=scan.ranks, sha256=scan.sha256, record_id=source.record_id
    )
    return next(
        (t.id for t in db.scalars(twins) if t is not row and t.identity and t.slices == slices),
        None,
    )


def _fingerprint(db: Session, scan: ReadScan, version: int) -> FingerprintRow | None:
    if not scan.fingerprint_key:
        return None
    known = select(FingerprintRow).filter_by(key=scan.fingerprint_key)
    row = db.scalar(known.execution_options(populate_existing=True))
    if not row:
        row = FingerprintRow(key=scan.fingerprint_key, code=scan.code, version=version)
        db.add(row)
    if row.work is not JobState.DONE:
        row.work = JobState.WAITING
    db.flush()
    return row


def _invalidate(db: Session, row: ScanRow) -> None:
    """Drops what was known of the scan's old content, and has those that leant on it redone."""
    of_scan = or_(PairRow.a_id == row.id, PairRow.b_id == row.id)
    partners = {
        n for pair in db.execute(select(PairRow.a_id, PairRow.b_id).where(of_scan)) for n in pair
    }
    checked = update(ScanRow).where(ScanRow.id != row.id, ScanRow.status == Status.CHECKED)
    db.execute(checked.where(ScanRow.id.in_(partners)).values(status=Status.PENDING))
    db.execute(delete(PairRow).where(of_scan))
    set_fact(db, CASES_STALE, "yes")
    db.execute(delete(InstanceRow).filter_by(scan_id=row.id))
    repeats = select(ScanRow.source_id).filter_by(repeat_of=row.id)
    again = update(SourceRow).where(SourceRow.id.in_(repeats), SourceRow.work != JobState.GONE)
    db.execute(again.values(work=JobState.WAITING))


def remove_gone(db: Session, *which: ColumnElement[bool]) -> bool:
    gone = select(SourceRow.id).filter_by(work=JobState.GONE).where(*which)
    if not db.scalar(gone.limit(1)):
        return False
    for row in db.scalars(select(ScanRow).where(ScanRow.source_id.in_(gone))).all():
        _invalidate(db, row)
    db.execute(delete(SourceRow).where(SourceRow.id.in_(gone)))
    return True

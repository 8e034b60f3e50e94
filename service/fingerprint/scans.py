"""Stores what was read as scans, which keep their IDs as they grow or move."""

from dataclasses import replace

from sqlalchemy import ColumnElement, delete, insert, or_, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import (
    InstanceRow,
    ScanRow,
    SourceRow,
    UidMap,
    now,
)
from dejascan.adapters.db.values import JobState
from dejascan.adapters.formats.folders import stamp
from dejascan.models.types import Status

from ..store.comparisons import forget_evidence
from ..store.fingerprints import fingerprint_row, store_measured
from ..store.pairs import remove_pairs
from ..store.records import carry_links
from ..store.scans import SCAN_STATES, ScanEvent, on_two_occasions
from ..store.sources import INCOMPLETE, SOURCE_STATES, SourceEvent
from ..store.uploads import is_upload
from ..workers.read import ReadScan
from ..workspace import Workspace

CONTENT_DIGITS = 8  # of a digest: enough to tell that a scan has changed, and too few to find it by


def store_scans(
    workspace: Workspace, db: Session, source: SourceRow, scans: list[ReadScan]
) -> None:
    if (expected := db.scalar(select(SourceRow.expected).filter_by(id=source.id))) and (
        lacking := max(expected - len(source.files), 0)
    ):
        scans = [_incomplete(scan, lacking) for scan in scans]
    state = (
        JobState.FAILED if any(scan.status is Status.FAILED for scan in scans) else JobState.DONE
    )
    unchanged = SourceRow.id == source.id, SourceRow.signature == source.signature
    if not SOURCE_STATES.fire(db, SourceEvent.READ, *unchanged, to=state):
        return  # it grew or went while it was being read
    old = {row.part: row for row in db.scalars(select(ScanRow).filter_by(source_id=source.id))}
    if not source.whole:
        old = _set_aside(db, old, scans)
    spare = [row for part, row in old.items() if part not in {scan.part for scan in scans}]
    for scan in scans:
        # The lone slice that a series began with becomes its volume.
        row = (
            old.get(scan.part) or (spare.pop() if spare else None) or _predecessor(db, source, scan)
        )
        _fill(workspace, db, row or ScanRow(), source, scan)
    for row in spare:
        _invalidate(db, row)
        db.delete(row)


def _incomplete(scan: ReadScan, lacking: int) -> ReadScan:
    """What has arrived is compared, but it then fails, and it is no evidence of a mixed record."""
    reason = f"{INCOMPLETE} {lacking:,} of the instances in its PACS have not arrived"
    status = scan.status if scan.ranks else Status.FAILED
    return replace(scan, status=status, reason=reason, irregular=True)


def _set_aside(db: Session, old: dict[str, ScanRow], scans: list[ReadScan]) -> dict[str, ScanRow]:
    """Renames the scans whose instances did not all arrive again, and returns the others.

    Instances that come after the spool has let a series go must not replace its scans.
    """
    arrived = {instance for scan in scans for instance in scan.instances.items()}
    for row in old.values():
        held = db.execute(select(InstanceRow.uid, InstanceRow.pixels).filter_by(scan_id=row.id))
        if not {tuple(instance) for instance in held} <= arrived and "earlier" not in row.part:
            row.part = f"{row.part} earlier {row.id}".strip()
    return {part: row for part, row in old.items() if "earlier" not in row.part}


def _predecessor(db: Session, source: SourceRow, scan: ReadScan) -> ScanRow | None:
    """The scan that this one was before it was moved or re-filed, whose ID it keeps."""
    if not scan.ranks or is_upload(source.origin):
        return None
    same_place = or_(ScanRow.record_id == source.record_id, SourceRow.label == source.label)
    twins = (
        select(ScanRow)
        .join(SourceRow)
        .where(ScanRow.ranks == scan.ranks, ScanRow.sha256 == scan.sha256)
    )
    for twin in db.scalars(twins.where(same_place, ScanRow.source_id != source.id)):
        audited = twin.source.origin.startswith("/") and twin.session == source.session
        if twin.source.job_state is JobState.GONE or (audited and not stamp(twin.source.files[0])):
            SOURCE_STATES.apply(twin.source, SourceEvent.REMOVED)
            same_file = (twin.source.origin, twin.source.label) == (source.origin, source.label)
            if same_file and twin.source.label.startswith(source.origin):  # a new rule named it
                carry_links(db, twin.record_id, source.record_id)
            return twin
    return None


def _fill(
    workspace: Workspace, db: Session, row: ScanRow, source: SourceRow, scan: ReadScan
) -> None:
    key = scan.fingerprint_key
    fingerprint = fingerprint_row(db, key, scan.code, workspace.versions) if key else None
    if fingerprint and scan.fingerprint and fingerprint.job_state is JobState.WAITING:
        store_measured(db, fingerprint.key, scan.fingerprint)
    slices = [(piece.SOPInstanceUID, piece.Frame) for piece in scan.uids.Slices]
    original = _original(db, row, source, scan, slices)
    was = (row.sha256, row.fingerprint_id, row.repeat_of)
    same_voxels = was == (scan.sha256, fingerprint and fingerprint.id, None) and not original
    place = source.record_id, source.session, slices
    same = same_voxels and (row.record_id, row.session, row.slices) == place
    if not (row.id and (row.sha256 == scan.sha256 or _has_grown(db, row, scan))):
        row.content, row.person = (scan.sha256 or "")[:CONTENT_DIGITS], None
    if row.id and not same:
        _invalidate(db, row, same_voxels=same_voxels)
    if not (same and row.status is Status.CHECKED) or scan.reason.startswith(INCOMPLETE):
        SCAN_STATES.apply(row, ScanEvent.READ, Status.SKIPPED if original else scan.status)
    row.source_id, row.record_id, row.session = source.id, source.record_id, source.session
    row.part, row.reason, row.sha256, row.ranks = scan.part, scan.reason, scan.sha256, scan.ranks
    row.study_uid, row.series_uid = scan.uids.StudyInstanceUID, scan.uids.SeriesInstanceUID
    row.attributes = scan.attributes
    row.study_tags, row.slices, row.read_at = scan.study_tags, slices, now()
    row.nifti = str(scan.nifti.relative_to(workspace.folder)) if scan.nifti else None
    row.derived, row.irregular = scan.derived, scan.irregular
    row.fingerprint, row.repeat_of = fingerprint, original
    if original:
        row.ranks, row.fingerprint = None, None
        row.reason = f"the same record, UIDs and pixels as scan {original}"
    db.add(row)
    db.flush()
    db.expire(row, ["source", "record"])  # or a second twin could take this scan over again
    if row.ranks and scan.instances and not same:
        instances = [{"uid": u, "scan_id": row.id, "pixels": p} for u, p in scan.instances.items()]
        db.execute(insert(InstanceRow), instances)


def _has_grown(db: Session, row: ScanRow, scan: ReadScan) -> bool:
    """Whether the scan has only gained or lost instances, and so is still the one that was seen."""
    held = select(InstanceRow.uid, InstanceRow.pixels).filter_by(scan_id=row.id)
    old = {(uid, pixels) for uid, pixels in db.execute(held) if pixels is not None}
    new = set(scan.instances.items())
    return bool(old and new) and (old <= new or new <= old)


def _original(
    db: Session, row: ScanRow, source: SourceRow, scan: ReadScan, slices: UidMap
) -> int | None:
    """Finds the scan that has the same record, UIDs and pixels.

    The same DICOM, from a folder and over the network, is one scan, unless it is filed under two
    visits.
    """
    if not (scan.study_tags and scan.ranks):
        return None
    twins = select(ScanRow).filter_by(
        ranks=scan.ranks, sha256=scan.sha256, record_id=source.record_id
    )
    alike = (t for t in db.scalars(twins) if t is not row and t.study_tags and t.slices == slices)
    return next((twin.id for twin in alike if not on_two_occasions(twin, source)), None)


def _invalidate(db: Session, row: ScanRow, *, same_voxels: bool = False) -> None:
    """Drops what no longer holds of a scan, and has the scans that depended on it done again."""
    SCAN_STATES.fire(db, ScanEvent.CHECK_AGAIN, ScanRow.id.in_(remove_pairs(db, row.id)))
    forget_evidence(db, row.id, same_voxels=same_voxels)
    db.execute(delete(InstanceRow).filter_by(scan_id=row.id))
    repeats = select(ScanRow.source_id).filter_by(repeat_of=row.id)
    SOURCE_STATES.fire(db, SourceEvent.READ_AGAIN, SourceRow.id.in_(repeats))


def remove_gone(db: Session, *which: ColumnElement[bool]) -> bool:
    gone = select(SourceRow.id).filter_by(job_state=JobState.GONE).where(*which)
    if not db.scalar(gone.limit(1)):
        return False
    for row in db.scalars(select(ScanRow).where(ScanRow.source_id.in_(gone))).all():
        _invalidate(db, row)
    db.execute(delete(SourceRow).where(SourceRow.id.in_(gone)))
    return True

"""Follows a change of the dataset settings, and audited folders that were renamed or moved."""

from collections import defaultdict
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.db.values import JobState
from dejascan.models.types import Format, Status

from ..store.records import carry_links, file_series, record_ids
from ..store.scans import move_scans
from ..store.sources import SOURCE_STATES, SourceEvent, move_source
from ..workspace import Workspace

MOVED_SHARE = 0.8  # of a vanished folder's scans. Two collections seldom overlap as far.
_AUDITED = SourceRow.origin.startswith("/")


def follow_settings(workspace: Workspace, db: Session) -> None:
    """Files each received series as the settings now say. Audits do so for their own."""
    current = workspace.settings.datasets.model_dump_json()
    if get_state(db, "filing") == current:
        return
    columns = SourceRow.id, SourceRow.filing, SourceRow.record_id, SourceRow.session
    received = select(*columns).filter_by(format=Format.RECEIVED).order_by(SourceRow.id)
    for source_id, filing, *before in db.execute(received).all():
        assert filing
        record, session = file_series(workspace, db, filing)
        if record in workspace.forgotten:
            SOURCE_STATES.fire(db, SourceEvent.REMOVED, SourceRow.id == source_id)
        elif before != [record_id := record_ids(db, [record])[0], session]:
            move_source(db, source_id, record_id, session)
    set_state(db, "filing", current)
    db.commit()


def follow_folders(db: Session) -> None:
    """Gives the scans of a moved folder the IDs that they had, and lets its old sources go.

    A folder has moved if it is gone, and most of its scans have just come from one other folder.
    """
    for origin, twins in _twins(db).items():
        held = select(func.count()).select_from(ScanRow).join(SourceRow)
        total = db.scalar(held.where(SourceRow.origin == origin, ScanRow.ranks.is_not(None))) or 0
        moved = max(twins.values(), key=len)
        if len(moved) >= MOVED_SHARE * total:
            for old, new in moved.items():
                _swap(db, db.get_one(ScanRow, old), db.get_one(ScanRow, new))
            SOURCE_STATES.fire(db, SourceEvent.REMOVED, SourceRow.origin == origin)
    db.commit()


def is_folder_moving(db: Session) -> bool:
    """Whether scans that are still being read may turn out to be those of a moved folder."""
    waiting = select(SourceRow.id).filter_by(job_state=JobState.WAITING).where(_AUDITED)
    return bool(db.scalar(waiting.limit(1)) and _twins(db))


def _twins(db: Session) -> dict[str, dict[str, dict[int, int]]]:
    """By old and then new origin: the new scan that has each old one's voxels and names."""
    origins = db.scalars(select(SourceRow.origin).where(_AUDITED).distinct())
    if not (gone := [origin for origin in origins if not Path(origin).exists()]):
        return {}
    old, new = aliased(ScanRow), aliased(ScanRow)
    was, now = aliased(SourceRow), aliased(SourceRow)
    was_of, now_of = aliased(RecordRow), aliased(RecordRow)
    query = (
        select(was.origin, now.origin, old.id, new.id)
        .select_from(new)
        .join(old, (old.ranks == new.ranks) & (old.sha256 == new.sha256) & (old.id < new.id))
        .join(was, old.source)
        .join(now, new.source)
        .join(was_of, old.record)
        .join(now_of, new.record)
        .where(new.status == Status.PENDING, was.origin.in_(gone), now.origin.not_in(gone))
        .where(now.origin.startswith("/"))
        .where(was_of.subject == now_of.subject, old.session == new.session)
    )
    twins: dict[str, dict[str, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
    taken = set()
    for old_origin, new_origin, old_id, new_id in db.execute(query.order_by(old.id, new.id)):
        if (
            new_id not in taken
            and twins[old_origin][new_origin].setdefault(old_id, new_id) == new_id
        ):
            taken.add(new_id)
    return twins


def _swap(db: Session, old: ScanRow, new: ScanRow) -> None:
    """The old scan gets the new source, and the new one goes with the old source."""
    carry_links(db, old.record_id, new.record_id)
    source_id, nifti = old.source_id, new.nifti
    move_scans(db, ScanRow.id == old.id, new.record_id, source_id=new.source_id, nifti=nifti)
    new.source_id = source_id

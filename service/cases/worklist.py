"""What confirmed cases ask of the PACS's admin. An item closes once the fault is gone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import CaseRow, ScanRow, TaskRow, now
from dejascan.adapters.db.values import Study
from dejascan.models.types import JOINING, Answer, Task, Topic

from ..store.cases import IS_STANDING
from ..store.pairs import Pair
from .coverage import confirmed_pairs

MAX_SERIES = 200  # that an item names

_Item = tuple[Task, int, str]  # what to do, with the record and session to do it to


def update_worklist(db: Session, members: Mapping[CaseRow, Sequence[Pair]]) -> None:
    """Brings the items of these cases up to date."""
    listed = select(TaskRow, CaseRow).join(CaseRow).where(TaskRow.closed.is_(None))
    held = {
        (case, (row.task, row.record_id, row.study.session)): row
        for part in in_parts([case.id for case in members])
        for row, case in db.execute(listed.where(CaseRow.id.in_(part)))
    }
    strays = db.scalars(select(CaseRow.stray).where(CaseRow.stray.is_not(None), IS_STANDING))
    doubtful = {scan_id for stray in strays if stray for scan_id in stray.scans}
    for case, pairs in members.items():
        scans, others = defaultdict(set), {}
        for item, scan_id, other in _wanted(db, case, confirmed_pairs(case, pairs), doubtful):
            scans[item].add(scan_id)
            others[item] = other
        for item, ids in scans.items():
            task, record_id, session = item
            row = held.pop((case, item), None)
            if not row or (row.other_id, len(row.study.series_uids)) != (others[item], len(ids)):
                study = _study(db, session, ids)
                db.add(row := row or TaskRow(case_id=case.id, task=task, record_id=record_id))
                row.other_id, row.study = others[item], study
    for (case, _), row in held.items():
        if case.answer is Answer.YES and not _still_there(row, members[case]):
            row.closed = now()
        else:
            db.delete(row)


def _wanted(
    db: Session, case: CaseRow, pairs: Sequence[Pair], doubtful: set[int]
) -> Iterator[tuple[_Item, int, int | None]]:
    """Each item with a scan that it concerns, and the other record if there is one.

    IDs are never to be merged because of `doubtful` scans, which may be misfiled.
    """
    if case.stray:
        shown = {n for pair in pairs for n in pair.ids}
        copied = {n for p in pairs if p.one_acquisition for n in p.ids}
        rows = select(ScanRow.id, ScanRow.record_id, ScanRow.session)
        strays = db.execute(rows.where(ScanRow.id.in_(case.stray.scans))).all() if pairs else []
        for scan in strays:
            visit = {other.id for other in strays if other.session == scan.session}
            task = Task.REMOVE_COPY if visit <= copied else Task.MOVE_STUDY
            if visit & shown:
                item = task if case.stray.certain else Task.FIND_STRAY, scan.record_id, scan.session
                yield item, scan.id, case.stray.owner
        return
    copies = {scan.visit for pair in pairs if pair.one_acquisition for scan in pair.scans}
    for pair in pairs:
        kept, later = pair.scans[:: -1 if case.topic is Topic.CORRECTED_ID else 1]
        other = None if pair.within_record else kept.record_id
        if pair.only_uids_clash:
            yield (Task.RENEW_UIDS, *later.visit), later.id, other
        elif pair.one_acquisition:
            yield (Task.REMOVE_COPY, *later.visit), later.id, other
        elif (
            case.topic in JOINING
            and doubtful.isdisjoint(pair.ids)
            and not {kept.visit, later.visit} & copies
        ):
            kept, later = sorted(pair.scans, key=lambda scan: scan.record_id)
            yield (Task.MERGE_IDS, later.record_id, ""), later.id, kept.record_id


def _still_there(row: TaskRow, pairs: Sequence[Pair]) -> bool:
    """Whether the item was only overtaken by another for the same visit."""
    visits = {scan.visit for pair in pairs for scan in pair.scans}
    if row.task is Task.MERGE_IDS:
        return any(record_id == row.record_id for record_id, _ in visits)
    return row.task is not Task.FIND_STRAY and (row.record_id, row.study.session) in visits


def _study(db: Session, session: str, scan_ids: set[int]) -> Study:
    query = select(ScanRow).where(ScanRow.id.in_(sorted(scan_ids)[:MAX_SERIES]))
    scans = db.scalars(query.order_by(ScanRow.id)).all()
    tags = scans[0].study_tags
    return Study(
        session,
        tags.get("AccessionNumber", ""),
        scans[0].attributes.date,
        scans[0].study_uid,
        tuple(scan.series_uid or scan.source.label for scan in scans),
    )

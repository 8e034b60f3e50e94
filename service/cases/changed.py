"""The cases and pairs that a change to some records can bear on."""

from sqlalchemy import select, union
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.engine import MAX_PARAMETERS
from dejascan.adapters.db.schema import CaseRecordRow, CaseRow, PairRow, ScanRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.db.values import CaseKey

from ..store.cases import IS_LIVE
from ..store.pairs import Pair, load_pairs

_WITHHELD = "pairs withheld"


def load_changed(
    db: Session, changed: set[int] | None
) -> tuple[dict[CaseKey, CaseRow], list[Pair]]:
    """Loads those of all records that pairs or cases join to the changed ones. None means all.

    Resolved cases that were answered come too, as their scans may be back under any record.
    """
    records = None if changed is None or get_state(db, _WITHHELD) else _joined(db, changed)
    if records is None:
        return {case.key: case for case in db.scalars(select(CaseRow))}, load_pairs(db)
    own = select(CaseRecordRow.case_id).where(CaseRecordRow.record_id.in_(records))
    answered = select(CaseRow.id).where(~IS_LIVE, CaseRow.answer.is_not(None))
    cases = db.scalars(select(CaseRow).where(CaseRow.id.in_(union(own, answered))))
    scans = select(ScanRow.id).where(ScanRow.record_id.in_(records))
    return {case.key: case for case in cases}, load_pairs(db, PairRow.a_id.in_(scans))


def note_withheld(db: Session, withheld: bool) -> None:
    """Notes whether pairs were left for later. Their records may not change again."""
    set_state(db, _WITHHELD, "yes" if withheld else "")


def _joined(db: Session, changed: set[int]) -> set[int] | None:
    """The records that are reached from these, or None if they are too many to list."""
    here, there = aliased(ScanRow), aliased(ScanRow)
    mine, theirs = aliased(CaseRecordRow), aliased(CaseRecordRow)
    reached, new = set(changed), changed
    while new and len(reached) <= MAX_PARAMETERS:
        by_pair = (
            select(there.record_id)
            .join_from(here, PairRow, own == here.id)
            .join(there, other == there.id)
            .where(here.record_id.in_(new))
            for own, other in ((PairRow.a_id, PairRow.b_id), (PairRow.b_id, PairRow.a_id))
        )
        by_case = select(theirs.record_id).join_from(mine, theirs, mine.case_id == theirs.case_id)
        new = set(db.scalars(union(*by_pair, by_case.where(mine.record_id.in_(new))))) - reached
        reached |= new
    return reached if len(reached) <= MAX_PARAMETERS else None

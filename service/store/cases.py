"""The owner of cases' statuses, and the one definition of which cases are open."""

from collections.abc import Iterable
from enum import Enum, auto

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, StaleRow, now
from dejascan.adapters.db.state import get_state, set_state
from dejascan.models.types import STANDING, UNDECIDED, CaseStatus

from .transitions import StateMachine

_GATHERED = "cases gathered"
_LIVE = [status for status in CaseStatus if status is not CaseStatus.RESOLVED]


class CaseEvent(Enum):
    GATHERED = auto()  # it has pairs, which its answer may or may not cover
    LOST_ITS_PAIRS = auto()
    DECIDED = auto()  # by an answer, or by undoing one


CASE_STATES = StateMachine(
    CaseRow.status,
    {
        CaseEvent.GATHERED: (list(CaseStatus), _LIVE),
        CaseEvent.LOST_ITS_PAIRS: (list(CaseStatus), [CaseStatus.RESOLVED]),
        CaseEvent.DECIDED: (_LIVE, _LIVE),
    },
)

IS_OPEN = CaseRow.status == CaseStatus.OPEN
IS_UNDECIDED = CaseRow.status.in_(UNDECIDED)
IS_STANDING = CaseRow.status.in_(STANDING)
IS_LIVE = CaseRow.status != CaseStatus.RESOLVED


def mark_stale(db: Session, record_ids: Iterable[int | None] = (None,)) -> None:
    """Notes that the pairs or links of these records have changed. By default it is of any."""
    if rows := [{"record_id": record_id} for record_id in set(record_ids)]:
        db.connection().execute(insert(StaleRow), rows)


def take_stale(db: Session) -> set[int] | None:
    """Notes that the cases are being gathered, and returns for which records. None means all."""
    set_state(db, _GATHERED, now().isoformat())
    db.flush()  # takes the write lock, so no decision slips in between reading and writing
    taken = set(db.connection().scalars(delete(StaleRow).returning(StaleRow.record_id)))
    return None if None in taken else set(filter(None, taken))


def are_stale(db: Session) -> bool:
    return bool(db.scalar(select(StaleRow.id).limit(1)))


def last_gathered(db: Session) -> str:
    return get_state(db, _GATHERED)

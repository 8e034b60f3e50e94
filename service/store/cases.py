"""The owner of cases' statuses, and the one definition of which cases are open."""

from enum import Enum, auto

from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, now
from dejascan.adapters.db.state import get_state, set_state
from dejascan.models.types import STANDING, UNDECIDED, CaseStatus

from .transitions import StateMachine

_STALE, _GATHERED = "cases stale", "cases gathered"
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


def mark_stale(db: Session) -> None:
    """Notes that pairs or links have changed since the cases were gathered."""
    set_state(db, _STALE, "yes")


def mark_gathered(db: Session) -> None:
    set_state(db, _STALE, "")
    set_state(db, _GATHERED, now().isoformat())


def are_stale(db: Session) -> bool:
    return bool(get_state(db, _STALE))


def last_gathered(db: Session) -> str:
    return get_state(db, _GATHERED)

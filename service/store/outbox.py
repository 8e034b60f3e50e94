"""The owner of the states of SRs in the outbox."""

from datetime import timedelta
from enum import Enum, auto

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import AnnouncementRow, OutboxRow, now
from dejascan.adapters.db.values import OutboxState

from .transitions import StateMachine


class OutboxEvent(Enum):
    PLANNED = auto()  # a withdrawal of what never left is only noted, and so starts as dropped
    ABOUT_TO_SEND = auto()
    STORED = auto()  # also where it was overtaken on its way
    OBSOLETE = auto()


OUTBOX_STATES = StateMachine(
    OutboxRow.state,
    {
        OutboxEvent.PLANNED: ([], [OutboxState.QUEUED, OutboxState.DROPPED]),
        OutboxEvent.ABOUT_TO_SEND: ([OutboxState.QUEUED], [OutboxState.QUEUED]),
        OutboxEvent.STORED: ([OutboxState.QUEUED, OutboxState.DROPPED], [OutboxState.SENT]),
        OutboxEvent.OBSOLETE: ([OutboxState.QUEUED], [OutboxState.DROPPED]),
    },
)

UNSENT = OutboxRow.state == OutboxState.QUEUED


def sent_today(db: Session, pacs: str) -> int:
    """How many SRs went to the PACS in the last 24 hours."""
    recent = OutboxRow.sent > now() - timedelta(days=1)
    return db.scalar(select(func.count()).where(OutboxRow.pacs == pacs, recent)) or 0


def postpone(message: OutboxRow | AnnouncementRow, problem: str, most_seconds: int) -> None:
    """Notes a failed try. The pause before the next one doubles each time."""
    pause = min(2 ** min(message.attempts, 10), most_seconds)
    message.attempts, message.problem = message.attempts + 1, problem
    message.due = now() + timedelta(seconds=pause)

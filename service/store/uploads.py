"""The owner of uploads' states."""

from enum import Enum, auto

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import UploadRow
from dejascan.adapters.db.values import UploadState

from .transitions import StateMachine

UPLOADS = "uploads"  # their folder in the workspace


class UploadEvent(Enum):
    SUBMITTED = auto()  # also again
    READ = auto()
    JUDGED = auto()


UPLOAD_STATES = StateMachine(
    UploadRow.state,
    {
        UploadEvent.SUBMITTED: (list(UploadState), [UploadState.WAITING]),
        UploadEvent.READ: ([UploadState.WAITING], [UploadState.ACCEPTED, UploadState.REFUSED]),
        UploadEvent.JUDGED: ([UploadState.ACCEPTED], [UploadState.JUDGED]),
    },
)


def is_upload(origin: str) -> bool:
    return origin.startswith(f"{UPLOADS}/")


def uploads_in(db: Session, state: UploadState) -> list[UploadRow]:
    return list(db.scalars(select(UploadRow).filter_by(state=state).order_by(UploadRow.id)))


def is_concluded(db: Session, upload_id: int) -> bool:
    state = db.scalar(select(UploadRow.state).filter_by(id=upload_id))
    return state not in (UploadState.WAITING, UploadState.ACCEPTED)

"""The worklist, as one user may see it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import TaskRow
from dejascan.adapters.db.values import Study
from dejascan.models.types import Record, Task

from .accounts import Access


@dataclass(frozen=True)
class TaskView:
    id: int
    case: int
    task: Task
    record: Record
    other: Record | None  # to move the study to or merge with, or which has the original
    study: Study
    opened: datetime
    closed: datetime | None


def task_views(db: Session, access: Access) -> list[TaskView]:
    """The items of the datasets that the user reviews, open ones first."""
    rows = db.scalars(select(TaskRow).order_by(TaskRow.closed.is_not(None), TaskRow.id))
    return [
        TaskView(
            row.id,
            row.case_id,
            row.task,
            row.record.record,
            row.other.record if row.other and access.sees(row.other.dataset) else None,
            row.study,
            row.opened.replace(tzinfo=UTC),
            row.closed and row.closed.replace(tzinfo=UTC),
        )
        for row in rows
        if access.decides([row.record.dataset])
    ]

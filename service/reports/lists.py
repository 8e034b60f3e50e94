"""The rows of the lists that both commands and pages export."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import ActivityRow, DecisionRow

from ..review.accounts import Access
from ..review.tasks import task_views

WORKLIST_COLUMNS = """item status task case dataset subject session other_dataset other_subject
    accession date study_uid series opened closed"""


def worklist_rows(db: Session, access: Access) -> Iterator[Sequence[object]]:
    for item in task_views(db, access):
        other = (item.other.dataset, item.other.subject) if item.other else ("", "")
        study = item.study
        yield (
            item.id, "closed" if item.closed else "open", item.task, item.case,
            item.record.dataset, item.record.subject, study.session, *other, study.accession,
            study.date, study.study_uid, " ".join(study.series_uids), _utc(item.opened),
            _utc(item.closed),
        )  # fmt: skip


ACTIVITY_COLUMNS = "at user action what"


def activity_rows(db: Session) -> list[Sequence[object]]:
    """Who decided, viewed, submitted and exported what, oldest first."""
    logged = select(ActivityRow.at, ActivityRow.user, ActivityRow.action, ActivityRow.what)
    rows: list[tuple[datetime, str, str, str]] = [(*row,) for row in db.execute(logged)]
    for decision in db.scalars(select(DecisionRow)):
        action = f"{'undid, back to' if decision.undo else 'answered'} {decision.answer or 'open'}"
        rows.append((decision.at, decision.reviewer, action, f"case {decision.case_id}"))
    return [(_utc(at), *rest) for at, *rest in sorted(rows)]


def _utc(time: datetime | None) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}" if time else ""

"""Reviewers' answers. Each is kept with who gave it, when, and what it replaced."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, DecisionRow
from dejascan.adapters.db.values import Coverage
from dejascan.models.types import Answer, CaseStatus

from ..store.cases import CASE_STATES, CaseEvent
from ..store.pairs import pairs_of
from .coverage import coverage_of, status_of

MAX_NOTE_LENGTH = 2000


class ConflictError(Exception):
    """The case is no longer as the reviewer saw it."""


def decide(db: Session, case: CaseRow, seen: int, answer: Answer, reviewer: str, note: str) -> None:
    """Records an answer, unless the case has been decided again meanwhile.

    `seen` is the case's revision when the reviewer looked at it.
    """
    covered = coverage_of(pairs_of(db, case.id))
    _record(
        db, case, seen, DecisionRow(answer=answer, answered_on=covered, undo=False), reviewer, note
    )


def undo(db: Session, case: CaseRow, seen: int, reviewer: str) -> None:
    """Goes back to the answer before the standing one, and again on each further undo."""
    standing: list[DecisionRow] = []
    for decision in history(db, case.id):
        standing = standing[:-1] if decision.undo else [*standing, decision]
    if not standing:
        raise ConflictError("There is no decision to undo.")
    answer, covered = (
        (standing[-2].answer, standing[-2].answered_on) if standing[1:] else (None, Coverage())
    )
    _record(
        db, case, seen, DecisionRow(answer=answer, answered_on=covered, undo=True), reviewer, ""
    )


def history(db: Session, case_id: int) -> Sequence[DecisionRow]:
    return db.scalars(
        select(DecisionRow).filter_by(case_id=case_id).order_by(DecisionRow.revision)
    ).all()


def _record(
    db: Session, case: CaseRow, seen: int, new: DecisionRow, reviewer: str, note: str
) -> None:
    if case.status is CaseStatus.RESOLVED:
        raise ConflictError("This case has been resolved, so there is nothing to decide.")
    replaced, status = case.answer, status_of(new.answer, new.answered_on, pairs_of(db, case.id))
    values = {"answer": new.answer, "answered_on": new.answered_on, "revision": seen + 1}
    as_seen = CaseRow.id == case.id, CaseRow.revision == seen
    if case.revision != seen or not CASE_STATES.fire(
        db, CaseEvent.DECIDED, *as_seen, to=status, **values
    ):
        db.rollback()
        last = history(db, case.id)[-1:]
        who = f"{last[0].reviewer} has decided this case" if last else "This case has changed"
        raise ConflictError(f"{who} since you opened it. Look again before you decide.")
    new.case_id, new.revision, new.replaced = case.id, seen + 1, replaced
    new.reviewer, new.note = reviewer, note
    db.add(new)
    db.commit()

"""Reviewers' answers. Each is kept with who gave it, when, and what it replaced."""

from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, DecisionRow
from dejascan.models.types import Answer

from ..store.pairs import pairs_of
from .gather import evidence_of, reopens

MAX_NOTE_LENGTH = 2000


class ConflictError(Exception):
    """The case is no longer as the reviewer saw it."""


def decide(db: Session, case: CaseRow, seen: int, answer: Answer, reviewer: str, note: str) -> None:
    """`seen` is the case's revision when the reviewer looked at it."""
    evidence = evidence_of(pairs_of(db, case.id))
    _record(
        db, case, seen, DecisionRow(answer=answer, answered_on=evidence, undo=False), reviewer, note
    )


def undo(db: Session, case: CaseRow, seen: int, reviewer: str) -> None:
    """Goes back to the answer before the standing one, and again on each further undo."""
    standing: list[DecisionRow] = []
    for decision in history(db, case.id):
        standing = standing[:-1] if decision.undo else [*standing, decision]
    if not standing:
        raise ConflictError("There is no decision to undo.")
    answer, evidence = (
        (standing[-2].answer, standing[-2].answered_on) if standing[1:] else (None, {})
    )
    _record(
        db, case, seen, DecisionRow(answer=answer, answered_on=evidence, undo=True), reviewer, ""
    )


def history(db: Session, case_id: int) -> Sequence[DecisionRow]:
    return db.scalars(
        select(DecisionRow).filter_by(case_id=case_id).order_by(DecisionRow.revision)
    ).all()


def _record(
    db: Session, case: CaseRow, seen: int, new: DecisionRow, reviewer: str, note: str
) -> None:
    if not case.live:
        raise ConflictError("This case has been resolved, so there is nothing to decide.")
    replaced = case.answer
    reopened = reopens(new.answer, new.answered_on, pairs_of(db, case.id))
    values = {"answer": new.answer, "answered_on": new.answered_on, "reopened": reopened}
    as_seen = (
        update(CaseRow).filter_by(id=case.id, revision=seen).values(revision=seen + 1, **values)
    )
    if case.revision != seen or not db.scalar(as_seen.returning(CaseRow.id)):
        db.rollback()
        last = history(db, case.id)[-1:]
        who = f"{last[0].reviewer} has decided this case" if last else "This case has changed"
        raise ConflictError(f"{who} since you opened it. Look again before you decide.")
    new.case_id, new.revision, new.replaced = case.id, seen + 1, replaced
    new.reviewer, new.note = reviewer, note
    db.add(new)
    db.commit()

"""Reviewers' answers. Each is kept with who gave it, when, and what it replaced."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, DecisionRow
from dejascan.adapters.db.values import Coverage
from dejascan.models.types import Answer, CaseStatus

from ..store.cases import CASE_STATES, CaseEvent, mark_stale
from ..store.pairs import pairs_of
from .coverage import coverage_of, status_of
from .worklist import update_worklist

MAX_NOTE_LENGTH = 2000
MAX_UNDOS = 20  # in a row


class ConflictError(Exception):
    """The case is no longer as the reviewer saw it."""


def decide(db: Session, case: CaseRow, seen: int, answer: Answer, reviewer: str, note: str) -> None:
    """Records an answer, unless the case has been decided again or has changed meanwhile.

    `seen` is the case's revision when the reviewer looked at it.
    """
    earlier = case.answered_on if case.answer is answer else None
    covered = coverage_of(case.topic, pairs_of(db, case.id), earlier)
    _record(
        db, case, seen, DecisionRow(answer=answer, answered_on=covered, undo=False), reviewer, note
    )


def undo(db: Session, case: CaseRow, seen: int, reviewer: str) -> None:
    """Takes back the reviewer's own standing answer, so that the one before it stands."""
    standing = standing_decisions(db, case.id)
    if not standing:
        raise ConflictError("There is no decision to undo.")
    if standing[-1].reviewer != reviewer:
        raise ConflictError(f"The last answer is {standing[-1].reviewer}'s. You can give another.")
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


def last_answer(db: Session, reviewer: str) -> tuple[CaseRow, Answer] | None:
    """The reviewer's latest answer that was not undone, unless it is past undoing."""
    own = (
        select(DecisionRow).filter_by(reviewer=reviewer, undo=False).order_by(DecisionRow.at.desc())
    )
    for decision in db.scalars(own.limit(MAX_UNDOS)).all():
        if decision in (standing := standing_decisions(db, decision.case_id)):
            case = db.get_one(CaseRow, decision.case_id)
            undoable = decision is standing[-1] and case.status is not CaseStatus.RESOLVED
            return (case, case.answer) if undoable and case.answer else None
    return None


def standing_decisions(db: Session, case_id: int) -> list[DecisionRow]:
    """The decisions that were not undone, oldest first."""
    standing: list[DecisionRow] = []
    for decision in history(db, case_id):
        standing = standing[:-1] if decision.undo else [*standing, decision]
    return standing


def _record(
    db: Session, case: CaseRow, seen: int, new: DecisionRow, reviewer: str, note: str
) -> None:
    if case.status is CaseStatus.RESOLVED:
        raise ConflictError("This case has been resolved, so there is nothing to decide.")
    replaced, pairs = case.answer, pairs_of(db, case.id)
    status = status_of(new.answer, new.answered_on, pairs)
    values = {"answer": new.answer, "answered_on": new.answered_on, "revision": seen + 1}
    as_seen = CaseRow.id == case.id, CaseRow.revision == seen
    if case.revision != seen or not CASE_STATES.fire(
        db, CaseEvent.DECIDED, *as_seen, to=status, **values
    ):
        db.rollback()
        last = [later for later in history(db, case.id) if later.revision > seen][-1:]
        who = (
            f"{last[0].reviewer} has decided this case"
            if last
            else "This case's scans have changed"
        )
        raise ConflictError(f"{who} since you opened it. Look again before you decide.")
    new.case_id, new.revision, new.replaced = case.id, seen + 1, replaced
    new.reviewer, new.note = reviewer, note
    db.add(new)
    db.refresh(case)
    update_worklist(db, {case: pairs})
    if case.stray:  # whether it is misfiled bears on its scans' matches with other records
        mark_stale(db, case.key.ids)
    db.commit()

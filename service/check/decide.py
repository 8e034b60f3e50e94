"""Decides which stored comparisons are pairs. It registers nothing, so it is quick to repeat."""

import math
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import CaseRow, ComparisonRow, FingerprintRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.models.decision import Verdict, decide
from dejascan.models.thresholds import SHIPPED, VERIFIER_VERSION

from ..config.method import thresholds_of
from ..store.comparisons import Comparison, load_comparisons
from ..store.pairs import store_verdicts
from ..workspace import Workspace


class Decider:
    """Holds the thresholds and settings in force."""

    def __init__(self, workspace: Workspace, db: Session) -> None:
        self.settings = workspace.settings.check
        self._smallest = thresholds_of(self.settings)
        # In steps of √10, so that all evidence is seldom decided again.
        count = max(db.scalar(select(func.count()).select_from(FingerprintRow)) or 0, SHIPPED.scans)
        self.thresholds = replace(
            self._smallest, scans=round(10 ** (math.ceil(2 * math.log10(count)) / 2))
        )
        self.versions = f"{workspace.versions}, verifier {VERIFIER_VERSION}"

    def is_outdated(self, comparison: Comparison) -> bool:
        """Whether it was registered under other versions. Its pair stays until it is redone."""
        return comparison.evidence.registered and comparison.versions != self.versions

    def verdict(self, comparison: Comparison, *, answered: bool = False) -> Verdict | None:
        """An `answered` pair is not held to the higher bar of an archive that has grown."""
        thresholds = self._smallest if answered else self.thresholds
        a, b = comparison.a, comparison.b
        if not self.settings.compares(a.dataset, b.dataset):
            return None
        return decide(comparison.evidence, thresholds, same_record=a.record_id == b.record_id)

    def store_pairs(self, db: Session, comparisons: Iterable[Comparison]) -> None:
        current = {c.ids: c for c in comparisons if not self.is_outdated(c)}
        verdicts = {ids: self.verdict(comparison) for ids, comparison in current.items()}
        if self.thresholds != self._smallest and None in verdicts.values():
            coverages = db.scalars(select(CaseRow.answered_on).where(CaseRow.answer.is_not(None)))
            for ids in current.keys() & {ids for covered in coverages for ids in covered.pairs}:
                verdicts[ids] = self.verdict(current[ids], answered=True)
        store_verdicts(db, verdicts)

    def follow_thresholds(self, db: Session) -> None:
        """Decides on all stored evidence again, if the thresholds have changed."""
        if get_state(db, "thresholds") != repr(self.thresholds):
            for part in in_parts(db.scalars(select(ComparisonRow.a_id).distinct()).all()):
                self.store_pairs(db, load_comparisons(db, ComparisonRow.a_id.in_(part)))
            set_state(db, "thresholds", repr(self.thresholds))
            db.commit()

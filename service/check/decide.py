"""Decides which stored comparisons are pairs. It registers nothing, so it is quick to repeat."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ComparisonRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.models.decision import Verdict, decide
from dejascan.models.thresholds import VERIFIER_VERSION

from ..config.method import thresholds_of
from ..store.comparisons import Comparison, load_comparisons
from ..store.pairs import store_verdicts
from ..workspace import Workspace


class Decider:
    """Holds the thresholds and settings in force."""

    def __init__(self, workspace: Workspace) -> None:
        self.settings = workspace.settings.check
        self.thresholds = thresholds_of(self.settings)
        self.versions = f"{workspace.versions}, verifier {VERIFIER_VERSION}"

    def is_outdated(self, comparison: Comparison) -> bool:
        """Whether it was registered under other versions. Its pair stays until it is redone."""
        return comparison.evidence.registered and comparison.versions != self.versions

    def verdict(self, comparison: Comparison) -> Verdict | None:
        a, b = comparison.a, comparison.b
        if not self.settings.compares(a.dataset, b.dataset):
            return None
        return decide(comparison.evidence, self.thresholds, same_record=a.record_id == b.record_id)

    def store_pairs(self, db: Session, comparisons: Iterable[Comparison]) -> None:
        store_verdicts(db, {c.ids: self.verdict(c) for c in comparisons if not self.is_outdated(c)})

    def follow_thresholds(self, db: Session) -> None:
        """Decides on all stored evidence again, if the thresholds have changed."""
        if get_state(db, "thresholds") != repr(self.thresholds):
            for part in in_parts(db.scalars(select(ComparisonRow.a_id).distinct()).all()):
                self.store_pairs(db, load_comparisons(db, ComparisonRow.a_id.in_(part)))
            set_state(db, "thresholds", repr(self.thresholds))
            db.commit()

"""What one round of checking has found, until it is stored as pairs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import CASES_STALE, set_fact
from dejascan.adapters.db.schema import PairRow
from dejascan.models.types import Kind, Verdict

from ..cases.components import Components
from ..config.settings import CheckSettings
from ..store.scans import Scan

ALL_PAIRS_UP_TO = 50  # among more identical scans than this, each is paired with the first only


@dataclass
class Findings:
    components: Components
    settings: CheckSettings
    pairs: dict[tuple[int, int], tuple[Verdict, list[str]]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)  # by scan

    def worth_verifying(self, a: Scan, b: Scan) -> bool:
        return (
            a.record_id != b.record_id
            and a.ranks != b.ranks  # their digests have told
            and self.settings.compares(a.dataset, b.dataset)
            and not self.components.in_one_crowd(a.id, b.id)
        )

    def add(self, a: Scan, b: Scan, verdict: Verdict, routes: Iterable[str]) -> None:
        too_weak = verdict.kind is Kind.SAME_PERSON and verdict.score < self.settings.least_score
        if too_weak or not self.settings.compares(a.dataset, b.dataset):
            return
        if a.id > b.id:
            a, b, verdict = b, a, verdict.reversed()
        self.pairs[a.id, b.id] = verdict, sorted({*self.routes(a, b), *routes})
        if a.record_id != b.record_id:
            self.components.link(a.id, a.record_id, b.id, b.record_id)

    def verdict(self, a: Scan, b: Scan) -> Verdict | None:
        """From `a` to `b`."""
        found = self.pairs.get((min(a.id, b.id), max(a.id, b.id)))
        return found and (found[0] if a.id < b.id else found[0].reversed())

    def routes(self, a: Scan, b: Scan) -> list[str]:
        found = self.pairs.get((min(a.id, b.id), max(a.id, b.id)))
        return found[1] if found else []

    def store(self, db: Session) -> None:
        for (a, b), (verdict, routes) in self.pairs.items():
            db.merge(PairRow(a_id=a, b_id=b, routes=" ".join(routes), **vars(verdict)))
        if self.pairs:
            set_fact(db, CASES_STALE, "yes")

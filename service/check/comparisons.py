"""The evidence on one batch of scans: what was stored, and what its check adds."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import ComparisonRow, ScanRow
from dejascan.models.decision import match_of
from dejascan.models.evidence import Evidence
from dejascan.models.types import Matcher

from ..cases.components import Components
from ..store.comparisons import Comparison, load_comparisons, store_comparisons
from ..store.pairs import ScanIds
from ..store.scans import Scan
from .decide import Decider

ALL_PAIRS_UP_TO = 50  # among more identical scans than this, each is paired with the first only


class Comparisons:
    def __init__(
        self, db: Session, scans: Sequence[Scan], components: Components, decider: Decider
    ) -> None:
        """Starts from the evidence on these scans, on their twins, and within their records."""
        self._db, self._components, self.decider = db, components, decider
        components.load(db, (scan.id for scan in scans))
        fingerprints = {scan.fingerprint_id for scan in scans if scan.fingerprint_id}
        own = ScanRow.id.in_([scan.id for scan in scans]) | ScanRow.fingerprint_id.in_(fingerprints)
        alike = select(ScanRow.id).where(own)
        filed = select(ScanRow.id).where(ScanRow.record_id.in_({scan.record_id for scan in scans}))
        a, b = ComparisonRow.a_id, ComparisonRow.b_id
        stored = load_comparisons(db, a.in_(alike) | b.in_(alike) | (a.in_(filed)))
        self.stored: dict[ScanIds, Comparison] = {c.ids: c for c in stored}
        self._current = dict(self.stored)
        self.failures: dict[int, str] = {}  # by scan
        self._linked: set[frozenset[tuple[int, str]]] = set()  # visits of two records

    def are_linked(self, a: Scan, b: Scan) -> bool:
        """Whether this batch has found a pair between their visits, and none between the two."""
        known = self.between(a, b).evidence.registered
        return frozenset((a.visit, b.visit)) in self._linked and not known

    def worth_verifying(self, a: Scan, b: Scan) -> bool:
        return (
            a.record_id != b.record_id
            and a.ranks != b.ranks  # their digests have told
            and self.decider.settings.compares(a.dataset, b.dataset)
            and not self._components.in_one_crowd(a.id, b.id)
        )

    def between(self, a: Scan, b: Scan) -> Comparison:
        """What is known of the two so far, with the lower ID first."""
        a, b = (a, b) if a.id < b.id else (b, a)
        return self._current.get((a.id, b.id)) or Comparison(a, b, Evidence())

    def within_records(self, record_ids: Collection[int]) -> list[Comparison]:
        return [c for c in self._current.values() if c.a.record_id == c.b.record_id in record_ids]

    def add(self, a: Scan, b: Scan, matcher: Matcher, **parts: object) -> None:
        """Sets parts of the evidence that are the same in either order, such as `digest`."""
        known = self.between(a, b)
        self._put(replace(known, evidence=replace(known.evidence, **parts)), [matcher])  # type: ignore[arg-type]

    def add_registration(
        self, a: Scan, b: Scan, matchers: Collection[Matcher], measured: Evidence
    ) -> None:
        """Replaces what registering showed. `measured` is from `a` to `b`."""
        known = self.between(a, b)
        evidence = known.evidence.with_registration(
            measured if a.id < b.id else measured.reversed()
        )
        self._put(replace(known, evidence=evidence, versions=self.decider.versions), matchers)

    def fail(self, a: Scan, b: Scan, error: Exception) -> None:
        self.failures[a.id] = f"comparing it with scan {b.id}: {error}"

    def store(self, db: Session) -> None:
        """Stores the evidence that has changed, and the verdicts on all of it."""
        store_comparisons(db, [c for n, c in self._current.items() if c != self.stored.get(n)])
        self.decider.store_pairs(db, self._current.values())

    def _put(self, comparison: Comparison, matchers: Collection[Matcher]) -> None:
        a, b = comparison.a, comparison.b
        comparison = replace(comparison, matchers=tuple(sorted({*comparison.matchers, *matchers})))
        self._current[comparison.ids] = comparison
        if a.record_id != b.record_id and self.decider.verdict(comparison):
            self._components.load(self._db, comparison.ids)
            self._components.link(a.id, a.record_id, b.id, b.record_id)
            if match_of(comparison.evidence, self.decider.thresholds):
                self._linked.add(frozenset((a.visit, b.visit)))

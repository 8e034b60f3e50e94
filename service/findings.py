"""What one round of checking has found, until it is stored as pairs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from dejascan.adapters.schema import Format, PairRow, ScanRow
from dejascan.models.words import Kind, Status, Verdict

from .clusters import Clusters
from .matching import Stored
from .settings import Check
from .workspace import Workspace

ALL_PAIRS_UP_TO = 50  # among more identical scans than this, each is paired with the first only

COMPARABLE: ColumnElement[bool] = ScanRow.ranks.is_not(None) & (ScanRow.status != Status.SKIPPED)


@dataclass
class Findings:
    clusters: Clusters
    settings: Check
    pairs: dict[tuple[int, int], tuple[Verdict, list[str]]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)  # by scan

    def compares(self, a: ScanRow, b: ScanRow) -> bool:
        return not self.settings.compare or self.settings.compares(
            a.record.dataset, b.record.dataset
        )

    def add(self, a: ScanRow, b: ScanRow, verdict: Verdict, routes: Iterable[str]) -> None:
        too_weak = verdict.kind is Kind.SAME_PERSON and verdict.score < self.settings.least_score
        if too_weak or not self.compares(a, b):
            return
        if a.id > b.id:
            a, b, verdict = b, a, verdict.reversed()
        self.pairs[a.id, b.id] = verdict, sorted({*self.routes(a, b), *routes})
        if a.record_id != b.record_id:
            self.clusters.link(a.id, a.record_id, b.id, b.record_id)

    def verdict(self, a: ScanRow, b: ScanRow) -> Verdict | None:
        """From `a` to `b`."""
        found = self.pairs.get((min(a.id, b.id), max(a.id, b.id)))
        return found and (found[0] if a.id < b.id else found[0].reversed())

    def routes(self, a: ScanRow, b: ScanRow) -> list[str]:
        found = self.pairs.get((min(a.id, b.id), max(a.id, b.id)))
        return found[1] if found else []

    def store(self, db: Session) -> None:
        for (a, b), (verdict, routes) in self.pairs.items():
            db.merge(PairRow(a_id=a, b_id=b, routes=" ".join(routes), **vars(verdict)))


def stored(workspace: Workspace, scan: ScanRow) -> Stored:
    assert scan.fingerprint and scan.sha256
    original = scan.source.files[0] if scan.source.format is Format.NIFTI else scan.nifti
    path = workspace.folder / original if original else None
    return Stored(workspace.fingerprints, scan.fingerprint.key, path, scan.sha256)

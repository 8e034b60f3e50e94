"""Pairs as plain values."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select, union
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import PairRow, ScanRow
from dejascan.models.types import Kind, Level

from .scans import Scan, load_scans


class Pair(NamedTuple):
    a: Scan
    b: Scan
    kind: Kind
    score: float
    evidence: str
    routes: str
    case_id: int | None

    @property
    def scans(self) -> tuple[Scan, Scan]:
        return self.a, self.b

    @property
    def ids(self) -> tuple[int, int]:
        return self.a.id, self.b.id

    @property
    def level(self) -> Level:
        a, b = self.scans
        return Level.of(a.dataset == b.dataset, a.record_id == b.record_id, a.session == b.session)

    @property
    def shows_anatomy(self) -> bool:
        """A scan that could not be judged gets the benefit of the doubt."""
        return any(scan.anatomy or not scan.measured for scan in self.scans)


def load_pairs(db: Session, *which: ColumnElement[bool]) -> list[Pair]:
    """In the order in which they became possible."""
    query = select(
        *(PairRow.a_id, PairRow.b_id, PairRow.kind, PairRow.score),
        *(PairRow.evidence, PairRow.routes, PairRow.case_id),
    )
    rows: Sequence[Any] = (
        db.connection().execute(query.where(*which).order_by(PairRow.b_id, PairRow.a_id)).all()
    )
    paired = union(*(select(side).where(*which) for side in (PairRow.a_id, PairRow.b_id)))
    scans = {scan.id: scan for scan in load_scans(db, ScanRow.id.in_(paired))}
    # The pipeline may have dropped a pair between the two queries.
    return [Pair(scans[a], scans[b], *rest) for a, b, *rest in rows if a in scans and b in scans]


def pair_between(db: Session, a_id: int, b_id: int) -> Pair | None:
    return next(iter(load_pairs(db, PairRow.a_id == a_id, PairRow.b_id == b_id)), None)


def pairs_of(db: Session, case_id: int) -> list[Pair]:
    return strongest_first(load_pairs(db, PairRow.case_id == case_id))


_CERTAINTY = {kind: rank for rank, kind in enumerate(Kind)}


def strongest_first(pairs: Iterable[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda p: (not p.shows_anatomy, _CERTAINTY[p.kind], -p.score, p.ids))

"""The owner of stored evidence. It lasts as long as both scans keep their voxels."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, delete, insert, or_, select, tuple_, union
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ComparisonRow, ScanRow
from dejascan.models.evidence import Evidence
from dejascan.models.types import Matcher

from .pairs import ScanIds
from .scans import Scan, load_scans

_SIDES = ComparisonRow.a_id, ComparisonRow.b_id


@dataclass(frozen=True)
class Comparison:
    a: Scan  # the one with the lower ID
    b: Scan
    evidence: Evidence
    matchers: tuple[Matcher, ...] = ()  # that proposed the two
    versions: str = ""  # under which they were registered

    @property
    def ids(self) -> ScanIds:
        return self.a.id, self.b.id


def load_comparisons(db: Session, *which: ColumnElement[bool]) -> list[Comparison]:
    compared = union(*(select(side).where(*which) for side in _SIDES))
    scans = {scan.id: scan for scan in load_scans(db, ScanRow.id.in_(compared))}
    parts = ComparisonRow.evidence, ComparisonRow.matchers, ComparisonRow.versions
    rows = db.connection().execute(select(*_SIDES, *parts).where(*which).order_by(*_SIDES))
    return [
        Comparison(scans[row.a_id], scans[row.b_id], row.evidence, row.matchers, row.versions)
        for row in rows
    ]


def store_comparisons(db: Session, comparisons: Collection[Comparison]) -> None:
    """Stores each in place of the one for its scans. One without evidence is only removed."""
    for part in in_parts(list(comparisons)):
        firsts = ComparisonRow.a_id.in_({c.a.id for c in part})  # lets SQLite use the key
        db.execute(delete(ComparisonRow).where(firsts, tuple_(*_SIDES).in_([c.ids for c in part])))
        if rows := [
            {"a_id": c.a.id, "b_id": c.b.id, "evidence": c.evidence}
            | {"matchers": c.matchers, "versions": c.versions}
            for c in part
            if c.evidence.digest or c.evidence.uids or c.evidence.registered
        ]:
            db.execute(insert(ComparisonRow), rows)


def forget_evidence(db: Session, scan_id: int, *, same_voxels: bool) -> None:
    """Removes the evidence on a scan that has changed. What its voxels showed may stay."""
    own = or_(*(side == scan_id for side in _SIDES))
    if not same_voxels:
        db.execute(delete(ComparisonRow).where(own))
        return
    kept = load_comparisons(db, own)
    store_comparisons(db, [replace(c, evidence=replace(c.evidence, uids=None)) for c in kept])

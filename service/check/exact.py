"""Finds the scans whose digests are equal."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import ScanRow
from dejascan.models.types import Kind, Verdict

from ..store.scans import COMPARABLE, Scan, load_scans
from .found_pairs import ALL_PAIRS_UP_TO, Findings

_EXACT = Verdict(Kind.EXACT, 1, "Every voxel has the same value.")
_SAME_RANKS = Verdict(
    Kind.COPY, 1, "The same acquisition: only the intensity scale or rounding differs."
)


def find_identical(db: Session, scans: Sequence[Scan], findings: Findings) -> None:
    """Equal values have equal ranks, so one look-up finds both kinds."""
    held = select(ScanRow.ranks).where(ScanRow.ranks.in_({scan.ranks for scan in scans}))
    repeated = set(db.scalars(held.group_by(ScanRow.ranks).having(func.count() > 1)))
    for scan in (scan for scan in scans if scan.ranks in repeated):
        alike = COMPARABLE & (ScanRow.ranks == scan.ranks)
        others = load_scans(db, alike, most=ALL_PAIRS_UP_TO + 1)
        if len(others) > ALL_PAIRS_UP_TO:
            others = [others[0], *load_scans(db, alike, ScanRow.sha256 == scan.sha256, most=1)]
        for other in others:
            if other.id != scan.id and other.sha256 == scan.sha256:
                findings.add(scan, other, _EXACT, ["digest"])
            elif other.record_id != scan.record_id:
                findings.add(scan, other, _SAME_RANKS, ["digest"])

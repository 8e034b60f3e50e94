"""Finds the scans whose digests are equal."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import ScanRow
from dejascan.models.evidence import Digest
from dejascan.models.types import Matcher

from ..store.scans import COMPARABLE, Scan, load_scans, on_two_occasions
from .comparisons import ALL_PAIRS_UP_TO, Comparisons


def find_identical(db: Session, scans: Sequence[Scan], found: Comparisons) -> None:
    """Notes the scans that have the same values, or the same ranks, as these.

    Equal values have equal ranks, so one look-up finds both kinds.
    """
    held = select(ScanRow.ranks).where(ScanRow.ranks.in_({scan.ranks for scan in scans}))
    repeated = set(db.scalars(held.group_by(ScanRow.ranks).having(func.count() > 1)))
    for scan in (scan for scan in scans if scan.ranks in repeated):
        alike = COMPARABLE & (ScanRow.ranks == scan.ranks)
        others = load_scans(db, alike, limit=ALL_PAIRS_UP_TO + 1)
        if len(others) > ALL_PAIRS_UP_TO:
            others = [others[0], *load_scans(db, alike, ScanRow.sha256 == scan.sha256, limit=1)]
        for other in others:
            if other.id != scan.id and other.sha256 == scan.sha256:
                found.add(scan, other, Matcher.DIGEST, digest=Digest.VALUES)
            elif other.record_id != scan.record_id or on_two_occasions(scan, other):
                found.add(scan, other, Matcher.DIGEST, digest=Digest.RANKS)

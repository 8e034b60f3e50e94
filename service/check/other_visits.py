"""Holds each scan against the most alike of its record's other visits, which it may repeat."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import DescriptorsRow, ScanRow
from dejascan.models.fingerprint import DESCRIPTOR_SIZE
from dejascan.models.types import SEARCHES

from ..store.scans import COMPARABLE, Scan, load_scans, on_two_occasions
from .comparisons import Comparisons
from .verifier import Candidate, Verifier, is_match

COMPARED_WITH = 2
BEST_KEYPOINTS = 12  # whose nearest matches say how alike two scans are


def find_in_other_visits(
    db: Session, scans: Sequence[Scan], verifier: Verifier, found: Comparisons
) -> None:
    """Notes the matches. A copy repeats a visit, and any other match verifies it."""
    candidates = list(_candidates(db, scans))
    for (a, b, _), result in zip(candidates, verifier.verify(candidates), strict=True):
        if isinstance(result, Exception):
            found.fail(a, b, result)
        elif is_match(result):
            found.add_registration(a, b, SEARCHES, result)


def _candidates(db: Session, scans: Sequence[Scan]) -> Iterator[Candidate]:
    revisited = (
        select(ScanRow.record_id)
        .where(COMPARABLE, ScanRow.record_id.in_({scan.record_id for scan in scans}))
        .group_by(ScanRow.record_id)
        .having(func.count(ScanRow.session.distinct()) > 1)
    )
    records, new = defaultdict(list), {scan.id for scan in scans}
    for scan in load_scans(db, COMPARABLE, ScanRow.record_id.in_(revisited)):
        if scan.measured:
            records[scan.record_id].append(scan)
    for members in records.values():
        descriptors = _descriptors(db, members)
        for scan in (member for member in members if member.id in new):
            others = [o for o in members if on_two_occasions(scan, o) and o.ranks != scan.ranks]
            own = descriptors[scan.fingerprint_id]
            others.sort(key=lambda other: _likeness(own, descriptors[other.fingerprint_id]))
            yield from (Candidate(scan, other, SEARCHES) for other in others[-COMPARED_WITH:])


def _descriptors(db: Session, scans: Sequence[Scan]) -> dict[int | None, np.ndarray]:
    stored = select(DescriptorsRow.id, DescriptorsRow.descriptors)
    return {
        number: np.frombuffer(ranks, np.uint8).reshape(-1, DESCRIPTOR_SIZE).astype(np.float32)
        for part in in_parts([scan.fingerprint_id for scan in scans])
        for number, ranks in db.execute(stored.where(DescriptorsRow.id.in_(part)))
    }


def _likeness(a: np.ndarray, b: np.ndarray) -> float:
    """All rank vectors have one length, so the largest products are the nearest matches."""
    return float(np.sort((a @ b.T).max(1, initial=0))[-BEST_KEYPOINTS:].sum())

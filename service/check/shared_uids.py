"""Header evidence: SOP Instance UIDs that two scans share."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import InstanceRow, ScanRow
from dejascan.models.evidence import SharedUids
from dejascan.models.types import Matcher

from ..store.scans import COMPARABLE, Scan, load_scans, on_two_occasions
from .comparisons import ALL_PAIRS_UP_TO, Comparisons
from .verifier import Candidate, Verifier, is_match

_MINE, _THEIRS = aliased(InstanceRow), aliased(InstanceRow)
_SHARED = (_THEIRS.uid == _MINE.uid) & (_THEIRS.scan_id != _MINE.scan_id)


def find_shared_uids(
    db: Session, scans: Sequence[Scan], verifier: Verifier, found: Comparisons
) -> None:
    """Counts the shared UIDs, and registers the scans that share some but have not matched yet."""
    shares = select(_MINE.uid).join(_THEIRS, _SHARED).where(_MINE.scan_id == ScanRow.id).exists()
    counted: dict[frozenset[int], tuple[Scan, Scan, SharedUids]] = {}
    for scan in load_scans(db, ScanRow.id.in_([scan.id for scan in scans]), shares):
        for other in _sharing_with(db, scan):
            uids = _count(db, scan, other)
            if (
                uids.other_pixels
                or other.record_id != scan.record_id
                or on_two_occasions(scan, other)
            ):
                counted.setdefault(frozenset((scan.id, other.id)), (scan, other, uids))
    unmatched = {
        key: Candidate(a, b, frozenset([Matcher.UIDS]))
        for key, (a, b, _) in counted.items()
        if a.measured and b.measured and not is_match(found.between(a, b).evidence)
    }
    results = dict(zip(unmatched, verifier.verify(unmatched.values()), strict=True))
    for key, (a, b, uids) in counted.items():
        if isinstance(result := results.get(key), Exception):
            found.fail(a, b, result)
            continue
        if result and result.registered:
            found.add_registration(a, b, (), result)
        found.add(a, b, Matcher.UIDS, uids=uids)


def _sharing_with(db: Session, scan: Scan) -> list[Scan]:
    """Loads the scans that share a SOP Instance UID with this one.

    Of very many, as when an anonymiser gave all series the same UIDs, it takes only the first.
    """
    ids = select(_THEIRS.scan_id).join(_MINE, _SHARED).where(_MINE.scan_id == scan.id).distinct()
    others = load_scans(
        db, COMPARABLE, ScanRow.id.in_(db.scalars(ids.limit(ALL_PAIRS_UP_TO)).all())
    )
    return others if len(others) < ALL_PAIRS_UP_TO else others[:1]


def _count(db: Session, a: Scan, b: Scan) -> SharedUids:
    differ, agree = _MINE.pixels != _THEIRS.pixels, _MINE.pixels == _THEIRS.pixels
    counts = select(func.count(), func.count().filter(differ), func.count().filter(agree))
    own = counts.where(_SHARED, _MINE.scan_id == a.id, _THEIRS.scan_id == b.id)
    return SharedUids(*db.execute(own).one())

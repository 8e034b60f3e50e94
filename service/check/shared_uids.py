"""Header evidence: SOP Instance UIDs that two scans share."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import InstanceRow, ScanRow
from dejascan.models.types import Kind, Matcher, Verdict

from ..store.scans import COMPARABLE, Scan, load_scans
from .found_pairs import ALL_PAIRS_UP_TO, Findings
from .verifier import Comparer, Question

_MINE, _THEIRS = aliased(InstanceRow), aliased(InstanceRow)
_SHARED = (_THEIRS.uid == _MINE.uid) & (_THEIRS.scan_id != _MINE.scan_id)


def find_shared_uids(
    db: Session, scans: Sequence[Scan], comparer: Comparer, findings: Findings
) -> None:
    shares = select(_MINE.uid).join(_THEIRS, _SHARED).where(_MINE.scan_id == ScanRow.id).exists()
    counted: dict[frozenset[int], tuple[Scan, Scan, Sequence[int]]] = {}
    for scan in load_scans(db, ScanRow.id.in_([scan.id for scan in scans]), shares):
        for other in _sharing_with(db, scan):
            _, clashing, _ = counts = _counts(db, scan, other)
            if clashing or other.record_id != scan.record_id:
                counted.setdefault(frozenset((scan.id, other.id)), (scan, other, counts))
    unverified = {
        key: Question(a, b, frozenset([Matcher.UIDS]))
        for key, (a, b, _) in counted.items()
        if a.measured and b.measured and not findings.verdict(a, b)
    }
    replies = dict(zip(unverified, comparer.answer(unverified.values()), strict=True))
    for key, (a, b, counts) in counted.items():
        reply = replies.get(key) or findings.verdict(a, b)
        if isinstance(reply, Exception):
            findings.failures[a.id] = f"comparing it with scan {b.id}: {reply}"
        else:
            findings.add(a, b, _with_uids(reply, *counts), [Matcher.UIDS])


def _sharing_with(db: Session, scan: Scan) -> list[Scan]:
    """Of very many, as when an anonymiser gave all series the same UIDs, only the first."""
    ids = select(_THEIRS.scan_id).join(_MINE, _SHARED).where(_MINE.scan_id == scan.id).distinct()
    others = load_scans(
        db, COMPARABLE, ScanRow.id.in_(db.scalars(ids.limit(ALL_PAIRS_UP_TO)).all())
    )
    return others if len(others) < ALL_PAIRS_UP_TO else others[:1]


def _counts(db: Session, a: Scan, b: Scan) -> Sequence[int]:
    """How many slices share a UID, and how many of those have other pixels, and the same."""
    differ, agree = _MINE.pixels != _THEIRS.pixels, _MINE.pixels == _THEIRS.pixels
    counts = select(func.count(), func.count().filter(differ), func.count().filter(agree))
    return db.execute(counts.where(_SHARED, _MINE.scan_id == a.id, _THEIRS.scan_id == b.id)).one()


def _with_uids(verdict: Verdict | None, shared: int, clashing: int, same: int) -> Verdict:
    """Sidecars give UIDs without pixel digests, so some slices may be neither clashing nor same."""
    note = f"{shared} of their slices have the same SOP Instance UID"
    if clashing and not (verdict and verdict.kind is Kind.EXACT):
        evidence = f"{note}, but on different pixels in {clashing}."
        if verdict:
            return replace(verdict, kind=Kind.UID_CLASH, evidence=f"{evidence} {verdict.evidence}")
        return Verdict(Kind.UID_CLASH, 1, evidence)
    if same and not (verdict and verdict.kind in (Kind.EXACT, Kind.COPY)):
        return Verdict(Kind.COPY, 1, f"The same acquisition: {note} and pixels.")
    if verdict:
        return replace(verdict, evidence=f"{verdict.evidence} {note}.")
    return Verdict(Kind.UID_CLASH, 1, f"{note}, but their voxels do not match.")

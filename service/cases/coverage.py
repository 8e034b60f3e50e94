"""What an answer covers, and so which status its case has."""

from collections.abc import Iterable, Sequence

from dejascan.adapters.db.values import Coverage
from dejascan.models.types import Answer, CaseStatus

from ..store.pairs import Pair

DIGITS = 8  # of a digest: enough to tell that a scan has changed, and too few to find it by


def coverage_of(pairs: Sequence[Pair]) -> Coverage:
    return Coverage(
        kinds=tuple(sorted({pair.kind for pair in pairs})),
        records=tuple(sorted(record_ids(pairs))),
        pairs=tuple(pair.ids for pair in pairs),
        contents={scan.id: scan.sha256[:DIGITS] for pair in pairs for scan in pair.scans},
    )


def status_of(answer: Answer | None, covered: Coverage, pairs: Sequence[Pair]) -> CaseStatus:
    """The answer, unless a new record, or a new pair of a new kind, has come since it was given.

    A pair that the reviewer had is never new, whatever an upgrade or a threshold now calls it.
    """
    if answer in (None, Answer.NOT_A_PERSON):
        return CaseStatus.of(answer)
    seen = set(covered.pairs)
    new_kinds = {
        pair.kind
        for pair in pairs
        if pair.ids not in seen
        or any(covered.contents.get(scan.id) != scan.sha256[:DIGITS] for scan in pair.scans)
    }
    is_covered = new_kinds <= set(covered.kinds) and record_ids(pairs) <= set(covered.records)
    return CaseStatus.of(answer if is_covered else None)


def record_ids(pairs: Iterable[Pair]) -> set[int]:
    return {scan.record_id for pair in pairs for scan in pair.scans}

"""What an answer covers, and so which status its case has."""

from collections.abc import Iterable, Sequence

from dejascan.adapters.db.schema import CaseRow
from dejascan.adapters.db.values import Coverage
from dejascan.adapters.files import short_digest
from dejascan.models.types import REJECTED, Answer, CaseStatus, Kind, Topic

from ..store.pairs import Pair
from ..store.scans import Scan

_TWO_PEOPLE = (Topic.MIXED_RECORD, Topic.MISFILED_VISIT)


def coverage_of(topic: Topic | None, pairs: Sequence[Pair], earlier: Coverage | None) -> Coverage:
    """Covers the pairs, and what the same answer covered `earlier`, which may be away for now."""
    earlier = earlier or Coverage()
    scans = {scan for pair in pairs for scan in pair.scans}
    return Coverage(
        kinds=tuple(sorted({*earlier.kinds, *(pair.kind for pair in pairs)})),
        records=tuple(sorted({*earlier.records, *record_ids(pairs)})),
        pairs=tuple(sorted({*earlier.pairs, *(pair.ids for pair in pairs)})),
        contents=earlier.contents | {scan.id: scan.content for scan in scans},
        places=tuple(sorted({*earlier.places, *map(place_of, scans)})),
        topic=topic,
    )


def place_of(scan: Scan) -> str:
    """Stands for these voxels under this visit."""
    return short_digest([*scan.visit, scan.content])[:12]


def covered_pairs(answer: Answer | None, covered: Coverage, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that the answer is about: those of the scans that its reviewer was shown."""
    if not answer:
        return []
    shown, places, voxels = set(covered.pairs), set(covered.places), set(covered.contents.values())
    records = set(covered.records)

    def was_shown(scan: Scan) -> bool:
        same = covered.contents.get(scan.id) == scan.content and scan.record_id in records
        return same or place_of(scan) in places

    def is_covered(pair: Pair) -> bool:
        # A pair that the reviewer had is never new, whatever an upgrade or a threshold calls it.
        if all(map(was_shown, pair.scans)) and (pair.ids in shown or pair.kind in covered.kinds):
            return True
        same_voxels = all(scan.content in voxels for scan in pair.scans)
        if answer is not Answer.YES or pair.within_record:
            return answer is Answer.NOT_A_PERSON and same_voxels
        # While a study is being moved or merged, it may lie under both IDs.
        if covered.topic in _TWO_PEOPLE:
            return same_voxels or pair.kind is Kind.EXACT
        return same_voxels and record_ids([pair]) <= records

    return list(filter(is_covered, pairs))


def confirmed_pairs(case: CaseRow, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that a Yes covers. It stands for these while newer ones wait for an answer."""
    return covered_pairs(case.answer, case.answered_on, pairs) if case.answer is Answer.YES else []


def standing_pairs(case: CaseRow | None, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that no reviewer has rejected."""
    if not (case and CaseStatus.of(case.answer) in REJECTED):
        return list(pairs)
    rejected = {pair.ids for pair in covered_pairs(case.answer, case.answered_on, pairs)}
    return [pair for pair in pairs if pair.ids not in rejected]


def status_of(answer: Answer | None, covered: Coverage, pairs: Sequence[Pair]) -> CaseStatus:
    """The answer if it covers all the pairs, and else open."""
    whole = len(covered_pairs(answer, covered, pairs)) == len(pairs)
    return CaseStatus.of(answer if whole else None)


def record_ids(pairs: Iterable[Pair]) -> set[int]:
    return {scan.record_id for pair in pairs for scan in pair.scans}

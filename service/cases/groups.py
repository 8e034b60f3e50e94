"""Groups: records that are known to be one person. And the wider sets that splits must respect."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, LinkRow
from dejascan.models.types import STANDING, Answer, CaseStatus, Kind, Record

from ..store.cases import IS_LIVE, are_stale
from ..store.pairs import Pair, load_pairs
from .components import DisjointSets


@dataclass(frozen=True)
class Group:
    records: list[Record]
    conflicts: list[int]  # cases that were rejected although a chain of other links joins them


class Linkage:
    """One reading of the cases, pairs and known links."""

    def __init__(self, db: Session) -> None:
        live = select(CaseRow).where(IS_LIVE)
        self.cases = {case.id: case for case in db.scalars(live.order_by(CaseRow.id))}
        self.pairs = load_pairs(db)
        self._ungathered = [p for p in self.pairs if not p.case_id] if are_stale(db) else []
        self._known = db.scalars(select(LinkRow)).all()
        self.pairs_of: dict[int, list[Pair]] = defaultdict(list)
        for pair in self.pairs:
            if pair.case_id in self.cases:
                self.pairs_of[pair.case_id].append(pair)

    def records_of(self, case_id: int) -> list[Record]:
        scans = {scan.record_id: scan for pair in self.pairs_of[case_id] for scan in pair.scans}
        return [scans[record_id].record for record_id in sorted(scans)]

    def groups(self) -> list[Group]:
        sets = self._joined(undecided=False, relatives=False)
        conflicts = defaultdict(set)
        for case, pair in self._between_records():
            a, b = _records(pair)
            if case.status in (CaseStatus.NO, CaseStatus.RELATIVE) and sets[a] is sets[b]:
                conflicts[id(sets[a])].add(case.id)
        groups = [Group(sorted(s), sorted(conflicts[id(s)])) for s in sets.all() if len(s) > 1]
        return sorted(groups, key=lambda group: group.records)

    def inseparable(self, *, undecided: bool, relatives: bool) -> DisjointSets[Record]:
        """Records that belong on one side of a split."""
        sets = self._joined(undecided=undecided, relatives=relatives)
        # Whoever it shows, one scan on both sides is a leak.
        for case, pair in self._between_records():
            if case.status is CaseStatus.YES:
                sets.join(*_records(pair))
        # A check that is under way or was interrupted has found pairs that are in no case yet.
        for pair in self._ungathered:
            if undecided or _exact_original_anatomy(pair):
                sets.join(*_records(pair))
        return sets

    def _joined(self, *, undecided: bool, relatives: bool) -> DisjointSets[Record]:
        sets: DisjointSets[Record] = DisjointSets()
        for link in self._known:
            if link.same_person or relatives:
                sets.join(link.a.record, link.b.record)
        misfiled = {
            scan_id
            for pair in self.pairs
            if pair.kind is Kind.MIXED_RECORD and pair.case_id in self.cases
            if self.cases[pair.case_id].status in STANDING
            for scan_id in pair.ids
        }
        for case, pair in self._between_records():
            reviewed = {pair.a.record_id, pair.b.record_id} <= set(case.answered_on.records)
            confirmed = case.answer is Answer.YES and reviewed
            self_evident = case.person and not case.answer and _exact_original_anatomy(pair)
            if (
                ((confirmed or self_evident) and misfiled.isdisjoint(pair.ids))
                or (undecided and case.about_patients and case.status in STANDING)
                or (relatives and case.answer is Answer.RELATIVE)
            ):
                sets.join(*_records(pair))
        return sets

    def _between_records(self) -> Iterator[tuple[CaseRow, Pair]]:
        for case_id, pairs in self.pairs_of.items():
            yield from ((self.cases[case_id], p) for p in pairs if p.kind is not Kind.MIXED_RECORD)


def _records(pair: Pair) -> tuple[Record, Record]:
    return pair.a.record, pair.b.record


def _exact_original_anatomy(pair: Pair) -> bool:
    return pair.kind is Kind.EXACT and all(scan.anatomy and not scan.derived for scan in pair.scans)

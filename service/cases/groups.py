"""Groups: records that are known to be one person. And the wider sets that splits must respect."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, LinkRow
from dejascan.models.types import (
    JOINING,
    STANDING,
    Answer,
    CaseStatus,
    Kind,
    Record,
    Topic,
)

from ..store.cases import IS_LIVE, are_stale
from ..store.pairs import Pair, load_pairs
from .components import DisjointSets
from .coverage import confirmed_pairs, standing_pairs


@dataclass(frozen=True)
class Group:
    records: list[Record]
    conflicts: list[int]  # cases that were rejected although a chain of other links joins them
    cases: list[int] = field(default_factory=list)  # that made it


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
        made_by: dict[Record, set[int]] = defaultdict(set)
        sets = self._joined(undecided=False, relatives=False, made_by=made_by)
        conflicts = defaultdict(set)
        for case, pair in self._between_records():
            a, b = _records(pair)
            if case.status in (CaseStatus.NO, CaseStatus.RELATIVE) and sets[a] is sets[b]:
                conflicts[id(sets[a])].add(case.id)
        groups = [
            Group(
                sorted(s),
                sorted(conflicts[id(s)]),
                sorted(set().union(*map(made_by.__getitem__, s))),
            )
            for s in sets.all()
            if len(s) > 1
        ]
        return sorted(groups, key=lambda group: group.records)

    def inseparable(self, *, undecided: bool, relatives: bool) -> DisjointSets[Record]:
        """Records that belong on one side of a split."""
        sets = self._joined(undecided=undecided, relatives=relatives)
        # Whoever it shows, one scan on both sides is a leak.
        for case_id, pairs in self.pairs_of.items():
            case = self.cases[case_id]
            for pair in confirmed_pairs(case, pairs):
                if case.answered_on.topic is not Topic.UID_CLASH:
                    sets.join(*_records(pair))
            for pair in pairs:
                if not case.answer and case.person and _exact_original_anatomy(pair):
                    sets.join(*_records(pair))
        # A check that is under way or was interrupted has found pairs that are in no case yet.
        for pair in self._ungathered:
            if undecided or _exact_original_anatomy(pair):
                sets.join(*_records(pair))
        return sets

    def _joined(
        self, *, undecided: bool, relatives: bool, made_by: dict[Record, set[int]] | None = None
    ) -> DisjointSets[Record]:
        sets: DisjointSets[Record] = DisjointSets()
        for link in self._known:
            if link.same_person or relatives:
                sets.join(link.a.record, link.b.record)
        doubtful = self._doubtful_scans()
        for case_id, pairs in self.pairs_of.items():
            case = self.cases[case_id]
            joining = (case.answered_on.topic or Topic.SAME_PERSON) in JOINING
            confirmed = {pair.ids for pair in confirmed_pairs(case, pairs) if joining}
            related = case.answer is Answer.RELATIVE and relatives
            standing = {pair.ids for pair in standing_pairs(case, pairs)}
            for pair in (pair for pair in pairs if not pair.within_record):
                self_evident = case.person and not case.answer and _exact_original_anatomy(pair)
                suspected = case.about_patients and not pair.only_uids_clash
                if (
                    ((pair.ids in confirmed or self_evident) and doubtful.isdisjoint(pair.ids))
                    or (undecided and suspected and pair.ids in standing)
                    or related
                ):
                    sets.join(*_records(pair))
                    if made_by is not None:
                        made_by[pair.a.record].add(case_id)
        return sets

    def _doubtful_scans(self) -> set[int]:
        """Those that may be misfiled, and those of a study that was sent under two IDs."""
        doubtful: set[int] = set()
        for case_id, pairs in self.pairs_of.items():
            case = self.cases[case_id]
            if case.status in STANDING and case.stray:
                doubtful.update(case.stray.scans)
            elif case.status in STANDING and case.kind is Kind.MIXED_RECORD:
                doubtful.update(n for pair in pairs for n in pair.ids)
            resent = {scan.visit for pair in pairs if pair.resent for scan in pair.scans}
            doubtful.update(s.id for pair in pairs for s in pair.scans if s.visit in resent)
        return doubtful

    def _between_records(self) -> Iterator[tuple[CaseRow, Pair]]:
        for case_id, pairs in self.pairs_of.items():
            yield from ((self.cases[case_id], p) for p in pairs if not p.within_record)


def _records(pair: Pair) -> tuple[Record, Record]:
    return pair.a.record, pair.b.record


def _exact_original_anatomy(pair: Pair) -> bool:
    return pair.kind is Kind.EXACT and all(scan.anatomy and not scan.derived for scan in pair.scans)

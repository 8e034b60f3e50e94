"""Gathers pairs into the cases that a reviewer decides."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import CaseRecordRow, CaseRow, ScanRow, SourceRow
from dejascan.adapters.db.values import CaseKey, Coverage, JobState, Scope, Stray
from dejascan.adapters.files import short_digest
from dejascan.models.types import JOINING, Answer, Kind

from ..store.cases import CASE_STATES, CaseEvent, are_stale, take_stale
from ..store.pairs import Pair, file_pairs, strongest_first
from ..store.scans import PENDING
from ..workspace import Workspace
from .changed import load_changed, note_withheld
from .coverage import coverage_of, place_of, record_ids, status_of
from .sorting import sort_pairs, topic_of
from .worklist import update_worklist


def gather_cases(workspace: Workspace) -> None:
    """Makes, updates and resolves cases. A case keeps its number for good, as its key finds it."""
    with workspace.db() as db:
        # Until a changed scan is checked again its pairs are missing, and its case would end.
        if not are_stale(db) or db.scalar(select(ScanRow.id).where(PENDING).limit(1)):
            return
        gone = _leaving(db)
        for changed in (take_stale(db), None):
            cases, paired = load_changed(db, changed)
            stored = [pair for pair in paired if pair.case_id or gone.isdisjoint(pair.ids)]
            gathered, strays = sort_pairs(db, stored, cases)
            # A new crowd is named after a scan, and so may be any older case.
            if changed is None or all(k in cases or k.scope is not Scope.CROWD for k in gathered):
                break
        note_withheld(db, len(stored) < len(paired))
        orphans = _Orphans(case for key, case in cases.items() if key not in gathered)
        members: dict[CaseRow, list[Pair]] = {}
        for key, pairs in gathered.items():
            case = cases.get(key) or orphans.adopt(key, pairs) or CaseRow(key=key)
            members[case] = pairs
            _describe(case, pairs, strays.get(key))
        db.add_all(case for case in members if not case.id)
        db.flush()
        for case in orphans.left.values():
            CASE_STATES.apply(case, CaseEvent.LOST_ITS_PAIRS)
        for case, pairs in members.items():
            for earlier in {pair.case_id or 0 for pair in pairs} & orphans.left.keys():
                orphans.left[earlier].merged_into = case.id
        _store_pairs(db, stored, members)
        _store_records(db, members)
        update_worklist(db, {case: [] for case in orphans.left.values()} | members)
        db.commit()


def _leaving(db: Session) -> set[int]:
    """The scans on their way out of a record. Their new pairs may be ones with their new selves."""
    held = select(ScanRow.id).join(SourceRow)
    gone = held.where(SourceRow.job_state.in_((JobState.GONE, JobState.MOVED)))
    refiled = held.where(
        SourceRow.job_state == JobState.WAITING, SourceRow.record_id != ScanRow.record_id
    )
    return set(db.scalars(gone.union(refiled)))


class _Orphans:
    """The cases whose keys have no pairs. Their scans may be back, or lie under other records."""

    def __init__(self, cases: Iterable[CaseRow]) -> None:
        self.left = {case.id: case for case in cases}
        self._answered: dict[object, set[int]] = defaultdict(set)
        for case in self.left.values():
            covered = case.answered_on
            for name in (*covered.contents.items(), *covered.places, *covered.contents.values()):
                self._answered[name].add(case.id)

    def adopt(self, key: CaseKey, pairs: list[Pair]) -> CaseRow | None:
        """The case that these very scans were in, which then goes by the new key."""
        scans, known = {scan for pair in pairs for scan in pair.scans}, self._answered
        same = set.intersection(*(known[s.id, s.content] | known[place_of(s)] for s in scans))
        filed = {pair.case_id or 0 for pair in pairs}
        found = [
            c
            for c in self._of(same | (filed if len(filed) == 1 else set()))
            if c.key.scope is key.scope
        ]
        if not found and key.scope is Scope.VISITS:  # two IDs were merged, and the copy is left
            alike = self._of(set.intersection(*(known[scan.content] for scan in scans)))
            found = [c for c in alike if c.answer is Answer.YES and c.topic in JOINING]
        if not found:
            return self._merged(key, pairs) if key.scope is Scope.RECORDS else None
        case = self.left.pop(found[-1].id)
        case.key = key
        if case.answer and (case.id in same or key.scope is Scope.VISITS):
            case.answered_on = coverage_of(case.answered_on.topic, pairs, case.answered_on)
        return case

    def _merged(self, key: CaseKey, pairs: list[Pair]) -> CaseRow | None:
        """Records were joined. Where their cases' answers agree, one case keeps them."""
        known = self._answered
        cases = {
            p.ids: self._of(known[p.a.id, p.a.content] & known[p.b.id, p.b.content]) for p in pairs
        }
        earlier = [case for own in cases.values() for case in own if case.key.scope is key.scope]
        if len({case.answer for case in earlier}) != 1:
            return None
        case = self.left.pop(min(case.id for case in earlier))
        for other in (other for other in earlier if other is not case):
            other.merged_into = case.id
        answered = [pair for pair in pairs if cases[pair.ids]]
        case.key = key
        case.answered_on = coverage_of(case.answered_on.topic, answered, case.answered_on)
        return case

    def _of(self, ids: set[int]) -> list[CaseRow]:
        return [self.left[n] for n in sorted(ids) if n in self.left]


def _describe(case: CaseRow, pairs: Sequence[Pair], stray: Stray | None) -> None:
    strongest = strongest_first(pairs)[0]
    scans = {(scan.id, scan.record_id, scan.content) for pair in pairs for scan in pair.scans}
    contents = short_digest(sorted(scans))
    if case.contents and case.contents != contents:
        case.revision += 1  # so that an answer from a page that was loaded before is refused
    values = {
        "kind": strongest.kind,
        "topic": topic_of(case.key.scope, pairs, stray),
        "score": strongest.score,
        "person": strongest.shows_anatomy,
        "contents": contents,
        "stray": stray,
        "merged_into": None,
    }
    for name, value in values.items():
        if getattr(case, name) != value:  # most cases are as they were, and then cost no flush
            setattr(case, name, value)
    if (status := status_of(case.answer, case.answered_on or Coverage(), pairs)) is not case.status:
        CASE_STATES.apply(case, CaseEvent.GATHERED, status)


def _store_pairs(db: Session, stored: list[Pair], members: dict[CaseRow, list[Pair]]) -> None:
    filed = {pair.ids: case.id for case, pairs in members.items() for pair in pairs}
    moved = (old for old in stored if old.case_id != filed.get(old.ids))
    file_pairs(db, (old._replace(case_id=filed.get(old.ids)) for old in moved))


def _store_records(db: Session, members: dict[CaseRow, list[Pair]]) -> None:
    held = defaultdict(set)
    wanted = {case.id: record_ids(pairs) for case, pairs in members.items()}
    filed = select(CaseRecordRow.case_id, CaseRecordRow.record_id)
    for part in in_parts(list(wanted)):
        for case_id, record_id in db.execute(filed.where(CaseRecordRow.case_id.in_(part))):
            held[case_id].add(record_id)
    for part in in_parts([n for n, ids in wanted.items() if ids != held[n]]):
        db.execute(delete(CaseRecordRow).where(CaseRecordRow.case_id.in_(part)))
        rows = [{"case_id": n, "record_id": record_id} for n in part for record_id in wanted[n]]
        db.execute(insert(CaseRecordRow), rows)


def linked_cases(pairs: Sequence[Pair]) -> dict[int, set[int]]:
    """Links each mixed record to the other cases in which its scans match another record."""
    mixed = defaultdict(set)
    for pair in pairs:
        if pair.kind is Kind.MIXED_RECORD and pair.case_id:
            for scan_id in pair.ids:
                mixed[scan_id].add(pair.case_id)
    links = defaultdict(set)
    for pair in pairs:
        if pair.case_id and pair.kind is not Kind.MIXED_RECORD:
            for mixed_case in (mixed[pair.a.id] | mixed[pair.b.id]) - {pair.case_id}:
                links[pair.case_id].add(mixed_case)
                links[mixed_case].add(pair.case_id)
    return links

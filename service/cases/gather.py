"""Gathers pairs into the cases that a reviewer decides."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import FEW_RECORDS, CaseRecordRow, CaseRow, ScanRow
from dejascan.adapters.db.values import CaseKey, Coverage, Scope
from dejascan.models.types import CaseStatus, Kind

from ..store.cases import CASE_STATES, CaseEvent, are_stale, mark_gathered
from ..store.pairs import Pair, ScanIds, file_pairs, load_pairs, strongest_first
from ..store.scans import PENDING
from ..workspace import Workspace
from .components import Components
from .coverage import record_ids, status_of
from .known_links import KnownLinks


def gather_cases(workspace: Workspace) -> None:
    """Makes, updates and resolves cases. A case keeps its number for good, as its key finds it."""
    with workspace.db() as db:
        # Until a changed scan is checked again its pairs are missing, and its case would end.
        if db.scalar(select(ScanRow.id).where(PENDING).limit(1)) or not are_stale(db):
            return
        mark_gathered(db)
        db.flush()  # takes the write lock, so no decision slips in between reading and writing
        cases = {case.key: case for case in db.scalars(select(CaseRow))}
        stored, components = load_pairs(db), Components(db)
        gathered = _by_key(stored, cases, components, KnownLinks(db))
        orphans = {case.id: case for key, case in cases.items() if key not in gathered}
        decided = {ids: case for case in orphans.values() for ids in case.answered_on.pairs}
        for case in orphans.values():
            CASE_STATES.apply(case, CaseEvent.LOST_ITS_PAIRS)
        members: dict[CaseRow, list[Pair]] = {}
        for key, pairs in gathered.items():
            case = cases.get(key) or _refiled(key, pairs, decided) or CaseRow(key=key)
            members[case] = pairs
            _describe(case, pairs)
        db.add_all(case for case in members if not case.id)
        db.flush()
        for case, pairs in members.items():
            for earlier in (orphans[pair.case_id] for pair in pairs if pair.case_id in orphans):
                if earlier.status is CaseStatus.RESOLVED:
                    earlier.merged_into = case.id
        _store_pairs(db, stored, members)
        _store_records(db, members)
        db.commit()


def _by_key(
    pairs: Iterable[Pair], cases: dict[CaseKey, CaseRow], components: Components, known: KnownLinks
) -> dict[CaseKey, list[Pair]]:
    """Sorts pairs by their case. Those within a record, or that a known link explains, get none."""
    gathered: dict[CaseKey, list[Pair]] = defaultdict(list)
    crowds: dict[int, list[Pair]] = defaultdict(list)
    for pair in pairs:
        low, high = sorted((pair.a.record_id, pair.b.record_id))
        key = CaseKey(Scope.RECORDS, (low, high))
        if pair.kind is Kind.MIXED_RECORD:
            gathered[CaseKey(Scope.MIXED, (low,))].append(pair)
        elif low != high and not known.explain(pair):
            many = components.records(pair.a.id) > (FEW_RECORDS if pair.shows_anatomy else 2)
            if many and not (key in cases and cases[key].answer):
                crowds[id(components.scans(pair.a.id))].append(pair)
            else:
                gathered[key].append(pair)
    crowd_keys = {case.id: key for key, case in cases.items() if key.scope is Scope.CROWD}
    for crowd in crowds.values():
        earlier = sorted({pair.case_id for pair in crowd if pair.case_id in crowd_keys})
        free = (crowd_keys[n] for n in earlier if n and crowd_keys[n] not in gathered)
        gathered[next(free, CaseKey(Scope.CROWD, (min(pair.a.id for pair in crowd),)))] += crowd
    return gathered


def _refiled(key: CaseKey, pairs: list[Pair], decided: dict[ScanIds, CaseRow]) -> CaseRow | None:
    """The decided case that these very scans were in before one of them changed its record."""
    case, *others = {decided.get(pair.ids) for pair in pairs}
    if others or not case or case.status is not CaseStatus.RESOLVED or case.key.scope != key.scope:
        return None
    case.key = key
    case.answered_on = replace(case.answered_on, records=tuple(sorted(record_ids(pairs))))
    return case


def _describe(case: CaseRow, pairs: Sequence[Pair]) -> None:
    strongest = strongest_first(pairs)[0]
    values = {
        "kind": strongest.kind,
        "score": strongest.score,
        "person": strongest.shows_anatomy,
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
    for case_id, record_id in db.execute(select(CaseRecordRow.case_id, CaseRecordRow.record_id)):
        held[case_id].add(record_id)
    wanted = {case.id: record_ids(pairs) for case, pairs in members.items()}
    for part in in_parts([n for n, ids in wanted.items() if ids != held[n]]):
        db.execute(delete(CaseRecordRow).where(CaseRecordRow.case_id.in_(part)))
        rows = [{"case_id": n, "record_id": record_id} for n in part for record_id in wanted[n]]
        db.execute(insert(CaseRecordRow), rows)


def linked_cases(pairs: Sequence[Pair]) -> dict[int, set[int]]:
    """Links each mixed record to the cases in which its scans match another record.

    Together the two point to a misfiled study.
    """
    mixed = defaultdict(set)
    for pair in pairs:
        if pair.kind is Kind.MIXED_RECORD and pair.case_id:
            for scan_id in pair.ids:
                mixed[scan_id].add(pair.case_id)
    links = defaultdict(set)
    for pair in pairs:
        if pair.case_id and pair.kind is not Kind.MIXED_RECORD:
            for mixed_case in mixed.get(pair.a.id, set()) | mixed.get(pair.b.id, set()):
                links[pair.case_id].add(mixed_case)
                links[mixed_case].add(pair.case_id)
    return links

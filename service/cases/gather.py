"""Gathers pairs into the cases that a reviewer decides."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import CASES_STALE, fact, in_parts, set_fact
from dejascan.adapters.db.schema import FEW_RECORDS, CaseRecordRow, CaseRow, PairRow, ScanRow, now
from dejascan.models.types import Answer, Kind, Status

from ..store.pairs import Pair, load_pairs, strongest_first
from ..workspace import Workspace
from .components import CROWD, Components
from .known_links import KnownLinks

_CROWD_NOTE = "One object under many IDs, such as a phantom, a template or a test volunteer."


def gather_cases(workspace: Workspace) -> None:
    """A case keeps its number for good: it outlives its pairs, and is taken up again by its key."""
    with workspace.db() as db:
        # Until a changed scan is checked again its pairs are missing, and its case would end.
        unchecked = db.scalar(select(ScanRow.id).filter_by(status=Status.PENDING).limit(1))
        if unchecked or not fact(db, CASES_STALE):
            return
        set_fact(db, CASES_STALE, "")
        set_fact(db, "cases gathered", now().isoformat())
        db.flush()  # takes the write lock, so no decision slips in between reading and writing
        cases = {case.key: case for case in db.scalars(select(CaseRow))}
        stored, components = load_pairs(db), Components(db)
        gathered = _by_key(stored, cases, components, KnownLinks(db))
        orphans = {case.id: case for key, case in cases.items() if key not in gathered}
        decided = {
            tuple(ids): case
            for case in orphans.values()
            for ids in case.answered_on.get("pairs", [])
        }
        for case in orphans.values():
            case.live = False
        members: dict[CaseRow, list[Pair]] = {}
        for key, pairs in gathered.items():
            case = cases.get(key) or _refiled(key, pairs, decided) or CaseRow(key=key)
            crowd = key.startswith("crowd") and components.records(pairs[0].a.id) > CROWD
            members[case] = list(map(_as_object, pairs)) if crowd else pairs
            _describe(case, members[case], crowd=crowd)
        db.add_all(case for case in members if not case.id)
        db.flush()
        for case, pairs in members.items():
            for earlier in (orphans[pair.case_id] for pair in pairs if pair.case_id in orphans):
                if not earlier.live:
                    earlier.merged_into = case.id
        _store_pairs(db, stored, members)
        _store_records(db, members)
        db.commit()


def _by_key(
    pairs: Iterable[Pair], cases: dict[str, CaseRow], components: Components, known: KnownLinks
) -> dict[str, list[Pair]]:
    """Pairs within a record, and those that known links explain, are only listed."""
    gathered: dict[str, list[Pair]] = defaultdict(list)
    crowds: dict[int, list[Pair]] = defaultdict(list)
    for pair in pairs:
        low, high = sorted((pair.a.record_id, pair.b.record_id))
        key = f"records {low} {high}"
        if pair.kind is Kind.MIXED_RECORD:
            gathered[f"mixed {low}"].append(pair)
        elif low != high and not known.explain(pair):
            many = components.records(pair.a.id) > (FEW_RECORDS if pair.shows_anatomy else 2)
            if many and not (key in cases and cases[key].answer):
                crowds[id(components.scans(pair.a.id))].append(pair)
            else:
                gathered[key].append(pair)
    crowd_keys = {case.id: key for key, case in cases.items() if key.startswith("crowd")}
    for crowd in crowds.values():
        earlier = sorted({pair.case_id for pair in crowd if pair.case_id in crowd_keys})
        free = (crowd_keys[n] for n in earlier if n and crowd_keys[n] not in gathered)
        gathered[next(free, f"crowd {min(pair.a.id for pair in crowd)}")] += crowd
    return gathered


def _refiled(key: str, pairs: list[Pair], decided: dict[tuple, CaseRow]) -> CaseRow | None:
    """The decided case that these very scans were in before one of them changed its record."""
    case, *others = {decided.get(pair.ids) for pair in pairs}
    if others or not case or case.live or case.key.split()[0] != key.split()[0]:
        return None
    case.key, case.answered_on = key, case.answered_on | {"records": evidence_of(pairs)["records"]}
    return case


def _as_object(pair: Pair) -> Pair:
    if pair.kind is Kind.SAME_PERSON:
        return pair._replace(kind=Kind.SAME_OBJECT, evidence=_CROWD_NOTE)
    return pair


def _describe(case: CaseRow, pairs: Sequence[Pair], *, crowd: bool) -> None:
    strongest = strongest_first(pairs)[0]
    values = {
        "kind": strongest.kind,
        "score": strongest.score,
        "person": not crowd and strongest.shows_anatomy,
        "live": True,
        "merged_into": None,
        "reopened": reopens(case.answer, case.answered_on or {}, pairs),
    }
    for name, value in values.items():
        if getattr(case, name) != value:  # most cases are as they were, and then cost no flush
            setattr(case, name, value)


def _store_pairs(db: Session, stored: list[Pair], members: dict[CaseRow, list[Pair]]) -> None:
    filed = {pair.ids: (case.id, pair) for case, pairs in members.items() for pair in pairs}
    changes = [
        {
            "a_id": old.a.id,
            "b_id": old.b.id,
            "case_id": n,
            "kind": new.kind,
            "evidence": new.evidence,
        }
        for old in stored
        for n, new in [filed.get(old.ids, (None, old))]
        if (n, new.kind) != (old.case_id, old.kind)
    ]
    if changes:
        db.execute(update(PairRow), changes)


def _store_records(db: Session, members: dict[CaseRow, list[Pair]]) -> None:
    held = defaultdict(set)
    for case_id, record_id in db.execute(select(CaseRecordRow.case_id, CaseRecordRow.record_id)):
        held[case_id].add(record_id)
    wanted = {case.id: _record_ids(pairs) for case, pairs in members.items()}
    for part in in_parts([n for n, record_ids in wanted.items() if record_ids != held[n]]):
        db.execute(delete(CaseRecordRow).where(CaseRecordRow.case_id.in_(part)))
        rows = [{"case_id": n, "record_id": record_id} for n in part for record_id in wanted[n]]
        db.execute(insert(CaseRecordRow), rows)


def _record_ids(pairs: Iterable[Pair]) -> set[int]:
    return {scan.record_id for pair in pairs for scan in pair.scans}


def reopens(answer: Answer | None, answered_on: dict[str, list], pairs: Sequence[Pair]) -> bool:
    """Evidence of a new kind, or a new record, was not part of what the answer was given on."""
    if answer in (None, Answer.NOT_A_PERSON):
        return False
    evidence = evidence_of(pairs)
    return any(set(evidence[part]) - set(answered_on[part]) for part in ("kinds", "records"))


def evidence_of(pairs: Sequence[Pair]) -> dict[str, list]:
    return {
        "kinds": sorted({pair.kind for pair in pairs}),
        "records": sorted(_record_ids(pairs)),
        "pairs": [list(pair.ids) for pair in pairs],
    }


def linked_cases(pairs: Sequence[Pair]) -> dict[int, set[int]]:
    """A mixed record and the match of its stray scan elsewhere: together, a misfiled study."""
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

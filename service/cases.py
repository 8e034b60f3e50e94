"""Gathers pairs into the cases that a reviewer decides."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload, selectinload

from dejascan.adapters.database import CASES_STALE, fact, set_fact
from dejascan.adapters.schema import FEW_RECORDS, CaseRow, PairRow, ScanRow, now
from dejascan.models.words import Answer, Kind, Status

from .clusters import CROWD, Clusters
from .links import KnownLinks
from .workspace import Workspace

_CROWD_NOTE = "One object under many IDs, such as a phantom, a template or a test volunteer."

WITH_SCANS = [
    joinedload(side).options(joinedload(ScanRow.record), joinedload(ScanRow.fingerprint))
    for side in (PairRow.a, PairRow.b)
]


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
        cases = {
            c.key: c for c in db.scalars(select(CaseRow).options(selectinload(CaseRow.records)))
        }
        by_id = {case.id: case for case in cases.values()}
        clusters = Clusters(db)
        gathered = _by_key(db, cases, clusters)
        orphans = [case for key, case in cases.items() if key not in gathered]
        decided = {
            tuple(ids): case for case in orphans for ids in case.answered_on.get("pairs", [])
        }
        for case in orphans:
            case.live = False
        for key, pairs in gathered.items():
            case = cases.get(key) or _refiled(key, pairs, decided) or CaseRow(key=key)
            crowd = key.startswith("crowd") and clusters.records(pairs[0].a_id) > CROWD
            _describe(case, pairs, crowd=crowd)
            if not case.id:
                db.add(case)
                db.flush()
            for pair in pairs:
                if pair.case_id and not by_id.get(pair.case_id, case).live:
                    by_id[pair.case_id].merged_into = case.id
                pair.case_id = case.id
        db.commit()


def _by_key(db: Session, cases: dict[str, CaseRow], clusters: Clusters) -> dict[str, list[PairRow]]:
    gathered: dict[str, list[PairRow]] = defaultdict(list)
    crowds: dict[int, list[PairRow]] = defaultdict(list)
    known = KnownLinks(db)
    pairs = select(PairRow).options(*WITH_SCANS).order_by(PairRow.b_id, PairRow.a_id)
    for pair in db.scalars(pairs).all():
        low, high = sorted((pair.a.record_id, pair.b.record_id))
        key = f"records {low} {high}"
        many = clusters.records(pair.a_id) > (FEW_RECORDS if _anatomy(pair) else 2)
        if pair.kind is Kind.MIXED_RECORD:
            gathered[f"mixed {low}"].append(pair)
        elif low == high or known.explain(pair):
            pair.case_id = None  # only listed
        elif many and not (key in cases and cases[key].answer):
            crowds[id(clusters.scans(pair.a_id))].append(pair)
        else:
            gathered[key].append(pair)
    crowd_keys = {case.id: key for key, case in cases.items() if key.startswith("crowd")}
    for crowd in crowds.values():
        earlier = sorted({pair.case_id for pair in crowd if pair.case_id in crowd_keys})
        free = (crowd_keys[n] for n in earlier if n and crowd_keys[n] not in gathered)
        gathered[next(free, f"crowd {min(pair.a_id for pair in crowd)}")] += crowd
    return gathered


def _refiled(key: str, pairs: list[PairRow], decided: dict[tuple, CaseRow]) -> CaseRow | None:
    """The decided case that these very scans were in before one of them changed its record."""
    case, *others = {decided.get((pair.a_id, pair.b_id)) for pair in pairs}
    if others or not case or case.live or case.key.split()[0] != key.split()[0]:
        return None
    case.key, case.answered_on = key, case.answered_on | {"records": evidence_of(pairs)["records"]}
    return case


def _describe(case: CaseRow, pairs: Sequence[PairRow], *, crowd: bool) -> None:
    for pair in pairs:
        if crowd and pair.kind is Kind.SAME_PERSON:
            pair.kind, pair.evidence = Kind.SAME_OBJECT, _CROWD_NOTE
    strongest = strongest_first(pairs)[0]
    case.kind, case.score = strongest.kind, strongest.score
    case.person = not crowd and any(map(_anatomy, pairs))
    case.live, case.merged_into = True, None
    records = {scan.record for pair in pairs for scan in (pair.a, pair.b)}
    if records != set(case.records):
        case.records = sorted(records, key=lambda record: record.id)
    case.reopened = reopens(case.answer, case.answered_on or {}, pairs)


def reopens(answer: Answer | None, answered_on: dict[str, list], pairs: Sequence[PairRow]) -> bool:
    """Evidence of a new kind, or a new record, was not part of what the answer was given on."""
    if answer in (None, Answer.NOT_A_PERSON):
        return False
    evidence = evidence_of(pairs)
    return any(set(evidence[part]) - set(answered_on[part]) for part in ("kinds", "records"))


def evidence_of(pairs: Sequence[PairRow]) -> dict[str, list]:
    return {
        "kinds": sorted({pair.kind for pair in pairs}),
        "records": sorted({scan.record_id for pair in pairs for scan in (pair.a, pair.b)}),
        "pairs": [[pair.a_id, pair.b_id] for pair in pairs],
    }


def strongest_first(pairs: Sequence[PairRow]) -> list[PairRow]:
    order = list(Kind)
    return sorted(
        pairs, key=lambda p: (not _anatomy(p), order.index(p.kind), -p.score, p.a_id, p.b_id)
    )


def _anatomy(pair: PairRow) -> bool:
    """A scan too thin to be judged gets the benefit of the doubt."""
    return any(not (f := s.fingerprint) or f.anatomy or f.problem for s in (pair.a, pair.b))


def pairs_of(db: Session, case_id: int) -> list[PairRow]:
    return strongest_first(
        db.scalars(select(PairRow).filter_by(case_id=case_id).options(*WITH_SCANS)).all()
    )


def linked_cases(pairs: Sequence[PairRow]) -> dict[int, set[int]]:
    """A mixed record and the match of its stray scan elsewhere: together, a misfiled study."""
    mixed = defaultdict(set)
    for pair in pairs:
        if pair.kind is Kind.MIXED_RECORD and pair.case_id:
            for scan_id in (pair.a_id, pair.b_id):
                mixed[scan_id].add(pair.case_id)
    links = defaultdict(set)
    for pair in pairs:
        if pair.case_id and pair.kind is not Kind.MIXED_RECORD:
            for mixed_case in mixed.get(pair.a_id, set()) | mixed.get(pair.b_id, set()):
                links[pair.case_id].add(mixed_case)
                links[mixed_case].add(pair.case_id)
    return links

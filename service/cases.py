"""Gathers pairs into the cases that a reviewer decides."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from dejascan.adapters.database import fact, set_fact
from dejascan.adapters.schema import CaseRow, PairRow, ScanRow
from dejascan.models.words import Kind

from .clusters import CROWD, Clusters
from .workspace import Workspace

# Scans linked across more records than this make one case, not one for each two records.
MOST_RECORDS_APART = 5
CASES_STALE = "cases stale"  # a fact, set while pairs may have changed since they were gathered
_CROWD_NOTE = "One object under many IDs, such as a phantom, a template or a test volunteer."

WITH_SCANS = [
    joinedload(side).options(joinedload(ScanRow.record), joinedload(ScanRow.fingerprint))
    for side in (PairRow.a, PairRow.b)
]


def gather_cases(workspace: Workspace) -> None:
    """A case keeps its number for good: it outlives its pairs, and is taken up again by its key."""
    with workspace.db() as db:
        if not fact(db, CASES_STALE):
            return
        clusters = Clusters(db)
        cases = {case.key: case for case in db.scalars(select(CaseRow))}
        by_id = {case.id: case for case in cases.values()}
        gathered: dict[str, list[PairRow]] = defaultdict(list)
        crowds: dict[int, list[PairRow]] = defaultdict(list)
        for pair in db.scalars(
            select(PairRow).options(*WITH_SCANS).order_by(PairRow.b_id, PairRow.a_id)
        ):
            low, high = sorted((pair.a.record_id, pair.b.record_id))
            if pair.kind is Kind.MIXED_RECORD:
                gathered[f"mixed {low}"].append(pair)
            elif low == high:
                pair.case_id = None  # a repeat inside one record is only listed
            elif clusters.records(pair.a_id) > (MOST_RECORDS_APART if _anatomy(pair) else 2):
                crowds[id(clusters.scans(pair.a_id))].append(pair)
            else:
                gathered[f"records {low} {high}"].append(pair)
        for pairs in crowds.values():
            earlier = (by_id[n].key for n in sorted({p.case_id for p in pairs if p.case_id}))
            free = (key for key in earlier if key.startswith("crowd") and key not in gathered)
            gathered[next(free, f"crowd {min(p.a_id for p in pairs)}")] += pairs

        for key, pairs in gathered.items():
            case = cases.get(key) or CaseRow(key=key)
            _describe(
                case,
                pairs,
                crowd=clusters.records(pairs[0].a_id) > CROWD and key.startswith("crowd"),
            )
            if not case.id:
                db.add(case)
                db.flush()
            for pair in pairs:
                if pair.case_id and by_id[pair.case_id].key not in gathered:
                    by_id[pair.case_id].merged_into = case.id
                pair.case_id = case.id
        for key in cases.keys() - gathered.keys():
            cases[key].live = False
        set_fact(db, CASES_STALE, "")
        db.commit()


def _describe(case: CaseRow, pairs: Sequence[PairRow], *, crowd: bool) -> None:
    for pair in pairs:
        if crowd and pair.kind is Kind.SAME_PERSON:
            pair.kind, pair.evidence = (
                Kind.SAME_OBJECT,
                f"{_CROWD_NOTE} Correlation {pair.score:.2f}.",
            )
    strongest = strongest_first(pairs)[0]
    case.kind, case.score = strongest.kind, strongest.score
    case.person = not crowd and any(map(_anatomy, pairs))
    case.live, case.merged_into = True, None


def strongest_first(pairs: Sequence[PairRow]) -> list[PairRow]:
    order = list(Kind)
    return sorted(
        pairs, key=lambda p: (not _anatomy(p), order.index(p.kind), -p.score, p.a_id, p.b_id)
    )


def _anatomy(pair: PairRow) -> bool:
    """A scan too thin to be judged gets the benefit of the doubt."""
    return all(not (f := s.fingerprint) or f.anatomy or f.problem for s in (pair.a, pair.b))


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

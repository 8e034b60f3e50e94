"""Where duplicates lie: by provenance level, and dataset by dataset."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import CaseRecordRow, CaseRow, PairRow, RecordRow, ScanRow
from dejascan.models.types import Kind, Level, Status

from ..store.cases import IS_STANDING
from .accounts import Access
from .views import NEAR


@dataclass(frozen=True)
class Matrix:
    kind: str  # as the queue's filter takes it
    datasets: list[str]
    cells: list[tuple[int, int, int]]  # row, column up to the row, and cases

    @property
    def most(self) -> int:
        return max((count for *_, count in self.cells), default=0)


def matrices(db: Session, access: Access) -> list[Matrix]:
    """Counts the standing cases between each two datasets, for exact and for near duplicates."""
    members = select(CaseRow.id, CaseRow.kind, RecordRow.dataset, func.count())
    members = members.join(CaseRecordRow, CaseRecordRow.case_id == CaseRow.id).join(RecordRow)
    members = members.where(IS_STANDING, CaseRow.kind != Kind.MIXED_RECORD)
    cases: dict[tuple[int, str], dict[str, int]] = defaultdict(dict)
    for case_id, kind, dataset, records in db.execute(
        members.group_by(CaseRow.id, RecordRow.dataset)
    ):
        if access.sees(dataset):
            cases[case_id, kind if kind is Kind.EXACT else NEAR][dataset] = records
    counts: dict[str, Counter[tuple[str, str]]] = {Kind.EXACT: Counter(), NEAR: Counter()}
    for (_, sort), held in cases.items():
        counts[sort].update(itertools.combinations(sorted(held), 2))
        counts[sort].update((name, name) for name, count in held.items() if count > 1)
    found = []
    for sort, cells in counts.items():
        names = sorted({name for cell in cells for name in cell})
        place = {name: n for n, name in enumerate(names)}
        found.append(Matrix(sort, names, [(place[b], place[a], n) for (a, b), n in cells.items()]))
    return found


def levels(db: Session, access: Access) -> dict[Kind, Counter[Level]]:
    """How many pairs of each kind lie at each level."""
    a, b, of_a, of_b = aliased(ScanRow), aliased(ScanRow), aliased(RecordRow), aliased(RecordRow)
    keys = (
        PairRow.kind,
        of_a.dataset,
        of_b.dataset,
        a.record_id == b.record_id,
        a.session == b.session,
    )
    query = select(*keys, func.count()).join(a, PairRow.a).join(b, PairRow.b)
    query = (
        query.join(of_a, a.record)
        .join(of_b, b.record)
        .outerjoin(CaseRow, CaseRow.id == PairRow.case_id)
    )
    found: dict[Kind, Counter[Level]] = {kind: Counter() for kind in Kind}
    rows = db.execute(query.where(PairRow.case_id.is_(None) | IS_STANDING).group_by(*keys))
    for kind, first, second, same_record, same_session, count in rows:
        if access.sees(first) and access.sees(second):
            found[kind][Level.of(first == second, same_record, same_session)] += count
    return {kind: counts for kind, counts in found.items() if counts}


@dataclass(frozen=True)
class Size:
    dataset: str
    records: int
    shared: int  # of its records, those in a standing case with another dataset
    with_hidden: int  # of those, the ones shared with datasets that the user may not see


def sizes(db: Session, access: Access) -> list[Size]:
    members = select(CaseRecordRow.case_id, RecordRow.id, RecordRow.dataset).join(RecordRow)
    cases = defaultdict(list)
    for case_id, record_id, dataset in db.execute(members.join(CaseRow).where(IS_STANDING)):
        cases[case_id].append((record_id, dataset))
    shared, hidden = defaultdict(set), defaultdict(set)
    for records in cases.values():
        names = {dataset for _, dataset in records}
        for record_id, dataset in records if len(names) > 1 else ():
            shared[dataset].add(record_id)
            if not all(map(access.sees, names)):
                hidden[dataset].add(record_id)
    filled = select(ScanRow.id).where(
        ScanRow.record_id == RecordRow.id, ScanRow.status != Status.SKIPPED
    )
    counts = select(RecordRow.dataset, func.count()).where(RecordRow.subject != "", filled.exists())
    return [
        Size(name, count, len(shared[name]), len(hidden[name]))
        for name, count in db.execute(
            counts.group_by(RecordRow.dataset).order_by(RecordRow.dataset)
        )
        if access.sees(name)
    ]

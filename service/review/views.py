"""Cases as one user may see them. The pages and the JSON API show these and nothing more."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Select, case, func, select, true
from sqlalchemy.orm import Session, selectinload

from dejascan.adapters.db.schema import (
    CaseRecordRow,
    CaseRow,
    DecisionRow,
    PairRow,
    RecordRow,
    ScanRow,
)
from dejascan.models.decision import Basis, stranger_chance
from dejascan.models.head.method import HeadMri
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import Answer, CaseStatus, Kind, Record

from ..cases.decisions import history
from ..cases.gather import linked_cases
from ..cases.groups import Linkage
from ..cases.sentences import describe_pair
from ..store.cases import IS_LIVE, IS_STANDING
from ..store.pairs import Pair, load_pairs, pairs_of
from .accounts import ALL_DATASETS, Access

MAX_PAIRS = 100
NEAR = "near"  # as a filter: every kind between records but `exact`
NEAR_KINDS = (Kind.COPY, Kind.UID_CLASH, Kind.SAME_PERSON, Kind.SAME_OBJECT)


@dataclass(frozen=True)
class Filters:
    status: str = "open"
    kind: str = ""
    dataset: str = ""
    other_dataset: str = ""


@dataclass(frozen=True)
class CaseSummary:
    id: int
    kind: Kind
    score: float
    status: CaseStatus
    person: bool
    revision: int
    records: list[Record]
    hidden_records: int  # in datasets that the user has no grant for


@dataclass(frozen=True)
class ScanView:
    id: int
    record: Record
    session: str
    modality: str
    description: str
    date: str
    sex: str
    age: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    source: str


@dataclass(frozen=True)
class PairView:
    kind: Kind
    score: float
    evidence: str
    a: ScanView | None
    b: ScanView | None
    pictured: bool
    method: str  # the identity method whose score this is; empty if it is that of the images
    by_folds: bool  # that method is head MRI
    stranger_chance: float | None  # the share of strangers who would score as high, by that method


@dataclass(frozen=True)
class DecisionView:
    answer: Answer | None
    replaced: Answer | None
    undo: bool
    reviewer: str
    note: str
    at: datetime


@dataclass(frozen=True)
class CaseView(CaseSummary):
    pairs: list[PairView]
    pair_count: int
    decisions: list[DecisionView]
    reopened: bool
    linked_cases: list[int]
    merged_into: int | None
    may_decide: bool


@dataclass(frozen=True)
class GroupView:
    records: list[Record]
    hidden_records: int
    conflicts: list[int]


def queue(db: Session, access: Access, filters: Filters) -> Sequence[int]:
    """Lists the numbers of the cases that pass the filters, strongest first."""
    query = select(CaseRow.id).where(_visible(access), _with_status(filters.status))
    if filters.kind:
        query = query.where(
            CaseRow.kind.in_(NEAR_KINDS if filters.kind == NEAR else [filters.kind])
        )
    for dataset in filter(None, (filters.dataset, filters.other_dataset)):
        query = query.where(CaseRow.id.in_(_cases_in([dataset] if access.sees(dataset) else [])))
    if filters.dataset and filters.dataset == filters.other_dataset:
        twice = (
            _cases_in([filters.dataset]).group_by(CaseRecordRow.case_id).having(func.count() > 1)
        )
        query = query.where(CaseRow.id.in_(twice) | (CaseRow.kind == Kind.MIXED_RECORD))
    rank = case({kind.value: n for n, kind in enumerate(Kind)}, value=CaseRow.kind)
    return db.scalars(
        query.order_by(CaseRow.person.desc(), rank, CaseRow.score.desc(), CaseRow.id)
    ).all()


def summaries(db: Session, access: Access, ids: Sequence[int]) -> list[CaseSummary]:
    rows = select(CaseRow).where(CaseRow.id.in_(ids)).options(selectinload(CaseRow.records))
    by_id = {row.id: row for row in db.scalars(rows)}
    return [summary_of(by_id[n], by_id[n].members, access) for n in ids]


def summary_of(row: CaseRow, records: Sequence[Record], access: Access) -> CaseSummary:
    seen = [record for record in records if access.sees(record.dataset)]
    hidden = len(records) - len(seen)
    return CaseSummary(
        row.id, row.kind, row.score, row.status, row.person, row.revision, seen, hidden
    )


def visible_case(db: Session, access: Access, case_id: int) -> CaseRow | None:
    return db.scalar(select(CaseRow).filter_by(id=case_id).where(_visible(access)))


def case_view(db: Session, access: Access, row: CaseRow) -> CaseView:
    summary, pairs = summary_of(row, row.members, access), pairs_of(db, row.id)
    scan_ids = list({n for pair in pairs[:MAX_PAIRS] for n in pair.ids})
    nearby = load_pairs(db, PairRow.a_id.in_(scan_ids) | PairRow.b_id.in_(scan_ids))
    hide_notes = summary.hidden_records > 0  # a note may well name the other record
    decisions = [_decision_view(decision, hide_notes) for decision in history(db, row.id)]
    return CaseView(
        **vars(summary),
        pairs=[_pair_view(db, pair, access) for pair in pairs[:MAX_PAIRS]],
        pair_count=len(pairs),
        decisions=decisions,
        reopened=row.reopened,
        linked_cases=sorted(linked_cases(nearby)[row.id]),
        merged_into=row.merged_into,
        may_decide=row.status is not CaseStatus.RESOLVED
        and access.decides(record.dataset for record in row.records),
    )


def group_views(db: Session, access: Access) -> list[GroupView]:
    views = []
    for group in Linkage(db).groups():
        if seen := [record for record in group.records if access.sees(record.dataset)]:
            views.append(GroupView(seen, len(group.records) - len(seen), group.conflicts))
    return sorted(views, key=lambda view: not view.conflicts)


def datasets(db: Session, access: Access) -> list[str]:
    names = db.scalars(select(RecordRow.dataset).distinct().order_by(RecordRow.dataset))
    return [name for name in names if access.sees(name)]


def _decision_view(row: DecisionRow, hide_note: bool) -> DecisionView:
    note, at = "" if hide_note else row.note, row.at.replace(tzinfo=UTC)
    return DecisionView(row.answer, row.replaced, row.undo, row.reviewer, note, at)


def _pair_view(db: Session, pair: Pair, access: Access) -> PairView:
    a, b = (
        _scan_view(db.get_one(ScanRow, s.id)) if access.sees(s.dataset) else None
        for s in pair.scans
    )
    pictured = bool(a and b and pair.a.key and pair.b.key)
    identity = pair.evidence.identity if pair.basis is Basis.IDENTITY else None
    method = identity.method if identity else ""
    by_folds = method == HeadMri.name
    chance = stranger_chance(identity, SHIPPED) if identity else None
    return PairView(
        pair.kind, pair.score, describe_pair(pair), a, b, pictured, method, by_folds, chance
    )


def _scan_view(scan: ScanRow) -> ScanView:
    shown = scan.attributes
    texts = shown.modality, shown.description, shown.date, shown.sex, shown.age
    geometry = shown.shape, shown.spacing
    return ScanView(scan.id, scan.record.record, scan.session, *texts, *geometry, scan.source.label)


def _cases_in(names: Sequence[str]) -> Select:
    return select(CaseRecordRow.case_id).join(RecordRow).where(RecordRow.dataset.in_(names))


def _visible(access: Access) -> ColumnElement[bool]:
    return (
        true() if ALL_DATASETS in access.grants else CaseRow.id.in_(_cases_in(list(access.grants)))
    )


def _with_status(status: str) -> ColumnElement[bool]:
    return {"all": IS_LIVE, "standing": IS_STANDING}.get(status, CaseRow.status == status)

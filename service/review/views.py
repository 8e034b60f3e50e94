"""Cases as one user may see them. The pages and the JSON API show these and nothing more."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Select, case, func, or_, select, true
from sqlalchemy.orm import Session, selectinload

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import (
    CaseRecordRow,
    CaseRow,
    DecisionRow,
    PairRow,
    RecordRow,
    ScanRow,
)
from dejascan.adapters.db.values import Stray
from dejascan.models.decision import Basis, stranger_chance
from dejascan.models.head.method import HeadMri
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import STANDING, Answer, CaseStatus, Kind, Record, Topic

from ..cases.decisions import history, standing_decisions
from ..cases.gather import linked_cases
from ..cases.groups import Linkage
from ..cases.sentences import describe_pair
from ..cases.wording import visit_name
from ..store.cases import IS_LIVE, IS_STANDING
from ..store.pairs import Pair, load_pairs, pairs_of
from .accounts import ALL_DATASETS, Access

MAX_PAIRS = 100
_IDENTIFIERS = ("AccessionNumber", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
NEAR = "near"  # as a filter: every kind between records but `exact`
NEAR_KINDS = (Kind.COPY, Kind.UID_CLASH, Kind.SAME_PERSON, Kind.SAME_OBJECT)


@dataclass(frozen=True)
class Filters:
    status: str = "open"
    kind: str = ""
    dataset: str = ""
    other_dataset: str = ""
    q: str = ""  # a case number, an accession number, or part of a subject ID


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
    topic: Topic


@dataclass(frozen=True)
class Identifiers:
    accession: str
    issuer: str
    name: str
    birth_date: str


@dataclass(frozen=True)
class StrayView:
    """The visits of a mixed record that seem misfiled or, unless `certain`, of which some are."""

    record: Record
    record_id: int
    visits: list[str]
    certain: bool
    owner: Record | None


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
    record_id: int
    stray: bool  # it seems not to belong to its record
    identifiers: Identifiers | None  # only for the dataset's reviewers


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
    of_heads: bool  # so that strangers' heads are a fair measure of its score
    one_acquisition: bool
    disagreeing: list[str]  # the identifiers and attributes that the two scans differ in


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
    stray: StrayView | None
    answered_by: str  # who gave the answer that stands


@dataclass(frozen=True)
class GroupView:
    records: list[Record]
    hidden_records: int
    conflicts: list[int]
    cases: list[int]  # that made it


def queue(db: Session, access: Access, filters: Filters) -> Sequence[int]:
    """Lists the numbers of the cases that pass the filters, strongest first."""
    query = select(CaseRow.id).where(visible_cases(access), _with_status(filters.status))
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
    if filters.q:
        query = query.where(_found_by(filters.q, access))
    rank = case({kind.value: n for n, kind in enumerate(Kind)}, value=CaseRow.kind)
    return db.scalars(
        query.order_by(CaseRow.person.desc(), rank, CaseRow.score.desc(), CaseRow.id)
    ).all()


def summaries(db: Session, access: Access, ids: Sequence[int]) -> list[CaseSummary]:
    rows = select(CaseRow).options(selectinload(CaseRow.records))
    by_id = {
        row.id: row
        for part in in_parts(ids)
        for row in db.scalars(rows.where(CaseRow.id.in_(part)))
    }
    return [summary_of(by_id[n], by_id[n].members, access) for n in ids]


def summary_of(row: CaseRow, records: Sequence[Record], access: Access) -> CaseSummary:
    seen = [record for record in records if access.sees(record.dataset)]
    hidden = len(records) - len(seen)
    return CaseSummary(
        row.id, row.kind, row.score, row.status, row.person, row.revision, seen, hidden, row.topic
    )


def visible_case(db: Session, access: Access, case_id: int) -> CaseRow | None:
    return db.scalar(select(CaseRow).filter_by(id=case_id).where(visible_cases(access)))


def case_view(db: Session, access: Access, row: CaseRow) -> CaseView:
    summary, pairs = summary_of(row, row.members, access), pairs_of(db, row.id)
    scan_ids = list({n for pair in pairs[:MAX_PAIRS] for n in pair.ids})
    nearby = load_pairs(db, PairRow.a_id.in_(scan_ids) | PairRow.b_id.in_(scan_ids))
    hide_notes = summary.hidden_records > 0  # a note may well name the other record
    decisions = [_decision_view(decision, hide_notes) for decision in history(db, row.id)]
    return CaseView(
        **vars(summary),
        pairs=[_pair_view(db, pair, access, row.stray) for pair in pairs[:MAX_PAIRS]],
        pair_count=len(pairs),
        decisions=decisions,
        reopened=row.reopened,
        linked_cases=sorted(linked_cases(nearby)[row.id]),
        merged_into=row.merged_into,
        may_decide=row.status is not CaseStatus.RESOLVED
        and access.decides(record.dataset for record in row.records),
        stray=_stray_view(db, row, access),
        answered_by=next((d.reviewer for d in standing_decisions(db, row.id)[-1:]), ""),
    )


def following(
    db: Session, access: Access, filters: Filters, case_id: int, step: int = 1
) -> int | None:
    """The case in the queue that comes after this one, which need no longer be in it."""
    waiting = set(queue(db, access, filters)) - {case_id}
    ids = list(queue(db, access, replace(filters, status="")))[::step]
    place = ids.index(case_id) if case_id in ids else 0
    return next((n for n in ids[place:] + ids[:place] if n in waiting), None)


def group_views(db: Session, access: Access, q: str = "") -> list[GroupView]:
    views, found = [], set(queue(db, access, Filters("all", q=q)) if q else ())
    for group in Linkage(db).groups():
        if seen := [record for record in group.records if access.sees(record.dataset)]:
            named = any(q.casefold() in record.subject.casefold() for record in seen)
            if named or found.intersection(group.cases + group.conflicts):
                views.append(
                    GroupView(seen, len(group.records) - len(seen), group.conflicts, group.cases)
                )
    return sorted(views, key=lambda view: not view.conflicts)


def datasets(db: Session, access: Access) -> list[str]:
    names = db.scalars(select(RecordRow.dataset).distinct().order_by(RecordRow.dataset))
    return [name for name in names if access.sees(name)]


def _decision_view(row: DecisionRow, hide_note: bool) -> DecisionView:
    note, at = "" if hide_note else row.note, row.at.replace(tzinfo=UTC)
    return DecisionView(row.answer, row.replaced, row.undo, row.reviewer, note, at)


def _stray_view(db: Session, row: CaseRow, access: Access) -> StrayView | None:
    record = db.get(RecordRow, row.key.ids[0]) if row.stray and row.status in STANDING else None
    if not (row.stray and record and access.sees(record.dataset)):
        return None
    owner = db.get(RecordRow, row.stray.owner) if row.stray.owner else None
    scans = db.scalars(select(ScanRow).where(ScanRow.id.in_(row.stray.scans)).order_by(ScanRow.id))
    visits = dict.fromkeys(
        visit_name(scan.session, scan.study_uid, scan.attributes.date) or f"scan {scan.id}"
        for scan in scans
    )
    named = owner.record if owner and access.sees(owner.dataset) else None
    return StrayView(record.record, record.id, list(visits), row.stray.certain, named)


def _pair_view(db: Session, pair: Pair, access: Access, stray: Stray | None) -> PairView:
    strays = stray.scans if stray and stray.certain else ()
    a, b = (
        scan_view(db.get_one(ScanRow, s.id), access, s.id in strays)
        if access.sees(s.dataset)
        else None
        for s in pair.scans
    )
    pictured, evidence = bool(a and b and pair.a.key and pair.b.key), pair.evidence
    identity = evidence.identity if pair.basis is Basis.IDENTITY else None
    method = identity.method if identity else ""
    return PairView(
        *(pair.kind, pair.score, describe_pair(pair), a, b, pictured, method),
        by_folds=method == HeadMri.name,
        stranger_chance=stranger_chance(identity, SHIPPED) if identity else None,
        of_heads=HeadMri.name == (method or (evidence.overlay and evidence.overlay.backed_by)),
        one_acquisition=pair.one_acquisition,
        disagreeing=_disagreeing(a, b) if a and b else [],
    )


def _disagreeing(a: ScanView, b: ScanView) -> list[str]:
    """An unknown value disagrees with nothing, and a name's case and spacing do not count."""
    first, second = (
        {"sex": scan.sex} | (vars(scan.identifiers) if scan.identifiers else {}) for scan in (a, b)
    )
    plain = {
        n: [re.findall(r"\w+", own.get(n, "").casefold()) for own in (first, second)] for n in first
    }
    return [name for name, (one, other) in plain.items() if one and other and one != other]


def scan_view(scan: ScanRow, access: Access, stray: bool = False) -> ScanView:
    shown, record = scan.attributes, scan.record.record
    identifiers = None
    if access.decides([record.dataset]):
        identifiers = Identifiers(*(scan.study_tags.get(name, "") for name in _IDENTIFIERS))
    return ScanView(
        *(scan.id, record, scan.session, shown.modality, shown.description, shown.date),
        *(shown.sex, shown.age, shown.shape, shown.spacing, scan.source.label),
        *(scan.record_id, stray, identifiers),
    )


def _found_by(text: str, access: Access) -> ColumnElement[bool]:
    named = select(CaseRecordRow.case_id).join(RecordRow).where(access.limits(RecordRow.id))
    found: list[ColumnElement[bool]] = [
        CaseRow.id.in_(named.where(RecordRow.subject.icontains(text, autoescape=True)))
    ]
    if number := re.fullmatch(r"(?:case|#)? *([0-9]{1,9})", text, re.I):
        found.append(CaseRow.id == int(number[1]))
    accession = func.upper(ScanRow.study_tags["AccessionNumber"].as_string()) == text.upper()
    for side in (PairRow.a, PairRow.b):
        paired = select(PairRow.case_id).join(side).where(accession)
        found.append(CaseRow.id.in_(paired.where(access.as_reviewer().limits(ScanRow.record_id))))
    return or_(*found)


def _cases_in(names: Sequence[str]) -> Select:
    return select(CaseRecordRow.case_id).join(RecordRow).where(RecordRow.dataset.in_(names))


def visible_cases(access: Access) -> ColumnElement[bool]:
    return (
        true() if ALL_DATASETS in access.grants else CaseRow.id.in_(_cases_in(list(access.grants)))
    )


def _with_status(status: str) -> ColumnElement[bool]:
    return {"": true(), "all": IS_LIVE, "standing": IS_STANDING}.get(
        status, CaseRow.status == status
    )

"""Records and their visits, as one user may see them."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import RecordRow, ScanRow
from dejascan.models.types import IdentityStatus, Record, Status

from ..cases.visits import NOT_CHECKED, Judged, load_visits
from ..cases.wording import visit_name
from .accounts import Access
from .verdicts import CaseNote, standing_around
from .views import ScanView, scan_view


@dataclass(frozen=True)
class VisitView:
    record: Record
    record_id: int
    session: str
    date: str
    identity: IdentityStatus
    reason: str
    scans: list[int]


@dataclass(frozen=True)
class Visits:
    identities: Counter[IdentityStatus]  # of all that were found, whatever identity was asked for
    visits: list[VisitView]


@dataclass(frozen=True)
class VisitDetail:
    name: str
    judged: Judged
    cases: list[CaseNote]
    scans: list[tuple[ScanView, Judged]]


def find_visits(
    db: Session,
    access: Access,
    dataset: str = "",
    subject: str = "",
    q: str = "",
    identity: str = "",
) -> Visits:
    """`subject` must match exactly, and `q` a part of it."""
    which: list[ColumnElement[bool]] = [access.limits(ScanRow.record_id)]
    which += [
        column == name
        for column, name in ((RecordRow.dataset, dataset), (RecordRow.subject, subject))
        if name
    ]
    which += [RecordRow.subject.icontains(q, autoescape=True)] if q else []
    views = [
        VisitView(v.record, v.record_id, v.session, v.date, *v.judged, list(v.scans))
        for v in load_visits(db, *which)
    ]
    listed = [view for view in views if identity in ("", view.identity)]
    return Visits(Counter(view.identity for view in views), listed)


def record_detail(
    db: Session, access: Access, number: int
) -> tuple[Record, list[VisitDetail]] | None:
    row = db.get(RecordRow, number)
    if not (row and access.sees(row.dataset)):
        return None
    scans = db.scalars(select(ScanRow).filter_by(record_id=number).order_by(ScanRow.id)).all()
    details = []
    for visit in load_visits(db, ScanRow.record_id == number):
        own = [scan for scan in scans if scan.session == visit.session]
        listed = [
            (
                scan_view(scan, access),
                visit.scans[scan.id]
                if scan.status is Status.CHECKED
                else NOT_CHECKED._replace(reason=f"{scan.status}: {scan.reason}".strip(": ")),
            )
            for scan in own
        ]
        cases = list(standing_around(db, list(visit.scans))[1].values())
        name = visit_name(visit.session, own[0].study_uid, visit.date)
        details.append(VisitDetail(name, visit.judged, cases, listed))
    return row.record, details

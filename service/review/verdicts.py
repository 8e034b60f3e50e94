"""The verdict on a submitted visit, as one user may see it."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, PairRow, ScanRow, SourceRow, UploadRow
from dejascan.adapters.db.values import UploadState
from dejascan.adapters.errors import UserError
from dejascan.models.types import CaseStatus, IdentityStatus, Kind, Record, Topic

from ..cases.coverage import standing_pairs
from ..cases.visits import NOT_CHECKED, load_visits
from ..store.pairs import Pair, load_pairs
from .accounts import Access


@dataclass(frozen=True)
class ScanVerdict:
    id: int
    scan: str
    identity: IdentityStatus
    reason: str


@dataclass(frozen=True)
class CaseNote:
    id: int
    kind: Kind
    topic: Topic
    status: CaseStatus


@dataclass(frozen=True, order=True)
class VisitName:
    dataset: str
    subject: str
    session: str


@dataclass(frozen=True)
class Verdict:
    upload: int
    dataset: str
    subject: str
    session: str
    identity: IdentityStatus
    reason: str
    cases: list[CaseNote]  # that the visit is in, unless they were rejected
    sent_before: bool
    sent_before_as: list[VisitName]  # within the user's grants
    enrolled_elsewhere: bool
    enrolled_as: list[Record]  # likewise
    scans: list[ScanVerdict]
    ignored: list[str]

    @property
    def exit_status(self) -> int:
        return 1 if self.cases else 3 if self.identity is IdentityStatus.CANNOT_TELL else 0


def may_see_upload(db: Session, access: Access, number: int) -> bool:
    upload = db.get(UploadRow, number)
    return bool(upload and access.sees(upload.record.dataset))


def verdict_on(db: Session, access: Access, number: int) -> Verdict:
    """Judges the upload's whole visit, as things now stand. A refused upload is an error."""
    upload = db.get(UploadRow, number)
    if not upload or upload.state is UploadState.REFUSED:
        raise UserError(f"Nothing was taken in. {upload.problem if upload else 'It was removed.'}")
    # The same DICOM may have been there already, and that scan then stands for it.
    standing_for = func.coalesce(ScanRow.repeat_of, ScanRow.id)
    own = select(standing_for, SourceRow.label, ScanRow.reason).join(ScanRow.source)
    uploaded = db.execute(own.where(SourceRow.origin == upload.key).order_by(ScanRow.id)).all()
    ids = {scan_id for scan_id, *_ in uploaded}
    visits = [
        v for v in load_visits(db, ScanRow.record_id == upload.record_id) if ids & v.scans.keys()
    ]
    judged = {n: own for visit in visits for n, own in visit.scans.items()}
    pairs, cases = standing_around(db, list(judged))
    others = [(pair, scan) for pair in pairs for scan in pair.scans if scan.id not in ids]
    copies = {
        VisitName(scan.dataset, scan.subject, scan.session)
        for pair, scan in others
        if pair.one_acquisition and pair.b.id in ids
    }
    records = {
        scan.record
        for pair, scan in others
        if scan.record_id != upload.record_id and pair.shows_anatomy and not pair.only_uids_clash
    }
    return Verdict(
        upload.id,
        upload.record.dataset,
        upload.record.subject,
        upload.session,
        *(visits[0].judged if visits else NOT_CHECKED),
        cases=list(cases.values()),
        sent_before=bool(copies),
        sent_before_as=sorted(visit for visit in copies if access.sees(visit.dataset)),
        enrolled_elsewhere=bool(records),
        enrolled_as=sorted(record for record in records if access.sees(record.dataset)),
        scans=[
            ScanVerdict(n, label, *judged.get(n, NOT_CHECKED._replace(reason=reason)))
            for n, label, reason in uploaded
        ],
        ignored=upload.ignored,
    )


def standing_around(db: Session, scan_ids: list[int]) -> tuple[list[Pair], dict[int, CaseNote]]:
    """The scans' pairs that no reviewer has rejected, and the cases of those."""
    kept, cases = [], {}
    for pair in load_pairs(db, PairRow.a_id.in_(scan_ids) | PairRow.b_id.in_(scan_ids)):
        case = db.get(CaseRow, pair.case_id) if pair.case_id else None
        if standing_pairs(case, [pair]):
            kept.append(pair)
            if case:
                cases[case.id] = CaseNote(case.id, case.kind, case.topic, case.status)
    return kept, dict(sorted(cases.items()))

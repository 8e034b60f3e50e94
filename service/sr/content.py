"""What an SR says. It is settled when the SR is queued, and stored until it is sent."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, OutboxRow, RecordRow, ScanRow, SourceRow
from dejascan.adapters.db.values import ReportContent, Scope
from dejascan.models.types import REJECTED, Answer, CaseStatus, Finding, Format, Topic

from ..cases.components import CROWD
from ..cases.coverage import confirmed_pairs
from ..cases.decisions import standing_decisions
from ..cases.sentences import describe_pair
from ..cases.wording import FINDINGS
from ..config.settings import PacsSettings
from ..store.pairs import Pair, pairs_of
from ..workspace import Workspace

MAX_EVIDENCE_LINES = 6
_ACTIONS = {
    Finding.FLAGGED: "Do not merge or delete anything because of this report alone. Open the link,"
    " or give the case number to your PACS administrator, to have the scans compared.",
    Finding.CONFIRMED: "Give the case number to your PACS administrator, to have the records"
    " corrected. dejascan itself changes nothing in the PACS.",
}
_DISREGARD = "Nothing. Disregard earlier reports on this case."
_UNSETTLED = "Treat the earlier report as unconfirmed, and follow the link for the case's state."


def content_of(
    workspace: Workspace, db: Session, report: OutboxRow, earlier: Sequence[OutboxRow]
) -> ReportContent | None:
    """What the SR is to say, or None if none of the scans at fault came from a PACS.

    `earlier` are the SRs of the same case, record and PACS.
    """
    case, finding = db.get_one(CaseRow, report.case_id), report.finding
    tried = [report for report in earlier if report.sop_uid]
    if finding is Finding.WITHDRAWN:
        content, action = _withdrawal(db, case, report.record_id, (tried or earlier)[-1].content)
    elif flag := _flag(db, case, report.record_id, finding, workspace.settings.pacs[report.pacs]):
        content, action = flag, _ACTIONS[finding]
    else:
        return None
    link = f"{workspace.settings.web.base}/cases/{case.id}"
    closing = ("case", str(case.id)), ("link", link), ("action", action)
    content = replace(content, texts=content.texts + closing)
    if not tried:
        return content
    if finding is Finding.WITHDRAWN and (moved := moved_study(db, earlier)):
        return replace(content, study_tags=moved[0].study_tags, series=_series(moved))
    last = tried[-1].content
    study_uid = last.study_tags["StudyInstanceUID"]
    if study_uid in {series[0] for series in content.series}:
        content = replace(
            content, study_tags=last.study_tags, origin=last.origin, contents=last.contents
        )
    return replace(content, predecessor=(study_uid, tried[-1].revision))


def moved_study(db: Session, earlier: Sequence[OutboxRow]) -> Sequence[ScanRow]:
    """The flagged scans as they came back under new UIDs, with the flag, after their study went."""
    if not (sent := [report for report in earlier if report.sent]):
        return []
    flagged = sent[-1].content
    received = select(ScanRow).join(SourceRow).where(SourceRow.format == Format.RECEIVED)
    old_study = ScanRow.study_uid == flagged.study_tags["StudyInstanceUID"]
    if not flagged.contents or db.scalar(received.where(old_study).limit(1)):
        return []
    same = ScanRow.ranks.in_(flagged.contents), SourceRow.origin == flagged.origin
    scans = db.scalars(
        received.where(*same, ScanRow.read_at > sent[-1].sent).order_by(ScanRow.id)
    ).all()
    tried = {report.content.study_tags["StudyInstanceUID"] for report in earlier}
    return [s for s in scans if s.study_uid == scans[-1].study_uid and s.study_uid not in tried]


def _flag(
    db: Session, case: CaseRow, record_id: int, finding: Finding, pacs: PacsSettings
) -> ReportContent | None:
    """Writes a flag from this record's scans alone, with evidence that names nobody."""
    pairs = pairs_of(db, case.id)
    reviewer = _reviewer(db, case) if finding is Finding.CONFIRMED else None
    own = _suspects(db, case, record_id, confirmed_pairs(case, pairs) if reviewer else pairs)
    if not (scans := list(dict.fromkeys(scan for scan, _ in own))):
        return None
    what = FINDINGS[Topic(own[0][1].kind) if case.key.scope is Scope.CROWD else case.topic]
    texts = [
        (
            "finding",
            f"Confirmed: {what}." if reviewer else f"Possible error: it appears that {what}.",
        ),
        ("review", "A reviewer has confirmed this." if reviewer else _unconfirmed(db, case)),
    ]
    evidence = dict.fromkeys(f"{_series_name(scan)}: {describe_pair(pair)}" for scan, pair in own)
    texts += [("evidence", line) for line in list(evidence)[:MAX_EVIDENCE_LINES]]
    others: Sequence[RecordRow] = [record for record in case.records if record.id != record_id]
    if pacs.name_other_records and others:
        texts.append(("other", ", ".join(f"{r.subject} ({r.dataset})" for r in others)))
    home = scans[0]
    contents = tuple(
        scan.ranks for scan in scans if scan.ranks and scan.study_uid == home.study_uid
    )
    return ReportContent(
        home.study_tags, home.source.origin, _series(scans), tuple(texts), reviewer, None, contents
    )


def _suspects(
    db: Session, case: CaseRow, record_id: int, pairs: Sequence[Pair]
) -> list[tuple[ScanRow, Pair]]:
    """The record's received scans that the SR is about. It is filed in the first one's study."""
    sides = [(scan, pair) for pair in pairs for scan in pair.scans if scan.record_id == record_id]
    if case.key.scope in (Scope.MIXED, Scope.VISITS):  # the later arrival is the likelier fault
        sides = sorted((side for side in sides if side[1].within_record), key=lambda s: -s[0].id)
    rows = [(db.get_one(ScanRow, scan.id), pair) for scan, pair in sides]
    own = [(scan, pair) for scan, pair in rows if scan.source.format is Format.RECEIVED]
    return [side for side in own if not case.stray or side[0].id in case.stray.scans]


def _series(scans: Sequence[ScanRow]) -> tuple[tuple[str, str, str, list[str]], ...]:
    return tuple(
        (s.study_uid, s.series_uid, s.attributes.sop_class, list(dict(s.slices))) for s in scans
    )


def _withdrawal(
    db: Session, case: CaseRow, record_id: int, earlier: ReportContent
) -> tuple[ReportContent, str]:
    """What the SR says, and what to do. Only a flag that was wrong is to be disregarded."""
    reviewer = _reviewer(db, case) if case.status in REJECTED else None
    finding, action = "Withdrawn: the earlier report on this case no longer stands.", _UNSETTLED
    resolved = case.status is CaseStatus.RESOLVED
    if reviewer:
        why, action = "A reviewer has compared the scans and rejected the flag.", _DISREGARD
    elif case.merged_into:
        why = f"The flag is now part of case {case.merged_into}."
        action = f"Nothing for now. Any further report will be on case {case.merged_into}."
    elif case.answer is Answer.YES and (resolved or record_id not in {r.id for r in case.records}):
        finding = "Withdrawn: the error that was reported has been dealt with."
        why = "The scans were moved, merged or removed, or their IDs were linked."
        action = "Nothing. The earlier report describes the records as they were before."
    elif case.status is CaseStatus.OPEN and len(case.records) > CROWD:
        why = "The case now spans so many IDs that it waits for a reviewer."
    elif not resolved and case.about_patients:
        why = "The case is open again, or no longer concerns this study."
    else:
        why = "The scans were corrected or removed, belong together, or show no person."
        action = "Nothing. The earlier report no longer applies."
    texts = ("finding", finding), ("review", why)
    return replace(earlier, texts=texts, reviewer=reviewer, predecessor=None), action


def _unconfirmed(db: Session, case: CaseRow) -> str:
    if standing_decisions(db, case.id):
        return "Found automatically. No reviewer has confirmed it yet."
    return "Found automatically. Nobody has reviewed it yet."


def _reviewer(db: Session, case: CaseRow) -> str:
    """Who gave the answer that stands."""
    return standing_decisions(db, case.id)[-1].reviewer


def _series_name(scan: ScanRow) -> str:
    shown = scan.attributes
    return " ".join(filter(None, (shown.modality, shown.description, shown.date)))

"""What an SR says. It is settled when the SR is queued, and stored until it is sent."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, DecisionRow, OutboxRow, RecordRow, ScanRow
from dejascan.adapters.db.values import ReportContent
from dejascan.models.types import REJECTED, CaseStatus, Finding, Format

from ..cases.components import CROWD
from ..cases.sentences import describe_pair
from ..cases.wording import FINDINGS
from ..config.settings import PacsSettings
from ..store.pairs import pairs_of
from ..workspace import Workspace

MAX_EVIDENCE_LINES = 6
_ACTIONS = {
    Finding.FLAGGED: "Do not merge or delete anything because of this report alone. Open the link,"
    " or give the case number to your PACS administrator, to have the scans compared.",
    Finding.CONFIRMED: "Give the case number to your PACS administrator, to have the records"
    " corrected. dejascan itself changes nothing in the PACS.",
    Finding.WITHDRAWN: "Nothing. Disregard earlier reports on this case.",
}


def content_of(
    workspace: Workspace, db: Session, report: OutboxRow, earlier: Sequence[OutboxRow]
) -> ReportContent:
    """What the SR is to say. `earlier` are those of the same case, record and PACS."""
    case, finding = db.get_one(CaseRow, report.case_id), report.finding
    if finding is Finding.WITHDRAWN:
        content = _withdrawal(db, case, earlier[-1].content)
    else:
        content = _flag(db, case, report.record_id, finding, workspace.settings.pacs[report.pacs])
    link = f"{workspace.settings.web.base}/cases/{case.id}"
    closing = ("case", str(case.id)), ("link", link), ("action", _ACTIONS[finding])
    content = replace(content, texts=content.texts + closing)
    if not (tried := [report for report in earlier if report.sop_uid]):
        return content
    tags, origin = tried[-1].content.study_tags, tried[-1].content.origin
    predecessor = tags["StudyInstanceUID"], tried[-1].revision
    return replace(content, study_tags=tags, origin=origin, predecessor=predecessor)


def _flag(
    db: Session, case: CaseRow, record_id: int, finding: Finding, pacs: PacsSettings
) -> ReportContent:
    """Writes a flag from this record's scans alone, with evidence that names nobody."""
    sides = ((scan, pair) for pair in pairs_of(db, case.id) for scan in pair.scans)
    rows = [(db.get_one(ScanRow, s.id), pair) for s, pair in sides if s.record_id == record_id]
    own = [(scan, pair) for scan, pair in rows if scan.source.format is Format.RECEIVED]
    scans = list(dict.fromkeys(scan for scan, _ in own))
    what = FINDINGS[own[0][1].kind]
    reviewer = _reviewer(db, case) if finding is Finding.CONFIRMED else None
    texts = [
        (
            "finding",
            f"Confirmed: {what}." if reviewer else f"Possible error: it appears that {what}.",
        ),
        ("review", "A reviewer has confirmed this." if reviewer else _unconfirmed(case)),
    ]
    evidence = dict.fromkeys(f"{_series_name(scan)}: {describe_pair(pair)}" for scan, pair in own)
    texts += [("evidence", line) for line in list(evidence)[:MAX_EVIDENCE_LINES]]
    others: Sequence[RecordRow] = [record for record in case.records if record.id != record_id]
    if pacs.name_other_records and others:
        texts.append(("other", ", ".join(f"{r.subject} ({r.dataset})" for r in others)))
    series = tuple(
        (s.study_uid, s.series_uid, s.attributes.sop_class, list(dict(s.slices))) for s in scans
    )
    return ReportContent(
        scans[0].study_tags, scans[0].source.origin, series, tuple(texts), reviewer
    )


def _withdrawal(db: Session, case: CaseRow, earlier: ReportContent) -> ReportContent:
    reviewer = _reviewer(db, case) if case.status in REJECTED else None
    if reviewer:
        why = "A reviewer has compared the scans and rejected the flag."
    elif case.merged_into:
        why = f"The flag is now part of case {case.merged_into}."
    elif case.status is CaseStatus.OPEN and len(case.records) > CROWD:
        why = "The case now spans so many IDs that it waits for a reviewer."
    elif case.status is not CaseStatus.RESOLVED and case.about_patients:
        why = "The case is open again, or no longer concerns this study."
    else:
        why = "The scans were corrected or removed, belong together, or show no person."
    finding = "Withdrawn: the earlier report on this case no longer stands."
    texts = ("finding", finding), ("review", why)
    return replace(earlier, texts=texts, reviewer=reviewer, predecessor=None)


def _unconfirmed(case: CaseRow) -> str:
    if case.revision:
        return "Found automatically. No reviewer has confirmed it yet."
    return "Found automatically. Nobody has reviewed it yet."


def _reviewer(db: Session, case: CaseRow) -> str:
    return db.get_one(DecisionRow, (case.id, case.revision)).reviewer


def _series_name(scan: ScanRow) -> str:
    shown = scan.attributes
    return " ".join(filter(None, (shown.modality, shown.description, shown.date)))

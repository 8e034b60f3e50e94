"""Decides which SRs each PACS is owed, from each case and the last word that went there."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from dejascan.adapters.database import CASES_STALE, fact
from dejascan.adapters.schema import (
    CaseRow,
    DecisionRow,
    Finding,
    Format,
    PairRow,
    RecordRow,
    ReportRow,
    ScanRow,
    SourceRow,
    now,
)
from dejascan.models.words import Answer, Kind

from .scans import pairs_of
from .settings import Pacs
from .wording import FINDINGS
from .workspace import Workspace

MOST_EVIDENCE_LINES = 6
_ACTIONS = {
    Finding.FLAGGED: "Do not merge or delete anything because of this report alone. Open the link,"
    " or give the case number to your PACS administrator, to have the scans compared.",
    Finding.CONFIRMED: "Give the case number to your PACS administrator, to have the records"
    " corrected. dejascan itself changes nothing in the PACS.",
    Finding.WITHDRAWN: "Nothing. Disregard earlier reports on this case.",
}


def plan_reports(workspace: Workspace, planned_on: object = None) -> object:
    """Safe to repeat: a report is queued only where it would say something new.

    Returns a token. Given that again, it returns at once unless something has changed.
    """
    destinations = {name: pacs for name, pacs in workspace.settings.pacs.items() if pacs.reports}
    fresh = now() - timedelta(seconds=workspace.settings.review.undo_seconds)
    with workspace.db() as db:
        state = (
            fact(db, "cases gathered"),
            fact(db, "baseline released"),
            db.scalar(select(func.count()).where(DecisionRow.at <= fresh)),
        )
        if not destinations or state == planned_on or fact(db, CASES_STALE):
            return planned_on
        last: dict[int, dict[tuple[int, str], list[ReportRow]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for report in db.scalars(select(ReportRow).order_by(ReportRow.revision)):
            last[report.case_id][report.record_id, report.pacs].append(report)
        undoable = select(DecisionRow.case_id).where(DecisionRow.at > fresh)
        cases = (
            select(CaseRow)
            .where(CaseRow.id.not_in(undoable))
            .options(selectinload(CaseRow.records))
        )
        received = select(SourceRow.origin).filter_by(format=Format.RECEIVED).distinct()
        suppliers = set(db.scalars(received)) | {n for n, p in destinations.items() if p.sweep}
        reportable = _reportable(db)
        for case in db.scalars(cases.order_by(CaseRow.id)).all():
            for name, pacs in destinations.items():
                records = {r.id for r in case.records} | {
                    r for r, to in last[case.id] if to == name
                }
                for record_id in sorted(records):
                    origins = reportable.get((case.id, record_id), set())
                    # No PACS hears of another's patients. A QA node, which supplies none, does.
                    concerned = bool(origins & {"", name} if name in suppliers else origins)
                    finding = _due(case, pacs) if concerned else None
                    _queue(
                        workspace,
                        db,
                        case,
                        record_id,
                        name,
                        finding,
                        last[case.id][record_id, name],
                    )
        db.commit()
    return state


def _reportable(db: Session) -> dict[tuple[int, int], set[str]]:
    """By case and record: the PACS that its received scans came from, for cases that are not held.

    An audited folder's patients may be in no PACS, and an SR would create them there.
    """
    found = defaultdict(set)
    released = set()
    for side in (PairRow.a, PairRow.b):
        sides = select(PairRow.case_id, ScanRow.record_id, SourceRow.origin, SourceRow.baseline)
        sides = sides.join(side).join(ScanRow.source).where(SourceRow.format == Format.RECEIVED)
        for case_id, record_id, origin, baseline in db.execute(sides.distinct()):
            found[case_id or 0, record_id].add(origin)
            if not baseline:
                released.add(case_id)
    return {key: origins for key, origins in found.items() if key[0] in released}


def _due(case: CaseRow, pacs: Pacs) -> Finding | None:
    """What the PACS should now be saying of the case, if anything."""
    if not case.live or case.rejected:
        return None
    if case.answer is Answer.YES and not case.reopened:
        return Finding.CONFIRMED
    if case.about_patients and pacs.reports is True and case.kind is not Kind.MIXED_RECORD:
        return Finding.FLAGGED
    return None


def _queue(
    workspace: Workspace,
    db: Session,
    case: CaseRow,
    record_id: int,
    name: str,
    finding: Finding | None,
    earlier: list[ReportRow],
) -> None:
    said = earlier[-1].finding if earlier else Finding.WITHDRAWN
    finding = finding or Finding.WITHDRAWN
    # New evidence for what was confirmed asks for another look, but takes nothing back.
    still_confirmed = (
        said is Finding.CONFIRMED and case.status == "open" and case.answer is Answer.YES
    )
    if finding is said or (still_confirmed and record_id in {r.id for r in case.records}):
        return
    for report in earlier:
        report.dropped |= not report.sent
    tried = [report for report in earlier if report.sop_uid]
    if finding is Finding.WITHDRAWN:
        about = _withdrawal(db, case, earlier[-1].about)
    else:
        about = _flag(db, case, record_id, finding, workspace.settings.pacs[name])
    link = f"{workspace.settings.web.base}/cases/{case.id}"
    about["texts"] += [("case", str(case.id)), ("link", link), ("action", _ACTIONS[finding])]
    if tried:
        about |= {part: tried[-1].about[part] for part in ("identity", "origin")}
        about["predecessor"] = about["identity"]["StudyInstanceUID"], tried[-1].revision
    revision = earlier[-1].revision + 1 if earlier else 1
    place = {"case_id": case.id, "record_id": record_id, "pacs": name, "revision": revision}
    nothing_to_withdraw = finding is Finding.WITHDRAWN and not tried
    db.add(ReportRow(**place, finding=finding, about=about, dropped=nothing_to_withdraw))


def _flag(
    db: Session, case: CaseRow, record_id: int, finding: Finding, pacs: Pacs
) -> dict[str, Any]:
    """Made from this record's scans alone, and from evidence in words that name nobody."""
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
    evidence = dict.fromkeys(f"{_series_name(scan)}: {pair.evidence}" for scan, pair in own)
    texts += [("evidence", line) for line in list(evidence)[:MOST_EVIDENCE_LINES]]
    others: Sequence[RecordRow] = [record for record in case.records if record.id != record_id]
    if pacs.name_other_records and others:
        texts.append(("other", ", ".join(f"{r.subject} ({r.dataset})" for r in others)))
    series = [
        [
            s.study_uid,
            s.series_uid,
            s.facts["sop_class"],
            list(dict.fromkeys(uid for uid, _ in s.slices)),
        ]
        for s in scans
    ]
    first = scans[0]
    return {
        "identity": first.identity,
        "origin": first.source.origin,
        "series": series,
        "texts": texts,
        "reviewer": reviewer,
    }


def _withdrawal(db: Session, case: CaseRow, earlier: dict[str, Any]) -> dict[str, Any]:
    reviewer = _reviewer(db, case) if case.live and case.rejected else None
    if reviewer:
        why = "A reviewer has compared the scans and rejected the flag."
    elif case.merged_into:
        why = f"The flag is now part of case {case.merged_into}."
    elif case.live and case.about_patients:
        why = "The case is open again, or no longer concerns this study."
    else:
        why = "The scans were corrected or removed, belong together, or show no person."
    texts = [
        ("finding", "Withdrawn: the earlier report on this case no longer stands."),
        ("review", why),
    ]
    return earlier | {"texts": texts, "reviewer": reviewer, "predecessor": None}


def _unconfirmed(case: CaseRow) -> str:
    if case.revision:
        return "Found automatically. No reviewer has confirmed it yet."
    return "Found automatically. Nobody has reviewed it yet."


def _reviewer(db: Session, case: CaseRow) -> str:
    return db.get_one(DecisionRow, (case.id, case.revision)).reviewer


def _series_name(scan: ScanRow) -> str:
    return " ".join(filter(None, (scan.facts.get(n) for n in ("modality", "description", "date"))))

"""Decides which SRs each PACS is owed, from each case and the last word that went there."""

import itertools
from collections import defaultdict
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from dejascan.adapters.db.schema import (
    CaseRow,
    DecisionRow,
    OutboxRow,
    PairRow,
    ScanRow,
    SourceRow,
    now,
)
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.db.values import OutboxState, Scope
from dejascan.models.types import STANDING, CaseStatus, Finding, Format, Status

from ..cases.components import CROWD
from ..cases.coverage import confirmed_pairs, record_ids
from ..config.settings import PacsSettings
from ..store.cases import are_stale, last_gathered
from ..store.outbox import OUTBOX_STATES, OutboxEvent
from ..store.pairs import pairs_of
from ..store.sources import release_sources
from ..workspace import Workspace
from .content import content_of, moved_study


def plan_reports(workspace: Workspace, planned_on: object = None) -> object:
    """Queues each SR that would say something new, so it is safe to repeat.

    Returns a token. Given that again, it returns at once unless something has changed.
    """
    destinations = {name: pacs for name, pacs in workspace.settings.pacs.items() if pacs.reports}
    fresh = now() - timedelta(seconds=workspace.settings.review.undo_seconds)
    with workspace.db() as db:
        state = (
            last_gathered(db),
            get_state(db, "baseline released"),
            db.scalar(select(func.count()).where(DecisionRow.at <= fresh)),
            db.scalar(select(func.max(ScanRow.id)).filter_by(status=Status.CHECKED)),
        )
        if not destinations or state == planned_on or are_stale(db):
            return planned_on
        _plan(workspace, db, destinations, fresh)
        db.commit()
    return state


def _plan(
    workspace: Workspace, db: Session, destinations: dict[str, PacsSettings], fresh: datetime
) -> None:
    """Leaves out the cases decided since `fresh`, as those decisions may yet be undone."""
    said: dict[tuple[int, str], dict[int, list[OutboxRow]]] = defaultdict(dict)
    for report in db.scalars(select(OutboxRow).order_by(OutboxRow.revision)):
        said[report.case_id, report.pacs].setdefault(report.record_id, []).append(report)
    undoable = select(DecisionRow.case_id).where(DecisionRow.at > fresh)
    cases = (
        select(CaseRow).where(CaseRow.id.not_in(undoable)).options(selectinload(CaseRow.records))
    )
    received = select(SourceRow.origin).filter_by(format=Format.RECEIVED).distinct()
    suppliers = set(db.scalars(received)) | {n for n, pacs in destinations.items() if pacs.sweep}
    reportable = _reportable(db)
    for case, name in itertools.product(db.scalars(cases.order_by(CaseRow.id)).all(), destinations):
        # A Yes stands for the scans that its reviewer saw, while newer ones wait for an answer.
        seen = confirmed_pairs(case, pairs_of(db, case.id)) if case.reopened else []
        for record_id in sorted({r.id for r in case.records} | said[case.id, name].keys()):
            origins = reportable.get((case.id, record_id), set())
            # No PACS hears of another's patients. A QA node, which supplies none, does.
            concerned = origins & {"", name} if name in suppliers else origins
            finding = _due(case, destinations[name], record_id in record_ids(seen))
            if not concerned or (case.key.scope is Scope.MIXED and record_id not in case.key.ids):
                finding = Finding.WITHDRAWN
            earlier = said[case.id, name].get(record_id, [])
            if _is_news(db, finding, earlier):
                report = OutboxRow(case_id=case.id, record_id=record_id, pacs=name, finding=finding)
                _queue(workspace, db, report, earlier)


def _reportable(db: Session) -> dict[tuple[int, int], set[str]]:
    """Finds the PACS that each case's and record's received scans came from.

    Cases that are held are left out, as are audited folders: their patients may be in no PACS, and
    an SR would create them there.
    """
    found = defaultdict(set)
    released = set()
    for side in (PairRow.a, PairRow.b):
        sides = select(PairRow.case_id, ScanRow.record_id, SourceRow.origin, SourceRow.baseline)
        sides = sides.join(side).join(ScanRow.source).where(SourceRow.format == Format.RECEIVED)
        # Without a Study UID there is no study to file an SR in.
        sides = sides.where(ScanRow.study_uid != "")
        for case_id, record_id, origin, baseline in db.execute(sides.distinct()):
            found[case_id or 0, record_id].add(origin)
            if not baseline:
                released.add(case_id)
    return {key: origins for key, origins in found.items() if key[0] in released}


def _due(case: CaseRow, pacs: PacsSettings, confirmed_before: bool) -> Finding:
    """What the PACS should now be saying of the case. Saying nothing counts as withdrawn."""
    if case.status not in STANDING:
        return Finding.WITHDRAWN
    if case.status is CaseStatus.YES or confirmed_before:
        return Finding.CONFIRMED
    # A lifelike phantom passes for a person, and would get an SR in every one of its studies.
    waits = case.key.scope in (Scope.MIXED, Scope.VISITS) or len(case.records) > CROWD
    if case.about_patients and pacs.reports is True and not waits:
        return Finding.FLAGGED
    return Finding.WITHDRAWN


def _is_news(db: Session, finding: Finding, earlier: list[OutboxRow]) -> bool:
    """A withdrawal that found its study gone is news again once that study turns up elsewhere."""
    if finding is not (earlier[-1].finding if earlier else Finding.WITHDRAWN):
        return True
    undelivered = earlier and earlier[-1].state is OutboxState.DROPPED and earlier[-1].problem
    return bool(finding is Finding.WITHDRAWN and undelivered and moved_study(db, earlier))


def _queue(workspace: Workspace, db: Session, report: OutboxRow, earlier: list[OutboxRow]) -> None:
    """Puts the SR into the outbox, and drops the earlier ones that have not gone yet."""
    report.revision = earlier[-1].revision + 1 if earlier else 1
    if not (content := content_of(workspace, db, report, earlier)):
        return
    report.content = content
    if earlier:
        OUTBOX_STATES.fire(db, OutboxEvent.OBSOLETE, OutboxRow.id.in_([old.id for old in earlier]))
    needless = report.finding is Finding.WITHDRAWN and not any(old.sop_uid for old in earlier)
    OUTBOX_STATES.apply(
        report, OutboxEvent.PLANNED, OutboxState.DROPPED if needless else OutboxState.QUEUED
    )
    db.add(report)


def release_baseline(workspace: Workspace) -> int:
    """Lets the SRs from first sweeps go. Returns how many series that concerns."""
    with workspace.db() as db:
        released = release_sources(db)
        set_state(db, "baseline released", now().isoformat())
        db.commit()
    return released

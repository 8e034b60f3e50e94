"""Header evidence: SOP Instance UIDs that two scans share."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.schema import InstanceRow, ScanRow, Work
from dejascan.models.words import Kind, Route, Verdict

from .findings import ALL_PAIRS_UP_TO, COMPARABLE, Findings, stored
from .ingest import result_of
from .matching import compare
from .workspace import Workspace


def find_shared_uids(
    workspace: Workspace,
    db: Session,
    scans: Sequence[ScanRow],
    workers: Executor,
    findings: Findings,
) -> None:
    mine, theirs = aliased(InstanceRow), aliased(InstanceRow)
    differing = func.sum(case((mine.pixels != theirs.pixels, 1), else_=0))
    equal = func.sum(case((mine.pixels == theirs.pixels, 1), else_=0))
    sharing = (
        select(ScanRow, func.count(), differing, equal)
        .select_from(mine)
        .join(theirs, (theirs.uid == mine.uid) & (theirs.scan_id != mine.scan_id))
        .join(ScanRow, ScanRow.id == theirs.scan_id)
        .where(COMPARABLE)
        .group_by(ScanRow.id)
        .order_by(ScanRow.id)
        .limit(ALL_PAIRS_UP_TO)
    )
    for scan in scans:
        rows = (
            db.execute(sharing.where(mine.scan_id == scan.id)).all()
            if scan.study_uid or scan.slices
            else []
        )
        for other, shared, clashing, same in rows if len(rows) < ALL_PAIRS_UP_TO else rows[:1]:
            apart = other.record_id != scan.record_id
            if Route.UIDS in findings.routes(scan, other) or not (apart or clashing):
                continue
            verdict = findings.verdict(scan, other)
            if not verdict and all(
                s.fingerprint and s.fingerprint.work is Work.DONE for s in (scan, other)
            ):
                job = workers.submit(
                    compare, stored(workspace, scan), stored(workspace, other), [Route.UIDS]
                )
                verdict = found if isinstance(found := result_of(job), Verdict) else None
            findings.add(scan, other, _with_uids(verdict, shared, clashing, same), [Route.UIDS])


def _with_uids(verdict: Verdict | None, shared: int, clashing: int, same: int) -> Verdict:
    """Sidecars give UIDs without pixel digests, so some slices may be neither clashing nor same."""
    note = f"{shared} of their slices have the same SOP Instance UID"
    if clashing and not (verdict and verdict.kind is Kind.EXACT):
        evidence = f"{note}, but on different pixels in {clashing}."
        if verdict:
            return replace(verdict, kind=Kind.UID_CLASH, evidence=f"{evidence} {verdict.evidence}")
        return Verdict(Kind.UID_CLASH, 1, evidence)
    if same and not (verdict and verdict.kind in (Kind.EXACT, Kind.COPY)):
        return Verdict(Kind.COPY, 1, f"The same acquisition: {note} and pixels.")
    if verdict:
        return replace(verdict, evidence=f"{verdict.evidence} {note}.")
    return Verdict(Kind.UID_CLASH, 1, f"{note}, but their voxels do not match.")

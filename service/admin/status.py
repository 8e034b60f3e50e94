"""How the service is doing."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import (
    AnnouncementRow,
    CaseRow,
    FingerprintRow,
    OutboxRow,
    ScanRow,
    SourceRow,
    SweepRow,
)
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.db.values import JobState
from dejascan.models.types import Format, Status

from ..review.accounts import OWNER, Access
from ..review.views import visible_cases
from ..store.cases import IS_OPEN
from ..store.outbox import UNSENT, sent_today
from ..store.scans import CHECKS
from ..workspace import Workspace

PROBLEMS = "service problems"
LISTED_FAILURES = 20
QUARANTINED = (SourceRow.format == Format.RECEIVED) & (SourceRow.job_state == JobState.FAILED)


@dataclass(frozen=True)
class PacsStatus:
    outbox: int
    sent_today: int
    daily_cap: int
    last_error: str
    last_sweep: datetime | None
    sweep_finished: bool
    sweep_problems: list[str]


@dataclass(frozen=True)
class Failure:
    scan: str
    reason: str


@dataclass(frozen=True)
class Overall:
    running: bool
    problems: list[str]
    backlog: dict[str, int]
    scans: dict[str, int]
    failures: list[Failure]  # the latest
    checks: dict[str, int]
    open_cases: int
    quarantined: int
    baseline_held: int
    free_gb: float
    pacs: dict[str, PacsStatus]


def overall_status(workspace: Workspace, access: Access = OWNER) -> Overall:
    """The counts of scans, series and cases are those of the datasets that `access` sees."""
    with workspace.db() as db:
        seen, source_seen = (access.limits(table.record_id) for table in (ScanRow, SourceRow))
        by_status = db.execute(
            select(ScanRow.status, func.count()).where(seen).group_by(ScanRow.status)
        )
        scans = dict.fromkeys(map(str, Status), 0) | {str(status): n for status, n in by_status}
        got = select(*(func.count().filter(check) for check in CHECKS.values())).select_from(
            ScanRow
        )
        failed = select(SourceRow.label, ScanRow.reason).join(ScanRow.source)
        failed = failed.where(seen, ScanRow.status == Status.FAILED).order_by(ScanRow.id.desc())
        running, free = (
            _is_held(workspace.folder / "serve.lock"),
            shutil.disk_usage(workspace.folder).free,
        )
        problems = get_state(db, PROBLEMS).splitlines() if running else []
        if free < workspace.settings.storage.least_free_gb * 1e9:
            problems.append("free disk is below storage.least_free_gb, so instances are refused")
        if refusal := db.scalar(select(func.max(AnnouncementRow.problem))):
            problems.append(f"messages wait, as the webhook does not take them ({refusal})")
        return Overall(
            running=running,
            problems=problems,
            backlog={
                "arriving": len(workspace.spool.waiting()),
                "to_read": _count(
                    db, SourceRow, source_seen, SourceRow.job_state == JobState.WAITING
                ),
                "to_check": scans[Status.PENDING],
            },
            scans=scans,
            failures=[Failure(*row) for row in db.execute(failed.limit(LISTED_FAILURES))],
            checks=dict(
                zip(
                    CHECKS, db.execute(got.outerjoin(FingerprintRow).where(seen)).one(), strict=True
                )
            ),
            open_cases=_count(db, CaseRow, IS_OPEN, visible_cases(access)),
            quarantined=_count(db, SourceRow, source_seen, QUARANTINED),
            baseline_held=_count(db, SourceRow, source_seen, SourceRow.baseline),
            free_gb=round(free / 1e9, 1),
            pacs={
                name: _pacs_status(db, name, p.daily_cap)
                for name, p in workspace.settings.pacs.items()
            },
        )


def note_problems(workspace: Workspace, problems: list[str]) -> None:
    """Stores what is wrong inside the running service, for commands to show."""
    with workspace.db() as db:
        if get_state(db, PROBLEMS) != (text := "\n".join(problems)):
            set_state(db, PROBLEMS, text)
            db.commit()


def _pacs_status(db: Session, name: str, daily_cap: int) -> PacsStatus:
    unsent = (OutboxRow.pacs == name) & UNSENT
    sweep = db.scalar(select(SweepRow).filter_by(pacs=name).order_by(SweepRow.id.desc()).limit(1))
    return PacsStatus(
        outbox=_count(db, OutboxRow, unsent),
        sent_today=sent_today(db, name),
        daily_cap=daily_cap,
        last_error=db.scalar(select(func.max(OutboxRow.problem)).where(unsent)) or "",
        last_sweep=sweep.ended.replace(tzinfo=UTC) if sweep else None,
        sweep_finished=bool(sweep and sweep.finished),
        sweep_problems=sweep.outcome.problems if sweep else [],
    )


def _count(db: Session, table: type, *conditions: Any) -> int:
    return db.scalar(select(func.count()).select_from(table).where(*conditions)) or 0


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path).acquire(blocking=False):
            return False
    except Timeout:
        return True

"""How the service is doing, in counts that identify nobody."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import (
    CaseRow,
    FingerprintRow,
    OutboxRow,
    ScanRow,
    SourceRow,
    SweepRow,
)
from dejascan.adapters.db.values import JobState
from dejascan.models.types import Format, Status

from ..store.cases import IS_OPEN
from ..store.outbox import UNSENT, sent_today
from ..store.scans import CHECKS
from ..workspace import Workspace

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
class Overall:
    running: bool
    backlog: dict[str, int]
    scans: dict[str, int]
    checks: dict[str, int]
    open_cases: int
    quarantined: int
    baseline_held: int
    free_gb: float
    pacs: dict[str, PacsStatus]


def overall_status(workspace: Workspace) -> Overall:
    with workspace.db() as db:
        by_status = db.execute(select(ScanRow.status, func.count()).group_by(ScanRow.status))
        scans = dict.fromkeys(map(str, Status), 0) | {str(status): n for status, n in by_status}
        got = select(*(func.count().filter(check) for check in CHECKS.values())).select_from(
            ScanRow
        )
        return Overall(
            running=_is_held(workspace.folder / "serve.lock"),
            backlog={
                "arriving": len(workspace.spool.waiting()),
                "to_read": _count(db, SourceRow, SourceRow.job_state == JobState.WAITING),
                "to_check": scans[Status.PENDING],
            },
            scans=scans,
            checks=dict(zip(CHECKS, db.execute(got.outerjoin(FingerprintRow)).one(), strict=True)),
            open_cases=_count(db, CaseRow, IS_OPEN),
            quarantined=_count(db, SourceRow, QUARANTINED),
            baseline_held=_count(db, SourceRow, SourceRow.baseline),
            free_gb=round(shutil.disk_usage(workspace.folder).free / 1e9, 1),
            pacs={
                name: _pacs_status(db, name, p.daily_cap)
                for name, p in workspace.settings.pacs.items()
            },
        )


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

"""Received series that failed. They stay in the spool until they are replayed or forgotten."""

from sqlalchemy import select

from dejascan.adapters.db.schema import ScanRow, SourceRow
from dejascan.models.types import Status

from ..store.sources import SOURCE_STATES, SourceEvent
from ..workspace import Workspace
from .status import QUARANTINED


def quarantined(workspace: Workspace) -> list[str]:
    with workspace.db() as db:
        failed = select(ScanRow).join(SourceRow).where(QUARANTINED, ScanRow.status == Status.FAILED)
        return [
            f"scan {scan.id}, series {scan.source.label}: {scan.reason}"
            f" (files in {workspace.spool.series_folder(scan.source.key)})"
            for scan in db.scalars(failed.order_by(ScanRow.id))
        ]


def replay(workspace: Workspace) -> int:
    """Makes them jobs again, as after an upgrade or a longer timeout. Returns how many."""
    with workspace.db() as db:
        count = len(SOURCE_STATES.fire(db, SourceEvent.READ_AGAIN, QUARANTINED))
        db.commit()
    return count

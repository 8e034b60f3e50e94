"""The pipeline, top to bottom. The listener, sweeps and `audit` only put sources in its job table.

Every step commits as it goes and takes its work from the database, so after a crash the same
calls finish what is left.
"""

import time
from contextlib import suppress
from functools import partial

from filelock import Timeout
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import CASES_STALE, fact
from dejascan.adapters.db.schema import JobState, ScanRow, SourceRow
from dejascan.adapters.search.index import use_threads
from dejascan.models.types import Format, Status

from .admin.retention import tidy
from .cases.gather import gather_cases
from .check.index import LiveIndex
from .check.run import check_scans
from .fingerprint.measure import Measuring, requeue_outdated
from .fingerprint.read import WAITING_SOURCES, read_sources, remove_gone
from .sr.plan import plan_reports
from .store.sources import register_received
from .workers.pool import Compute
from .workers.progress import Progress, silently
from .workspace import Workspace


class Pipeline:
    """Its steps are for the holder of the workspace's coordinator lock, one step at a time."""

    def __init__(self, workspace: Workspace, progress: Progress = silently) -> None:
        self._workspace, self._progress = workspace, progress
        self.compute = Compute(workspace.settings.compute)
        self._index = LiveIndex()
        self._planned_on: object = None

    def take_received(self) -> None:
        """Series that have gone quiet in the spool become jobs."""
        spool, needed = self._workspace.spool, self._workspace.settings.dicom.quiet_seconds
        spool.take(
            lambda series, quiet: quiet >= needed and not spool.is_claimed(series.series_uid),
            partial(register_received, self._workspace),
        )

    def fingerprint(self, most: int | None = None) -> bool:
        """Converts, digests and measures up to `most` sources. Returns whether anything changed."""
        workspace, compute = self._workspace, self.compute
        with workspace.step(), workspace.db() as db:
            removed = remove_gone(db, SourceRow.format == Format.RECEIVED)
            if sources := db.scalars(WAITING_SOURCES.limit(most)).all():
                compute.look_for_device()
            measuring = Measuring(workspace, db, compute, self._progress)
            for preview in read_sources(workspace, db, sources, compute.workers, self._progress):
                measuring.add(preview)
            measuring.finish()
            # Audited files go last, as a source that waits may be the same file, moved.
            removed |= not db.scalar(WAITING_SOURCES.limit(1)) and remove_gone(db)
            db.commit()
        return bool(sources) or removed

    def check(self) -> None:
        """Searches and verifies new scans, and gathers the pairs into cases."""
        with self._workspace.step():
            requeue_outdated(self._workspace)
            with self._workspace.db() as db:
                Measuring(self._workspace, db, self.compute, self._progress).finish()
            use_threads(self.compute.worker_count)
            check_scans(self._workspace, self._index, self.compute.workers, self._progress)
            gather_cases(self._workspace)

    def plan(self) -> None:
        """Puts the SRs that cases and decisions call for into the outbox."""
        with self._workspace.step():
            self._planned_on = plan_reports(self._workspace, self._planned_on)

    def tidy(self) -> None:
        with self._workspace.step():
            tidy(self._workspace)

    def finish(self) -> bool:
        """Does all waiting work, or waits while another process does. Returns whether it did it."""
        while True:
            with suppress(Timeout), self._workspace.coordinator.acquire(blocking=False):
                while self.fingerprint():
                    pass
                self.check()
                self.tidy()
                return True
            with self._workspace.db() as db:
                if is_settled(db) and not fact(db, CASES_STALE):
                    return False
            self._progress("Waiting for the running service", 0, 1)
            time.sleep(0.3)

    def close(self) -> None:
        self.compute.close()


def is_settled(db: Session) -> bool:
    unread = select(SourceRow.id).where(SourceRow.work.in_((JobState.WAITING, JobState.GONE)))
    unchecked = select(ScanRow.id).filter_by(status=Status.PENDING)
    return not (db.scalar(unread.limit(1)) or db.scalar(unchecked.limit(1)))

"""The pipeline, top to bottom. The listener, sweeps and `audit` only put sources in its job table.

Every step commits as it goes and takes its work from the database, so after a crash the same
calls finish what is left.
"""

import time
from concurrent.futures import Executor
from contextlib import suppress
from functools import cached_property, partial

from filelock import Timeout
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.cluster import Cluster
from dejascan.adapters.database import CASES_STALE, fact
from dejascan.adapters.errors import UserError
from dejascan.adapters.schema import ScanRow, SourceRow, Work
from dejascan.adapters.workers import Workers, usable_cores
from dejascan.models.words import Status

from .cases import gather_cases
from .check import check_scans
from .housekeeping import tidy
from .ingest import measure_previews, read_sources, requeue_outdated
from .matching import find_device
from .outbox import plan_reports
from .progress import Progress, silently
from .similar import Searcher
from .sources import register_received
from .workspace import Workspace


class Pipeline:
    """Its steps are for the holder of the workspace's coordinator lock, one step at a time."""

    def __init__(self, workspace: Workspace, progress: Progress = silently) -> None:
        self._workspace, self._progress = workspace, progress
        compute = workspace.settings.compute
        self.worker_count = compute.workers or usable_cores()
        self.workers: Executor = (
            Cluster(compute.scheduler)
            if compute.scheduler
            else Workers(self.worker_count, compute.timeout_seconds)
        )
        self._gpu_worker = Workers(1, compute.timeout_seconds)  # starts only if it is given a job
        self._searcher = Searcher(workspace)
        self._planned_on: object = None

    def take_received(self) -> None:
        """Series that have gone quiet in the spool become jobs."""
        spool, needed = self._workspace.spool, self._workspace.settings.dicom.quiet_seconds
        spool.take(
            lambda series, quiet: quiet >= needed and not spool.is_claimed(series.series_uid),
            partial(register_received, self._workspace),
        )

    def fingerprint(self, most: int | None = None) -> bool:
        """Converts, digests and measures waiting sources. Returns whether there were any."""
        with self._workspace.step():
            changed = read_sources(self._workspace, self.workers, self._progress, most)
            measure_previews(self._workspace, self._on_device, self._progress)
        return changed

    def check(self) -> None:
        """Searches and verifies new scans, and gathers the pairs into cases."""
        with self._workspace.step():
            requeue_outdated(self._workspace)
            measure_previews(self._workspace, self._on_device, self._progress)
            check_scans(self._workspace, self._searcher, self.workers, self._progress)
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

    @cached_property
    def device(self) -> str:
        device = self.workers.submit(find_device, self._workspace.settings.compute.device).result()
        if not device:
            raise UserError(
                'compute.device is "cuda", but torch finds no GPU. Use "auto" or "cpu".'
            )
        return device

    def _on_device(self) -> tuple[Executor, str]:
        own_gpu = self.device == "cuda" and not self._workspace.settings.compute.scheduler
        return (self._gpu_worker if own_gpu else self.workers), self.device

    def close(self) -> None:
        self.workers.shutdown()
        self._gpu_worker.shutdown()


def is_settled(db: Session) -> bool:
    unread = select(SourceRow.id).where(SourceRow.work.in_((Work.WAITING, Work.GONE)))
    unchecked = select(ScanRow.id).filter_by(status=Status.PENDING)
    return not (db.scalar(unread.limit(1)) or db.scalar(unchecked.limit(1)))

"""The pipeline, from the spool to the delivered SR. `Pipeline.steps` is its one order.

The listener, sweeps and `audit` only put sources into the spool or the job table. Every step takes
its work from the database and commits as it goes, so after a crash the same calls finish the rest.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from filelock import Timeout
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import ScanRow, SourceRow, UploadRow
from dejascan.adapters.db.values import JobState, UploadState
from dejascan.adapters.dicom.header import MIN_FAMILY
from dejascan.models.types import Format

from .admin.announce import announce, queue_verdict
from .admin.retention import tidy
from .cases.gather import gather_cases
from .check.index import LiveIndex
from .check.run import check_scans
from .fingerprint.measure import measure_waiting
from .fingerprint.read import WAITING_SOURCES, read_sources
from .fingerprint.scans import remove_gone
from .fingerprint.upgrade import upgrade_fingerprints
from .intake.refile import follow_folders, follow_settings
from .intake.rejections import follow_rejections
from .intake.uploads import screen_uploads, uploads_lock
from .sr.plan import plan_reports
from .store.cases import are_stale
from .store.scans import PENDING
from .store.sources import register_families, register_received
from .store.uploads import UPLOAD_STATES, UPLOADS, UploadEvent, uploads_in
from .workers.measure import load_methods
from .workers.pool import Compute
from .workers.progress import Progress, silently
from .workspace import Workspace

POLL_SECONDS = 0.25
UPLOAD_POLL_SECONDS = 0.1  # as somebody waits
SOURCES_A_TURN = 16  # for each worker; then a running service lets its other steps have a turn


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[], bool | None]  # true if it may have left work for another call
    every_seconds: float  # in a running service
    reports: bool = False  # it concerns SRs, which an audit leaves alone
    waits_on_network: bool = False  # so a running service gives it a thread of its own


class Pipeline:
    """Its steps are for the holder of the workspace's coordinator lock."""

    def __init__(
        self,
        workspace: Workspace,
        progress: Progress = silently,
        stop: threading.Event | None = None,
    ) -> None:
        self._workspace, self._progress = workspace, progress
        self._stop = stop or threading.Event()
        self.compute = Compute(workspace.settings.compute)
        self._index = LiveIndex(workspace)
        self._planned_on: object = None

    def steps(self, *, in_turns: bool = False) -> list[Step]:
        """Lists the steps in order. With `in_turns`, fingerprinting takes a few sources a call."""
        settings = self._workspace.settings
        turn = SOURCES_A_TURN * self.compute.worker_count if in_turns else None
        announcing = Step(
            "announcing", partial(announce, self._workspace), 1, waits_on_network=True
        )
        return [
            Step("receiving", self.receive, POLL_SECONDS),
            Step("fingerprinting", partial(self.fingerprint, turn), UPLOAD_POLL_SECONDS),
            Step("checking", self.check, settings.check.every_seconds),
            Step("gathering cases", self.gather, 1),
            Step("judging uploads", self.judge, UPLOAD_POLL_SECONDS),
            *([announcing] if settings.webhook.url else []),
            Step("planning reports", self.plan, POLL_SECONDS, reports=True),
            *(
                Step(
                    f"reporting to {name}",
                    partial(self.deliver, name),
                    2 * POLL_SECONDS,
                    reports=True,
                    waits_on_network=True,
                )
                for name, pacs in settings.pacs.items()
                if pacs.reports
            ),
            Step("tidying", self.tidy, 3600),
        ]

    def warm_up(self) -> None:
        """Loads the workers' libraries, so that the first upload need not wait."""
        wait([self.compute.workers.submit(load_methods) for _ in range(self.compute.worker_count)])

    def receive(self) -> None:
        """Makes a source of each series that has gone quiet in the spool."""
        spool, needed = self._workspace.spool, self._workspace.settings.dicom.quiet_seconds
        spool.take(
            lambda series, quiet: quiet >= needed and not spool.is_claimed(series.series_uid),
            partial(register_received, self._workspace),
        )
        follow_rejections(self._workspace)

    def fingerprint(self, limit: int | None = None) -> bool:
        """Converts, digests and measures sources. Returns whether anything changed."""
        workspace, compute = self._workspace, self.compute
        with workspace.step(), workspace.db() as db:
            follow_settings(workspace, db)
            if not (_has_unread(db) or uploads_in(db, UploadState.WAITING)):
                return False
            register_families(workspace, db, MIN_FAMILY)
            removed = remove_gone(db, SourceRow.format == Format.RECEIVED)
            uploaded = SourceRow.origin.in_([u.key for u in uploads_in(db, UploadState.WAITING)])
            sources = db.scalars(WAITING_SOURCES.where(uploaded)).all()  # first, and all at once
            sources = sources or db.scalars(WAITING_SOURCES.limit(limit)).all()
            read_sources(workspace, db, sources, compute, self._progress)
            measure_waiting(workspace, db, compute, self._progress)
            db.commit()
            with uploads_lock(workspace):
                screen_uploads(db)
                dropped = remove_gone(db, SourceRow.origin.startswith(f"{UPLOADS}/"))
                db.commit()
            # Audited files go last, as a source that waits may be the same file, moved.
            if not db.scalar(WAITING_SOURCES.limit(1)):
                if sources:
                    follow_folders(db)
                removed |= remove_gone(db)
            db.commit()
            if dropped:
                tidy(workspace)
        return bool(sources) or removed

    def check(self) -> None:
        """Searches for and verifies pending scans, and gathers the pairs into cases."""
        workspace, compute = self._workspace, self.compute
        with workspace.step():
            with workspace.db() as db:  # first, as unlike versions are never compared
                upgrade_fingerprints(workspace, db, compute.workers, self._progress)
                measure_waiting(workspace, db, compute, self._progress)
            check_scans(workspace, self._index, compute, self._progress)
            gather_cases(workspace)

    def gather(self) -> None:
        """Follows a decision or a link that has changed which pairs belong together."""
        with self._workspace.step():
            gather_cases(self._workspace)

    def judge(self) -> None:
        """Checks the uploads that were accepted, without waiting for the next scheduled check."""
        with self._workspace.db() as db:
            accepted = [upload.id for upload in uploads_in(db, UploadState.ACCEPTED)]
        if not accepted:
            return
        self.check()
        with self._workspace.db() as db:
            if db.scalar(select(ScanRow.id).where(PENDING).limit(1)):
                return
            for number in UPLOAD_STATES.fire(db, UploadEvent.JUDGED, UploadRow.id.in_(accepted)):
                queue_verdict(self._workspace, db, db.get_one(UploadRow, number))
            db.commit()

    def plan(self) -> None:
        """Puts the SRs that cases and decisions call for into the outbox."""
        with self._workspace.step():
            self._planned_on = plan_reports(self._workspace, self._planned_on)

    def deliver(self, pacs: str) -> bool:
        """Sends some of the SRs that are due. Returns whether any went."""
        from .sr.send import deliver  # slow to import, and of no use to an audit

        return deliver(self._workspace, pacs, self._stop) > 0

    def tidy(self) -> None:
        with self._workspace.step():
            tidy(self._workspace)

    def run_once(self, *, reports: bool = False) -> None:
        """Runs each step until it has nothing left, or waits while another process does so."""
        while True:
            with suppress(Timeout), self._workspace.coordinator.acquire(blocking=False):
                for step in self.steps():
                    while (reports or not step.reports) and step.run():
                        pass
                return
            with self._workspace.db() as db:
                if is_settled(db):
                    return
            self._progress("Waiting for the running service", 0, 1)
            time.sleep(0.3)

    def close(self) -> None:
        self.compute.close()


def _has_unread(db: Session) -> bool:
    unread = select(SourceRow.id).where(SourceRow.job_state.in_((JobState.WAITING, JobState.GONE)))
    return bool(db.scalar(unread.limit(1)))


def is_settled(db: Session) -> bool:
    """Whether every source is read, every scan checked, and every pair gathered."""
    unchecked = select(ScanRow.id).where(PENDING)
    return not (_has_unread(db) or db.scalar(unchecked.limit(1)) or are_stale(db))

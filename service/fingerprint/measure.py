"""The measuring step: previews become fingerprints, in batches where a GPU does it."""

from functools import cached_property, partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow
from dejascan.adapters.db.values import JobState

from ..store.fingerprints import store_measured
from ..workers.jobs import AHEAD, Jobs
from ..workers.measure import measure_previews
from ..workers.pool import Compute
from ..workers.progress import Progress
from ..workspace import Workspace


class Measuring:
    """Takes up previews while sources are still being read, so that a GPU need not wait."""

    def __init__(
        self, workspace: Workspace, db: Session, compute: Compute, progress: Progress
    ) -> None:
        self._workspace, self._db, self._compute, self._progress = workspace, db, compute, progress
        self._seen: set[str] = set()
        self._batch: list[str] = []
        self._done = 0

    def add(self, key: str) -> None:
        if key not in self._seen:
            self._seen.add(key)
            self._batch.append(key)
        if len(self._batch) == self._compute.device.batch:
            self._submit()
        self._store(leaving=AHEAD)

    def finish(self) -> None:
        """Measures all that is left, including what an earlier run left waiting."""
        for key in self._db.scalars(
            select(FingerprintRow.key).filter_by(job_state=JobState.WAITING)
        ).all():
            self.add(key)
        if self._batch:
            self._submit()
        if self._seen:
            self._store(leaving=0)

    @cached_property
    def _jobs(self) -> Jobs[str]:
        device, store = self._compute.device, self._workspace.fingerprints
        work = partial(measure_previews, store, device.name, self._workspace.methods)
        return Jobs(device.workers, work)

    def _submit(self) -> None:
        self._jobs.submit(self._batch)
        self._batch = []

    def _store(self, leaving: int) -> None:
        for key, result in self._jobs.results(leaving):
            store_measured(self._db, key, result)
            self._db.commit()
            self._done += 1
            self._progress("Fingerprinting", self._done, len(self._seen))

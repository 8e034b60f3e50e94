"""The measuring step: previews become fingerprints, in batches where a GPU does it."""

from functools import cached_property, partial

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, JobState, ScanRow, VectorsRow
from dejascan.models.types import Status

from ..store.fingerprints import vectors_of
from ..workers.jobs import AHEAD, Jobs
from ..workers.measure import Measured, measure_previews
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
        """Also measures what an earlier run left waiting."""
        for key in self._db.scalars(
            select(FingerprintRow.key).filter_by(work=JobState.WAITING)
        ).all():
            self.add(key)
        if self._batch:
            self._submit()
        if self._seen:
            self._store(leaving=0)

    @cached_property
    def _jobs(self) -> Jobs[str]:
        device, store = self._compute.device, self._workspace.fingerprints
        work = partial(measure_previews, store, device.name, self._workspace.method.encoder)
        return Jobs(device.workers, work)

    def _submit(self) -> None:
        self._jobs.submit(self._batch)
        self._batch = []

    def _store(self, leaving: int) -> None:
        for key, result in self._jobs.results(leaving):
            _store_result(self._db, key, result)
            self._db.commit()
            self._done += 1
            self._progress("Fingerprinting", self._done, len(self._seen))


def _store_result(db: Session, key: str, result: Measured | Exception) -> None:
    row = update(FingerprintRow).filter_by(key=key).returning(FingerprintRow.id)
    if isinstance(result, Exception):
        db.connection().execute(row, {"work": JobState.FAILED, "problem": str(result)})
        return
    features, head = result.features, result.features.head
    values = {
        "work": JobState.DONE,
        "problem": "",
        "keypoints": len(features.keypoints),
        "head_fit": head and head.fit,
        "well_measured": bool(head and head.well_measured and features.anatomy),
        "anatomy": features.anatomy,
    }
    row_id = db.connection().execute(row, values).scalar_one()
    db.connection().execute(insert(VectorsRow), {"id": row_id, **vectors_of(*result)})


def requeue_outdated(workspace: Workspace) -> None:
    """Fingerprints of another method version are measured again from their previews."""
    version = workspace.method.version
    outdated = select(FingerprintRow.id).where(
        (FingerprintRow.version < version) | (FingerprintRow.version > version)  # uses the index
    )
    with workspace.db() as db:
        if db.scalar(outdated.limit(1)):
            checked = update(ScanRow).filter_by(status=Status.CHECKED)
            db.execute(
                checked.where(ScanRow.fingerprint_id.in_(outdated)).values(status=Status.PENDING)
            )
            db.execute(delete(VectorsRow).where(VectorsRow.id.in_(outdated)))
            again = update(FingerprintRow).where(FingerprintRow.id.in_(outdated))
            db.execute(again.values(work=JobState.WAITING, version=version))
            db.commit()

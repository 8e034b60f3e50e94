"""The measuring step: previews become fingerprints, in batches where a GPU does it."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.schema import FingerprintRow, ScanRow, VectorsRow, Work
from dejascan.models.words import Status

from .indexing import vectors_of
from .jobs import AHEAD, Jobs
from .matching import Measured, measure_previews
from .progress import Progress
from .workspace import Workspace


@dataclass(frozen=True)
class Device:
    name: str
    workers: Executor
    batch: int  # previews a job


class Measuring:
    """Takes up previews while sources are still being read, so that a GPU need not wait."""

    def __init__(self, workspace: Workspace, device: Device, progress: Progress) -> None:
        store, encoder = workspace.fingerprints, workspace.method.encoder
        self._jobs = Jobs(device.workers, partial(measure_previews, store, device.name, encoder))
        self._batch, self._progress = device.batch, progress
        self._seen: set[str] = set()
        self._next: list[str] = []
        self._done = 0

    def add(self, db: Session, key: str) -> None:
        if key not in self._seen:
            self._seen.add(key)
            self._next.append(key)
        if len(self._next) == self._batch:
            self._submit()
        self._store(db, AHEAD)

    def finish(self, db: Session) -> None:
        """Also measures what an earlier run left waiting."""
        for key in db.scalars(select(FingerprintRow.key).filter_by(work=Work.WAITING)).all():
            self.add(db, key)
        if self._next:
            self._submit()
        self._store(db, 0)

    def _submit(self) -> None:
        self._jobs.submit(self._next)
        self._next = []

    def _store(self, db: Session, leaving: int) -> None:
        for key, result in self._jobs.results(leaving):
            store_measured(db, key, result)
            db.commit()
            self._done += 1
            self._progress("Fingerprinting", self._done, len(self._seen))


def store_measured(db: Session, key: str, result: Measured | Exception) -> None:
    row = update(FingerprintRow).filter_by(key=key).returning(FingerprintRow.id)
    if isinstance(result, Exception):
        db.connection().execute(row, {"work": Work.FAILED, "problem": str(result)})
        return
    features, head = result.features, result.features.head
    values = {
        "work": Work.DONE,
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
            db.execute(again.values(work=Work.WAITING, version=version))
            db.commit()


def any_unmeasured(db: Session) -> bool:
    return bool(db.scalar(select(FingerprintRow.id).filter_by(work=Work.WAITING).limit(1)))

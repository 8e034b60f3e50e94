"""Brings fingerprints up to date after an upgrade, or after a change of encoder."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, ScanRow, SourceRow
from dejascan.models.fingerprint import PREVIEW_VERSION

from ..store.fingerprints import measure_again
from ..store.scans import load_scans
from ..workers.jobs import run_each
from ..workers.progress import Progress
from ..workers.remake import Holder, remake_preview
from ..workspace import Workspace

MAX_HOLDERS = 20  # of the scans that share a preview, the newest are tried


def upgrade_fingerprints(
    workspace: Workspace, db: Session, workers: Executor, progress: Progress
) -> None:
    """Makes old previews again, and queues every fingerprint that has an outdated part.

    A preview whose voxels are no longer at hand stays as it is, and is measured as it is.
    """
    versions = workspace.versions
    old = select(FingerprintRow.id).where(FingerprintRow.preview_version < PREVIEW_VERSION)
    ids = db.scalars(old).all()
    jobs = ((n, partial(remake_preview, list(_holders(workspace, db, n)))) for n in ids)
    for done, (number, _) in enumerate(run_each(workers, jobs), 1):
        own = FingerprintRow.id == number
        measure_again(db, own, preview_version=PREVIEW_VERSION, versions=versions)
        db.commit()
        progress("Upgrading", done, len(ids))
    outdated = (FingerprintRow.versions < versions) | (FingerprintRow.versions > versions)
    if db.scalar(select(FingerprintRow.id).where(outdated).limit(1)):  # != would skip the index
        measure_again(db, outdated, versions=versions)
        db.commit()


def _holders(workspace: Workspace, db: Session, fingerprint_id: int) -> Iterator[Holder]:
    for scan in load_scans(db, ScanRow.fingerprint_id == fingerprint_id)[-MAX_HOLDERS:]:
        files = db.scalar(select(SourceRow.files).join(ScanRow).where(ScanRow.id == scan.id))
        dicom = [workspace.folder / file for file in files or () if not scan.own_files]
        yield scan.files(workspace), dicom

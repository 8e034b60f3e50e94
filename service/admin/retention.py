"""Removes files that are past their time, or that nothing refers to any more."""

from datetime import timedelta

from sqlalchemy import delete, select, union, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import CaseRow, FingerprintRow, PairRow, ScanRow, SourceRow, now
from dejascan.adapters.db.values import JobState
from dejascan.adapters.formats.nifti import sidecar_path
from dejascan.models.types import Status

from ..store.cases import IS_UNDECIDED
from ..store.sources import set_whole
from ..workspace import Workspace

ORPHAN_SECONDS = 3600  # a spool folder this new may be about to get its first instance


def tidy(workspace: Workspace) -> None:
    with workspace.db() as db:
        _tidy_nifti(workspace, db)
        _tidy_fingerprints(workspace, db)
        _tidy_spool(workspace, db)


def _tidy_nifti(workspace: Workspace, db: Session) -> None:
    undecided = PairRow.case_id.in_(select(CaseRow.id).where(IS_UNDECIDED))
    needed = union(*(select(side).where(undecided) for side in (PairRow.a_id, PairRow.b_id)))
    cutoff = now() - timedelta(days=workspace.settings.storage.keep_nifti_days)
    old = update(ScanRow).where(ScanRow.nifti.is_not(None), ScanRow.read_at < cutoff)
    db.execute(
        old.where(ScanRow.status != Status.PENDING, ScanRow.id.not_in(needed)).values(nifti=None)
    )
    db.commit()
    kept = set(db.scalars(select(ScanRow.nifti).where(ScanRow.nifti.is_not(None))))
    for path in workspace.folder.glob("nifti/*/*/*.nii.gz"):
        if str(path.relative_to(workspace.folder)) not in kept:
            sidecar_path(path).unlink(missing_ok=True)
            path.unlink()


def _tidy_fingerprints(workspace: Workspace, db: Session) -> None:
    used = select(ScanRow.fingerprint_id).where(ScanRow.fingerprint_id.is_not(None))
    unused = delete(FingerprintRow).where(FingerprintRow.id.not_in(used))
    for key in db.scalars(unused.returning(FingerprintRow.key)).all():
        workspace.fingerprints.delete(key)
    db.commit()


def _tidy_spool(workspace: Workspace, db: Session) -> None:
    """Removes the series that were read, once their time is up.

    A series that could not be read stays, in quarantine, until it is replayed or forgotten.
    """
    spool, keep_seconds = workspace.spool, workspace.settings.storage.keep_spool_days * 86_400
    for folder in spool.held():
        with spool.lock(folder.name):
            source = db.scalar(select(SourceRow).filter_by(key=folder.name))
            if source and source.job_state is not JobState.DONE:
                continue
            if spool.idle_seconds(folder.name) > (keep_seconds if source else ORPHAN_SECONDS):
                if source:
                    set_whole(db, False, SourceRow.id == source.id)
                    db.commit()
                spool.remove(folder.name)

"""Removes files that are past their time, or that nothing refers to any more."""

from datetime import timedelta

from sqlalchemy import delete, select, union, update

from dejascan.adapters.nifti import sidecar_path
from dejascan.adapters.schema import FingerprintRow, PairRow, ScanRow, now
from dejascan.models.words import Status

from .workspace import Workspace


def tidy(workspace: Workspace) -> None:
    """For the coordinator, between steps."""
    with workspace.db() as db:
        in_case = PairRow.case_id.is_not(None)
        needed = union(select(PairRow.a_id).where(in_case), select(PairRow.b_id).where(in_case))
        cutoff = now() - timedelta(days=workspace.settings.storage.keep_nifti_days)
        old = update(ScanRow).where(ScanRow.nifti.is_not(None), ScanRow.read_at < cutoff)
        db.execute(
            old.where(ScanRow.status != Status.PENDING, ScanRow.id.not_in(needed)).values(
                nifti=None
            )
        )
        used = select(ScanRow.fingerprint_id).where(ScanRow.fingerprint_id.is_not(None))
        unused = FingerprintRow.id.not_in(used)
        db.commit()
        for key in db.scalars(
            delete(FingerprintRow).where(unused).returning(FingerprintRow.key)
        ).all():
            workspace.fingerprints.delete(key)
        db.commit()
        kept = set(db.scalars(select(ScanRow.nifti).where(ScanRow.nifti.is_not(None))))
    for path in workspace.folder.glob("nifti/*/*/*.nii.gz"):
        if str(path.relative_to(workspace.folder)) not in kept:
            sidecar_path(path).unlink(missing_ok=True)
            path.unlink()

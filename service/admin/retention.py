"""Removes files that are past their time, or that nothing refers to any more."""

import os
import shutil
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import delete, select, union, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import (
    CaseRow,
    FingerprintRow,
    PairRow,
    ScanRow,
    SourceRow,
    UploadRow,
    now,
)
from dejascan.adapters.db.values import JobState, UploadState
from dejascan.adapters.formats.names import stem_of
from dejascan.models.types import Status

from ..check.index import prune_index
from ..intake.uploads import uploads_lock
from ..store.cases import IS_UNDECIDED
from ..store.sources import set_whole
from ..store.uploads import UPLOADS
from ..workspace import DATABASE_NAME, Workspace

ORPHAN_SECONDS = 3600  # a spool folder this new may be about to get its first instance
UNPACKING_SECONDS = 86_400


def tidy(workspace: Workspace, *, thoroughly: bool = False) -> None:
    """For the holder of the step lock, as no worker may be writing. Every file needs a row.

    Unless it is done `thoroughly`, a large index may keep a few deleted fingerprints for a while.
    """
    with workspace.db() as db:
        _tidy_nifti(workspace, db)
        _tidy_fingerprints(workspace, db)
        prune_index(workspace, db, thoroughly=thoroughly)
        _tidy_spool(workspace, db)
        _tidy_uploads(workspace, db)
    for snapshot in workspace.folder.glob(f"tmp*/{DATABASE_NAME}"):  # of an interrupted backup
        shutil.rmtree(snapshot.parent)


def _tidy_nifti(workspace: Workspace, db: Session) -> None:
    undecided = PairRow.case_id.in_(select(CaseRow.id).where(IS_UNDECIDED))
    needed = union(*(select(side).where(undecided) for side in (PairRow.a_id, PairRow.b_id)))
    cutoff = now() - timedelta(days=workspace.settings.storage.keep_nifti_days)
    old = update(ScanRow).where(ScanRow.nifti.is_not(None), ScanRow.read_at < cutoff)
    db.execute(
        old.where(ScanRow.status != Status.PENDING, ScanRow.id.not_in(needed)).values(nifti=None)
    )
    db.commit()
    kept = db.scalars(select(ScanRow.nifti).where(ScanRow.nifti.is_not(None)))
    _remove_others(
        workspace.folder / "nifti", {f"{workspace.folder}/{stem_of(n or '')}" for n in kept}
    )


def _tidy_fingerprints(workspace: Workspace, db: Session) -> None:
    used = select(ScanRow.fingerprint_id).where(ScanRow.fingerprint_id.is_not(None))
    unused = delete(FingerprintRow).where(FingerprintRow.id.not_in(used))
    db.execute(unused)
    db.commit()
    store = workspace.fingerprints.folder
    _remove_others(
        store, {f"{store}/{key[:2]}/{key}" for key in db.scalars(select(FingerprintRow.key))}
    )


def _remove_others(folder: Path, stems: set[str]) -> None:
    """Removes each file below the folder unless its path, without suffixes, is among `stems`."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if f"{parent}/{name.partition('.')[0]}" not in stems:
                Path(parent, name).unlink()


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


def _tidy_uploads(workspace: Workspace, db: Session) -> None:
    """Removes what was refused, replaced or forgotten, and what a crash left half unpacked."""
    db.commit()
    with uploads_lock(workspace):
        kept = set(db.scalars(select(UploadRow.key).where(UploadRow.state != UploadState.REFUSED)))
        for folder in workspace.folder.glob(f"{UPLOADS}/*"):
            with suppress(FileNotFoundError):
                fresh = time.time() - folder.stat().st_mtime < UNPACKING_SECONDS
                if not (fresh and folder.name[0] == ".") and f"{UPLOADS}/{folder.name}" not in kept:
                    shutil.rmtree(folder)

"""Takes in what is submitted for one visit: all of it, or nothing."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.columns import storable
from dejascan.adapters.db.schema import ScanRow, SourceRow, UploadRow
from dejascan.adapters.db.values import JobState, UploadState
from dejascan.adapters.errors import UserError
from dejascan.adapters.files import make_folder, short_digest, sync_folder
from dejascan.adapters.formats.unpack import unpack
from dejascan.models.types import Record, Status

from ..store.records import record_ids
from ..store.sources import SOURCE_STATES, Source, SourceEvent, register_uploaded
from ..store.uploads import UPLOAD_STATES, UPLOADS, UploadEvent, uploads_in
from ..workers.members import sort_members
from ..workspace import Workspace

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Submission:
    record: Record
    session: str
    replace: bool = False  # the visit's earlier uploads

    @classmethod
    def of(cls, dataset: str, subject: str, session: str, *, replace: bool) -> "Submission":
        names = {"dataset": dataset.strip(), "subject": subject.strip(), "session": session.strip()}
        for what, name in names.items():
            if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
                raise UserError(f"The {what} needs 1 to {MAX_NAME_LENGTH} printable characters.")
        return cls(Record(names["dataset"], names["subject"]), names["session"], replace)


@contextmanager
def scratch_folder(workspace: Workspace) -> Iterator[Path]:
    """A folder beside the uploads. If a crash leaves it behind, tidying removes it."""
    make_folder(workspace.folder / UPLOADS)
    with tempfile.TemporaryDirectory(prefix=".", dir=workspace.folder / UPLOADS) as folder:
        yield Path(folder)


def free_bytes(workspace: Workspace) -> float:
    spared = workspace.settings.storage.least_free_gb * 1e9
    return shutil.disk_usage(workspace.folder).free - spared


def uploads_lock(workspace: Workspace) -> FileLock:
    """Held while an upload's folder and row come or go."""
    return FileLock(workspace.folder / "uploads.lock")


def take_upload(workspace: Workspace, source: Path, name: str, visit: Submission) -> int:
    """Keeps a copy, makes it a job, and returns its number. The same again is the same upload."""
    if visit.record in workspace.forgotten:
        raise UserError("This record was forgotten. `dejascan forget --allow-again` admits it.")
    with scratch_folder(workspace) as scratch:
        members = unpack(
            source, name, folder := scratch / "files", workspace.folder, free_bytes(workspace)
        )
        identity = [*vars(visit.record).values(), visit.session, sorted(m.digest for m in members)]
        key = f"{UPLOADS}/{short_digest(identity)}"
        found, ignored = sort_members(folder, members)
        sources = [
            Source(own.label, own.format, visit.record, visit.session, own.files, filing=own.filing)
            for own in found
        ]
        if not sources:
            raise UserError(f"{name} holds no DICOM or volume files.")
        for member in ignored:
            (folder / member.stored).unlink()
        with uploads_lock(workspace), workspace.db() as db:
            upload = db.scalar(select(UploadRow).filter_by(key=key)) or UploadRow(key=key)
            is_new = upload.state in (None, UploadState.REFUSED)
            (upload.record_id,) = record_ids(db, [visit.record])
            upload.session, upload.replaces, upload.problem = visit.session, visit.replace, ""
            upload.ignored = [storable(member.name) for member in ignored]
            UPLOAD_STATES.apply(upload, UploadEvent.SUBMITTED)
            db.add(upload)
            if is_new:
                shutil.rmtree(workspace.folder / key, ignore_errors=True)
                folder.rename(workspace.folder / key)
                sync_folder(workspace.folder / UPLOADS)
                register_uploaded(workspace, db, upload, sources)
            else:
                own = SourceRow.origin == key, SourceRow.job_state == JobState.FAILED
                SOURCE_STATES.fire(db, SourceEvent.READ_AGAIN, *own)
            db.commit()
    return upload.id


def screen_uploads(db: Session) -> None:
    """Accepts each upload that was read whole, and marks the sources of the others as gone."""
    for upload in uploads_in(db, UploadState.WAITING):
        own = SourceRow.origin == upload.key
        if db.scalar(select(SourceRow.id).where(own).filter_by(job_state=JobState.WAITING)):
            continue
        upload.problem = _problem(db.scalars(select(ScanRow).join(SourceRow).where(own)).all())
        state = UploadState.REFUSED if upload.problem else UploadState.ACCEPTED
        visit = select(UploadRow).filter_by(record_id=upload.record_id, session=upload.session)
        earlier = db.scalars(visit.filter_by(state=UploadState.JUDGED)).all()
        UPLOAD_STATES.apply(upload, UploadEvent.READ, state)
        for gone in [upload] if upload.problem else earlier if upload.replaces else []:
            SOURCE_STATES.fire(db, SourceEvent.REMOVED, SourceRow.origin == gone.key)
            if gone is not upload:
                db.delete(gone)


def _problem(scans: Sequence[ScanRow]) -> str:
    for scan in scans:
        if scan.status is Status.FAILED and not scan.ranks:
            return f"{scan.source.label}: {scan.reason}."
    if any(scan.ranks or scan.repeat_of for scan in scans):
        return ""
    return f"It holds nothing to check: {'; '.join(sorted({scan.reason for scan in scans}))}."

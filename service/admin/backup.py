"""A workspace as one tar file, made while the service runs."""

import sqlite3
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from dejascan.adapters.errors import UserError
from dejascan.adapters.files import durable
from dejascan.adapters.formats.archives import require_end

from ..store.sources import register_received
from ..workspace import CONFIG_NAME, DATABASE_NAME, Workspace

# Instances move from the first to the second, so in this order none is missed.
FOLDERS = (
    "spool/incoming",
    "spool/series",
    "fingerprints",
    "nifti",
    "uploads",
    "forgotten",
    "runs",
)


def back_up(workspace: Workspace, path: Path) -> None:
    """Writes the workspace to a tar file.

    The pipeline waits meanwhile. The listener and the pages go on.
    """
    if workspace.settings.storage.database:
        raise UserError("With PostgreSQL, back up with pg_dump and a copy of the workspace.")
    if path.exists():
        raise UserError(f"{path} exists already.")
    with (
        workspace.step(),
        durable(path) as file,
        tarfile.open(fileobj=file, mode="w") as archive,
        tempfile.TemporaryDirectory(prefix="tmp", dir=workspace.folder) as scratch,
    ):
        snapshot = Path(scratch) / DATABASE_NAME
        with closing(sqlite3.connect(workspace.folder / DATABASE_NAME)) as database:
            database.execute("VACUUM INTO ?", [str(snapshot)])
        archive.add(snapshot, DATABASE_NAME)
        for pattern in (CONFIG_NAME, *(f"{folder}/**/[!.]*" for folder in FOLDERS)):
            for member in filter(Path.is_file, workspace.folder.glob(pattern)):
                with suppress(FileNotFoundError):
                    archive.add(member, member.relative_to(workspace.folder))


def restore(path: Path, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Restore into a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if folder.exists() else folder.parent) as scratch:
        try:
            with tarfile.open(path) as archive:
                archive.getmember(DATABASE_NAME)
                archive.extractall(scratch, filter="data")
                require_end(archive)
        except FileNotFoundError as error:
            raise UserError(f"{path} does not exist.") from error
        except (tarfile.TarError, KeyError, EOFError) as error:
            raise UserError(f"{path} is not a whole dejascan backup.") from error
        folder.mkdir(exist_ok=True)
        folder.chmod(0o700)
        for part in Path(scratch).iterdir():
            part.rename(folder / part.name)
    workspace = Workspace(folder)
    # A series may have been handed over between the database's snapshot and the spool's.
    for home in workspace.spool.held():
        if files := workspace.spool.files(home):
            register_received(workspace, workspace.spool.about(home), files)

"""The folder with one installation's state."""

import secrets
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import open_database
from dejascan.adapters.db.schema import RunRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.db.values import RunCommand
from dejascan.adapters.errors import UserError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.adapters.storage.forgotten import Forgotten
from dejascan.adapters.storage.spool import Spool
from dejascan.models.methods import Methods, versions_of

from .config.file import load_settings
from .config.method import methods_of

CONFIG_NAME = "dejascan.toml"
DATABASE_NAME = "dejascan.sqlite"


class Workspace:
    def __init__(self, folder: Path, config: Path | None = None, *, create: bool = False) -> None:
        """Opens the workspace, and migrates its database.

        Without `config`, the workspace's own `dejascan.toml` is read if there is one.
        """
        self.folder = folder.absolute()
        own_config = self.folder / CONFIG_NAME
        self.settings = load_settings(config or (own_config if own_config.is_file() else None))
        self.spool = Spool(self.folder / "spool")
        self.fingerprints = FingerprintStore(self.folder / "fingerprints")
        self.index = self.folder / "index"
        # Whoever holds this runs the pipeline and owns the index.
        self.coordinator = FileLock(self.folder / "coordinator.lock", thread_local=False)
        marker, elsewhere = self.folder / "workspace.lock", self.settings.storage.database
        try:
            if not (marker.exists() or (self.folder / DATABASE_NAME).exists()):
                if not create:
                    raise UserError(f"{folder} is not a workspace. `dejascan init` makes one.")
                self.folder.mkdir(parents=True, exist_ok=True)
                if all(path.suffix == ".toml" for path in self.folder.iterdir()):
                    self.folder.chmod(0o700)  # in a folder with other things, each file is private
            with FileLock(marker):
                self.engine = open_database(
                    elsewhere.get_secret_value() if elsewhere else self.folder / DATABASE_NAME
                )
                with self.db() as db:
                    if not get_state(db, "id"):
                        set_state(db, "id", secrets.token_hex(16))
                        set_state(db, "secret", secrets.token_hex(32))
                        db.commit()
                    self.id, self.secret = get_state(db, "id"), get_state(db, "secret")
        except OSError as error:
            raise UserError(f"{folder} cannot be used as a workspace: {error.strerror}.") from error
        except DatabaseError as error:
            raise UserError(
                f"The database of {folder} cannot be opened: {str(error.orig).splitlines()[0]}."
            ) from error
        self.forgotten = Forgotten(self.folder / "forgotten", self.id)

    @cached_property
    def methods(self) -> Methods:
        return methods_of(self.settings.check)

    @cached_property
    def versions(self) -> str:
        """Names the version of every part of the fingerprints that are made here."""
        return ", ".join(map(" ".join, versions_of(self.methods).items()))

    def step(self) -> FileLock:
        """The lock that each step holds, as do the commands that must fall between steps."""
        return FileLock(self.folder / "step.lock")

    def db(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    def record_run(self, command: RunCommand) -> RunRow:
        """Saves what was asked for and the settings in force, with secrets masked."""
        with self.db() as db:
            db.add(run := RunRow(command=command, settings=self.settings.model_dump(mode="json")))
            db.commit()
        return run

"""Opens the database, bringing its tables up to date first."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import ArgumentError

from ..errors import UserError

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 120
MAX_PARAMETERS = 2000  # of one query; SQLite takes 32,766
# A write-ahead log needs memory that all processes share, which hosts on a network do not.
LOCAL_FILE_SYSTEMS = {"", "btrfs", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_MOUNTS = Path("/proc/self/mounts")


def open_database(place: Path | str) -> Engine:
    """Opens an SQLite file or a URL, and runs the migrations that it lacks."""
    try:
        url = URL.create("sqlite", database=str(place)) if isinstance(place, Path) else place
        engine = create_engine(url, hide_parameters=True, max_overflow=-1)  # parameters hold IDs
    except (ArgumentError, ImportError, ValueError) as error:
        raise UserError(
            "storage.database needs the postgresql extra, and a postgresql+psycopg:// URL."
        ) from error
    if isinstance(place, Path):
        journal = "WAL" if file_system(place, _MOUNTS) in LOCAL_FILE_SYSTEMS else "DELETE"
        event.listen(engine, "connect", partial(_configure_sqlite, journal))
    known = sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
    with engine.begin() as connection:
        stored = None
        if inspect(connection).has_table("alembic_version"):
            stored = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if stored not in (None, *known):
            raise UserError("The workspace was written by a newer dejascan. Upgrade to open it.")
        if stored != known[-1]:
            from alembic import command, config  # slow to import, and seldom needed

            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # else each table commits by itself
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")
    return engine


def file_system(path: Path, mounts: Path) -> str:
    """The type of the innermost mount that holds the path; nothing where Linux's list is absent."""
    lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else []
    types = {
        Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in map(str.split, lines)
    }
    return next((types[parent] for parent in path.resolve().parents if parent in types), "")


def _configure_sqlite(journal: str, connection: sqlite3.Connection, _: object) -> None:
    connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
    connection.execute(f"PRAGMA journal_mode = {journal}")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")


def in_parts[T](values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Cuts the values into parts that are each short enough for one query."""
    return (values[n : n + MAX_PARAMETERS] for n in range(0, len(values), MAX_PARAMETERS))

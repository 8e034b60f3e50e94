"""Opens the database, bringing its tables up to date first."""

import sqlite3
from pathlib import Path

from sqlalchemy import Engine, create_engine, event, inspect, text
from sqlalchemy.orm import Session

from .errors import UserError
from .schema import FactRow

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 120
CASES_STALE = "cases stale"  # a fact, set while pairs may have changed since they were gathered


def open_database(url: str) -> Engine:
    engine = create_engine(url, hide_parameters=True)  # parameters hold patient IDs
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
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


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")


def fact(db: Session, name: str) -> str:
    row = db.get(FactRow, name)
    return row.value if row else ""


def set_fact(db: Session, name: str, value: str) -> None:
    db.merge(FactRow(name=name, value=value))

"""Drafts the next migration from the changes in `schema.py`: `make migration NAME="..."`."""

import sys

from alembic import command, config
from sqlalchemy import create_engine

if __name__ == "__main__":
    folder, message = sys.argv[1:]
    with create_engine("sqlite://").begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", folder)
        command.upgrade(settings, "head")
        last = connection.exec_driver_sql("SELECT max(version_num) FROM alembic_version").scalar()
        command.revision(settings, message, autogenerate=True, rev_id=f"{int(last or 0) + 1:04}")

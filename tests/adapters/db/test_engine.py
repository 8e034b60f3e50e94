import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dejascan.adapters.db import engine
from dejascan.adapters.db.engine import open_database
from dejascan.adapters.db.schema import Row
from dejascan.adapters.errors import UserError


def test_the_migrations_give_the_schema(tmp_path):
    with open_database(tmp_path / "db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_a_newer_workspace_is_refused(tmp_path):
    with open_database(tmp_path / "db").begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer dejascan"):
        open_database(tmp_path / "db")


@pytest.mark.parametrize(("folder", "journal"), [("on nfs", "delete"), ("local", "wal")])
def test_no_write_ahead_log_on_a_network_file_system(tmp_path, monkeypatch, folder, journal):
    (tmp_path / "mounts").write_text(f"a / ext4 rw 0 0\nb:/ {tmp_path}/on\\040nfs nfs4 rw 0 0\n")
    monkeypatch.setattr(engine, "_MOUNTS", tmp_path / "mounts")
    (tmp_path / folder).mkdir()
    with open_database(tmp_path / folder / "db").connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == journal

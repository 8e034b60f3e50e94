import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dejascan.adapters.database import open_database
from dejascan.adapters.errors import UserError
from dejascan.adapters.schema import Row


def test_the_migrations_give_the_schema(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_a_newer_workspace_is_refused(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/db").begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer dejascan"):
        open_database(f"sqlite:///{tmp_path}/db")

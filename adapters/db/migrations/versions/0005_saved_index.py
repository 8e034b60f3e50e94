"""The index is kept in files of its own, which the next check builds from the fingerprints."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.drop_table("assignments")
    op.drop_table("centroids")

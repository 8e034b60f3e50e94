"""The index moves to files of its own, and cases are gathered again record by record.

The next check builds the index from the fingerprints.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.drop_table("assignments")
    op.drop_table("centroids")
    op.create_table(
        "stale",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("record_id", sa.Integer(), nullable=True),
    )
    flag = "FROM state WHERE name = 'cases stale'"
    op.execute(f"INSERT INTO stale (record_id) SELECT CAST(NULL AS INTEGER) {flag} AND value != ''")
    op.execute(f"DELETE {flag}")

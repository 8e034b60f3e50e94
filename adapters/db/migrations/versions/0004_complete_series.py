"""What sweeps need to tell an incomplete series, and a garbled answer from a corrected ID.

The next sweep holds every series against its PACS again, and fetches those that were cut short.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column(
        "sources", sa.Column("expected", sa.Integer(), nullable=False, server_default="0")
    )
    for table, name in (("sources", "family"), ("holdings", "listed_as")):
        op.add_column(table, sa.Column(name, sa.String(), nullable=False, server_default=""))
    op.create_index("ix_sources_family", "sources", ["family"])
    op.execute("UPDATE holdings SET signature = ''")

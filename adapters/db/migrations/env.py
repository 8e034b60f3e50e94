"""Run by Alembic, on the connection that `engine.open_database` hands it."""

from alembic import context
from sqlalchemy import TypeDecorator

from dejascan.adapters.db.schema import Row

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Row.metadata,
    # A draft names the stored type, so that it does not change with today's code.
    render_item=lambda _, item, __: isinstance(item, TypeDecorator) and f"sa.{item.impl!r}",
)
with context.begin_transaction():
    context.run_migrations()

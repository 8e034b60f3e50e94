"""Run by Alembic, on the connection that `database.open_database` hands it."""

from alembic import context

from dejascan.adapters.db.schema import Row, Text

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Row.metadata,
    render_as_batch=True,
    render_item=lambda kind, item, _: isinstance(item, Text) and "sa.String()",
)
with context.begin_transaction():
    context.run_migrations()

"""Run by Alembic, on the connection that `database.open_database` hands it."""

from alembic import context

from dejascan.adapters.schema import Row

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Row.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()

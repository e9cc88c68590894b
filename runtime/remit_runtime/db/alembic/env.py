"""Run by Alembic, on the connection that `remit_runtime.db.migrate` gives it."""

from alembic import context

context.configure(**context.config.attributes)
with context.begin_transaction():
    context.run_migrations()

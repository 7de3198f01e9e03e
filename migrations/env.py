"""Alembic's entry point. The service runs it at start-up, on a connection that is already in a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
with context.begin_transaction():
    context.run_migrations()

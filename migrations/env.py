"""Alembic's entry point. The service runs it at start-up, on a connection that is already in a transaction."""

from alembic import context

# The migrations take the names of their constraints from the naming convention of `metadata`.
given = context.config.attributes
context.configure(connection=given["connection"], target_metadata=given["metadata"])
with context.begin_transaction():
    context.run_migrations()

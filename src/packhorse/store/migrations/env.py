"""Alembic's entry point. `store.schema` passes in a connection with an open transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()

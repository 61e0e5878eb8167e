"""Alembic runs this inside the transaction that `Database` holds."""

from alembic import context

from adclick.loop.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

"""Alembic runs this inside the transaction that `Database` holds."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="adclick_schema_version"
)
context.run_migrations()

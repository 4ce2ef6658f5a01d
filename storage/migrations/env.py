"""Alembic's entry point. `Database` supplies the connection, inside its transaction and lock."""

from alembic import context

from tilewright.storage.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

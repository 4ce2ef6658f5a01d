"""Alembic's entry point. `storage.database` supplies the connection, inside its transaction and lock."""

from alembic import context

from storage.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

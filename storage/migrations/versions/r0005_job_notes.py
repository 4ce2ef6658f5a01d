"""A job keeps the notes on the file that it came from."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("notes", sa.JSON, nullable=False, server_default="[]"))

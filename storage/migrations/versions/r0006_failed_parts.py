"""A failed run says which part of its tiling reached the kernel."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("measurements", sa.Column("given", sa.Text))

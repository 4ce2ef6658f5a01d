"""Tasks, their results and measurements, and the user's chips."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _create_records(name: str, *columns: Any) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.Column("task_key", sa.Text, nullable=False),
        sa.Column("evidence", sa.Text, nullable=False),
        sa.Column("toolchain", sa.Text, nullable=False),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("cache", sa.Text, nullable=False),
        sa.Column("checked", sa.Boolean, nullable=False),
        sa.Column("tiling", sa.JSON, nullable=False),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
    )
    op.create_index(f"ix_{name}_task_key", name, ["task_key"])


def upgrade() -> None:
    op.create_table(
        "tasks",
        sa.Column("key", sa.Text),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("size_1", sa.BigInteger),
        sa.Column("size_2", sa.BigInteger),
        sa.Column("size_3", sa.BigInteger),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_tasks"),
    )
    op.create_index("ix_tasks_kind", "tasks", ["kind"])
    _create_records(
        "results",
        sa.Column("time_us", sa.Double, nullable=False),
        sa.Column("supersedes", sa.BigInteger, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.UniqueConstraint("digest", name="uq_results_digest"),
    )
    _create_records(
        "measurements",
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("time_us", sa.Double),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("pipes_us", sa.JSON, nullable=False),
    )
    op.create_table(
        "chips",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("document", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_chips"),
    )

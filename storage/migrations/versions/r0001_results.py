"""Tasks, their results, measurements, withdrawals and misses, and the user's chips."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _now(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now())


def _texts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _create_log(name: str, *columns: Any) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        _now("created_at"),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
    )


def _create_records(name: str, *columns: Any) -> None:
    _create_log(
        name,
        *_texts("task_key", "evidence", "toolchain", "identity", "cache"),
        sa.Column("checked", sa.Boolean, nullable=False),
        sa.Column("tiling", sa.JSON, nullable=False),
        *_texts("tiling_key"),
        *columns,
    )


def upgrade() -> None:
    facets, sizes = ["op", "chip", "dtype", "kernel"], ["size_1", "size_2", "size_3"]
    op.create_table(
        "tasks",
        *_texts("key", "kind", *facets),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in sizes),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("rung", sa.Integer, nullable=False, server_default="0"),
        sa.Column("newest_result", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("key", name="pk_tasks"),
    )
    op.create_index("ix_tasks_newest_result", "tasks", ["newest_result"])
    op.create_index("ix_tasks_nearby", "tasks", ["kind", *reversed(sizes)])
    op.create_index("ix_tasks_search", "tasks", [*facets, *sizes, "newest_result", "rung"])
    _create_records(
        "results",
        sa.Column("time_us", sa.Double, nullable=False),
        sa.Column("supersedes", sa.BigInteger, nullable=False),
        *_texts("document", "digest"),
        sa.UniqueConstraint("digest", name="uq_results_digest"),
    )
    _create_records(
        "measurements",
        *_texts("outcome"),
        sa.Column("time_us", sa.Double),
        *_texts("reason"),
        sa.Column("pipes_us", sa.JSON, nullable=False),
    )
    _create_log(
        "withdrawals",
        *_texts("task_key", "tiling_key", "reason"),
        sa.Column("restored_at", sa.DateTime(timezone=True)),
    )
    for table in ("results", "measurements", "withdrawals"):
        op.create_index(f"ix_{table}_task_key", table, ["task_key"])
    wrong = sa.text("outcome = 'wrong'")
    op.create_index(
        "ix_measurements_wrong", "measurements", ["task_key"], sqlite_where=wrong, postgresql_where=wrong
    )
    op.create_table(
        "misses",
        *_texts("task_key"),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("lookups", sa.BigInteger, nullable=False),
        _now("last_at"),
        sa.PrimaryKeyConstraint("task_key", name="pk_misses"),
    )
    op.create_index("ix_misses_lookups", "misses", ["lookups"])
    _create_log("chips", *_texts("name"), sa.Column("document", sa.JSON, nullable=False))

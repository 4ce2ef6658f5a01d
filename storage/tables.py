"""The schema as of the newest migration. No result or measurement is ever changed or deleted."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    literal_column,
)

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _place_in_time() -> list[Column[Any]]:
    return [
        # SQLite numbers rows only through a key that is spelt INTEGER.
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    ]


def _record() -> list[Column[Any]]:
    """What every record has: its place in time, its task and its setting."""
    return [
        *_place_in_time(),
        Column("task_key", Text, nullable=False, index=True),
        Column("evidence", Text, nullable=False),
        Column("toolchain", Text, nullable=False),
        Column("identity", Text, nullable=False),
        Column("cache", Text, nullable=False),
        Column("checked", Boolean, nullable=False),
        Column("tiling", JSON, nullable=False),
        # The tiling as canonical text, because PostgreSQL cannot compare JSON.
        Column("tiling_key", Text, nullable=False),
    ]


tasks = Table(
    "tasks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("op", Text, nullable=False),
    Column("chip", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("kernel", Text, nullable=False),
    # The operator's shape fields, in their order; 0 where it has fewer.
    Column("size_1", BigInteger, nullable=False),
    Column("size_2", BigInteger, nullable=False),
    Column("size_3", BigInteger, nullable=False),
    # `problem`, `pins` and `allow`: what `parse_task` needs to make the task again.
    Column("definition", JSON, nullable=False),
    # These two follow from the task's standing results, so that a search reads no result:
    # the highest rung of their evidence, and the highest id. Both are 0 if there is none.
    Column("rung", Integer, nullable=False, server_default="0"),
    Column("newest_result", BigInteger, nullable=False, server_default="0", index=True),
    Index("ix_tasks_nearby", "kind", "size_3", "size_2", "size_1"),
    Index(
        "ix_tasks_search",
        "op",
        "chip",
        "dtype",
        "kernel",
        "size_1",
        "size_2",
        "size_3",
        "newest_result",
        "rung",
    ),
)

results = Table(
    "results",
    metadata,
    *_record(),
    Column("time_us", Double, nullable=False),
    # The results of this task and setting up to this id no longer count; 0 for none.
    Column("supersedes", BigInteger, nullable=False),
    # The finished JSON, as text, so that a lookup neither decodes nor encodes it.
    Column("document", Text, nullable=False),
    # Of all the above, so that a repeated write adds nothing.
    Column("digest", Text, nullable=False, unique=True),
)

measurements = Table(
    "measurements",
    metadata,
    *_record(),
    Column("outcome", Text, nullable=False),
    Column("time_us", Double),
    Column("reason", Text, nullable=False),
    Column("pipes_us", JSON, nullable=False),
)

# Spelt out, because a partial index serves only a query that has the same constant.
IS_WRONG = measurements.c.outcome == literal_column("'wrong'")
Index("ix_measurements_wrong", measurements.c.task_key, sqlite_where=IS_WRONG, postgresql_where=IS_WRONG)

withdrawals = Table(
    "withdrawals",
    metadata,
    *_place_in_time(),
    Column("task_key", Text, nullable=False, index=True),
    Column("tiling_key", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("restored_at", DateTime(timezone=True)),
)

misses = Table(
    "misses",
    metadata,
    Column("task_key", Text, primary_key=True),
    Column("definition", JSON, nullable=False),
    Column("lookups", BigInteger, nullable=False, index=True),
    Column("last_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
)

chips = Table(
    "chips",
    metadata,
    *_place_in_time(),
    # The newest row of a name wins.
    Column("name", Text, nullable=False),
    Column("document", JSON, nullable=False),
)

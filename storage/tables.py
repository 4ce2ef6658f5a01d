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


def _owner() -> list[Column[Any]]:
    return [
        # The problem owns the row. The default is there because SQLite adds no required column without one.
        Column("problem_key", Text, nullable=False, index=True, server_default=""),
        # The request that it came from.
        Column("task_key", Text, nullable=False),
    ]


def _record() -> list[Column[Any]]:
    """Return the columns that results and runs share: their place in time, problem and setting."""
    return [
        *_place_in_time(),
        *_owner(),
        Column("evidence", Text, nullable=False),
        Column("toolchain", Text, nullable=False),
        Column("identity", Text, nullable=False),
        Column("cache", Text, nullable=False),
        Column("checked", Boolean, nullable=False),
        Column("tiling", JSON, nullable=False),
        # The tiling as canonical text, because PostgreSQL cannot compare JSON.
        Column("tiling_key", Text, nullable=False),
    ]


# The requests that something was stored for. Lists and searches for similar problems read only this table.
tasks = Table(
    "tasks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("problem_key", Text, nullable=False, index=True),
    # `Task.problem_kind`, the `hardware_key` of its chip, and `Task.narrowing`.
    Column("kind", Text, nullable=False),
    Column("hardware", Text, nullable=False),
    Column("narrowing", Text, nullable=False),
    Column("op", Text, nullable=False),
    Column("chip", Text, nullable=False),
    # Empty if the operator has none.
    Column("dtype", Text, nullable=False),
    Column("kernel", Text, nullable=False),
    # The shape, as `pack_sizes` writes it, and the same with its last size first.
    Column("sizes", Text, nullable=False),
    Column("reversed_sizes", Text, nullable=False),
    # `problem`, `pins` and `allow`: what `Catalogue.task` needs to make the task again.
    Column("definition", JSON, nullable=False),
    # These two follow from what may be served, so that a search reads no result: the highest rung of
    # evidence, and the highest id among the task's own results. Both are 0 if none of its own is served.
    Column("rung", Integer, nullable=False, server_default="0"),
    Column("newest_result", BigInteger, nullable=False, server_default="0", index=True),
    Index("ix_tasks_nearby", "kind", "reversed_sizes"),
    Index("ix_tasks_hardware", "hardware", "op", "sizes", "dtype"),
    Index("ix_tasks_search", "op", "chip", "dtype", "kernel", "sizes", "newest_result", "rung"),
)

results = Table(
    "results",
    metadata,
    *_record(),
    Column("time_us", Double, nullable=False),
    # The results of this problem and setting up to this id were judged again; 0 for none.
    Column("supersedes", BigInteger, nullable=False),
    # The finished JSON, as text, so that a lookup neither decodes nor encodes it.
    Column("document", Text, nullable=False),
    # Of all the above, so that a repeated write adds nothing.
    Column("digest", Text, nullable=False, unique=True),
)

# What the rules last said of each result: see `storage.verdicts.Verdict`. It can all be worked out again.
verdicts = Table(
    "verdicts",
    metadata,
    Column("result_id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("rules", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("needs", Text),
    Column("document", Text),
)

measurements = Table(
    "measurements",
    metadata,
    *_record(),
    Column("outcome", Text, nullable=False),
    Column("time_us", Double),
    Column("reason", Text, nullable=False),
    Column("pipes_us", JSON, nullable=False),
    Column("timeout_s", Double),
    Column("library_us", Double),
    Column("out_of_reach", Boolean),
    # The fields of `Measurement.given` with their values, in JSON. Null if the whole tiling was run.
    Column("given", Text),
)

# Spelt out, because a partial index serves only a query that has the same constant.
IS_FAILURE = measurements.c.outcome.not_in([literal_column("'ok'"), literal_column("'rejected'")])
Index(
    "ix_measurements_failed", measurements.c.problem_key, sqlite_where=IS_FAILURE, postgresql_where=IS_FAILURE
)

withdrawals = Table(
    "withdrawals",
    metadata,
    *_place_in_time(),
    *_owner(),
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

kernels = Table(
    "kernels",
    metadata,
    *_place_in_time(),
    # In lower case. The newest row of a name wins.
    Column("name", Text, nullable=False),
    # `DeclaredKernel.to_json`, as text because the order of its keys matters. A removal adds `removed`.
    Column("document", Text, nullable=False),
)

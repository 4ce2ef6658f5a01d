"""The schema as of the newest migration. Rows are only ever added."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Integer,
    MetaData,
    Table,
    Text,
    func,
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
    ]


tasks = Table(
    "tasks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("op", Text, nullable=False),
    Column("kind", Text, nullable=False, index=True),
    # The operator's shape fields, in their order.
    Column("size_1", BigInteger),
    Column("size_2", BigInteger),
    Column("size_3", BigInteger),
    # `problem`, `pins` and `allow`: what `parse_task` needs to make the task again.
    Column("definition", JSON, nullable=False),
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

chips = Table(
    "chips",
    metadata,
    *_place_in_time(),
    # The newest row of a name wins.
    Column("name", Text, nullable=False),
    Column("document", JSON, nullable=False),
)

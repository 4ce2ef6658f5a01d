"""Results, runs and withdrawals belong to a problem, whatever the pins, allowances and chip profile.

Keys leave out defaults, a shape has any number of sizes, and verdicts get a table. No verdict is made here:
results are judged when they are first read, as after any change of the rules.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from alembic import op

from tilewright.analytical.chips import Chip
from tilewright.analytical.keys import capacities, kind_key, narrowing_key
from tilewright.analytical.operators import OPERATORS
from tilewright.storage.rows import pack_sizes

revision = "0003"
down_revision = "0002"

_OWNED = ("results", "measurements", "withdrawals")
_KEPT = ("op", "chip", "dtype", "kernel", "definition", "rung", "newest_result")
_ROWS_AT_ONCE = 2000

_Socs = Mapping[tuple[str, str], str]
"""The SoC of each profile that the user ever stored, by its name and capacities."""


def upgrade() -> None:
    connection = op.get_bind()
    documents = connection.scalars(sa.select(_table("chips").c.document).order_by(sa.text("id")))
    socs = {(chip.name, capacities(chip)): chip.soc for chip in map(Chip.from_json, documents)}
    _move_tasks(socs)
    for name in _OWNED:
        op.add_column(name, sa.Column("problem_key", sa.Text, nullable=False, server_default=""))
        op.drop_index(f"ix_{name}_task_key", name)
        op.execute(
            f"UPDATE {name} SET (task_key, problem_key) = "
            f"(SELECT key, problem_key FROM new_keys WHERE old_key = {name}.task_key)"
        )
        op.create_index(f"ix_{name}_problem_key", name, ["problem_key"])
    op.drop_table("new_keys")
    op.drop_index("ix_measurements_wrong", "measurements")
    failed = sa.text("outcome NOT IN ('ok', 'rejected')")
    op.create_index(
        "ix_measurements_failed",
        "measurements",
        ["problem_key"],
        sqlite_where=failed,
        postgresql_where=failed,
    )
    op.create_table(
        "verdicts",
        sa.Column("result_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), autoincrement=False),
        *_texts("rules", "state", "reason"),
        sa.Column("needs", sa.Text),
        sa.Column("document", sa.Text),
        sa.PrimaryKeyConstraint("result_id", name="pk_verdicts"),
    )
    _move_misses(socs)
    _keep_timeouts()


def _keep_timeouts() -> None:
    """Give a run's time limit a column. Until now, only the wording of its reason held it."""
    op.add_column("measurements", sa.Column("timeout_s", sa.Double))
    op.add_column("measurements", sa.Column("library_us", sa.Double))
    op.add_column("measurements", sa.Column("out_of_reach", sa.Boolean))
    op.execute(
        "UPDATE measurements SET timeout_s = "
        "CAST(replace(replace(reason, 'no result within ', ''), ' s', '') AS DOUBLE PRECISION) "
        "WHERE outcome = 'timeout' AND reason LIKE 'no result within % s'"
    )


def _texts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())


def _pages(key: sa.Column[str]) -> Iterator[list[sa.RowMapping]]:
    last = ""
    query = sa.select(key.table).order_by(key).limit(_ROWS_AT_ONCE)
    while rows := list(op.get_bind().execute(query.where(key > last)).mappings()):
        yield rows
        last = rows[-1][key.name]


def _identity(old_key: str, definition: Mapping[str, Any], socs: _Socs) -> dict[str, str]:
    """A task's new columns. The old key names its hardware, even if the chip has been redefined since."""
    problem = definition["problem"]
    operator, chip, digest = OPERATORS[problem["op"]], problem["chip"], old_key.split("|")[3]
    hardware = f"{socs.get((chip, digest), chip)}:{digest}"
    kind = kind_key(operator.name, hardware, operator.setting_fields, problem)
    narrowing = narrowing_key(tuple(definition["pins"].items()), tuple(definition["allow"]))
    shape, sizes = operator.shape_text(problem), [problem[name] for name in operator.shape_fields]
    return {
        "key": f"{kind}|{chip}|{narrowing}|{shape}",
        "problem_key": f"{kind}|{shape}",
        "kind": kind,
        "hardware": hardware,
        "narrowing": narrowing,
        "sizes": pack_sizes(sizes),
        "reversed_sizes": pack_sizes(reversed(sizes)),
    }


def _move_tasks(socs: _Socs) -> None:
    """Rebuild `tasks`, and leave a table `new_keys` that maps the old keys to the new ones."""
    op.execute(f"CREATE TABLE old_tasks AS SELECT key, {', '.join(_KEPT)} FROM tasks")
    op.create_index("ix_old_tasks_key", "old_tasks", ["key"])
    op.drop_table("tasks")
    facets = ["op", "chip", "dtype", "kernel"]
    tasks = op.create_table(
        "tasks",
        *_texts("key", "problem_key", "kind", "hardware", "narrowing", *facets, "sizes", "reversed_sizes"),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("rung", sa.Integer, nullable=False, server_default="0"),
        sa.Column("newest_result", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("key", name="pk_tasks"),
    )
    new_keys = op.create_table(
        "new_keys", sa.Column("old_key", sa.Text, primary_key=True), *_texts("key", "problem_key")
    )
    kept = (sa.Column(name, tasks.c[name].type) for name in ("key", *_KEPT))
    for rows in _pages(sa.Table("old_tasks", sa.MetaData(), *kept).c.key):
        moved = [{**row, **_identity(row["key"], row["definition"], socs)} for row in rows]
        op.get_bind().execute(tasks.insert(), moved)
        pairs = [
            {"old_key": old["key"], "key": new["key"], "problem_key": new["problem_key"]}
            for old, new in zip(rows, moved, strict=True)
        ]
        op.get_bind().execute(new_keys.insert(), pairs)
    op.drop_table("old_tasks")
    op.create_index("ix_tasks_newest_result", "tasks", ["newest_result"])
    op.create_index("ix_tasks_problem_key", "tasks", ["problem_key"])
    op.create_index("ix_tasks_nearby", "tasks", ["kind", "reversed_sizes"])
    op.create_index("ix_tasks_hardware", "tasks", ["hardware", "op", "sizes", "dtype"])
    op.create_index("ix_tasks_search", "tasks", [*facets, "sizes", "newest_result", "rung"])


def _move_misses(socs: _Socs) -> None:
    misses, connection = _table("misses"), op.get_bind()
    keys = [
        {"old": key, "task_key": _identity(key, definition, socs)["key"]}
        for key, definition in connection.execute(sa.select(misses.c.task_key, misses.c.definition))
    ]
    if keys:
        connection.execute(misses.update().where(misses.c.task_key == sa.bindparam("old")), keys)

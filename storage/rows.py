"""How tasks and tilings become rows, and which results count."""

import json
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, case, exists, func, literal_column, select

from analytical.evidence import Evidence
from analytical.model import Tiling
from analytical.operator import Task
from storage.ladder import RUNGS
from storage.tables import IS_WRONG, measurements, results, tasks, withdrawals

SIZES = ("size_1", "size_2", "size_3")

IN_FORCE = withdrawals.c.restored_at.is_(None)
WITHDRAWN = exists(literal_column("1")).where(
    withdrawals.c.task_key == results.c.task_key, withdrawals.c.tiling_key == results.c.tiling_key, IN_FORCE
)
REFUTED = exists(literal_column("1")).where(
    measurements.c.task_key == results.c.task_key,
    IS_WRONG,
    measurements.c.tiling_key == results.c.tiling_key,
    (results.c.evidence == literal_column(f"'{Evidence.SIMULATED}'"))
    | ((measurements.c.toolchain == results.c.toolchain) & (measurements.c.identity == results.c.identity)),
)
"""Its tiling gave a wrong output: with the same kernel and toolchain, or any if it is simulated."""
STANDING = ~WITHDRAWN & ~REFUTED

_SUMMARISE = (
    tasks.update()
    .where(tasks.c.key == bindparam("task"))
    .values(
        {
            name: select(func.coalesce(func.max(value), 0))
            .where(results.c.task_key == bindparam("task"), STANDING)
            .scalar_subquery()
            for name, value in (
                ("rung", case(RUNGS, value=results.c.evidence)),
                ("newest_result", results.c.id),
            )
        }
    )
)


def in_utc(time: datetime) -> datetime:
    """SQLite gives times in UTC, but with no zone."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def tiling_key(tiling: Tiling) -> str:
    return json.dumps(tiling, sort_keys=True, separators=(",", ":"))


def definition(task: Task) -> dict[str, Any]:
    return {"problem": task.fields(), "pins": dict(task.pins), "allow": task.allow}


def sizes(task: Task) -> dict[str, int]:
    given = (getattr(task.problem, name) for name in task.operator.shape_fields)
    return dict.fromkeys(SIZES, 0) | dict(zip(SIZES, given, strict=False))


def task_row(task: Task) -> dict[str, Any]:
    problem = task.problem
    return {
        "key": task.key,
        "kind": task.kind,
        "op": task.operator.name,
        "chip": problem.chip.name,
        "dtype": problem.dtype,
        "kernel": problem.kernel_name,
        **sizes(task),
        "definition": definition(task),
    }


def summarise(connection: Connection, task_key: str) -> None:
    """Bring the task's row in line with its results. The caller holds the row's lock."""
    connection.execute(_SUMMARISE, {"task": task_key})

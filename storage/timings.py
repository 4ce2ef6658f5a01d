"""What devices gave: for calibration, and for a search to learn and resume from."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import exists, select

from analytical.evidence import Evidence, Outcome, Setting
from analytical.model import Tiling
from analytical.operator import Task
from storage.database import Database
from storage.ladder import RUNGS
from storage.rows import SIZES, STANDING, sizes
from storage.tables import measurements, results, tasks

_RELATIVES_WEIGHED = 500


class DeviceRun(NamedTuple):
    task_key: str
    problem: dict[str, Any]
    toolchain: str
    identity: str
    cache: str
    tiling: Tiling
    outcome: Outcome
    time_us: float | None
    pipes_us: dict[str, float]


def device_runs(database: Database) -> Iterator[DeviceRun]:
    """Oldest first, failed ones included."""
    query = (
        select(measurements, tasks.c.definition)
        .join(tasks, tasks.c.key == measurements.c.task_key)
        .where(measurements.c.evidence == Evidence.MEASURED)
        .order_by(measurements.c.id)
    )
    with database.transaction() as connection:
        for row in connection.execute(query):
            setting = (row.toolchain, row.identity, row.cache)
            outcome = (Outcome(row.outcome), row.time_us, row.pipes_us)
            yield DeviceRun(row.task_key, row.definition["problem"], *setting, row.tiling, *outcome)


def relatives(database: Database, task: Task, setting: Setting, limit: int) -> list[dict[str, Any]]:
    """The definitions of other tasks that were tuned on this chip in this setting, the most similar first."""
    problem = task.problem
    differences = (
        tasks.c.kernel != problem.kernel_name,
        tasks.c.dtype != problem.dtype,
        tasks.c.kind != task.kind,
    )
    ran = exists().where(
        measurements.c.task_key == tasks.c.key,
        *(measurements.c[name] == value for name, value in asdict(setting).items()),
    )
    query = (
        select(tasks.c.definition, *tasks.c[SIZES], *differences)
        .filter_by(op=task.operator.name, chip=problem.chip.name)
        .where(tasks.c.key != task.key, tasks.c.rung >= RUNGS[setting.evidence], ran)
        .order_by(*differences, tasks.c.newest_result.desc())
        .limit(_RELATIVES_WEIGHED)
    )
    own = sizes(task)

    def distance(row: Any) -> tuple[float, ...]:
        apart = sum(abs(math.log1p(getattr(row, name)) - math.log1p(own[name])) for name in SIZES)
        return *row[-len(differences) :], apart

    with database.transaction() as connection:
        return [row.definition for row in sorted(connection.execute(query), key=distance)[:limit]]


def claimed_runs(database: Database, task: Task, setting: Setting) -> int:
    """How many of the setting's runs led to a result, even one that is no longer served."""
    query = select(results.c.document).filter_by(task_key=task.key, **asdict(setting))
    with database.transaction() as connection:
        return sum(json.loads(each).get("search", {}).get("runs", 0) for each in connection.scalars(query))


def result_since(database: Database, task: Task, setting: Setting, since: datetime) -> str | None:
    """The newest result's document, if it was stored after `since`. A time without a zone is in UTC."""
    since = since.astimezone(UTC) if since.tzinfo else since.replace(tzinfo=UTC)
    query = (
        select(results.c.document)
        .filter_by(task_key=task.key, **asdict(setting))
        .where(results.c.created_at > since, STANDING)
        .order_by(results.c.id.desc())
    )
    with database.transaction() as connection:
        document: str | None = connection.scalar(query)
    return document

"""What devices gave: for calibration, and for a search to learn and resume from."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from analytical.evidence import Evidence, Outcome, Setting
from analytical.model import Tiling
from analytical.operator import Task
from storage.database import Database
from storage.tables import measurements, results, tasks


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


def result_since(database: Database, task: Task, setting: Setting, since: datetime) -> str | None:
    """The newest result's document, if it was stored after `since`. A time without a zone is in UTC."""
    since = since.astimezone(UTC) if since.tzinfo else since.replace(tzinfo=UTC)
    query = (
        select(results.c.document)
        .filter_by(task_key=task.key, **asdict(setting))
        .where(results.c.created_at > since)
        .order_by(results.c.id.desc())
    )
    with database.transaction() as connection:
        document: str | None = connection.scalar(query)
    return document

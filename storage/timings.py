"""Every time that a device gave, for calibration."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import select

from analytical.evidence import Evidence, Outcome
from analytical.model import Tiling
from storage.database import Database
from storage.tables import measurements, tasks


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

"""The runs that devices made, as calibration reads them and as a search learns and resumes from them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import exists, select

from tilewright.analytical.evidence import Evidence, Outcome, Setting
from tilewright.analytical.keys import hardware_key
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.storage.best import EVIDENCE_RANK
from tilewright.storage.database import Database
from tilewright.storage.documents import in_utc
from tilewright.storage.nearby import distance
from tilewright.storage.rows import unpack_sizes
from tilewright.storage.tables import measurements, results, tasks

_MOST_COMPARED = 500


class DeviceRun(NamedTuple):
    problem_key: str
    problem: dict[str, Any]
    toolchain: str
    identity: str
    cache: str
    tiling: Tiling
    outcome: Outcome
    time_us: float | None
    pipes_us: dict[str, float]


class AgainstLibrary(NamedTuple):
    """What a problem's runs under its latest toolchain say of it and the vendor's library."""

    gains: dict[str, list[float]]
    """By the key of a tiling: the library's time over the tiling's, for each run that timed both."""
    out_of_reach: str | None
    """Why no tiling reaches the problem, if its latest run showed that."""
    contenders: dict[str, Tiling]
    """By their keys, the tilings that beat the library in two runs or more, under any toolchain."""


class DeviceRuns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> Iterator[DeviceRun]:
        """Yield every run that a device made, oldest first, failed ones included."""
        query = (
            select(measurements, tasks.c.definition)
            .join(tasks, tasks.c.key == measurements.c.task_key)
            .where(measurements.c.evidence == Evidence.MEASURED)
            .order_by(measurements.c.id)
        )
        with self._database.transaction() as connection:
            for row in connection.execute(query):
                setting = (row.toolchain, row.identity, row.cache)
                outcome = (Outcome(row.outcome), row.time_us, row.pipes_us)
                yield DeviceRun(row.problem_key, row.definition["problem"], *setting, row.tiling, *outcome)

    def against_library(self, task: Task, toolchain: str | None = None) -> AgainstLibrary:
        """Return what the problem's runs say, under this toolchain or else under that of the latest one."""
        column = measurements.c
        query = (
            select(measurements)
            .filter_by(problem_key=task.problem_key)
            .where((column.library_us > 0) | column.out_of_reach)
            .order_by(column.id)
        )
        with self._database.transaction() as connection:
            rows = connection.execute(query).all()
        timed = [row for row in rows if row.library_us and row.time_us]
        wins = Counter(row.tiling_key for row in timed if row.time_us < row.library_us)
        contenders = {row.tiling_key: row.tiling for row in timed if wins[row.tiling_key] > 1}
        last = next((row for row in reversed(rows) if not toolchain or row.toolchain == toolchain), None)
        gains: dict[str, list[float]] = {}
        for row in timed:
            if last and row.toolchain == last.toolchain:
                gains.setdefault(row.tiling_key, []).append(row.library_us / row.time_us)
        return AgainstLibrary(gains, last.reason if last and last.out_of_reach else None, contenders)

    def definitions(self, op: str, kernel: str) -> list[dict[str, Any]]:
        """Return every task of a kernel for which anything is stored, even if nothing of it is served."""
        query = select(tasks.c.definition).filter_by(op=op, kernel=kernel).order_by(tasks.c.key)
        with self._database.transaction() as connection:
            return list(connection.scalars(query))

    def related_problems(self, task: Task, setting: Setting, limit: int) -> list[dict[str, Any]]:
        """Return the definitions of other problems run on this hardware and setting, most similar first."""
        problem = task.problem
        differences = (
            tasks.c.kernel != problem.kernel_name,
            tasks.c.dtype != (task.fields().get("dtype") or ""),
            tasks.c.kind != task.problem_kind,
        )
        ran = exists().where(
            measurements.c.problem_key == tasks.c.problem_key,
            *(measurements.c[name] == value for name, value in asdict(setting).items()),
        )
        query = (
            select(tasks.c.definition, tasks.c.problem_key, tasks.c.sizes, *differences)
            .filter_by(op=task.operator.name, hardware=hardware_key(problem.chip))
            .where(
                tasks.c.problem_key != task.problem_key, tasks.c.rung >= EVIDENCE_RANK[setting.evidence], ran
            )
            .order_by(*differences, tasks.c.newest_result.desc())
            .limit(_MOST_COMPARED)
        )

        def dissimilarity(row: Any) -> tuple[float, ...]:
            return *row[-len(differences) :], distance(unpack_sizes(row.sizes), task.sizes)

        with self._database.transaction() as connection:
            found = {
                row.problem_key: row.definition
                for row in sorted(connection.execute(query), key=dissimilarity)
            }
        return list(found.values())[:limit]

    def count_claimed(self, task: Task, setting: Setting) -> int:
        """Count the task's own runs in the setting that led to a result, even one that is not served now."""
        owner = {"problem_key": task.problem_key, "task_key": task.key}
        query = select(results.c.document).filter_by(**owner, **asdict(setting))
        with self._database.transaction() as connection:
            return sum(
                json.loads(each).get("search", {}).get("runs", 0) for each in connection.scalars(query)
            )

    def results_since(self, task: Task, setting: Setting, since: datetime) -> list[int]:
        """Return the ids of the task's results that were stored after `since`, which is UTC by default."""
        query = select(results.c.id).filter_by(task_key=task.key, **asdict(setting))
        with self._database.transaction() as connection:
            return list(connection.scalars(query.where(results.c.created_at > in_utc(since))))

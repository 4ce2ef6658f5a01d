"""All that the store holds of one task, whether it still counts or not."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, Select, func, select

from analytical.operator import Task
from storage.database import Database
from storage.rows import REFUTED, WITHDRAWN
from storage.tables import measurements, results, tasks, withdrawals


class History:
    """Rows come as mappings of their table's columns."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def results(self, task: Task) -> Sequence[RowMapping]:
        """Newest first, each with `withdrawn` and `refuted`."""
        query = select(results, WITHDRAWN.label("withdrawn"), REFUTED.label("refuted"))
        return self._all(query.filter_by(task_key=task.key).order_by(results.c.id.desc()))

    def result(self, result_id: int) -> RowMapping | None:
        """With its task's `definition`."""
        query = select(results, tasks.c.definition).join(tasks, tasks.c.key == results.c.task_key)
        return next(iter(self._all(query.where(results.c.id == result_id))), None)

    def withdrawals(self, task: Task) -> Sequence[RowMapping]:
        """Newest first."""
        return self._all(select(withdrawals).filter_by(task_key=task.key).order_by(withdrawals.c.id.desc()))

    def trials(self, task: Task, offset: int, limit: int) -> Sequence[RowMapping]:
        """Oldest first."""
        query = select(measurements).filter_by(task_key=task.key).order_by(measurements.c.id)
        return self._all(query.offset(offset).limit(limit))

    def count_trials(self, task: Task) -> int:
        with self._database.transaction() as connection:
            return connection.scalar(select(func.count()).where(measurements.c.task_key == task.key)) or 0

    def _all(self, query: Select[*tuple[Any, ...]]) -> Sequence[RowMapping]:
        with self._database.transaction() as connection:
            return connection.execute(query).mappings().all()

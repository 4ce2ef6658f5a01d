"""All that the store holds of one problem, whether it still counts or not."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import RowMapping, Select, func, select

from tilewright.analytical.operator import Task
from tilewright.storage.database import Database
from tilewright.storage.rows import IN_FORCE
from tilewright.storage.tables import measurements, results, tasks, withdrawals


class History:
    """The reads of a problem's past. Rows come back as mappings of their table's columns."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def result_times(self, task: Task) -> dict[int, datetime]:
        """Return the time at which each result was stored, by its id."""
        query = select(results.c.id, results.c.created_at).filter_by(problem_key=task.problem_key)
        return {row["id"]: row["created_at"] for row in self._all(query)}

    def result(self, result_id: int) -> RowMapping | None:
        """Return a result's row with its task's `definition`, or None."""
        query = select(results, tasks.c.definition).join(tasks, tasks.c.key == results.c.task_key)
        return next(iter(self._all(query.where(results.c.id == result_id))), None)

    def withdrawals(self, task: Task) -> Sequence[RowMapping]:
        """Return the problem's withdrawals, newest first."""
        return self._all(
            select(withdrawals).filter_by(problem_key=task.problem_key).order_by(withdrawals.c.id.desc())
        )

    def withdrawals_after(self, withdrawal_id: int) -> Sequence[RowMapping]:
        """Those of any problem that are in force, oldest first, each with its task's `definition`."""
        query = select(withdrawals, tasks.c.definition).join(tasks, tasks.c.key == withdrawals.c.task_key)
        return self._all(query.where(withdrawals.c.id > withdrawal_id, IN_FORCE).order_by(withdrawals.c.id))

    def trials(self, task: Task, offset: int, limit: int) -> Sequence[RowMapping]:
        """Return one page of the problem's runs, oldest first."""
        query = select(measurements).filter_by(problem_key=task.problem_key).order_by(measurements.c.id)
        return self._all(query.offset(offset).limit(limit))

    def count_trials(self, task: Task) -> int:
        with self._database.transaction() as connection:
            return (
                connection.scalar(select(func.count()).where(measurements.c.problem_key == task.problem_key))
                or 0
            )

    def _all(self, query: Select[*tuple[Any, ...]]) -> Sequence[RowMapping]:
        with self._database.transaction() as connection:
            return connection.execute(query).mappings().all()

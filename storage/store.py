"""The store's reads and writes."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Text, bindparam, func, select

from analytical.chips import Chip
from analytical.evidence import Measurement, Outcome, Setting
from analytical.model import Tiling
from analytical.operator import Task
from storage.chips import StoredChips
from storage.database import Database, database_url
from storage.ladder import ANY, Filters, Stored, best_of
from storage.reader import Reader
from storage.rows import IN_FORCE, STANDING, summarise, task_row, tiling_key
from storage.tables import measurements, misses, results, tasks, withdrawals

_FORGET_MISS = misses.delete().where(misses.c.task_key == bindparam("key"))


class Store:
    """Safe to share among threads. A write is durable once it returns, and none alters a result or a run.

    Every method raises `StoreError` if the database fails.
    """

    def __init__(self, url: str | None = None) -> None:
        self.database = Database(database_url(url))
        self._chips = StoredChips(self.database)
        # Setting a column to itself is what takes the row's lock.
        self._add_task = self.database.insert(tasks).on_conflict_do_update(
            index_elements=[tasks.c.key], set_={"rung": tasks.c.rung}
        )
        self._reader = Reader(self.database)
        key = bindparam("key", type_=Text)
        self._results = self._reader.prepare(
            select(*results.c[Stored._fields]).where(results.c.task_key == key, STANDING)
        )
        self._withdrawn = self._reader.prepare(
            select(withdrawals.c.tiling_key).where(withdrawals.c.task_key == key, IN_FORCE).distinct()
        )

    def close(self) -> None:
        self._reader.close()
        self.database.engine.dispose()

    def best(self, task: Task, filters: Filters = ANY) -> Stored | None:
        return best_of(self.results(task), task.model_version, filters)

    def results(self, task: Task) -> list[Stored]:
        """Every result of the task that is not withdrawn, in any setting and in no order."""
        return list(map(Stored._make, self._results({"key": task.key})))

    def withdrawn_tilings(self, task: Task) -> list[Tiling]:
        """The tilings that no search may choose for the task, and no lookup may serve."""
        return [json.loads(text) for (text,) in self._withdrawn({"key": task.key})]

    def withdraw(self, task: Task, tiling: Tiling, reason: str) -> None:
        """Stop serving the task's results that have this tiling, in any setting, present or future."""
        row = {"task_key": task.key, "tiling_key": tiling_key(tiling)}
        with self.database.transaction() as connection:
            self._lock_task(connection, task)
            if not connection.execute(select(withdrawals.c.id).filter_by(**row).where(IN_FORCE)).all():
                connection.execute(withdrawals.insert(), {**row, "reason": reason})
                summarise(connection, task.key)

    def restore(self, task: Task, tiling: Tiling) -> None:
        """Undo `withdraw`. The withdrawal stays on record."""
        found = withdrawals.update().filter_by(task_key=task.key, tiling_key=tiling_key(tiling))
        with self.database.transaction() as connection:
            self._lock_task(connection, task)
            connection.execute(found.where(IN_FORCE).values(restored_at=func.now()))
            summarise(connection, task.key)

    def add_result(
        self,
        task: Task,
        setting: Setting,
        document: Mapping[str, Any],
        runs: Iterable[Measurement] = (),
        supersedes: int = 0,
    ) -> None:
        """Add a result, with any of its runs that are not stored yet. Adding it again changes nothing.

        `document` is what lookups will return; it has `tiling`, `time_us` and `checked`. `supersedes` is the
        id of the setting's newest result whose measurements the search took into account.
        """
        row = {
            "task_key": task.key,
            **asdict(setting),
            **{name: document[name] for name in ("tiling", "time_us", "checked")},
            "tiling_key": tiling_key(document["tiling"]),
            "supersedes": supersedes,
            "document": json.dumps(document, separators=(",", ":"), allow_nan=False),
        }
        row["digest"] = hashlib.sha256(json.dumps(row).encode()).hexdigest()[:32]
        with self.database.transaction() as connection:
            self._lock_task(connection, task)
            insert = self.database.insert_if_new(results).returning(results.c.id)
            if connection.execute(insert, row).all():
                self._add_runs(connection, task, setting, runs)
                summarise(connection, task.key)
                connection.execute(_FORGET_MISS, {"key": task.key})

    def add_measurement(self, task: Task, setting: Setting, measurement: Measurement) -> None:
        with self.database.transaction() as connection:
            self._lock_task(connection, task)
            self._add_runs(connection, task, setting, [measurement])

    def measurements(self, task: Task, setting: Setting) -> list[Measurement]:
        """Oldest first."""
        query = select(measurements).filter_by(task_key=task.key, **asdict(setting))
        with self.database.transaction() as connection:
            return [
                Measurement(
                    row.tiling, Outcome(row.outcome), row.time_us, row.checked, row.reason, row.pipes_us
                )
                for row in connection.execute(query.order_by(measurements.c.id))
            ]

    def add_chip(self, chip: Chip) -> None:
        """It takes the place of any earlier chip of its name."""
        self._chips.add(chip)

    def chips(self) -> list[Chip]:
        """The newest chip of each name, oldest first. An unchanged chip is the same object every time."""
        return self._chips.newest()

    def _lock_task(self, connection: Connection, task: Task) -> None:
        """Add the task if it is new. Its other writers wait until this transaction ends."""
        connection.execute(self._add_task, task_row(task))

    def _add_runs(
        self, connection: Connection, task: Task, setting: Setting, runs: Iterable[Measurement]
    ) -> None:
        shared = {"task_key": task.key, **asdict(setting)}
        # A reason quotes a program's output, and PostgreSQL's text cannot hold NUL.
        if rows := [{**shared, **vars(run), "reason": run.reason.replace("\0", "")} for run in runs]:
            connection.execute(measurements.insert(), rows)

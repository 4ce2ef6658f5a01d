"""The store's reads and writes."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from sqlalchemy import ARRAY, Connection, Text, any_, bindparam, func, select, union

from analytical.chips import Chip
from analytical.evidence import Measurement, Outcome, Setting
from analytical.model import Tiling
from analytical.operator import Task
from storage.chips import StoredChips
from storage.database import Database, database_url
from storage.errors import StoreError
from storage.ladder import ANY, Filters, Stored, best_of
from storage.misses import Misses
from storage.nearby import Nearby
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
        self.misses = Misses(self.database)
        # Two connections, so that no stored lookup waits behind the longer reads of a miss.
        self._readers = quick, slow = Reader(self.database), Reader(self.database)
        self._nearby = Nearby(slow)
        key = bindparam("key", type_=Text)
        keys = key if self.database.is_sqlite else any_(bindparam("keys", type_=ARRAY(Text)))
        self._results = quick.prepare(
            select(results.c.task_key, *results.c[Stored._fields]).where(results.c.task_key == keys, STANDING)
        )
        withdrawn = select(withdrawals.c.tiling_key).where(withdrawals.c.task_key == key, IN_FORCE)
        failed = select(measurements.c.tiling_key).where(
            measurements.c.task_key == key,
            measurements.c.outcome != Outcome.OK.value,
            measurements.c.outcome != Outcome.REJECTED.value,
        )
        self._withdrawn = slow.prepare(withdrawn.distinct())
        self._suspect = slow.prepare(union(withdrawn, failed))

    def close(self) -> None:
        # The counts are only advice, and a store that can be read but not written still answers lookups.
        with suppress(StoreError):
            self.misses.flush()
        for reader in self._readers:
            reader.close()
        self.database.engine.dispose()

    def best(self, task: Task, filters: Filters = ANY) -> Stored | None:
        return best_of(self.results(task), task.model_version, filters)

    def results(self, task: Task) -> list[Stored]:
        """Every result of the task that is neither withdrawn nor refuted, in any setting and in no order."""
        return self.results_of([task.key])[0]

    def results_of(self, keys: Sequence[str]) -> list[list[Stored]]:
        """`results` for each of many task keys. Where the database is remote, they take one round trip."""
        if self.database.is_sqlite:
            return [[Stored._make(row[1:]) for row in self._results({"key": key})] for key in keys]
        found: dict[str, list[Stored]] = {key: [] for key in keys}
        for row in self._results({"keys": list(found)}):
            found[row[0]].append(Stored._make(row[1:]))
        return [found[key] for key in keys]

    def nearby(self, task: Task) -> list[str]:
        """The keys of some tuned tasks that differ from this one only in shape, nearest first."""
        return self._nearby.keys(task)

    def suspect_tilings(self, task: Task) -> list[Tiling]:
        """The task's tilings that were withdrawn, or that ever failed on a device."""
        return [json.loads(text) for (text,) in self._suspect({"key": task.key})]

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
            if measurement.outcome is Outcome.WRONG:
                summarise(connection, task.key)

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
        rows = [
            # A reason quotes a program's output, and PostgreSQL's text cannot hold NUL.
            shared
            | vars(run)
            | {"tiling_key": tiling_key(run.tiling), "reason": run.reason.replace("\0", "")}
            for run in runs
        ]
        if rows:
            connection.execute(measurements.insert(), rows)

"""The store's reads and writes."""

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, PoolProxiedConnection, bindparam, select
from sqlalchemy.exc import DBAPIError

from analytical.chips import Chip
from analytical.evidence import Measurement, Outcome, Setting
from analytical.operator import Task
from storage.chips import StoredChips
from storage.database import Database, database_url
from storage.ladder import ANY, Filters, Stored, best_of
from storage.tables import measurements, results, tasks


class Store:
    """Safe to share among threads. A write is durable once it returns, and no write changes an earlier one.

    Every method raises `StoreError` if the database fails.
    """

    def __init__(self, url: str | None = None) -> None:
        self.database = Database(database_url(url))
        self._chips = StoredChips(self.database)
        query = select(*results.c[Stored._fields]).where(results.c.task_key == bindparam("key"))
        self._lookup = query.compile(self.database.engine)
        self._reader: PoolProxiedConnection | None = None
        self._reader_lock = threading.Lock()

    def close(self) -> None:
        with self._reader_lock:
            self._drop_reader()
        self.database.engine.dispose()

    def best(self, task: Task, filters: Filters = ANY) -> Stored | None:
        return best_of(self.results(task), task.model_version, filters)

    def results(self, task: Task) -> list[Stored]:
        """Every result of the task, in any setting and in no order."""
        parameters = (task.key,) if self._lookup.positional else {"key": task.key}
        with self._reader_lock:
            try:
                if self._reader is None:
                    self._reader = self._connect_reader()
                # Straight to the driver: SQLAlchemy's execution costs ten times the read itself.
                cursor = self._reader.cursor()
                cursor.execute(self._lookup.string, parameters)
                return list(map(Stored._make, cursor.fetchall()))
            except (DBAPIError, self.database.engine.dialect.loaded_dbapi.Error) as error:
                self._drop_reader()
                raise self.database.failure(error) from error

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
            "supersedes": supersedes,
            "document": json.dumps(document, separators=(",", ":"), allow_nan=False),
        }
        row["digest"] = hashlib.sha256(json.dumps(row).encode()).hexdigest()[:32]
        with self.database.transaction() as connection:
            insert = self.database.insert_if_new(results).returning(results.c.id)
            if connection.execute(insert, row).all():
                self._add_runs(connection, task, setting, runs)

    def add_measurement(self, task: Task, setting: Setting, measurement: Measurement) -> None:
        with self.database.transaction() as connection:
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

    def _add_runs(
        self, connection: Connection, task: Task, setting: Setting, runs: Iterable[Measurement]
    ) -> None:
        problem = task.fields()
        sizes = {f"size_{i}": problem[name] for i, name in enumerate(task.operator.shape_fields, 1)}
        definition = {"problem": problem, "pins": dict(task.pins), "allow": task.allow}
        connection.execute(
            self.database.insert_if_new(tasks),
            {"key": task.key, "op": task.operator.name, "kind": task.kind, "definition": definition, **sizes},
        )
        shared = {"task_key": task.key, **asdict(setting)}
        # A reason quotes a program's output, and PostgreSQL's text cannot hold NUL.
        if rows := [{**shared, **vars(run), "reason": run.reason.replace("\0", "")} for run in runs]:
            connection.execute(measurements.insert(), rows)

    def _connect_reader(self) -> PoolProxiedConnection:
        engine = self.database.engine
        reader = engine.raw_connection()
        assert reader.dbapi_connection is not None
        # An open transaction would hold on to old data, and block migrations.
        engine.dialect.set_isolation_level(reader.dbapi_connection, "AUTOCOMMIT")
        return reader

    def _drop_reader(self) -> None:
        """Never back into the pool: a writer must not inherit autocommit."""
        if self._reader is not None:
            self._reader.invalidate()
            self._reader = None

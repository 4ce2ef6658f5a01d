"""The tasks that lookups asked for and found no current result of."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, func, select

from tilewright.analytical.operator import Task
from tilewright.storage.best import ANY, Filters
from tilewright.storage.database import Database
from tilewright.storage.documents import definition
from tilewright.storage.tables import misses, tasks

MOST_KEPT = 100_000
"""Beyond this the least wanted are forgotten, so that callers with ever new shapes cannot fill the disk."""

_MOST_PENDING = 20_000


class StoredMiss(NamedTuple):
    task_key: str
    definition: dict[str, Any]
    """The task's, with the `filters` of the latest lookup if that had any."""
    lookups: int
    last_at: datetime


@dataclass(slots=True)
class _Pending:
    task: Task
    newest_result: int
    lookups: int = 0
    filters: Filters = ANY


class Misses:
    """The counts of missed lookups. They stay in memory until `flush`, so a crash loses the latest."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._flushing = threading.Lock()
        self._pending: dict[str, _Pending] = {}
        self._written = 0

    def count(self, task: Task, newest_result: int, filters: Filters = ANY) -> None:
        """Count one miss. `newest_result` is the highest id among the results that the lookup saw, or 0."""
        key = task.key
        with self._lock:
            if key in self._pending or len(self._pending) < _MOST_PENDING:
                pending = self._pending.setdefault(key, _Pending(task, newest_result))
                pending.lookups += 1
                pending.filters = filters

    def flush(self) -> None:
        """Write the counts. On return all earlier ones are stored, even those of another thread."""
        with self._flushing:
            self._flush()

    def _flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, {}
        if not pending:
            return
        insert = self._database.insert(misses)
        add = insert.on_conflict_do_update(
            index_elements=[misses.c.task_key],
            set_={
                "lookups": misses.c.lookups + insert.excluded.lookups,
                "definition": insert.excluded.definition,
                "last_at": func.now(),
            },
        )
        newest = select(tasks.c.key, tasks.c.newest_result).where(tasks.c.key.in_(pending))
        with self._database.transaction() as connection:
            tuned_since = {key for key, id in connection.execute(newest) if id > pending[key].newest_result}
            rows = [
                {"task_key": key, "definition": _definition(each), "lookups": each.lookups}
                # In one order, so that two servers cannot deadlock.
                for key, each in sorted(pending.items())
                if key not in tuned_since
            ]
            if rows:
                connection.execute(add, rows)
            self._written += len(rows)
            if self._written > MOST_KEPT // 100:
                self._written = 0
                _trim(connection)

    def most_wanted(self, limit: int, fields: Mapping[str, str], offset: int = 0) -> list[StoredMiss]:
        """Return the most frequent misses among those whose problem has `fields`."""
        self.flush()
        wanted = (
            func.lower(misses.c.definition[("problem", name)].as_string()) == text.lower()
            for name, text in fields.items()
        )
        query = select(misses).where(*wanted).order_by(misses.c.lookups.desc(), misses.c.task_key)
        with self._database.transaction() as connection:
            return [StoredMiss(*each) for each in connection.execute(query.offset(offset).limit(limit))]

    def forget(self, task_keys: Collection[str]) -> None:
        with self._database.transaction() as connection:
            connection.execute(misses.delete().where(misses.c.task_key.in_(task_keys)))

    def restore(self, forgotten: Sequence[StoredMiss]) -> None:
        """Put misses back on the list. Doing it twice counts no lookup twice."""
        if not forgotten:
            return
        insert = self._database.insert(misses)
        theirs, ours = insert.excluded.lookups, misses.c.lookups
        keep = insert.on_conflict_do_update(
            index_elements=[misses.c.task_key], set_={"lookups": case((theirs > ours, theirs), else_=ours)}
        )
        with self._database.transaction() as connection:
            connection.execute(
                keep, [each._asdict() for each in sorted(forgotten, key=lambda each: each.task_key)]
            )

    def total(self) -> int:
        with self._database.transaction() as connection:
            return connection.scalar(select(func.count()).select_from(misses)) or 0


def _definition(pending: _Pending) -> dict[str, Any]:
    filters = {name: value for name, value in pending.filters._asdict().items() if value is not None}
    return definition(pending.task) | ({"filters": filters} if filters else {})


def _trim(connection: Connection) -> None:
    excess = (connection.scalar(select(func.count()).select_from(misses)) or 0) - MOST_KEPT
    if excess > 0:
        least = select(misses.c.task_key).order_by(misses.c.lookups, misses.c.last_at).limit(excess)
        connection.execute(misses.delete().where(misses.c.task_key.in_(least)))

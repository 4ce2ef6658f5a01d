"""Reading what is stored of a problem, and keeping its verdicts and its tasks' summaries up to date."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    CompoundSelect,
    Connection,
    Select,
    Text,
    any_,
    bindparam,
    exists,
    func,
    literal_column,
    null,
    select,
    union_all,
)

from tilewright.analytical.operator import Task
from tilewright.storage.best import EVIDENCE_RANK, Stored
from tilewright.storage.database import Database
from tilewright.storage.errors import StoreError
from tilewright.storage.reader import Reader
from tilewright.storage.rows import IN_FORCE
from tilewright.storage.serving import WITHDRAWN, Mark, Marks, Narrowing, Record, servable, with_failed_parts
from tilewright.storage.tables import IS_FAILURE, measurements, results, tasks, verdicts, withdrawals
from tilewright.storage.verdicts import Verdict, judge

_MOST_UNSAVED = 200_000
_KEY = bindparam("key", type_=Text)
_ONE: ColumnElement[int] = literal_column("1")
_NO_MARKS: Marks = {}
_IS_PARTIAL = measurements.c.given.is_not(None)


def _results_query(is_wanted: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """Return a query of a problem's key, whether anything speaks against the tiling, and a `Stored`."""
    marked = [
        exists(_ONE).where(table.c.problem_key == results.c.problem_key, *conditions)
        for table, *conditions in (
            (withdrawals, IN_FORCE, withdrawals.c.tiling_key == results.c.tiling_key),
            (measurements, IS_FAILURE, (measurements.c.tiling_key == results.c.tiling_key) | _IS_PARTIAL),
        )
    ]
    columns = {**verdicts.c, **results.c, "document": func.coalesce(verdicts.c.document, results.c.document)}
    return (
        select(results.c.problem_key, marked[0] | marked[1], *(columns[name] for name in Stored._fields))
        .outerjoin_from(results, verdicts, verdicts.c.result_id == results.c.id)
        .where(is_wanted)
    )


def _marks_query() -> CompoundSelect[*tuple[Any, ...]]:
    """Return a query whose rows are a tiling's key and then a `Mark`."""
    runs = select(measurements.c.tiling_key, *measurements.c[Mark._fields])
    runs = runs.where(measurements.c.problem_key == _KEY)
    failed = select(measurements.c.tiling_key).where(measurements.c.problem_key == _KEY, IS_FAILURE)
    passed = runs.where(
        measurements.c.checked,
        measurements.c.outcome == literal_column("'ok'"),
        measurements.c.tiling_key.in_(failed.correlate(None)),
    )
    blanks: list[ColumnElement[str]] = [literal_column("''") for _ in range(3)]
    withdrawn: Select[*tuple[Any, ...]] = select(
        withdrawals.c.tiling_key,
        literal_column(f"'{WITHDRAWN}'"),
        withdrawals.c.id,
        *blanks,
        withdrawals.c.reason,
        null(),
    ).where(withdrawals.c.problem_key == _KEY, IN_FORCE)
    return union_all(runs.where(IS_FAILURE), passed, withdrawn)


_RESULTS, _MARKS = _results_query(results.c.problem_key == _KEY), _marks_query()
_IN_ARRAY = results.c.problem_key == any_(bindparam("keys", type_=ARRAY(Text)))
_IN_JSON = results.c.problem_key.in_(
    select(func.json_each(bindparam("keys", type_=Text)).table_valued("value"))
)
_REQUESTS = select(*tasks.c["key", "definition", "rung", "newest_result"]).where(tasks.c.problem_key == _KEY)
_SUMMARISE = tasks.update().where(tasks.c.key == bindparam("task"))


def _marks(rows: Iterable[Sequence[Any]]) -> Marks:
    marks: dict[str, list[Mark]] = {}
    for row in rows:
        marks.setdefault(row[0], []).append(Mark._make(row[1:]))
    return marks


def _record(rows: Sequence[Sequence[Any]], read_marks: Callable[[str], Marks]) -> Record:
    """Build a record from rows. Only a problem with something against a result takes a second read."""
    stored = [Stored._make(row[2:]) for row in rows]
    is_marked = any(row[1] for row in rows)
    return Record(stored, with_failed_parts(stored, read_marks(rows[0][0])) if is_marked else _NO_MARKS)


def with_verdict(result: Stored, verdict: Verdict) -> Stored:
    return result._replace(**{**verdict._asdict(), "document": verdict.document or result.document})


def summarise(connection: Connection, problem_key: str) -> None:
    """Bring the rows of the problem's tasks in line with what is served. The caller holds its lock."""
    parameters = {"key": problem_key}
    rows = connection.execute(_RESULTS, parameters).all()
    record = _record(rows, lambda _: _marks(connection.execute(_MARKS, parameters)))
    for key, definition, *old in connection.execute(_REQUESTS, parameters).all():
        served = servable(record, Narrowing(key, definition["pins"].items(), definition["allow"]))
        newest = max((each.id for each in served if each.task_key == key), default=0)
        rung = max(EVIDENCE_RANK[each.evidence] for each in served) if newest else 0
        if [rung, newest] != old:
            connection.execute(_SUMMARISE, {"task": key, "rung": rung, "newest_result": newest})


class Records:
    """The reads of problems' records, and the upkeep of their verdicts. Threads may share it."""

    def __init__(self, database: Database, quick: Reader, slow: Reader) -> None:
        self._database = database
        self._results_of_one = quick.prepare(_RESULTS)
        self._results = quick.prepare(_results_query(_IN_JSON if database.is_sqlite else _IN_ARRAY))
        # With no round trip to save, a few keys are read sooner one by one.
        self._most_apart = 4 if database.is_sqlite else 1
        self._last_withdrawal = quick.prepare(select(func.max(withdrawals.c.id)))
        self._quick_marks, self._slow_marks = quick.prepare(_MARKS), slow.prepare(_MARKS)
        insert = database.insert(verdicts)
        self._put_verdict = insert.on_conflict_do_update(
            index_elements=[verdicts.c.result_id],
            set_={name: insert.excluded[name] for name in Verdict._fields},
        )
        # By result. They also serve while a process with other rules keeps replacing the stored ones.
        self._remembered: dict[int, Verdict] = {}
        self._lock = threading.Lock()

    def read(self, problem_keys: Sequence[str]) -> list[Record]:
        """Return each problem's record, perhaps not judged yet. A remote database takes one round trip."""
        if len(problem_keys) <= self._most_apart:
            return [_record(self._results_of_one({"key": key}), self._marks_now) for key in problem_keys]
        found: dict[str, list[Any]] = {key: [] for key in problem_keys}
        for row in self._results(
            {"keys": json.dumps(list(found)) if self._database.is_sqlite else list(found)}
        ):
            found[row[0]].append(row)
        return [_record(found[key], self._marks_now) for key in problem_keys]

    def last_withdrawal(self) -> int:
        """Return the id of the newest withdrawal of any problem, or 0."""
        return self._last_withdrawal({})[0][0] or 0

    def _marks_now(self, problem_key: str) -> Marks:
        return _marks(self._quick_marks({"key": problem_key}))

    def marks(self, problem_key: str) -> Marks:
        """Return the marks of every tiling of the problem, whether it has a result or not."""
        return _marks(self._slow_marks({"key": problem_key}))

    def recalled(self, record: Record, rules: str) -> Record:
        """Return the record with the verdicts that only this process has, as on a read-only replica."""
        if not self._remembered or record.is_judged(rules):
            return record
        pairs = ((each, self._remembered.get(each.id)) for each in record.results)
        return record._replace(
            results=[
                with_verdict(each, kept) if kept and kept.rules == rules else each for each, kept in pairs
            ]
        )

    def judged(
        self, records: Sequence[tuple[Task, Record]], origin: Callable[[Task, Stored], Task]
    ) -> list[Record]:
        """Return the records with today's verdicts, which are stored if the store can be written.

        `origin` gives the task on the chip profile that a result was made with, whose rates set its bound.
        """
        new: dict[str, dict[int, Verdict]] = {}

        def current(task: Task, result: Stored) -> Stored:
            if result.rules == task.operator.rules_version:
                return result
            verdict = judge(origin(task, result), result.evidence, result.document)
            # The text that was judged may itself be an earlier verdict's, which this one replaces.
            if result.rules and not verdict.document:
                verdict = verdict._replace(document=result.document)
            new.setdefault(task.problem_key, {})[result.id] = verdict
            return with_verdict(result, verdict)

        recalled = ((task, self.recalled(old, task.operator.rules_version)) for task, old in records)
        judged = [Record([current(task, each) for each in old.results], old.marks) for task, old in recalled]
        if new:
            self._keep(new)
        return judged

    def _keep(self, new: Mapping[str, Mapping[int, Verdict]]) -> None:
        with self._lock:
            if len(self._remembered) > _MOST_UNSAVED:
                self._remembered.clear()
            for theirs in new.values():
                self._remembered.update(theirs)
        # A store that can only be read still answers, from the verdicts in memory.
        with suppress(StoreError), self._database.transaction() as connection:
            # In one order, so that two processes cannot deadlock.
            for key in sorted(new):
                self._database.lock(connection, key)
                self.put_verdicts(connection, new[key])
                summarise(connection, key)

    def put_verdicts(self, connection: Connection, by_result: Mapping[int, Verdict]) -> None:
        rows = [{"result_id": result_id, **each._asdict()} for result_id, each in by_result.items()]
        connection.execute(self._put_verdict, rows)

    def forget_implausible(self, connection: Connection) -> None:
        """Drop the verdicts of implausible times, since a chip's new rates move the physical bound."""
        connection.execute(verdicts.update().filter_by(state="implausible").values(rules="outdated"))
        self._remembered.clear()

    def unjudged(self, versions: Iterable[str], after: int, limit: int) -> tuple[int, list[dict[str, Any]]]:
        """Find the tasks of up to `limit` results that lack a verdict under any of these rules.

        Only results with an id over `after` count. The first value is the `after` from which to go on.
        """
        with self._database.transaction() as connection:
            newest = connection.scalar(select(func.max(results.c.id))) or 0
            judged = exists().where(verdicts.c.result_id == results.c.id, verdicts.c.rules.in_(versions))
            query = select(results.c.id, tasks.c.definition).join(tasks, tasks.c.key == results.c.task_key)
            query = query.where(results.c.id > after, results.c.id <= newest, ~judged)
            rows = connection.execute(query.order_by(results.c.id).limit(limit)).all()
        return rows[-1].id if len(rows) == limit else newest, [each.definition for each in rows]

"""The store's reads and writes."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Chip
from tilewright.analytical.declared.values import fits
from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.keys import hardware_key
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.storage.best import ANY, Filters, Stored, best_of
from tilewright.storage.chips import StoredChips
from tilewright.storage.database import URL_VARIABLE, Database, database_url
from tilewright.storage.device_runs import DeviceRuns
from tilewright.storage.documents import compact
from tilewright.storage.dump import dump, load
from tilewright.storage.errors import StoreError
from tilewright.storage.history import History
from tilewright.storage.jobs.batches import Batches
from tilewright.storage.jobs.ended import EndedJobs
from tilewright.storage.jobs.jobs import Jobs
from tilewright.storage.jobs.workers import Workers
from tilewright.storage.kernel_runs import KernelRuns
from tilewright.storage.kernels import StoredKernels
from tilewright.storage.listing import Listing
from tilewright.storage.misses import Misses
from tilewright.storage.nearby import Nearby
from tilewright.storage.reader import Reader
from tilewright.storage.records import Records, summarise
from tilewright.storage.rows import IN_FORCE, task_row
from tilewright.storage.serving import WITHDRAWN, Record, failed_parts, narrowing, refused_tilings, servable
from tilewright.storage.tables import measurements, misses, results, tasks, withdrawals
from tilewright.storage.verdicts import illegality, implausibility, in_space, judge

_FORGET_MISS = misses.delete().where(misses.c.task_key == bindparam("key"))


class Store:
    """The store, which threads may share. A write is durable on return, and alters no result or run.

    What is stored for a task belongs to its problem, and so to every other task of that problem.
    Every method raises `StoreError` if the database fails. Only this package may use `database`.
    """

    def __init__(self, url: str | None = None) -> None:
        self.database = Database(database_url(url))
        self._chips = StoredChips(self.database)
        self.kernels = StoredKernels(self.database)
        self._add_task = self.database.insert_if_new(tasks)
        self.misses = Misses(self.database)
        # Two connections, so that no stored lookup waits behind the longer reads of a miss.
        self._readers = quick, slow = Reader(self.database), Reader(self.database)
        self.nearby = Nearby(slow)
        self.records = Records(self.database, quick, slow)
        self.listing = Listing(self.database)
        self.history = History(self.database)
        self.device_runs = DeviceRuns(self.database)
        self.kernel_runs = KernelRuns(slow)
        self.jobs = Jobs(self.database)
        self.ended_jobs = EndedJobs(self.database)
        self.workers = Workers(self.database)
        self.name = self.database.name
        """The store's path or URL without any password, for messages."""
        self.url = self.database.engine.url.render_as_string(hide_password=False)
        self.environment = {URL_VARIABLE: self.url}
        """The variables with which another process opens this store."""
        self.is_local = self.database.is_sqlite

    def check(self) -> None:
        """Raise `StoreError` unless the database answers."""
        self.database.check()

    def expect_many_lookups(self) -> None:
        """Spend memory on making the lookups of a long-lived process quicker."""
        for reader in self._readers:
            reader.map_file()

    def batches(self, worker_id: str) -> Batches:
        """Return the jobs as one worker sees them."""
        return Batches(self.database, worker_id)

    def dump(self, counts: dict[str, int] | None = None) -> Iterator[str]:
        """Yield the whole store as lines of JSON. `counts` gets the number of rows of each table."""
        return dump(self.database, counts)

    def load(self, lines: Iterable[bytes]) -> dict[str, int]:
        """Fill an empty store from a dump, and return the number of rows of each table."""
        return load(self.database, lines)

    def close(self) -> None:
        # The counts are only advice, and a store that can be read but not written still answers lookups.
        with suppress(StoreError):
            self.misses.flush()
        for reader in self._readers:
            reader.close()
        self.database.engine.dispose()

    def record(self, task: Task) -> Record:
        """Return all the results of the task's problem, judged by today's rules."""
        return self.records_of([task])[0]

    def records_of(self, tasks: Sequence[Task]) -> list[Record]:
        """Return `record` for each of many tasks. A remote database takes one round trip for all."""
        found = self.records.read([each.problem_key for each in tasks])
        return self.judged(list(zip(tasks, found, strict=True)))

    def judged(self, records: Sequence[tuple[Task, Record]]) -> list[Record]:
        """Return records from `Records.read` with today's verdicts. Only a missing verdict loads a model."""
        if all(record.is_judged(task.operator.rules_version) for task, record in records):
            return [record for _, record in records]
        chips = cache(lambda: Catalogue(self.chips()))

        def origin(task: Task, result: Stored) -> Task:
            with suppress(InputError):
                chip = chips().find(json.loads(result.document)["problem"]["chip"])
                if hardware_key(chip) == hardware_key(task.problem.chip):
                    return task.on_chip(chip)
            return task

        return self.records.judged(records, origin)

    def results(self, task: Task, caller: Filters = ANY) -> list[Stored]:
        """Return the results that may answer the task, in any setting and in no order."""
        return servable(self.record(task), narrowing(task), caller)

    def best(self, task: Task, filters: Filters = ANY, *, covering: bool = False) -> Stored | None:
        """Return the best result. With `covering`, its search must have covered the task's whole space."""
        found = self.results(task, filters)
        if covering:
            found = list(filter(narrowing(task).is_covered_by, found))
        return best_of(found, task.model_version, filters)

    def result_since(self, task: Task, setting: Setting, since: datetime) -> str | None:
        """Return the task's newest servable result in JSON, if it was stored after `since`."""
        served = {each.id: each.document for each in self.results(task)}
        newer = served.keys() & self.device_runs.results_since(task, setting, since)
        return served[max(newer)] if newer else None

    def suspect_tilings(
        self, task: Task, caller: Setting | Filters | None = None, *, parts: bool = False
    ) -> list[Tiling]:
        """Return the tilings that are withdrawn, or have failed and not passed since for this caller.

        `parts` adds the partial tilings that have failed: no estimate may offer a tiling that contains one.
        """
        if isinstance(caller, Setting):
            on_device = caller.evidence != Evidence.SIMULATED
            caller = Filters(toolchain=caller.toolchain, label=caller.identity) if on_device else ANY
        marks, caller = self.records.marks(task.problem_key), caller or ANY
        keys = list(refused_tilings(marks, caller))
        return _tilings(task, keys) + failed_parts(each for key in keys if parts for each in marks[key])

    def withdrawn_tilings(self, task: Task) -> list[Tiling]:
        """Return the tilings that no search may choose for the task's problem, and no lookup may serve."""
        marks = self.records.marks(task.problem_key)
        return _tilings(task, (key for key in marks if any(each.outcome == WITHDRAWN for each in marks[key])))

    def withdraw(self, task: Task, tiling: Tiling, reason: str) -> None:
        """Stop serving this tiling for the task's problem, in any setting, present or future."""
        row = {"problem_key": task.problem_key, "tiling_key": task.parameters.key(tiling)}
        with self.database.transaction() as connection:
            self._lock_problem(connection, task)
            if not connection.execute(select(withdrawals.c.id).filter_by(**row).where(IN_FORCE)).all():
                connection.execute(withdrawals.insert(), {**row, "task_key": task.key, "reason": reason})
                summarise(connection, task.problem_key)

    def restore(self, task: Task, tiling: Tiling) -> None:
        """Undo `withdraw`. The withdrawal stays on record."""
        row = {"problem_key": task.problem_key, "tiling_key": task.parameters.key(tiling)}
        found = withdrawals.update().filter_by(**row)
        with self.database.transaction() as connection:
            self._lock_problem(connection, task)
            connection.execute(found.where(IN_FORCE).values(restored_at=func.now()))
            summarise(connection, task.problem_key)

    def add_result(
        self,
        task: Task,
        setting: Setting,
        document: Mapping[str, Any],
        runs: Iterable[Measurement] = (),
        supersedes: int = 0,
    ) -> None:
        """Add a result, with any of its runs that are not stored yet. Adding it again changes nothing.

        `document` is what lookups will return: a `Result`. `supersedes` is the id of the setting's newest
        result whose measurements the search took into account.
        """
        row = {
            "problem_key": task.problem_key,
            "task_key": task.key,
            **asdict(setting),
            **{name: document[name] for name in ("tiling", "time_us", "checked")},
            "tiling_key": task.parameters.key(document["tiling"]),
            "supersedes": supersedes,
            "document": compact(document),
        }
        row["digest"] = hashlib.sha256(json.dumps(row).encode()).hexdigest()[:32]
        verdict = judge(task, setting.evidence, row["document"])
        with self.database.transaction() as connection:
            self._lock_problem(connection, task)
            insert = self.database.insert_if_new(results).returning(results.c.id)
            if result_id := connection.scalar(insert, row):
                self.records.put_verdicts(connection, {result_id: verdict})
                self._add_runs(connection, task, setting, runs)
                summarise(connection, task.problem_key)
                connection.execute(_FORGET_MISS, {"key": task.key})

    def add_measurement(self, task: Task, setting: Setting, measurement: Measurement) -> None:
        with self.database.transaction() as connection:
            self._lock_problem(connection, task)
            self._add_runs(connection, task, setting, [measurement])
            if measurement.checked or measurement.outcome is not Outcome.OK:
                summarise(connection, task.problem_key)

    def measurements(self, task: Task, setting: Setting, *, own: bool = False) -> list[Measurement]:
        """Return the problem's runs that a search of the task can use, oldest first.

        Their tilings are legal today and within the task's pins and allowances, and a time under the
        physical bound counts as rejected. With `own`, they are instead the runs of this very task, as stored.
        """
        query = select(measurements).filter_by(problem_key=task.problem_key, **asdict(setting))
        if own:
            query = query.filter_by(task_key=task.key)
        with self.database.transaction() as connection:
            rows = connection.execute(query.order_by(measurements.c.id)).all()
        runs = []
        for row in rows:
            tiling = task.parameters.whole(row.tiling)
            run = Measurement(
                tiling,
                Outcome(row.outcome),
                row.time_us,
                row.checked,
                row.reason,
                row.pipes_us,
                row.timeout_s,
                row.library_us,
                bool(row.out_of_reach),
            )
            if own or run.out_of_reach:
                runs.append(run)
            elif not illegality(task, tiling) if row.task_key == task.key else in_space(task, tiling):
                on_device = run.time_us is not None and setting.evidence != Evidence.SIMULATED
                fault = on_device and implausibility(task, row.time_us)
                runs.append(Measurement(tiling, Outcome.REJECTED, reason=fault) if fault else run)
        return runs

    def add_chip(self, chip: Chip) -> None:
        """Store a chip, in place of any earlier chip of its name."""
        self._chips.add(chip)
        with self.database.transaction() as connection:
            self.records.forget_implausible(connection)

    def chips(self) -> list[Chip]:
        """Return the newest chip of each name, oldest first. An unchanged chip is always the same object."""
        return self._chips.newest()

    def _lock_problem(self, connection: Connection, task: Task) -> None:
        """Add the task if it is new. The other writers of its problem wait until this transaction ends."""
        self.database.lock(connection, task.problem_key)
        connection.execute(self._add_task, task_row(task))

    def _add_runs(
        self, connection: Connection, task: Task, setting: Setting, runs: Iterable[Measurement]
    ) -> None:
        shared = {"problem_key": task.problem_key, "task_key": task.key, **asdict(setting)}
        rows = [
            # A reason quotes a program's output, and PostgreSQL's text cannot hold NUL.
            shared
            | vars(run)
            | {"tiling_key": task.parameters.key(run.tiling), "reason": run.reason.replace("\0", "")}
            | {
                "given": compact({k: v for k, v in run.tiling.items() if k in run.given})
                if run.given
                else None
            }
            for run in runs
        ]
        if rows:
            connection.execute(measurements.insert(), rows)


def _tilings(task: Task, keys: Iterable[str]) -> list[Tiling]:
    """Return the tilings of these keys, except those whose parameters an edit of the kernel has removed."""
    tilings = (task.parameters.whole(json.loads(key)) for key in keys)
    return [each for each in tilings if fits(task.parameters, each)]

"""Tuning the rows of one batch. It may be run again at any point, here or on another worker."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.operator import Task
from tilewright.service.jobs.documents import JobSettings
from tilewright.service.jobs.settings import SIMULATOR
from tilewright.service.results import failure
from tilewright.service.retry import retry_on_outage
from tilewright.service.runners import RunnerOptions, open_runner
from tilewright.service.tuning import finished_result, tune
from tilewright.service.workspace import Workspace
from tilewright.storage.documents import compact
from tilewright.storage.errors import StoreError
from tilewright.storage.jobs.batches import Batch, Batches, OpenRow, RowResult
from tilewright.tuner.runners.base import HostFault, Interrupted, Runner
from tilewright.tuner.runners.command import CommandRunner
from tilewright.tuner.study import Budget

_log = logging.getLogger(__name__)

_FLUSH_S = 0.5
_TURN_S = 2.0
_FIRST_REST_S, _LONGEST_REST_S = 1.0, 60.0


class Executor:
    """The part of a worker that tunes. It runs one batch at a time, since a worker has one device."""

    def __init__(
        self,
        workspace: Workspace,
        batches: Batches,
        runners: Mapping[str, RunnerOptions],
        stopping: threading.Event,
    ) -> None:
        self._workspace = workspace
        self._batches = batches
        self._runners = runners
        self._stopping = stopping
        self._turn = threading.Lock()
        self._current: Batch | None = None
        self._lost: Batch | None = None
        self._rest_s = _FIRST_REST_S
        self._ambiguities: dict[tuple[str, str], str | None] = {}
        self.faults: dict[str, str] = {}

    def should_stop(self) -> bool:
        return self._stopping.is_set() or (self._lost is not None and self._lost is self._current)

    def check_hold(self) -> None:
        """Stop the search if its job was cancelled or its batch taken over. Another thread calls this."""
        if (batch := self._current) and not self._batches.holds(batch):
            self._lost = batch

    def wait_until_idle(self, timeout_s: float) -> bool:
        """Wait for the running batch to end once `stopping` is set, and let no other start."""
        return self._turn.acquire(timeout=timeout_s)

    def run(self, batch: Batch) -> None:
        if self._stopping.is_set() or not self._turn.acquire(timeout=_TURN_S):
            # The device is busy with another runner, and some other worker may be free.
            retry_on_outage(partial(self._batches.decline, batch))
            return
        try:
            if started := retry_on_outage(partial(self._batches.start, batch)):
                job, rows = started
                self._current = batch
                retry_on_outage(self._workspace.refresh_catalogue)
                self._run_rows(batch, rows, cast(JobSettings, job.settings))
        finally:
            self._current = None
            self._turn.release()
        if batch.queue in self.faults:
            # The fault is not the row's, so the row waits again. Healthy workers get it during the rest.
            self._stopping.wait(self._rest_s)
            self._rest_s = min(2 * self._rest_s, _LONGEST_REST_S)
        elif not self.faults:
            self._rest_s = _FIRST_REST_S

    def give_up(self, batch: Batch, reason: str) -> None:
        """Fail what is left of a batch that cannot be run."""
        if started := self._batches.start(batch):
            self._batches.finish(batch, [_error(row, reason) for row in started[1]], last=True)

    def _run_rows(self, batch: Batch, rows: list[OpenRow], settings: JobSettings) -> None:
        results: list[RowResult] = []
        flushed = time.monotonic()
        try:
            for result in self._results(batch, rows, settings):
                results.append(result)
                self.faults.pop(batch.queue, None)
                if len(rows) > 1 and time.monotonic() - flushed > _FLUSH_S:
                    self._hand_in(batch, results, last=False)
                    results, flushed = [], time.monotonic()
        except Interrupted:
            pass
        except HostFault as fault:
            if self.faults.get(batch.queue) != str(fault):
                _log.error("%s", fault)
            self.faults[batch.queue] = str(fault)
        self._hand_in(batch, results, last=True)

    def _hand_in(self, batch: Batch, results: list[RowResult], *, last: bool) -> None:
        if not retry_on_outage(partial(self._batches.finish, batch, results, last=last)) and results:
            retry_on_outage(partial(self._batches.finish_cancelled, batch, results))

    def _results(self, batch: Batch, rows: list[OpenRow], settings: JobSettings) -> Iterator[RowResult]:
        with ExitStack() as stack:
            try:
                # Anew for each batch: times go under a hash of the kernel, which may have been edited.
                runner = stack.enter_context(open_runner(self._runners[settings["recipe"]], self.should_stop))
            except InputError as error:
                raise HostFault(str(error)) from None
            for row in rows:
                if self.should_stop():
                    return
                yield retry_on_outage(partial(self._run_row, batch, row, settings, runner))

    def _run_row(self, batch: Batch, row: OpenRow, settings: JobSettings, runner: Runner) -> RowResult:
        definition = json.loads(row.task)
        settings = {**settings, "label": settings["label"] or definition.get("label", "")}
        try:
            task = self._workspace.task(definition)
            if isinstance(runner, CommandRunner) and (reason := self._ambiguity(batch, runner)):
                raise InputError(reason)
            asked = (task, runner, settings["trials"], settings["label"])
            if not settings["force"] and (stored := finished_result(self._workspace, *asked)):
                return RowResult(row.position, "ok", stored, skipped=True)
            return _result(row, self._tune(batch, row, task, settings, runner))
        except (InputError, NoTilingError) as error:
            return _result(row, failure(error, definition["problem"], row.line))
        except (Interrupted, HostFault, StoreError):
            raise
        except Exception as error:  # noqa: BLE001 - one row's bug must not fail its neighbours
            _log.exception("job %s, row %d", batch.job_id, row.position)
            return _error(row, f"internal error ({type(error).__name__}); see the worker's log")

    def _ambiguity(self, batch: Batch, runner: CommandRunner) -> str | None:
        """Return why the command cannot tell the job's shapes apart, if it cannot. A job is read once."""
        if (key := (batch.job_id, batch.queue)) not in self._ambiguities:
            tasks = []
            for text in self._workspace.store.jobs.tasks(*key):
                with suppress(InputError):  # Such a row fails by itself.
                    tasks.append(self._workspace.task(json.loads(text)))
            self._ambiguities[key] = runner.ambiguity(tasks)
        return self._ambiguities[key]

    def _tune(
        self, batch: Batch, row: OpenRow, task: Task, settings: JobSettings, runner: Runner
    ) -> Mapping[str, Any]:
        seconds, should_stop, since = settings["time_limit"], self.should_stop, None
        if settings["recipe"] != SIMULATOR:
            started_at, spent_s = self._batches.note(batch, row.position)
            since = datetime.fromtimestamp(started_at, UTC)
            if seconds is not None:
                seconds, should_stop = max(seconds - spent_s, 0.0), self._timekeeper(batch, row)
        budget = Budget(settings["trials"], seconds)
        return tune(
            self._workspace,
            task,
            runner,
            budget,
            seed=settings["seed"],
            sampler=settings.get("sampler", "default"),
            label=settings["label"],
            should_stop=should_stop,
            resume_since=since,
        )

    def _timekeeper(self, batch: Batch, row: OpenRow) -> Callable[[], bool]:
        """Return a `should_stop` that also stores the time used, so that a crash does not renew the limit."""
        noted = time.monotonic()

        def should_stop() -> bool:
            nonlocal noted
            before, noted = noted, time.monotonic()
            self._batches.note(batch, row.position, spent_s=noted - before)
            return self.should_stop()

        return should_stop


def _result(row: OpenRow, document: Mapping[str, Any]) -> RowResult:
    return RowResult(row.position, document["status"], compact(document))


def _error(row: OpenRow, reason: str) -> RowResult:
    return _result(row, {"status": "error", "reason": reason, "problem": json.loads(row.task)["problem"]})

"""Use case: search the tilings of a batch of tasks, and store what was learnt."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import cast

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Setting
from tilewright.analytical.operator import Task
from tilewright.service.request import Wanted, attempt
from tilewright.service.results import Failure, Result
from tilewright.service.study_store import Begun, StudyStore
from tilewright.service.workspace import Workspace
from tilewright.tuner.agenda import SearchResult
from tilewright.tuner.history import Known
from tilewright.tuner.runners.base import HasTimeout, Report, Runner, ShouldStop, cache_state
from tilewright.tuner.runners.command import CommandRunner
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.sampling.base import any_tiling
from tilewright.tuner.search import drive
from tilewright.tuner.study import Budget, Plan, Study, Trial


class StoredStudy(Study):
    """A study that starts from the store, and stores each device run and each result as it comes.

    Device runs that led to no result yet are those of an interrupted search: they count against the budget.
    `label` stands in for the kernel's hash. `on_run` hears of each device run once it is stored.
    """

    def __init__(
        self,
        store: StudyStore,
        tasks: Iterable[Task],
        plan: Plan,
        runner: Runner | None = None,
        label: str = "",
        on_run: Callable[[Measurement], None] = lambda run: None,
    ) -> None:
        super().__init__(tasks, plan, runner)
        self._store, self._label, self._on_run = store, label, on_run
        self._begun: dict[Task, Begun] = {}
        self._documents: dict[Task, Result] = {}

    def document(self, task: Task) -> Result:
        """Return a finished task's stored result, or raise the error that ended the task."""
        self.result(task)
        return self._documents[task]

    def tell(self, trial: Trial, outcome: Measurement | Report) -> Measurement:
        if not (isinstance(outcome, Measurement) and outcome.out_of_reach):
            return super().tell(trial, outcome)
        self.record(trial.task, outcome)
        self.fail(trial.task, NoTilingError(outcome.reason))
        return outcome

    def recall(self, task: Task) -> Known:
        setting = _setting(task, self.runner, self._label)
        timeout_s = self.runner.timeout_s if isinstance(self.runner, HasTimeout) else 0
        known, self._begun[task] = self._store.recall(task, setting, self.plan.budget.trials, timeout_s)
        if (reason := _why_out_of_reach(known)) and not self.plan.retry_failed:
            raise NoTilingError(f"{reason} (an earlier run showed this; --retry-failed tries again)")
        return known

    def record(self, task: Task, run: Measurement) -> None:
        if (setting := self._begun[task].setting).evidence != Evidence.SIMULATED:
            self._store.record(task, setting, run)
            self._on_run(run)

    def conclude(self, task: Task, found: SearchResult) -> None:
        self._documents[task] = self._store.conclude(task, self._begun.pop(task), found, self.plan.seed)


def tune_batch(
    store: StudyStore,
    items: Sequence[Wanted | Failure],
    runner: Runner,
    plan: Plan,
    label: str = "",
    on_run: Callable[[Measurement], None] = lambda run: None,
    on_kept: Callable[[int], None] = lambda count: None,
) -> Iterator[Result | Failure]:
    """Return a result or a failure for each item, in order. The search goes on as they are read.

    A batch that stopped part of the way keeps its finished results, and `on_kept` hears how many they are.
    """
    tasks = [each.task for each in items if isinstance(each, Wanted)]
    require_distinct_shapes(runner, tasks)
    # Device runs are dear, and simulated ones are simply made again.
    resumable = [] if plan.retry_failed or isinstance(runner, SimulatorRunner) else tasks
    if kept := finished_part(store, resumable, runner, plan.budget.trials, label):
        on_kept(len(kept))
    study = StoredStudy(store, [each for each in tasks if each not in kept], plan, runner, label, on_run)

    def tuned(task: Task) -> Result:
        if task in kept:
            return kept[task]
        drive(study, runner, until=task)
        return study.document(task)

    return (attempt(tuned, item) for item in items)


def tune(
    workspace: Workspace,
    task: Task,
    runner: Runner,
    budget: Budget,
    *,
    seed: int = 0,
    sampler: str = "default",
    label: str = "",
    should_stop: ShouldStop = lambda: False,
    resume_since: datetime | None = None,
) -> Result:
    """Tune one task, and return its stored result. Raises `NoTilingError`, and what `drive` raises.

    A caller that may repeat a finished call passes `resume_since`, the database's time before its first
    try, and gets back a device result stored since then without any further run.
    """
    if resume_since and (
        text := workspace.store.result_since(task, _setting(task, runner, label), resume_since)
    ):
        return cast(Result, json.loads(text))
    study = StoredStudy(StudyStore(workspace), [task], Plan(budget, sampler, seed), runner, label)
    drive(study, runner, should_stop=should_stop)
    return study.document(task)


def require_distinct_shapes(runner: Runner, tasks: Iterable[Task]) -> None:
    """Raise `InputError` if the runner is a command that cannot tell the shapes of two tasks apart."""
    if isinstance(runner, CommandRunner) and (reason := runner.ambiguity(tasks)):
        raise InputError(reason)


def finished_result(
    workspace: Workspace, task: Task, runner: Runner, trials: int | None, label: str
) -> str | None:
    """Return the setting's result in JSON, unless its search got less far than `trials` would."""
    document = StudyStore(workspace).finished(task, _setting(task, runner, label), trials)
    return json.dumps(document, separators=(",", ":")) if document else None


def finished_part(
    store: StudyStore, tasks: Iterable[Task], runner: Runner, trials: int | None, label: str
) -> dict[Task, Result]:
    """Return the results that a batch has, if it stopped part of the way. A finished one is tuned anew."""
    results: dict[Task, Result | None] = {}
    for task in tasks:
        # What cannot be tuned at all does not make a batch unfinished.
        with suppress(InputError, NoTilingError):
            any_tiling(task)
            setting = _setting(task, runner, label)
            finished = store.finished(task, setting, trials)
            if finished or not _why_out_of_reach(store.recall(task, setting, trials, 0)[0]):
                results[task] = finished
    return {} if all(results.values()) else {task: each for task, each in results.items() if each}


def _why_out_of_reach(known: Known) -> str | None:
    return known.runs[-1].reason if known.runs and known.runs[-1].out_of_reach else None


def _setting(task: Task, runner: Runner | None, label: str) -> Setting:
    setting = runner.setting(task) if runner else Setting(Evidence.MEASURED, "", "", cache_state(task))
    return replace(setting, identity=label or setting.identity)

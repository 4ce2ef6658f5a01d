"""The study: a batch of tasks, searched by asking for a trial and telling how its run went."""

import math
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.agenda import Agenda, SearchResult
from tilewright.tuner.finals import reserve
from tilewright.tuner.history import Known
from tilewright.tuner.holding import hold_unseen_fields
from tilewright.tuner.runners.base import PassesSomeFields, RefusesSomeTilings, Report, Runner, measurement
from tilewright.tuner.sampling import find_sampler
from tilewright.tuner.sampling.base import BatchSampler, Sampler, SearchState

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

DEFAULT_TRIALS = 32
"""The most runs for each task under a budget that sets no limit."""


@dataclass(frozen=True)
class Budget:
    """The limits for each task. Stored runs cost nothing, and a run that has begun is finished."""

    trials: int | None = None
    seconds: float | None = None

    def runs_left(self, runs: int, timed_runs: int, elapsed_s: float, tasks: int = 1) -> float:
        """Return how many more runs the tasks may have, at the pace of `timed_runs` in `elapsed_s`."""
        if self.seconds is None:
            return (DEFAULT_TRIALS if self.trials is None else self.trials) * tasks - runs
        left = math.inf if self.trials is None else self.trials * tasks - runs
        if runs and elapsed_s >= self.seconds * tasks:
            return 0
        if timed_runs and elapsed_s and math.isfinite(self.seconds):
            return min(left, math.ceil((self.seconds * tasks - elapsed_s) * timed_runs / elapsed_s))
        return left


@dataclass(frozen=True)
class Plan:
    """How a study searches."""

    budget: Budget = Budget()
    sampler: "str | Sampler | BaseSampler" = "default"
    seed: int = 0
    retry_failed: bool = False
    """Whether the tilings that failed before run first, so that a checked pass can clear them."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One run that a study asks for: a legal tiling of one of its tasks."""

    task: Task
    tiling: Tiling


class Study:
    """Searches a batch of tasks for their fastest tilings, and never runs a kernel itself.

    Each task has one trial out at a time, so several devices can work on as many tasks. A task that cannot
    be tuned fails alone. `runner` only says how the trials will be timed; without one they count as measured.
    A subclass keeps the study in a store by overriding `recall`, `record` and `conclude`.
    """

    def __init__(
        self,
        tasks: Iterable[Task],
        plan: Plan,
        runner: Runner | None = None,
        known: Mapping[Task, Known] | None = None,
    ) -> None:
        self.plan, self.runner, self._known = plan, runner, known or {}
        self._sampler = find_sampler(plan.sampler)
        self._chooser = self._sampler if isinstance(self._sampler, BatchSampler) else None
        self._waiting = deque(dict.fromkeys(tasks))
        self._agendas: dict[Task, Agenda] = {}
        """The tasks that have begun and not finished."""
        self._trials: dict[Task, Trial] = {}
        self._ends: dict[Task, SearchResult | InputError | NoTilingError] = {}
        self._runs = self._new_runs = 0
        self._started = time.monotonic()

    def ask(self) -> Trial | None:
        """Return the next trial, or None if every task is finished or waits for its trial to be told."""
        while task := self._next_task():
            agenda = self._agendas[task]
            if point := agenda.next_run(*self._allowance(agenda)):
                self._runs += 1
                self._trials[task] = Trial(task, agenda.state.history.tiling(point))
                return self._trials[task]
            self._finish(task)
        return None

    def tell(self, trial: Trial, outcome: Measurement | Report) -> Measurement:
        """Take a trial's time in microseconds, or its failure, and return the run as it was recorded."""
        if self._trials.get(task := trial.task) is not trial:
            raise InputError("this trial was told already, or belongs to another study")
        agenda = self._agendas[task]
        run = outcome if isinstance(outcome, Measurement) else measurement(trial.tiling, outcome)
        run = _credible(run, agenda.state)
        self.record(task, run)
        del self._trials[task]
        self._new_runs += 1
        agenda.add(run)
        # At once, so that a result never waits for another task's run.
        if not self._chooser and not agenda.next_run(*self._allowance(agenda)):
            self._finish(task)
        return run

    def likely_after(self, trial: Trial) -> list[Tiling]:
        """Return the tilings that may follow a trial that is out, so that they can be built meanwhile."""
        agenda = self._agendas[trial.task]
        history = agenda.state.history
        likely = agenda.likely_after(history.point(trial.tiling), *self._allowance(agenda))
        return list(map(history.tiling, likely))

    def fail(self, task: Task, error: InputError | NoTilingError) -> None:
        """End one task with an error that is no tiling's fault. The other tasks go on."""
        self._agendas.pop(task, None)
        self._trials.pop(task, None)
        self._ends[task] = error

    def is_finished(self, task: Task) -> bool:
        return task in self._ends

    def result(self, task: Task) -> SearchResult:
        """Return a finished task's winner, or raise the error that ended the task."""
        end = self._ends.get(task) or InputError(f"{task.shape} is not finished; ask until no trial is left")
        if isinstance(end, Exception):
            raise end
        return end

    def recall(self, task: Task) -> Known:
        """Return what is known of a task, when its search begins."""
        return self._known.get(task, Known())

    def record(self, task: Task, run: Measurement) -> None:
        """Hear of a run, before it has any effect on the search."""

    def conclude(self, task: Task, found: SearchResult) -> None:
        """Hear of a task's winner. Raising `NoTilingError` fails the task instead."""

    def _next_task(self) -> Task | None:
        while self._waiting and (self._chooser or len(self._agendas) == len(self._trials)):
            try:
                self._begin(self._waiting[0])
            except (InputError, NoTilingError) as error:
                self.fail(self._waiting[0], error)
            self._waiting.popleft()
        idle = {each.state: task for task, each in self._agendas.items() if task not in self._trials}
        if self._chooser and idle:
            left, reserved = self._allowance(self._agendas[next(iter(idle.values()))])
            if left > reserved:
                return idle[self._chooser.choose(list(idle))]
        return next(iter(idle.values()), None)

    def _begin(self, task: Task) -> None:
        runner, retry, started = self.runner, self.plan.retry_failed, time.monotonic()
        evidence = runner.setting(task).evidence if runner else Evidence.MEASURED
        known, narrowed, held = self.recall(task), task, Tiling()
        if isinstance(runner, PassesSomeFields):
            narrowed, held = hold_unseen_fields(task, runner.passed_fields(task), known, retry)
        state = SearchState(narrowed, known, evidence, self.plan.seed)
        proposer = self._sampler(state)
        if isinstance(runner, RefusesSomeTilings):
            refusal = cache(lambda point: runner.refusal(task, state.history.tiling(point)))
            state.admits = lambda point: not refusal(point)
            reason = state.baseline and refusal(state.baseline)
            if reason and not (state.history.timed or proposer.proposal()):
                raise NoTilingError(reason)
        self._agendas[task] = Agenda(proposer, known, held, retry, started)
        self._runs += len(known.interrupted)

    def _allowance(self, agenda: Agenda) -> tuple[float, int]:
        """Return how many more runs a task may have, and how many of those are kept for its finals."""
        budget, runs = self.plan.budget, len(agenda.runs)
        if not self._chooser:
            left = budget.runs_left(runs, runs - agenda.resumed_runs, time.monotonic() - agenda.started)
            return left, reserve(runs + left)
        tasks = len(self._agendas) + len(self._ends)
        left = budget.runs_left(self._runs, self._new_runs, time.monotonic() - self._started, tasks)
        reserved = max(1, reserve((self._runs + left) / tasks))
        return left - reserved * (len(self._agendas) - 1), reserved

    def _finish(self, task: Task) -> None:
        try:
            found = self._agendas[task].result(limited=self.plan.budget != Budget())
            self.conclude(task, found)
        except NoTilingError as error:
            self.fail(task, error)
        else:
            del self._agendas[task]
            self._ends[task] = found


def _credible(run: Measurement, state: SearchState) -> Measurement:
    """Return the run, or its rejection if no chip could be so fast: that is a fault of the benchmark."""
    if not (run.time_us and state.cost) or state.evidence is Evidence.SIMULATED:
        return run
    if run.time_us >= (bound_us := state.cost.bound_us()):
        return run
    reason = (
        f"{run.time_us:g} us is faster than this chip can be ({bound_us:.4g} us); check that the time is the "
        "whole kernel's, in microseconds, and that --chip, --dtype and --l2 describe the benchmark"
    )
    return replace(run, outcome=Outcome.REJECTED, time_us=None, reason=reason, pipes_us={})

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
from tilewright.tuner.batch import Batch
from tilewright.tuner.finals import LEAST_FOR_FINALS
from tilewright.tuner.history import Known, Point
from tilewright.tuner.holding import hold_unseen_fields
from tilewright.tuner.runners.base import PassesSomeFields, RefusesSomeTilings, Report, Runner, measurement
from tilewright.tuner.sampling import find_sampler
from tilewright.tuner.sampling.base import BatchSampler, Sampler, SearchState

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

DEFAULT_TRIALS = 32
"""The runs for each task under a budget that sets no limit."""
_MOST_TOGETHER = 32
"""More tasks than this are split into batches, each of which learns from the stored runs of those before."""


@dataclass(frozen=True)
class Budget:
    """The limits for each task, on average. Stored runs cost nothing, and a run once begun is finished."""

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
        find_sampler(plan.sampler, Evidence.SIMULATED)  # An unknown name is refused at once.
        self._waiting = deque(dict.fromkeys(tasks))
        self._batches: dict[Task, Batch] = {}
        """The batch of each task that has begun and not finished."""
        self._trials: dict[Task, Trial] = {}
        self._ends: dict[Task, SearchResult | InputError | NoTilingError] = {}
        self._built = set[tuple[str, Point]]()

    def ask(self) -> Trial | None:
        """Return the next trial, or None if every task is finished or waits for its trial to be told."""
        while True:
            steps = (each.next_run(self._trials) for each in dict.fromkeys(self._batches.values()))
            if step := next(filter(None, steps), None):
                task, point = step
                if point:
                    self._trials[task] = Trial(task, task.parameters.tiling(point))
                    return self._trials[task]
                self._finish(task)
            elif self._waiting:
                self._begin_batch()
            else:
                return None

    def tell(self, trial: Trial, outcome: Measurement | Report) -> Measurement:
        """Take a trial's time in microseconds, or its failure, and return the run as it was recorded."""
        if self._trials.get(task := trial.task) is not trial:
            raise InputError("this trial was told already, or belongs to another study")
        batch = self._batches[task]
        agenda = batch.unfinished[task]
        run = outcome if isinstance(outcome, Measurement) else measurement(trial.tiling, outcome)
        run = _credible(run, agenda.state)
        if run.outcome not in (Outcome.OK, Outcome.REJECTED):
            run = replace(run, given=self._given(task))
        self.record(task, run)
        del self._trials[task]
        if (build := (task.problem_kind, task.parameters.row(trial.tiling))) not in self._built:
            self._built.add(build)
            agenda.builds += agenda.state.evidence is not Evidence.SIMULATED
        agenda.add(run)
        # At once, so that a result never waits for another batch's run.
        if batch.is_lone and batch.next_run(self._trials) == (task, None):
            self._finish(task)
        return run

    def likely_after(self, trial: Trial) -> list[Tiling]:
        """Return the tilings that may follow a trial that is out, so that they can be built meanwhile."""
        task, batch = trial.task, self._batches[trial.task]
        allowance = batch.allowance(task, self._trials)
        likely = batch.unfinished[task].likely_after(task.parameters.row(trial.tiling), *allowance)
        return list(map(task.parameters.tiling, likely))

    def fail(self, task: Task, error: InputError | NoTilingError) -> None:
        """End one task with an error that is no tiling's fault. The other tasks go on."""
        self._end(task, error)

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

    def _given(self, task: Task) -> tuple[str, ...]:
        """Return the fields that are passed to the kernel or pinned, if only some are passed."""
        names = task.parameters.names
        passed = self.runner.passed_fields(task) if isinstance(self.runner, PassesSomeFields) else ()
        given = tuple(name for name in names if name in passed or name in dict(task.pins))
        return () if given == tuple(names) or set(names).isdisjoint(passed) else given

    def _begin_batch(self) -> None:
        """Begin the first waiting task, and with a batch sampler the others of its kernel and chip."""
        first, started = self._waiting[0], time.monotonic()
        try:
            evidence = self.runner.setting(first).evidence if self.runner else Evidence.MEASURED
        except InputError as error:
            self.fail(self._waiting.popleft(), error)
            return
        sampler = find_sampler(self.plan.sampler, evidence)
        # Budgets of a run or two leave nothing to share.
        is_shared = self.plan.budget.trials is None or self.plan.budget.trials >= LEAST_FOR_FINALS
        chooser = sampler if is_shared and isinstance(sampler, BatchSampler) else None
        tasks = [each for each in self._waiting if _kernel(each) == _kernel(first)] if chooser else [first]
        tasks = tasks[: math.ceil(len(tasks) / math.ceil(len(tasks) / _MOST_TOGETHER))]
        agendas, errors = {}, {}
        for task in tasks:
            try:
                agendas[task] = self._agenda(task, sampler, evidence)
            except (InputError, NoTilingError) as error:
                errors[task] = error
        errors |= {task: refusal for task, each in agendas.items() if (refusal := self._refusal(task, each))}
        batch = Batch(
            self.plan.budget.runs_left,
            {task: each for task, each in agendas.items() if task not in errors},
            chooser,
            started,
        )
        self._batches |= dict.fromkeys(batch.unfinished, batch)
        self._ends |= errors
        for task in tasks:
            self._waiting.remove(task)

    def _agenda(self, task: Task, sampler: Sampler, evidence: Evidence) -> Agenda:
        runner, retry = self.runner, self.plan.retry_failed
        if runner:
            runner.setting(task)  # It raises `InputError` for a task that the runner cannot time.
        known, narrowed, held = self.recall(task), task, Tiling()
        if isinstance(runner, PassesSomeFields):
            narrowed, held = hold_unseen_fields(task, runner.passed_fields(task), known, retry)
        state = SearchState(narrowed, known, evidence, self.plan.seed)
        if isinstance(runner, RefusesSomeTilings):
            refusal = cache(lambda point: runner.refusal(task, state.history.tiling(point)))
            state.admits = lambda point: not refusal(point)
        return Agenda(sampler(state), known, held, retry)

    def _refusal(self, task: Task, agenda: Agenda) -> NoTilingError | None:
        """Return the runner's reason, if it refuses the baseline and every tiling that the sampler has."""
        baseline = agenda.state.baseline
        if not (isinstance(self.runner, RefusesSomeTilings) and baseline):
            return None
        reason = self.runner.refusal(task, task.parameters.tiling(baseline))
        return (
            NoTilingError(reason)
            if reason and not (agenda.state.history.timed or agenda.proposer.proposal())
            else None
        )

    def _finish(self, task: Task) -> None:
        budget = self.plan.budget
        try:
            agenda = self._batches[task].unfinished[task]
            found = agenda.result(budget != Budget(), budget.trials if budget.seconds is None else None)
            self.conclude(task, found)
        except NoTilingError as error:
            self.fail(task, error)
        else:
            self._end(task, found)

    def _end(self, task: Task, end: SearchResult | InputError | NoTilingError) -> None:
        if batch := self._batches.pop(task, None):
            del batch.unfinished[task]
        self._trials.pop(task, None)
        self._ends[task] = end


def _kernel(task: Task) -> tuple[object, ...]:
    """Return what the tasks of one batch have in common."""
    return task.operator, task.parameters.names, task.problem.chip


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

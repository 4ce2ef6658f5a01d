"""The search for one task's best tiling: an in-memory Optuna study, driven by ask and tell."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import optuna
from optuna.trial import TrialState

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome
from tilewright.analytical.model import Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.agenda import Agenda
from tilewright.tuner.finals import Finals
from tilewright.tuner.holding import hold_unseen_fields
from tilewright.tuner.runners.base import PassesSomeFields, Runner
from tilewright.tuner.sampling.samplers import CandidateSampler, SimulatorSampler
from tilewright.tuner.tally import Lesson, Tally

DEFAULT_TRIALS = 32
"""The most runs of a search whose budget sets no limit."""

_FIRST_SEEDS = 2
"""How many of the tilings that won in other settings are run whatever the model thinks of them."""

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Stopped(Exception):
    """The caller's `should_stop` ended the search. Every finished run has been recorded."""


@dataclass(frozen=True)
class Budget:
    """Limits on one call of `search`. Stored measurements cost nothing, and a started run is finished."""

    trials: int | None = None
    seconds: float | None = None

    def runs_left(self, runs: int, timed_runs: int, elapsed_s: float) -> float:
        """`timed_runs` of the `runs` so far took `elapsed_s`, and the rest are expected to keep that pace."""
        if self.seconds is None:
            return (DEFAULT_TRIALS if self.trials is None else self.trials) - runs
        left = math.inf if self.trials is None else self.trials - runs
        if runs and elapsed_s >= self.seconds:
            return 0
        if timed_runs and elapsed_s and math.isfinite(self.seconds):
            return min(left, math.ceil((self.seconds - elapsed_s) * timed_runs / elapsed_s))
        return left


_NO_LIMITS = Budget()


@dataclass(frozen=True)
class SearchResult:
    tiling: Tiling
    time_us: float
    checked: bool
    pipes_us: dict[str, float]
    baseline: Pick
    baseline_evidence: Evidence
    """The runner's own, unless the baseline failed or the budget ended before its run."""
    stages: dict[str, int]
    """How many candidates each stage of the pruning kept."""
    runs: int
    cut_short: bool
    """Whether a limit that the caller set stopped the search while it had candidates left."""
    held: Tiling
    """The fields that the runner does not pass to its kernel, with the values at which they were held."""


def search(
    task: Task,
    runner: Runner,
    budget: Budget = _NO_LIMITS,
    *,
    seed: int = 0,
    history: Sequence[Measurement] = (),
    holder: Tiling | None = None,
    seeds: Sequence[Tiling] = (),
    lessons: Sequence[Lesson] = (),
    banned: Sequence[Tiling] = (),
    suspects: Sequence[Tiling] = (),
    retry_failed: bool = False,
    record: Callable[[Measurement], None] | None = None,
    spent: int = 0,
    should_stop: Callable[[], bool] | None = None,
) -> SearchResult:
    """Find the fastest tiling that `runner` can time.

    `history` holds earlier measurements of this task in the runner's setting, oldest first; only finalists
    are run again. Its last `spent` runs were this search's own, before an interruption, and count against
    `budget`. `holder` is the tiling that the setting serves now. `seeds` won in other settings, the most
    trusted first. `lessons` are the runs of other tasks on the same device, the most similar first. `banned`
    tilings are neither run nor returned. `suspects` failed in some setting, and can win only after a new
    checked run; `retry_failed` gives each that run first. `record` gets each new measurement at once.

    Raises `Stopped`, `NoTilingError` if no tiling is legal or every run failed, and what the runner raises.
    """
    started = time.monotonic()
    evidence, narrowed, held = runner.setting(task).evidence, task, dict[str, int]()
    if evidence is not Evidence.SIMULATED:
        history = [_credible(task, each) for each in history]
    lessons = [Lesson(other, [_credible(other, each) for each in runs]) for other, runs in lessons]
    if isinstance(runner, PassesSomeFields):
        good = (each.tiling for each in reversed(history) if each.time_us)
        preferred = [*(suspects if retry_failed else ()), *filter(None, [holder]), *good, *seeds]
        avoided = banned if retry_failed else [*banned, *suspects]
        narrowed, held = hold_unseen_fields(task, runner.passed_fields(task), preferred, avoided)
    model = narrowed.model()
    baseline = Pick(model.baseline(), model.simulate(model.baseline()).task_us)
    tally = Tally(task.operator.tiling_names)
    closed = set(map(tally.point, banned))
    for each in history:
        if tally.point(each.tiling) not in closed and model.refit(each.tiling) == each.tiling:
            tally.add(each)
    for suspect in suspects:
        if model.refit(suspect) == suspect and tally.point(suspect) not in closed:
            tally.distrust(tally.point(suspect))
    starts = list(dict.fromkeys(map(tally.point, filter(None, map(model.refit, seeds)))))
    base = tally.point(baseline.tiling)

    sampler: CandidateSampler
    if evidence is Evidence.SIMULATED:
        sampler = SimulatorSampler(task, tally, closed, [base, *starts])
        agenda = Agenda(sampler, tally)
    else:
        from tilewright.tuner.sampling.learning import LearningSampler  # scipy takes long to import

        sampler = LearningSampler(narrowed, tally, closed, [base, *starts], lessons, seed)
        finals = Finals(
            tally,
            tally.point(holder) if holder else None,
            lambda point: model.simulate(tally.tiling(point)).task_us,
            sampler.handicap,
            (tally.point(each.tiling) for each in history[len(history) - spent :] if each.time_us),
        )
        # Only a run can show that the winner is no slower than the baseline.
        owed = [base, *starts[:_FIRST_SEEDS]]
        retries = sorted(tally.suspect)
        noisy = evidence is Evidence.MEASURED
        agenda = Agenda(sampler, tally, owed, finals if noisy else None, retries, retry_failed)

    study = optuna.create_study(sampler=sampler, direction="minimize")
    prepare = getattr(runner, "prepare", None)
    runs, made = spent, list[Measurement]()
    while (left := budget.runs_left(runs, runs - spent, time.monotonic() - started)) > 0:
        if not (point := agenda.next_run(runs, left)):
            break
        if should_stop and should_stop():
            raise Stopped
        if point != sampler.proposal():
            study.enqueue_trial(tally.tiling(point))
        trial = study.ask(sampler.space)
        if prepare and (likely := agenda.likely_after(point, runs + 1, left - 1)):
            prepare(task, list(map(tally.tiling, likely)))
        last = runner.run(task, trial.params)
        if evidence is not Evidence.SIMULATED:
            last = _credible(task, last)
        made.append(last)
        runs += 1
        if record:
            record(last)
        agenda.note(last)
        study.tell(trial, last.time_us, TrialState.COMPLETE if last.time_us else TrialState.FAIL)

    if not (winner := agenda.winner()):
        raise NoTilingError(_why_none_won(made or history[len(history) - spent :], bool(closed)))
    return SearchResult(
        tiling=tally.tiling(winner),
        time_us=tally.time_us(winner),
        checked=tally.is_checked(),
        pipes_us=tally.timed[winner][-1].pipes_us,
        baseline=Pick(baseline.tiling, tally.time_us(base)) if base in tally.timed else baseline,
        baseline_evidence=evidence if base in tally.timed else Evidence.SIMULATED,
        stages=sampler.stages(),
        runs=runs,
        cut_short=budget != _NO_LIMITS and agenda.is_unfinished(),
        held=held,
    )


def _credible(task: Task, run: Measurement) -> Measurement:
    """Return the run, or its rejection if no chip could be so fast: that is a fault of the benchmark."""
    if not run.time_us or run.time_us >= (bound_us := _bound_us(task)):
        return run
    reason = (
        f"{run.time_us:g} us is faster than this chip can be ({bound_us:.4g} us); check that the time is the "
        "whole kernel's, in microseconds, and that --chip, --dtype and --l2 describe the benchmark"
    )
    return replace(run, outcome=Outcome.REJECTED, time_us=None, reason=reason, pipes_us={})


@lru_cache(maxsize=64)
def _bound_us(task: Task) -> float:
    return task.model().bound_us()


def _why_none_won(runs: Sequence[Measurement], any_banned: bool) -> str:
    if not runs:
        if any_banned:
            return "every tiling worth trying was withdrawn or failed on a device; restore one, or free a pin"
        return "no tiling was run: allow at least one trial"
    last = runs[-1]
    reason = last.reason or "no reason given"
    if last.outcome is Outcome.OK:
        return (
            "the benchmark did not check its output, and only a checked run can clear a failure or replace "
            'a checked time; have it report "correct"'
        )
    if last.outcome is Outcome.REJECTED:
        return f"no run gave a time that can be trusted; the last was rejected: {reason}"
    failures = sum(each.outcome not in (Outcome.OK, Outcome.REJECTED) for each in runs)
    return (
        f"every tiling tried failed ({failures}), the last as {last.outcome}: "
        f"{reason}; check the kernel, or allow more trials"
    )

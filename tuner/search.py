"""The search for one task's best tiling: an in-memory Optuna study, driven by ask and tell."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import median

import optuna
from optuna.trial import TrialState

from analytical.errors import NoTilingError
from analytical.evidence import Evidence, Measurement, Outcome
from analytical.model import Pick, Tiling
from analytical.operator import Task
from tuner.runners.base import Runner
from tuner.sampler import PriorSampler

DEFAULT_TRIALS = 32
"""The most runs of a search whose budget sets no limit."""

# The simulator agrees with its own ranking, so it needs only the head of the list.
_SIMULATOR_MARGIN, _SIMULATOR_SHORTLIST = 0.02, 16
_DEVICE_SHORTLIST = 512

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Stopped(Exception):
    """The caller's `should_stop` ended the search. Every finished run has been recorded."""


@dataclass(frozen=True)
class Budget:
    """Limits on one call of `search`. Stored measurements cost nothing, and a started run is finished."""

    trials: int | None = None
    seconds: float | None = None

    def is_spent(self, runs: int, elapsed_s: float) -> bool:
        if self.seconds is None:
            return runs >= (DEFAULT_TRIALS if self.trials is None else self.trials)
        out_of_time = runs > 0 and elapsed_s >= self.seconds
        return out_of_time or runs >= (math.inf if self.trials is None else self.trials)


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


def search(
    task: Task,
    runner: Runner,
    budget: Budget = _NO_LIMITS,
    *,
    seed: int = 0,
    history: Iterable[Measurement] = (),
    seeds: Iterable[Tiling] = (),
    record: Callable[[Measurement], None] | None = None,
    spent: int = 0,
    should_stop: Callable[[], bool] | None = None,
) -> SearchResult:
    """Find the fastest tiling that `runner` can time.

    `history` holds earlier measurements of this task in the runner's setting; none is repeated. `seeds` are
    tilings of other shapes or settings, to refit and consider. `record` gets each new measurement at once.
    `spent` of the history's runs were this search's own, before an interruption, and count against `budget`.
    Raises `Stopped`, and `NoTilingError` if no tiling is legal or every run failed.
    """
    started = time.monotonic()
    model = task.model()
    evidence = runner.setting(task).evidence
    on_device = evidence is not Evidence.SIMULATED
    doubt = task.error_band if on_device else 0.0
    shortlist = model.prune(
        *((doubt, _DEVICE_SHORTLIST) if on_device else (_SIMULATOR_MARGIN, _SIMULATOR_SHORTLIST))
    )
    baseline = model.baseline()
    known = [each for each in _verdicts(history) if model.refit(each.tiling) == each.tiling]

    sampler = PriorSampler(model, task.operator.tiling_names, shortlist, doubt, seed)
    sampler.add([baseline.tiling, *(each.tiling for each in known), *filter(None, map(model.refit, seeds))])
    study = optuna.create_study(sampler=sampler, direction="minimize")
    for each in known:
        state, value = _report(each)
        study.add_trial(
            optuna.create_trial(state=state, value=value, params=each.tiling, distributions=sampler.space)
        )

    runs = spent
    while True:
        # Only a run can show that the winner is no slower than the baseline. It follows the model's pick.
        owes_baseline = on_device and bool(known) and all(each.tiling != baseline.tiling for each in known)
        unfinished = owes_baseline or sampler.proposal(study) is not None
        if not unfinished or budget.is_spent(runs, time.monotonic() - started):
            break
        if should_stop and should_stop():
            raise Stopped
        if owes_baseline:
            study.enqueue_trial(baseline.tiling)
        trial = study.ask(sampler.space)
        measurement = runner.run(task, trial.params)
        runs += 1
        if record:
            record(measurement)
        known.append(measurement)
        state, value = _report(measurement)
        study.tell(trial, value, state)

    timed = [(each.time_us, each) for each in known if each.outcome is Outcome.OK and each.time_us]
    if not timed:
        raise NoTilingError(_all_failed(known))
    time_us, best = min(timed, key=lambda pair: pair[0])
    baseline_us = next((us for us, each in timed if each.tiling == baseline.tiling), None)
    return SearchResult(
        tiling=best.tiling,
        time_us=time_us,
        checked=best.checked,
        pipes_us=best.pipes_us,
        baseline=Pick(baseline.tiling, baseline_us or baseline.time_us),
        baseline_evidence=evidence if baseline_us else Evidence.SIMULATED,
        stages=shortlist.stages,
        runs=runs,
        cut_short=unfinished and budget != _NO_LIMITS,
    )


def _verdicts(history: Iterable[Measurement]) -> list[Measurement]:
    """One measurement per tiling: its failure if it ever failed, else its median time."""
    by_tiling: dict[frozenset[tuple[str, int]], list[Measurement]] = {}
    for each in history:
        if each.outcome is not Outcome.REJECTED:
            by_tiling.setdefault(frozenset(each.tiling.items()), []).append(each)
    verdicts = []
    for runs in by_tiling.values():
        if failures := [each for each in runs if each.outcome is not Outcome.OK]:
            verdicts.append(failures[0])
        else:
            time_us = median(each.time_us for each in runs if each.time_us is not None)
            verdicts.append(replace(runs[-1], time_us=time_us, checked=any(each.checked for each in runs)))
    return verdicts


def _report(measurement: Measurement) -> tuple[TrialState, float | None]:
    if measurement.outcome is Outcome.OK:
        return TrialState.COMPLETE, measurement.time_us
    return TrialState.FAIL, None


def _all_failed(failures: list[Measurement]) -> str:
    if not failures:
        return "no tiling was run: allow at least one trial"
    last = failures[-1]
    return (
        f"every tiling tried failed ({len(failures)}), the last as {last.outcome}: "
        f"{last.reason or 'no reason given'}; check the kernel, or allow more trials"
    )

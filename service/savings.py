"""Use case: a workload's problems, ranked by the time that tuning them could save.

A saving compares the model with the model, or a device with a device. The distance from a profile's time
down to a predicted one is mostly the model's error, which no tuning recovers.
"""

from functools import partial
from typing import NamedTuple

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.operator import Task
from tilewright.service.gains import beats_library
from tilewright.service.lookup import lookup
from tilewright.service.request import attempt
from tilewright.service.results import Failure, Result, Subject, subject
from tilewright.service.sources import Workload
from tilewright.service.workspace import Workspace


class Opportunity(Subject):
    """One problem of a workload. Savings are over all its calls, or per second if the table gives rates."""

    status: str
    calls: int
    calls_per_second: float | None
    measured_us: float | None
    """The mean time of one call in the profile."""
    current_us: float
    """`measured_us`, or else `library_us`."""
    current_evidence: Evidence
    library_us: float
    """The time that `best_us` is compared with: measured if that is, and else the model's."""
    library_evidence: Evidence
    best_us: float
    """The time of the stored best, or else of an estimate."""
    best_evidence: Evidence
    speedup: float
    """`library_us` over `best_us`."""
    error_band: float | None
    """That of `best_us`."""
    bound_us: float
    total_us: float
    saving_us: float
    """From `library_us` down to `best_us`, but no more than the same share of `current_us`, nor than
    `saving_limit_us`. It is 0 for a measured gain within the noise, and for a problem out of reach."""
    saving_limit_us: float
    """From `current_us` down to `bound_us`."""
    out_of_reach: bool
    """Whether a run has shown that the library ignores any tiling of this problem."""
    likely_out_of_reach: bool
    """Whether the model expects that, and no profile or run has shown which. Such problems rank last."""
    assumed: list[str]
    """Fields that the profile leaves open."""


class Ranking(NamedTuple):
    ranked: list[Opportunity]
    """The largest saving first, but those that are likely out of reach last."""
    failures: list[Failure]
    per_second: bool


class _Comparison(NamedTuple):
    library_us: float
    best_us: float
    best_evidence: Evidence
    is_beyond_noise: bool = True


def rank(workspace: Workspace, workload: Workload) -> Ranking:
    rates = [workload.load(item.task).calls_per_second for item in workload.wanted]
    per_second = bool(rates) and None not in rates
    ranked: list[Opportunity] = []

    def assess(task: Task) -> None:
        ranked.append(_opportunity(workspace, workload, per_second, task))

    failures = [failure for failure in map(partial(attempt, assess), workload.items) if failure]
    ranked.sort(key=lambda each: (each["likely_out_of_reach"], -each["saving_us"], -each["saving_limit_us"]))
    return Ranking(ranked, failures, per_second)


def _compare(task: Task, best: Result, profiled_us: float | None) -> _Comparison:
    model, evidence, library = task.model(), best["evidence"], best.get("library")
    best_us = best["time_us"] or 0.0  # With a cost model, every answer has a time.
    if library and library["evidence"] == Evidence.MEASURED:
        return _Comparison(library["time_us"], best_us, evidence, beats_library(library))
    if evidence == Evidence.MEASURED and profiled_us:
        return _Comparison(profiled_us, best_us, evidence)
    if best["error_band"] is None or best["stale"]:
        best_us, evidence = model.simulate(best["tiling"]).task_us, Evidence.SIMULATED
    return _Comparison(model.library_us(), best_us, evidence)


def _opportunity(workspace: Workspace, workload: Workload, per_second: bool, task: Task) -> Opportunity:
    load, bound_us = workload.load(task), task.model().bound_us()
    compared = _compare(task, lookup(workspace, task), load.measured_us)
    library_us, best_us, evidence, is_beyond_noise = compared
    library_evidence = evidence if evidence == Evidence.MEASURED else Evidence.ESTIMATED
    calls = (load.calls_per_second or 0.0) if per_second else load.calls
    current_us = load.measured_us or library_us
    out_of_reach = bool(workspace.store.device_runs.against_library(task).out_of_reach)
    is_known = out_of_reach or evidence == Evidence.MEASURED or task.key in workload.profiled
    limit_us = 0.0 if out_of_reach else max(0.0, current_us - bound_us)
    saving_us = is_beyond_noise * max(0.0, 1 - best_us / library_us) * min(library_us, current_us)
    return {
        "status": "ok",
        **subject(task),
        "calls": load.calls,
        "calls_per_second": load.calls_per_second,
        "measured_us": load.measured_us,
        "current_us": current_us,
        "current_evidence": Evidence.MEASURED if load.measured_us else library_evidence,
        "library_us": library_us,
        "library_evidence": library_evidence,
        "best_us": best_us,
        "best_evidence": evidence,
        "speedup": library_us / best_us,
        "error_band": None if evidence == Evidence.MEASURED else task.error_band,
        "bound_us": bound_us,
        "total_us": calls * current_us,
        "saving_us": calls * min(saving_us, limit_us),
        "saving_limit_us": calls * limit_us,
        "out_of_reach": out_of_reach,
        "likely_out_of_reach": not is_known and bool(task.problem.doubt_of_reach()),
        "assumed": workload.assumed.get(task.key, "").split(),
    }

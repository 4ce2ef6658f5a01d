"""Use case: a workload's problems, ranked by the time that tuning them could save."""

from functools import partial
from typing import NamedTuple

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.operator import Task
from tilewright.service.lookup import lookup
from tilewright.service.request import attempt
from tilewright.service.results import Failure, Subject, subject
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
    """`measured_us`, or else the model's time for the vendor's library."""
    current_evidence: Evidence
    best_us: float
    """The stored best's time, or else an estimate."""
    best_evidence: Evidence
    error_band: float | None
    """That of `best_us`."""
    bound_us: float
    total_us: float
    saving_us: float
    """From `current_us` down to `best_us`. A prediction, unless both are measured."""
    saving_limit_us: float
    """From `current_us` down to `bound_us`."""
    assumed: list[str]
    """Fields that the profile leaves open."""


class Ranking(NamedTuple):
    ranked: list[Opportunity]
    """The largest saving first."""
    failures: list[Failure]
    per_second: bool


def rank(workspace: Workspace, workload: Workload) -> Ranking:
    rates = [workload.load(item.task).calls_per_second for item in workload.wanted]
    per_second = bool(rates) and None not in rates
    ranked: list[Opportunity] = []

    def assess(task: Task) -> None:
        ranked.append(_opportunity(workspace, workload, per_second, task))

    failures = [failure for failure in map(partial(attempt, assess), workload.items) if failure]
    ranked.sort(key=lambda each: (-each["saving_us"], -each["saving_limit_us"]))
    return Ranking(ranked, failures, per_second)


def _opportunity(workspace: Workspace, workload: Workload, per_second: bool, task: Task) -> Opportunity:
    model = task.model()
    load, best = workload.load(task), lookup(workspace, task)
    best_us = best["time_us"] or 0.0  # With a cost model, every answer has a time.
    calls = (load.calls_per_second or 0.0) if per_second else load.calls
    current_us = load.measured_us or model.library_us()
    return {
        "status": "ok",
        **subject(task),
        "calls": load.calls,
        "calls_per_second": load.calls_per_second,
        "measured_us": load.measured_us,
        "current_us": current_us,
        "current_evidence": Evidence.MEASURED if load.measured_us else Evidence.ESTIMATED,
        "best_us": best_us,
        "best_evidence": best["evidence"],
        "error_band": best["error_band"],
        "bound_us": model.bound_us(),
        "total_us": calls * current_us,
        "saving_us": calls * max(0.0, current_us - best_us),
        "saving_limit_us": calls * max(0.0, current_us - model.bound_us()),
        "assumed": workload.assumed.get(task.key, "").split(),
    }

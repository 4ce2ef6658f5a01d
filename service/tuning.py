"""Use case: search a task's tilings, and store what was learnt."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple, replace
from datetime import datetime
from functools import partial
from typing import cast

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.lookup import as_answer
from tilewright.service.results import Result, result
from tilewright.service.workspace import Workspace
from tilewright.storage.best import EVIDENCE_RANK, Filters, Stored, best_of
from tilewright.storage.device_runs import claimed_runs, relatives, result_since
from tilewright.tuner.runners.base import Runner
from tilewright.tuner.search import DEFAULT_TRIALS, Budget, SearchResult, search
from tilewright.tuner.tally import Lesson

_LESSONS = 12
"""How many other tasks a device search learns from."""


def tune(
    workspace: Workspace,
    task: Task,
    runner: Runner,
    budget: Budget,
    *,
    seed: int = 0,
    label: str = "",
    retry_failed: bool = False,
    should_stop: Callable[[], bool] | None = None,
    resume_since: datetime | None = None,
    on_run: Callable[[Measurement], None] | None = None,
) -> Result:
    """Raises what `search` raises. The result is in the store when this returns.

    Device runs that led to no result yet are those of an interrupted search: they count against `budget`.
    A caller that may repeat a finished call passes `resume_since`, the database's time before its first
    try, and gets back a device result stored since then without any further run. `on_run` hears of each
    device run once it is stored.
    """
    store = workspace.store
    setting = _setting(task, runner, label)
    stored = store.results(task)
    run = partial(search, task, runner, budget, seed=seed, should_stop=should_stop)
    if setting.evidence == Evidence.SIMULATED:
        # Simulated runs are cheap and repeatable: one write for all, and no history to sway the seed.
        runs: list[Measurement] = []
        found = run(seeds=_seeds(task, stored), banned=store.suspect_tilings(task), record=runs.append)
        document = _document(task, setting, found, seed)
        store.add_result(task, setting, document, runs)
        return document
    if resume_since and (finished := result_since(store, task, setting, resume_since)):
        return cast(Result, json.loads(finished))
    history = store.measurements(task, setting)
    unclaimed = store.measurements(task, setting, own=True)[claimed_runs(store.database, task, setting) :]
    spent = _interrupted(unclaimed, budget)
    holder = best_of(stored, task.model_version, Filters(*astuple(setting)))

    def record(measurement: Measurement) -> None:
        store.add_measurement(task, setting, measurement)
        if on_run:
            on_run(measurement)

    found = run(
        history=_pardoned(history, getattr(runner, "timeout_s", 0)),
        holder=json.loads(holder.document)["tiling"] if holder else None,
        seeds=_seeds(task, [each for each in stored if each.setting != astuple(setting)]),
        lessons=_lessons(workspace, task, setting),
        banned=store.withdrawn_tilings(task),
        suspects=store.suspect_tilings(task, setting),
        retry_failed=retry_failed,
        record=record,
        spent=spent,
    )
    # Every run belongs to one result, so that the next search can tell which ones were interrupted.
    document = _document(task, setting, replace(found, runs=found.runs - spent + len(unclaimed)), seed)
    store.add_result(task, setting, document, supersedes=max((each.id for each in stored), default=0))
    return document


def finished_result(
    workspace: Workspace, task: Task, runner: Runner, trials: int | None, label: str
) -> str | None:
    """The result in the runner's own setting, in JSON, unless its search got less far than `trials` would."""
    filters = Filters(*astuple(_setting(task, runner, label)))
    if not (stored := workspace.store.best(task, filters, covering=True)):
        return None
    found = json.loads(stored.document).get("search")
    # A search leaves its last run unspent if no finalist needs it: a new tiling takes two to win.
    if found and found["cut_short"] and not 0 < (trials or 0) <= found["runs"] + (found["runs"] > 2):
        return None
    return as_answer(task, stored).text


def finished_part(
    workspace: Workspace, tasks: Iterable[Task], runner: Runner, trials: int | None, label: str
) -> dict[Task, Result]:
    """The results that a batch already has, if it stopped part of the way. A finished one is tuned anew."""
    results: dict[Task, str | None] = {}
    for task in tasks:
        # What cannot be tuned at all does not make a batch unfinished.
        with suppress(InputError, NoTilingError):
            task.model().baseline()
            results[task] = finished_result(workspace, task, runner, trials, label)
    if all(results.values()):
        return {}
    return {task: json.loads(text) for task, text in results.items() if text}


def _setting(task: Task, runner: Runner, label: str) -> Setting:
    setting = runner.setting(task)
    return replace(setting, identity=label or setting.identity)


def _seeds(task: Task, stored: list[Stored]) -> list[Tiling]:
    """The tilings that the present model might not find by itself, on the strongest evidence first."""
    foreign = (
        each for each in stored if each.evidence != Evidence.SIMULATED or each.is_stale(task.model_version)
    )
    ranked = sorted(foreign, key=lambda each: (EVIDENCE_RANK[each.evidence], each.id), reverse=True)
    return [json.loads(each.document)["tiling"] for each in ranked]


def _lessons(workspace: Workspace, task: Task, setting: Setting) -> list[Lesson]:
    store, lessons = workspace.store, []
    for each in relatives(store.database, task, setting, _LESSONS):
        # A chip's name may since have gone to hardware that lacks the task's dtype.
        with suppress(InputError):
            other = workspace.task(each)
            lessons.append(Lesson(other, store.measurements(other, setting)))
    return lessons


def _pardoned(history: list[Measurement], timeout_s: float) -> list[Measurement]:
    """Until some tiling finishes in time, a timeout may only mean that the limit was too short for any.

    Under a longer limit, such runs are not held against their tilings, which are the model's best.
    """
    early = _opening_failures(history)
    return [
        replace(each, outcome=Outcome.REJECTED) if each.timeout_s and each.timeout_s < timeout_s else each
        for each in history[:early]
    ] + history[early:]


def _opening_failures(runs: list[Measurement]) -> int:
    return next((i for i, each in enumerate(runs) if each.outcome is Outcome.OK), len(runs))


def _interrupted(unclaimed: list[Measurement], budget: Budget) -> int:
    """How many of the runs that led to no result are an interrupted search's.

    A whole budget of failures was a search that ended, with an error.
    """
    trials = budget.trials or DEFAULT_TRIALS
    return len(unclaimed) - _opening_failures(unclaimed) // trials * trials


def _document(task: Task, setting: Setting, found: SearchResult, seed: int) -> Result:
    comparable = found.baseline_evidence == setting.evidence
    document: Result = {
        **result(task, task.model(), Pick(found.tiling, found.time_us), setting.evidence),
        "checked": found.checked,
        "toolchain": setting.toolchain,
        "label": setting.identity,
        "cache": setting.cache,
        "pipes_us": found.pipes_us,
        "baseline": {
            "tiling": found.baseline.tiling,
            "time_us": found.baseline.time_us,
            "evidence": found.baseline_evidence,
            "requires": list(task.problem.requires(found.baseline.tiling)),
            "speedup": found.baseline.time_us / found.time_us if comparable else None,
        },
        "search": {"stages": found.stages, "runs": found.runs, "seed": seed, "cut_short": found.cut_short},
    }
    if found.held:
        document["held"] = found.held
    return document

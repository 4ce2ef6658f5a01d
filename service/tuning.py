"""Use case: search a task's tilings, and store what was learnt."""

import json
from collections.abc import Callable
from dataclasses import astuple, replace
from datetime import datetime
from functools import partial
from typing import cast

from analytical.evidence import Evidence, Measurement, Outcome, Setting
from analytical.model import Pick
from analytical.operator import Task
from service.results import Result, result
from service.workspace import Workspace
from storage.timings import result_since
from tuner.runners.base import Runner
from tuner.search import DEFAULT_TRIALS, Budget, SearchResult, search


def tune(
    workspace: Workspace,
    task: Task,
    runner: Runner,
    budget: Budget,
    *,
    seed: int = 0,
    label: str = "",
    should_stop: Callable[[], bool] | None = None,
    resume_since: datetime | None = None,
) -> Result:
    """Raises `NoTilingError` and `Stopped`. The result is in the store when this returns.

    Device runs that led to no result yet are those of an interrupted search: they count against `budget`.
    A caller that may repeat a finished call passes `resume_since`, the database's time before its first
    try, and gets back a device result stored since then without any further run.
    """
    store = workspace.store
    setting = runner.setting(task)
    setting = replace(setting, identity=label or setting.identity)
    if setting.evidence == Evidence.SIMULATED:
        # Simulated runs are cheap and repeatable: one write for all, and no history to sway the seed.
        runs: list[Measurement] = []
        found = search(task, runner, budget, seed=seed, record=runs.append, should_stop=should_stop)
        document = _document(task, setting, found, seed)
        store.add_result(task, setting, document, runs)
        return document
    if resume_since and (finished := result_since(store.database, task, setting, resume_since)):
        return cast(Result, json.loads(finished))
    stored = sorted(store.results(task), reverse=True)
    earlier = [(each.setting == astuple(setting), json.loads(each.document)) for each in stored]
    history = store.measurements(task, setting)
    unclaimed = history[sum(each["search"]["runs"] for ours, each in earlier if ours and "search" in each) :]
    spent = _interrupted(unclaimed, budget)
    found = search(
        task,
        runner,
        budget,
        seed=seed,
        history=history,
        seeds=[each["tiling"] for _, each in earlier],
        record=partial(store.add_measurement, task, setting),
        spent=spent,
        should_stop=should_stop,
    )
    # Every run belongs to one result, so that the next search can tell which ones were interrupted.
    document = _document(task, setting, replace(found, runs=found.runs - spent + len(unclaimed)), seed)
    store.add_result(task, setting, document, supersedes=stored[0].id if stored else 0)
    return document


def _interrupted(unclaimed: list[Measurement], budget: Budget) -> int:
    """How many of the runs that led to no result are an interrupted search's.

    A whole budget of failures was a search that ended, with an error.
    """
    trials = budget.trials or DEFAULT_TRIALS
    failures = next((i for i, each in enumerate(unclaimed) if each.outcome is Outcome.OK), len(unclaimed))
    return len(unclaimed) - failures // trials * trials


def _document(task: Task, setting: Setting, found: SearchResult, seed: int) -> Result:
    comparable = found.baseline_evidence == setting.evidence
    return {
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
            "speedup": found.baseline.time_us / found.time_us if comparable else None,
        },
        "search": {"stages": found.stages, "runs": found.runs, "seed": seed, "cut_short": found.cut_short},
    }

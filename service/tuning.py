"""Use case: search a task's tilings, and store what was learnt."""

import json
from dataclasses import replace
from functools import partial

from analytical.evidence import Evidence, Measurement, Setting
from analytical.model import Pick
from analytical.operator import Task
from service.results import Result, result
from service.workspace import Workspace
from tuner.runners.base import Runner
from tuner.search import Budget, SearchResult, search


def tune(
    workspace: Workspace, task: Task, runner: Runner, budget: Budget, *, seed: int = 0, label: str = ""
) -> Result:
    """Raises `NoTilingError`. The result is in the store when this returns."""
    store = workspace.store
    setting = runner.setting(task)
    setting = replace(setting, identity=label or setting.identity)
    if setting.evidence == Evidence.SIMULATED:
        # Simulated runs are cheap and repeatable: one write for all, and no history to sway the seed.
        runs: list[Measurement] = []
        found = search(task, runner, budget, seed=seed, record=runs.append)
        document = _document(task, setting, found, seed)
        store.add_result(task, setting, document, runs)
        return document
    earlier = sorted(store.results(task), reverse=True)
    found = search(
        task,
        runner,
        budget,
        seed=seed,
        history=store.measurements(task, setting),
        seeds=[json.loads(each.document)["tiling"] for each in earlier],
        record=partial(store.add_measurement, task, setting),
    )
    document = _document(task, setting, found, seed)
    store.add_result(task, setting, document, supersedes=earlier[0].id if earlier else 0)
    return document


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

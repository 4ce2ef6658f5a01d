"""Use case: where a tiling's time and buffers go, or the rules that it breaks."""

import json
from dataclasses import asdict, replace
from typing import Any

from analytical.errors import InputError
from analytical.evidence import Evidence
from analytical.model import Pick, Tiling
from analytical.operator import Task
from service.lookup import lookup, stored_json
from service.results import result, subject
from service.workspace import Workspace
from storage.ladder import ANY, Filters


def explain(workspace: Workspace, task: Task, filters: Filters = ANY) -> dict[str, Any]:
    """A `Result` with its `origin` and `explanation`, or status `illegal` with the `violations`.

    The tiling is the stored best; else the one that the pins spell out; else the estimate under the pins.
    Raises `NoTilingError`.
    """
    model = replace(task, pins=()).model()
    if stored := stored_json(workspace, task, filters):
        document = json.loads(stored)
    elif (tiling := _spelt_out(task)) is None:
        document = lookup(workspace, task, filters)
    elif broken := model.violations(tiling):
        return {
            "status": "illegal",
            "reason": "; ".join(each.message for each in broken),
            **subject(task),
            "tiling": tiling,
            "violations": [asdict(each) for each in broken],
        }
    else:
        pick = Pick(tiling, model.simulate(tiling).task_us)
        document = {**result(task, model, pick, Evidence.SIMULATED), "origin": "given"}
    return {**document, "explanation": asdict(model.explain(document["tiling"]))}


def _spelt_out(task: Task) -> Tiling | None:
    if not task.pins:
        return None
    try:
        return replace(task, pins=()).model().complete(dict(task.pins))
    except InputError:
        return None

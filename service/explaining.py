"""Use case: where a tiling's time and buffers go, or the rules that it breaks."""

import json
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Pick, Space, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.lookup import lookup, stored_json
from tilewright.service.results import Withheld, advice, result, subject, untimed_result
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Filters
from tilewright.storage.serving import refusal
from tilewright.tuner.exporters.entry import kind_text
from tilewright.tuner.exporters.trace import trace_events

MAX_TRACED = 100_000


class Trace(NamedTuple):
    text: str
    cut: bool
    """Whether it ends after `MAX_TRACED` instructions, before the kernel does."""


def explain(workspace: Workspace, task: Task, filters: Filters = ANY) -> dict[str, Any]:
    """Return a `Result` with its `explanation`, which may be None, or status `illegal` with `violations`.

    The tiling is the stored best; else the one that the pins spell out; else the estimate under the pins.
    A spelt-out tiling that may not be served is explained, and `withheld` says why. Raises `NoTilingError`.
    """
    unpinned = replace(task, pins=())
    space, cost, explainer = unpinned.space(), unpinned.cost(), unpinned.explainer()
    if stored := stored_json(workspace, task, filters):
        document = json.loads(stored)
    elif (tiling := _spelt_out(task, space)) is None:
        document = lookup(workspace, task, filters)
        if changes := advice(task):
            document["advice"] = changes
    elif broken := space.violations(tiling):
        return {
            "status": "illegal",
            "reason": "; ".join(each.message for each in broken),
            **subject(task),
            "tiling": tiling,
            "violations": [asdict(each) for each in broken],
        }
    else:
        pick = cost and Pick(tiling, cost.simulate(tiling).task_us)
        given = result(task, pick, Evidence.SIMULATED) if pick else untimed_result(task, tiling)
        document = {**given, "origin": "given"}
        marks = workspace.store.records.marks(task.problem_key)
        if why := refusal(marks.get(task.parameters.key(tiling), ()), filters):
            document["withheld"] = [Withheld(tiling=tiling, state=why.state, reason=why.reason)]
    return {**document, "explanation": explainer and asdict(explainer.explain(document["tiling"]))}


def trace(task: Task, tiling: Tiling) -> Trace:
    """Return the simulated timeline of the busiest core, as a file for Perfetto."""
    if (explainer := task.explainer()) is None:
        raise InputError(f"{task.operator.name} has no simulator, so there is no timeline to trace")
    spans = explainer.timeline(tiling, MAX_TRACED + 1)
    cut = len(spans) > MAX_TRACED
    part = f"first {MAX_TRACED:,} instructions of the " * cut
    title = f"Simulated: the {part}busiest core for {task.shape} {kind_text(task)}"
    return Trace(trace_events(spans[:MAX_TRACED], title), cut)


def _spelt_out(task: Task, unpinned: Space) -> Tiling | None:
    if not task.pins:
        return None
    import numpy as np

    pins = dict(task.pins)
    if task.cost() is None and not len(task.space().sample(1, np.random.default_rng(0))):
        # No estimate can have these pins, so show what they break in a tiling that is otherwise legal.
        others = unpinned.sample(1, np.random.default_rng(0))
        pins = (unpinned.baseline() or (task.parameters.tiling(others[0]) if len(others) else {})) | pins
    try:
        return unpinned.complete(pins)
    except InputError:
        return None

"""Holding still the tiling fields that a runner never passes to its kernel, and so cannot measure."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Known
from tilewright.tuner.sampling.base import random_rows

_MARGIN, _SAMPLE = 1.0, 2000
"""Which fields can vary is judged on so many tilings, up to twice as slow as the model's best."""


def hold_unseen_fields(
    task: Task, seen: Collection[str], known: Known, retry_failed: bool = False
) -> tuple[Task, Tiling]:
    """Return the task with every field outside `seen` pinned, and those pins that narrow its space.

    The values are those of earlier runs, so that a command line that failed cannot come back as another
    tiling. A first search takes the model's best or, with no cost model, the baseline's.
    """
    parameters, pins, space, cost = task.parameters, dict(task.pins), task.space(), task.cost()
    names = parameters.names
    if not (unseen := [name for name in names if name not in seen and name not in pins]):
        return task, {}
    rows = cost.prune(_MARGIN, _SAMPLE).rows if cost else random_rows(task, _SAMPLE, seed=0)
    retried = known.suspects if retry_failed else ()
    earlier = [*retried, known.incumbent, *(each.tiling for each in reversed(known.runs)), *known.seeds]
    fitted = [*map(space.refit, filter(None, earlier)), None if cost else space.baseline()]
    candidates = [*filter(None, fitted), *map(parameters.tiling, rows.tolist())]
    # With nothing to vary, this one tiling is the whole search, so it must be one that can win.
    avoided = (
        [*known.banned, *(() if retry_failed else known.suspects)] if set(names).isdisjoint(seen) else []
    )
    anchor = next((each for each in candidates if each not in avoided), candidates[0])
    columns = dict(zip(names, np.vstack([rows, space.neighbours(anchor)]).T, strict=True))
    leaders = [columns[name] for name in names if name in seen]
    held = {
        name: anchor[name]
        for name in unseen
        if np.ptp(columns[name]) and not any(_repeats(columns[name], each) for each in leaders)
    }
    steady = {name: anchor[name] for name in unseen if not np.ptp(columns[name])}
    return replace(task, pins=tuple(sorted((pins | steady | held).items()))), held


def _repeats(field: NDArray[np.int64], leader: NDArray[np.int64]) -> bool:
    """Whether a field only restates another, up to a cap, as a slab of one block does. It moves with it."""
    return np.array_equal(field, np.minimum(leader, field.max()))

"""DequantSwigluQuant's variants: a tile and a cut, on the operator's own cores or on a set number."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.operator import Task
from tilewright.analytical.swiglu import rules, vendor
from tilewright.analytical.swiglu.keys import tiling_key, workspace_bytes
from tilewright.analytical.swiglu.model import SwigluModel
from tilewright.analytical.swiglu.problem import Swiglu
from tilewright.analytical.variants import OPEN, Floats, Rows, Variants


class SwigluVariants(Variants):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.can_be_fragile = cast(Swiglu, task.problem).assumes_even_groups

    def of_tilings(self, task: Task, rows: Rows) -> Rows:
        """Return each tiling with its cores left open, and also with them: the operator's may be too many.

        Where the width varies, a tile that takes the operator's own columns leaves those open too.
        """
        pins, rows = dict(task.pins), rows.copy()
        if "cols" in self.varying and "UbFactorDimy" not in pins:
            usual = [vendor.default_cols(cast(Swiglu, task.problem), each) for each in rows[:, 1].tolist()]
            rows[rows[:, 2] == usual, 2] = OPEN
        if "cores" in pins:
            return rows
        opened = rows.copy()
        opened[:, 0] = OPEN
        return np.vstack([opened, rows])

    def tilings(self, shapes: Rows, variants: Rows) -> Rows:
        return np.array([_whole(task, [row])[0] for task, row in self._each_shape(shapes, variants.tolist())])

    def times_us(self, shapes: Rows, variants: Rows, margin: float = np.inf) -> Floats:
        times_us = np.full(variants.shape[:2], np.inf)
        for task, rows, found in self._each_shape(shapes, variants, times_us):
            tiles, problem = _whole(task, rows.tolist()), cast(Swiglu, task.problem)
            legal = np.array([next(rules.violations(problem, each), None) is None for each in tiles])
            if legal.any():
                found[legal] = task.model().simulate_rows(np.array(tiles)[legal])
        return times_us

    def settings(self, shapes: Rows, tilings: Rows) -> dict[str, Rows]:
        """Return each shape's workspace and, if the width varies, its key: one variant can have several."""
        rules_of = {"tilingKey": tiling_key} if "cols" in self.varying else {}
        if cast(Swiglu, self.task.problem).is_dynamic:
            rules_of["workspaceBytes"] = workspace_bytes
        pairs = [(task.problem, rules.Tile(*row)) for task, row in self._each_shape(shapes, tilings.tolist())]
        return {name: np.array([rule(*each) for each in pairs]) for name, rule in rules_of.items()}

    def are_robust(self, shapes: Rows, tilings: Rows) -> NDArray[np.bool_]:
        starts = np.flatnonzero(np.append(True, (shapes[1:] != shapes[:-1]).any(axis=1)))
        pairs = zip(shapes[starts], np.split(tilings, starts[1:]), strict=True)
        models = ((cast(SwigluModel, self.task_at(sizes).space()), rows) for sizes, rows in pairs)
        return np.concatenate([model.bears_skew(rows) for model, rows in models])


def _whole(task: Task, variants: list[list[int]]) -> list[rules.Tile]:
    problem = cast(Swiglu, task.problem)
    return [
        rules.Tile(
            vendor.default_cores(problem, rows, cut) if cores == OPEN else cores,
            rows,
            vendor.default_cols(problem, rows) if cols == OPEN else cols,
            cut,
        )
        for cores, rows, cols, cut in variants
    ]

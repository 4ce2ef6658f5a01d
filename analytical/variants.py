"""Variants: the part of a tiling that is fixed at compile time, and what it gives at many shapes.

A variant is a row of codes in which the fields that are worked out for each shape are `OPEN`. Its tiling at
a shape is what `Space.complete` makes of the other fields, so `predict` shows what a dispatch table runs.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.model import Cost, Tiling
from tilewright.analytical.operator import Task

Rows = NDArray[np.int64]
Floats = NDArray[np.float64]

OPEN = np.iinfo(np.int64).min
"""The code of a field that a variant leaves to be worked out for the exact shape."""
_TASKS_KEPT = 1 << 14
GOOD_MARGIN, GOOD_KEPT = 0.015, 6
"""How slow, and how many, the tilings of a thorough search may be that become candidates."""


class Variants:
    """The variants of one kind of task, whatever its shape. `shapes` always has one row of sizes for each.

    This class takes every field as fixed at compile time, and asks each shape's own space. An operator
    whose tilings depend on the shape, or that can be quicker, gives a subclass in `Operator.make_variants`.
    """

    compiled_settings: tuple[str, ...] = ()
    """Those of `settings` that are compiled in. A variant has the greatest value that any shape needs."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.can_be_fragile = False
        """Whether `are_robust` can find fault with any tiling."""
        self.varying: tuple[str, ...] = ()
        """The sizes that differ among the shapes."""
        self.grain = 1
        """The best tilings tend to stay while the first size rounds up to the same multiple of this."""
        self._task_at = lru_cache(maxsize=_TASKS_KEPT)(self._make_task)

    def task_at(self, sizes: Any) -> Task:
        """Return the task with these sizes. Raises `InputError` if no such problem exists."""
        return self._task_at(tuple(map(int, sizes)))

    def _make_task(self, sizes: tuple[int, ...]) -> Task:
        task, operator = self.task, self.task.operator
        given = {each.name: task.problem.value(each.name) for each in operator.setting_fields}
        given = {name: value for name, value in given.items() if value is not None}
        try:
            given |= dict(zip(operator.shape_fields, sizes, strict=True))
            problem = operator.make_problem(task.problem.chip, given)
        except InputError as error:
            raise InputError(
                f"at {'x'.join(map(str, sizes))}, {error}. A range may have a step, as in 64..8192:64"
            ) from None
        return Task(operator, problem, task.pins, task.allow)

    def fixed_fields(self, variant: Rows) -> Tiling:
        """Return the values of the fields that a variant fixes."""
        pairs = zip(self.task.parameters.fields, variant.tolist(), strict=True)
        return {field.name: field.decode(code) for field, code in pairs if code != OPEN}

    def open_fields(self, variants: Rows) -> Rows:
        """Return the places of the fields that any of these variants leaves to be worked out."""
        return np.flatnonzero((variants == OPEN).any(axis=0))

    def good_tilings(self, task: Task, thorough: bool) -> Rows:
        """Return the best tiling of a task with a cost model and, if `thorough`, its close rivals."""
        cost = cast(Cost, task.cost())
        if thorough:
            return cost.prune(GOOD_MARGIN, GOOD_KEPT).rows
        return np.array([task.parameters.row(cost.estimate().tiling)])

    def of_tilings(self, task: Task, rows: Rows) -> Rows:
        """Return the variants that some tilings of one task belong to, in any number and order."""
        return rows

    def tilings(self, shapes: Rows, variants: Rows) -> Rows:
        """Return the whole tiling of each variant at the shape in the same row."""
        return variants

    def times_us(self, shapes: Rows, variants: Rows, margin: float = np.inf) -> Floats:
        """Return the simulated times of `variants[i]`, which holds several rows, at `shapes[i]`.

        The time is infinite where a variant is illegal, and otherwise 1 if the task has no cost model.
        A time that is more than `margin` above the shape's least may be rough.
        """
        times_us = np.full(variants.shape[:2], np.inf)
        for task, rows, found in self._each_shape(shapes, variants, times_us):
            if (legal := task.space().legal(rows)).any():
                found[legal] = cost.simulate_rows(rows[legal]) if (cost := task.cost()) else 1.0
        return times_us

    def settings(self, shapes: Rows, tilings: Rows) -> dict[str, Rows]:
        """Return what else the model assumes of the kernel that runs each whole tiling at its shape."""
        return {}

    def are_robust(self, shapes: Rows, tilings: Rows) -> NDArray[np.bool_]:
        """Return which legal tilings stand up to skewed groups, each at the shape in the same row."""
        return np.ones(len(tilings), bool)

    def estimates(self, shapes: Rows, fallbacks: Rows) -> Rows:
        """Return the tiling that a lookup would estimate at each shape, or its fallback if there is none."""
        shortcut, rows = cast(Cost, self.task.cost()).shortcut(), fallbacks.copy()
        for row, sizes in zip(rows, shapes.tolist(), strict=True):
            if found := shortcut and shortcut(*sizes):
                row[:] = found[0]
                continue
            with suppress(NoTilingError):
                row[:] = self.task.parameters.row(cast(Cost, self.task_at(sizes).cost()).estimate().tiling)
        return rows

    def _each_shape(self, shapes: Rows, *others: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
        return zip(map(self.task_at, shapes.tolist()), *others, strict=True)


def variants_of(task: Task, varying: tuple[str, ...] = ()) -> Variants:
    """Return the variants of a task's kind. Raises `InputError` for a kernel that cannot have any."""
    variants = (task.operator.make_variants or Variants)(task)
    variants.varying = varying
    return variants

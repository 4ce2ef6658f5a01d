"""Where a search gets its candidates: from a kernel's model if it has one, and else from its space alone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Point
from tilewright.tuner.sampling.base import random_rows
from tilewright.tuner.sampling.features import Rows
from tilewright.tuner.sampling.model_features import perturbed_models

_FIRST_DRAWN, _FRESH = 2000, 64
_MARGIN, _SHORTLIST = 1.0, 5000
"""A model's shortlist holds tilings that it takes to be up to twice as slow as its best."""
_ASKED_CHIPS, _HEAD, _PER_VALUE, _VALUES_PER_FIELD = 8, 120, 3, 9


def as_points(rows: Rows) -> list[Point]:
    return list(map(tuple, rows.tolist()))


class SpaceCandidates:
    """Random legal tilings. Raises `NoTilingError` if there is none."""

    def __init__(self, task: Task, seed: int) -> None:
        self._space, self._rng = task.space(), np.random.default_rng([abs(seed), *map(abs, task.sizes)])
        self.rows = self._stock = random_rows(task, _FIRST_DRAWN, int(self._rng.integers(1 << 32)))
        self.stages = {"drawn at random": len(self.rows)}
        self._dealt = 0

    def first(self) -> list[Point]:
        return as_points(self.rows)

    def fresh(self) -> list[Point]:
        """Return a few more on each call, so that a search can leave the part of the space that it is in."""
        if self._dealt >= len(self._stock):
            self._stock, self._dealt = self._space.sample(_FIRST_DRAWN, self._rng), 0
        self._dealt += _FRESH
        return as_points(self._stock[self._dealt - _FRESH : self._dealt])

    def adopt(self, points: Sequence[Point]) -> list[Point]:
        """Return those of other problems' tilings that are legal for this one."""
        rows = np.array(points, np.int64).reshape(-1, self.rows.shape[1])
        return as_points(rows[self._space.legal(rows)])


class ModelCandidates:
    """Legal tilings that would be good if the model were wrong in some way. Raises `NoTilingError`."""

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed, self._model = task, seed, task.model()
        self.shortlist = self._model.prune(_MARGIN, _SHORTLIST)
        self.rows, self.stages = self.shortlist.rows, self.shortlist.stages
        self._adopted: dict[Point, Point | None] = {}

    def first(self) -> list[Point]:
        """Return the model's own picks, fastest first, and then more varied ones."""
        task = self._task
        perturbed = perturbed_models(task, task.problem.chip, self._seed)[:_ASKED_CHIPS]
        picks = (task.parameters.row(each.estimate().tiling) for each in perturbed)
        return [*as_points(_spread(self.rows)), *picks, *_best_per_value(task, self.rows)]

    def fresh(self) -> list[Point]:
        return []

    def adopt(self, points: Sequence[Point]) -> list[Point]:
        """Return the nearest legal tilings to those of other problems."""
        parameters = self._task.parameters
        for point in set(points).difference(self._adopted):
            tiling = self._model.refit(parameters.tiling(point))
            self._adopted[point] = parameters.row(tiling) if tiling else None
        return list(filter(None, map(self._adopted.get, points)))


def _spread(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The head of the shortlist is near copies of one tiling, so add the first few with each value."""
    keep = np.arange(len(rows)) < _HEAD
    for column in rows.T:
        for value in np.unique(column):
            keep[np.flatnonzero(column == value)[:_PER_VALUE]] = True
    return rows[keep]


def _best_per_value(task: Task, rows: NDArray[np.int64]) -> Iterator[Point]:
    """Yield the model's picks with one field held at a value that the device may like better."""
    model, names = task.model(), task.parameters.names
    best = dict(zip(names, rows[0].tolist(), strict=True))
    for name, column in zip(names, rows.T, strict=True):
        for value in _values_to_hold(column):
            held = replace(task, pins=(*task.pins, (name, value))).model()
            # Proving that no tiling has a value takes ten times as long as finding the best that has it.
            with suppress(NoTilingError):
                if held.refit(best) and (legal := model.refit(held.estimate().tiling)):
                    yield tuple(legal.values())


def _values_to_hold(column: NDArray[np.int64]) -> list[int]:
    """Return round values around those in the shortlist, the nearest to the best tiling's first."""
    low, high, best = int(column.min()), int(column.max()), int(column[0])
    if low == high:
        return []
    if high <= 2:
        return sorted({low, high} - {best})
    round_values = {odd << shift for odd in (1, 3, 5, 7) for shift in range(high.bit_length() + 1)}
    unit = int(np.gcd.reduce(column))
    near = [each for each in round_values - {best} if low / 2 <= each <= 2 * high and each % unit == 0]
    return sorted(near, key=lambda each: (abs(np.log2(each / max(1, best))) + each.bit_count() / 2, each))[
        :_VALUES_PER_FIELD
    ]

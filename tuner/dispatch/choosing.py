"""Choosing a few columns of a matrix of losses, whose rows are shapes and whose columns are variants."""

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.variants import Floats
from tilewright.tuner.dispatch.shapes import Places

UNSERVED = 1e9
"""The loss that stands for a variant that may not run at a shape."""

_WORST_WEIGHT = 0.06
"""How much the worst losses count beside the mean."""
_LEAST_GAIN = 2e-5
"""A variant that gains less than this is not worth its compile time."""
_SWITCH_LOSS = 0.001
"""A range is kept going while its variant loses no more than this to the table's best for the shape."""


def choose(losses: Floats, weights: Floats, concern: Floats, most: int) -> list[list[int]]:
    """Return the best columns found for one variant, for two and so on, until more would gain nothing.

    `concern` says from 0 to 1 how much a shape's loss counts as the worst. Each choice adds the best column
    to the one before, and then swaps columns for as long as that gains. The mean loss never rises.
    """
    columns = np.ascontiguousarray(np.minimum(losses, UNSERVED).T)

    def best_addition(kept: list[int]) -> tuple[int, float]:
        served = np.minimum(columns, columns[kept].min(axis=0, initial=UNSERVED))
        feared, means = served * concern, served @ weights
        # The maximum alone would see no gain in helping one of two equally bad shapes.
        costs = means + _WORST_WEIGHT * (feared.max(axis=1) + _norm(feared))
        costs[means > last_mean * (1 + 1e-9)] = np.inf
        return int(costs.argmin()), float(costs.min())

    choices: list[list[int]] = []
    chosen, cost, last_mean = list[int](), np.inf, np.inf
    while len(chosen) < most:
        column, lower = best_addition(chosen)
        chosen, settled = [*chosen, column], 1
        while settled < len(chosen):
            column, swapped = best_addition(chosen[1:])
            gains = swapped < lower * (1 - 1e-9)
            chosen = [*chosen[1:], column if gains else chosen[0]]
            lower, settled = (swapped, 1) if gains else (lower, settled + 1)
        if lower > cost - _LEAST_GAIN:
            break
        choices.append(chosen)
        cost, last_mean = lower, float(columns[chosen].min(axis=0) @ weights)
    return choices


def _norm(losses: Floats) -> Floats:
    """Return each row's 4-norm, scaled as a mean: it follows the row's few greatest values."""
    squares = losses * losses
    return np.asarray((np.einsum("ij,ij->i", squares, squares) / losses.shape[1]) ** 0.25)


def assign(losses: Floats) -> Places:
    """Return a column for each shape, in long runs of one column. Every shape needs a finite loss."""
    count = len(losses)
    unfit = losses > losses.min(axis=1, keepdims=True) + _SWITCH_LOSS
    stops = np.where(unfit, np.arange(count, dtype=np.int32)[:, None], np.int32(count))
    ends: NDArray[np.int32] = np.minimum.accumulate(stops[::-1])[::-1]
    assigned, start = np.empty(count, np.intp), 0
    while start < count:
        end = int(ends[start].max())
        longest = np.flatnonzero(ends[start] == end)
        assigned[start:end] = longest[losses[start:end, longest].sum(axis=0).argmin()]
        start = end
    return assigned

"""Choosing a few columns of a matrix of losses, whose rows are shapes and whose columns are variants."""

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.variants import Floats
from tilewright.tuner.dispatch.shapes import Places

UNSERVED = 1e9
"""The loss that stands for a variant that may not run at a shape."""

_LEAST_GAIN = 2e-5
"""A variant that gains less than this is not worth its compile time."""
_SWITCH_LOSS = 0.001
"""A range is kept going while its variant loses no more than this to the table's best for the shape."""
_SHAKES = 192
"""How many columns are shaken out of a choice in all, in search of a better one than swaps can reach."""
_FAIR_MEAN, _EXCESS_WEIGHT = 0.005, 3.0
"""The part of a mean loss that lies above the first counts so many times more."""
_FAIR_WORST = 0.02
"""To lower a worst loss above this, the last column may raise the mean as far as `_FAIR_MEAN`."""


class Choice:
    """Sets of columns, each of which costs its weighted mean loss plus its worst loss.

    `concern` is the factor with which each shape's loss counts as the worst.
    """

    def __init__(self, losses: Floats, weights: Floats, concern: Floats) -> None:
        self._columns = np.ascontiguousarray(np.minimum(losses, UNSERVED).T)
        self._weights, self._concern = weights, concern

    def best(self, most: int, hint: list[int] | None = None) -> list[list[int]]:
        """Return the best choices found of one column, of two and so on. `hint` is a good one of `most`.

        Single swaps stall where two shapes are equally bad. So in the largest choice, the worst shape gets a
        column that serves it better in the place of a random one, and swaps then mend the rest.
        """
        choices, rng = self.extended([], most), np.random.default_rng(0)
        if len(choices) < 2 or hint is None:
            return choices
        best, cap = choices[-1], self._mean(choices[-2])
        if (self._served(best) * self._concern).max() > _FAIR_WORST:
            cap = max(cap, _FAIR_MEAN)
        starts = [best, hint] if len(hint) == len(best) else [best]
        best = min((self._improved(each, cap) for each in starts), key=lambda each: self._cost(each, cap))
        for _ in range(_SHAKES // len(best)):
            served = self._served(best)
            worst = int((served * self._concern).argmax())
            if not len(better := np.flatnonzero(self._columns[:, worst] < served[worst])):
                break
            kept = [*rng.permutation(best)[2:].tolist(), int(rng.choice(better))]
            shaken = self._improved([self._best_addition(kept, np.inf)[0], *kept], cap)
            best = min(best, shaken, key=lambda each: self._cost(each, cap))
        return self.extended([*choices[:-1], best], most)

    def extended(self, choices: list[list[int]], most: int) -> list[list[int]]:
        """Return the choices with ever larger ones added, until one more column would gain nothing.

        Each adds the best column to the one before, and then swaps columns. The mean loss never rises.
        """
        while len(last := choices[-1] if choices else []) < most:
            cap = self._mean(last) if last else np.inf
            chosen = self._improved([*last, self._best_addition(last, cap)[0]], cap)
            if last and self._cost(chosen, cap) > self._cost(last, cap) - _LEAST_GAIN:
                break
            choices = [*choices, chosen]
        return choices

    def _improved(self, chosen: list[int], cap: float) -> list[int]:
        """Swap columns for as long as that gains, with a mean loss of at most `cap`."""
        cost, settled = self._cost(chosen, cap), 0
        while settled < len(chosen):
            column, swapped = self._best_addition(chosen[1:], cap)
            gains = swapped < cost * (1 - 1e-9)
            chosen = [*chosen[1:], column if gains else chosen[0]]
            cost, settled = (swapped, 1) if gains else (cost, settled + 1)
        return chosen

    def _served(self, chosen: list[int]) -> Floats:
        return np.asarray(self._columns[chosen].min(axis=0, initial=UNSERVED))

    def _mean(self, chosen: list[int]) -> float:
        return float(self._served(chosen) @ self._weights)

    def _cost(self, chosen: list[int], cap: float) -> float:
        return float(self._costs(self._served(chosen)[None], cap)[0])

    def _best_addition(self, kept: list[int], cap: float) -> tuple[int, float]:
        costs = self._costs(np.minimum(self._columns, self._served(kept)), cap)
        return int(costs.argmin()), float(costs.min())

    def _costs(self, served: Floats, cap: float) -> Floats:
        """Return the cost of each row of losses, which is overwritten. A mean above `cap` costs infinity."""
        means = served @ self._weights
        served *= self._concern
        worst = served.max(axis=1)
        # The maximum alone would see no gain in helping one of two equally bad shapes, so a 4-norm joins it.
        served *= served
        norms = (np.einsum("ij,ij->i", served, served) / served.shape[1]) ** 0.25
        costs = means + _EXCESS_WEIGHT * np.maximum(0.0, means - _FAIR_MEAN) + worst + 0.1 * norms
        return np.where(means > cap * (1 + 1e-9), np.inf, costs)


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

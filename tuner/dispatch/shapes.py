"""The shapes that a dispatch table serves: as ranges, as a sorted list, and as ranges again."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError
from tilewright.analytical.variants import Floats, Rows

MAX_SHAPES = 1 << 18
"""The most shapes in one table. Each of them is checked against the kernel's rules."""

Box = tuple[range, ...]
"""The values of each size. It holds every combination of them."""
Places = NDArray[np.intp]

_CELLS = 1 << 21


def count_shapes(boxes: Iterable[Box]) -> int:
    return sum(math.prod(map(len, box)) for box in boxes)


class Shapes:
    """The distinct shapes of some boxes, in lines along the size that has the most values."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        if (count := count_shapes(boxes)) > MAX_SHAPES:
            raise InputError(
                f"the ranges hold {count:,} shapes, and a table is proved legal for at most {MAX_SHAPES:,}. "
                "Narrow them, split them into several tables, or give a step, as in 16..65536:16"
            )
        grids = (np.stack(np.meshgrid(*map(np.array, box), indexing="ij"), axis=-1) for box in boxes)
        sizes = np.concatenate([each.reshape(-1, len(boxes[0])) for each in grids]).astype(np.int64)
        values = [len(np.unique(column)) for column in sizes.T]
        self.along = int(np.argmax(values))
        self.varying = [axis for axis, each in enumerate(values) if each > 1] or [self.along]
        """The axes on which the shapes differ."""
        sizes = sizes[np.lexsort([sizes[:, self.along], *np.delete(sizes, self.along, axis=1).T[::-1]])]
        self.sizes: Rows = sizes[np.append(True, (sizes[1:] != sizes[:-1]).any(axis=1))]
        steps = [[each.step for each in ranges if len(each) > 1] for ranges in zip(*boxes, strict=True)]
        self.steps = np.array([min(each, default=1) for each in steps])

    def __len__(self) -> int:
        return len(self.sizes)

    def places(self, wanted: Iterable[tuple[int, ...]]) -> dict[tuple[int, ...], int]:
        """Return the place of each wanted shape that is among these."""
        if not (chosen := set(wanted)):
            return {}
        every = enumerate(map(tuple, self.sizes.tolist()))
        return {sizes: place for place, sizes in every if sizes in chosen}

    def weights(self, calls: Mapping[tuple[int, ...], float]) -> Floats | None:
        """Return each shape's share of the calls, or None if none of these shapes is called."""
        weights = np.zeros(len(self))
        for sizes, place in self.places(calls).items():
            weights[place] = calls[sizes]
        return weights / weights.sum() if weights.any() else None

    def spread(self, count: int, weights: Floats) -> Places:
        """Return the places of about `count` shapes: some by weight, and some evenly over the octaves.

        Each is drawn at random from its stretch, so that round sizes are no more common than in the ranges.
        """
        if len(self) <= count:
            return np.arange(len(self))
        line = self.sizes[:, self.along]
        octaves = 1 / (line + 2.0 * self.steps[self.along])
        rng, picks = np.random.default_rng(0), [np.array([0, len(self) - 1])]
        for density, draws in ((weights, 2 * count // 3), (octaves, count // 3)):
            shares = (np.arange(draws) + rng.random(draws)) / draws
            picks.append(np.searchsorted(np.cumsum(density), shares * density.sum()))
        return np.unique(np.minimum(np.concatenate(picks), len(self) - 1))

    def merged(self, values: Rows, lines_only: bool = False) -> tuple[Rows, Rows, Rows]:
        """Join neighbouring shapes with equal rows of `values`. Return the boxes' two corners and values."""
        low, high = self.sizes, self.sizes
        others = [] if lines_only else [axis for axis in self.varying if axis != self.along]
        for axis in (self.along, *others):
            rest = np.hstack([np.delete(low, axis, axis=1), np.delete(high, axis, axis=1)])
            order = np.lexsort([low[:, axis], *rest.T[::-1]])
            low, high, values, rest = low[order], high[order], values[order], rest[order]
            same = (rest[1:] == rest[:-1]).all(axis=1) & (values[1:] == values[:-1]).all(axis=1)
            joins = same & (low[1:, axis] == high[:-1, axis] + self.steps[axis])
            first, last = np.append(True, ~joins), np.append(~joins, True)
            low, high, values = low[first], high[last], values[first]
        return low, high, values


def distances(sizes: Rows, others: Rows) -> NDArray[Any]:
    """Return how many octaves each shape lies from each of the others, over all sizes together."""
    ours, theirs = np.log2(sizes, dtype=np.float32), np.log2(others, dtype=np.float32)
    found = np.zeros((len(sizes), len(others)), np.float32)
    for axis in np.flatnonzero(np.ptp(np.vstack([sizes, others]), axis=0)):
        found += np.abs(ours[:, axis, None] - theirs[:, axis])
    return found


def nearest(sizes: Rows, others: Rows) -> Places:
    """Return, for each shape, the place of the nearest of the others."""
    step = max(1, _CELLS // len(others))
    parts = (distances(sizes[start : start + step], others) for start in range(0, len(sizes), step))
    return np.concatenate([each.argmin(axis=1) for each in parts])

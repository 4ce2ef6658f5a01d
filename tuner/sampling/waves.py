"""Finds how a kernel's tiles are dealt to cores in waves, from its run times alone.

A kernel cuts a shape into tiles, and a chip runs so many at once. A last wave that is nearly empty costs as
much as a full one, so time jumps where no smooth model expects it to. Neither the way of cutting nor the
number of cores is declared: every likely pair is tried against what the Gaussian process cannot explain.
"""

from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.tuner.sampling.features import Floats, Rows, Singles

_WIDTHS = np.r_[8:162:2, 164:321:4].astype(np.float32)
"""How many tiles a chip may run at once."""
_USUAL_WIDTHS = np.isin(_WIDTHS, (20, 24, 32, 40, 48, 56, 64, 80, 108, 128, 132, 148, 304))
"""The core counts of common NPUs and GPUs."""
_USUAL = 2.0
"""The log odds in favour of such a count, and of sizes being cut in the order of the parameters."""
_MOST_GRIDS, _MOST_CUTS, _KEPT = 200, 2, 3
_SLOPE, _SLOPE_DOUBT = 0.4, 0.25
"""The share of the idle time that is expected to show in a log time, and its standard deviation."""
_LEAST_EVIDENCE = 6.0
"""The log likelihood ratio below which the best of so many guesses is taken for chance."""


class Waves(NamedTuple):
    """A few guesses, each with its probability."""

    grids: NDArray[np.intp]
    """For each size: 0 if it plays no part, 1 if it counts whole, or 2 plus the parameter that cuts it."""
    widths: Singles
    chances: Singles

    def idleness(self, sizes: Rows, rows: Rows) -> Singles:
        """Return the log of the cores' time over their busy time. `sizes` has one row, or one each."""
        return np.asarray(_idleness(_tiles(self.grids, sizes, rows), self.widths) @ self.chances)


def possible_grids(sizes: int, extents: list[int]) -> NDArray[np.intp]:
    """Return the ways in which one or two of the parameters `extents` may cut a shape into tiles."""
    # Sizes past the fourth would make the product too long to go through, and play no part.
    choices = [(0, 1, *(2 + each for each in extents))] * min(sizes, 4) + [(0,)] * (sizes - 4)
    cuts = ((grid, [each for each in grid if each > 1]) for grid in product(*choices))
    grids = (grid for grid, cut in cuts if 0 < len(set(cut)) == len(cut) <= _MOST_CUTS)
    found = list(islice(grids, _MOST_GRIDS))
    return np.array(found, np.intp).reshape(len(found), sizes)


def find_waves(
    grids: NDArray[np.intp], sizes: Rows, rows: Rows, pull: Floats, unmix: Singles
) -> Waves | None:
    """Return the guesses that best explain what a process without waves has observed, if any does."""
    tiles = _tiles(grids, sizes, rows)
    plausible = np.flatnonzero(((tiles > _WIDTHS[0]) & (tiles < 4 * _WIDTHS[-1])).mean(axis=0) > 0.25)
    if not len(plausible):
        return None
    grid, width = np.divmod(np.arange(len(plausible) * len(_WIDTHS)), len(_WIDTHS))
    idleness = _idleness(tiles[:, plausible, None], _WIDTHS).reshape(len(rows), -1)
    fits, precision = (
        pull.astype(np.float32) @ idleness,
        np.square(unmix @ idleness).sum(axis=0) + _SLOPE_DOUBT**-2,
    )
    evidence = (fits.astype(float) + _SLOPE / _SLOPE_DOUBT**2) ** 2 / precision - (_SLOPE / _SLOPE_DOUBT) ** 2
    evidence = (evidence - np.log(precision * _SLOPE_DOUBT**2)) / 2
    cuts = grids[plausible[grid]]
    in_order = ((cuts < 2) | (cuts == np.maximum.accumulate(cuts, axis=1))).all(axis=1)
    evidence += _USUAL * (in_order.astype(float) + _USUAL_WIDTHS[width] - 1)
    kept = np.argsort(-evidence, kind="stable")[:_KEPT]
    if evidence[kept[0]] < _LEAST_EVIDENCE:
        return None
    chances = np.exp(evidence[kept] - evidence[kept[0]])
    return Waves(
        grids[plausible[grid[kept]]], _WIDTHS[width[kept]], (chances / chances.sum()).astype(np.float32)
    )


def _tiles(grids: NDArray[np.intp], sizes: Rows, rows: Rows) -> Singles:
    """Return the number of tiles of each tiling, under each grid."""
    divisors = np.column_stack([np.full(len(rows), np.inf), np.ones(len(rows)), np.maximum(rows, 1)])
    return np.asarray(np.maximum(np.ceil(sizes[:, None] / divisors[:, grids]), 1).prod(axis=2), np.float32)


def _idleness(tiles: Singles, widths: Singles) -> Singles:
    waves = tiles / widths
    return np.asarray(np.log(np.ceil(waves) / waves))

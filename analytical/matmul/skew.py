"""The skewed routings that a grouped matmul's tiling has to stand up to, if the real groups are unknown.

For even groups, a block as low as one expert's share is enough. Under skew such a block reads a hot expert's
weights many times over.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit
from tilewright.analytical.matmul.records import GROUP_KINDS, WORKLOAD, Workload, add_groups, clear_groups

MOST_SKEW_LOSS = 0.05
"""How much slower than the baseline a tiling may be on skewed groups."""
SKEWS = 2
"""In the first, the nth group's rows go as 1/n. In the second, one group has them all."""


@jit
def _harmonic(count: int) -> float:
    """Return about the sum of 1/n up to `count`."""
    return math.log(count + 0.5) + np.euler_gamma


@jit
def _set_falling(w: Workload) -> None:
    """Share the rows in proportion to 1/n. Later groups count as one size, ever more at a time."""
    groups, first, given = w.batch, 0, 0
    rows_per_share = w.matrix_m / _harmonic(groups)
    clear_groups(w)
    while first < groups:
        last = groups if w.group_kinds == GROUP_KINDS - 1 else min(groups, first + max(1, first // 2))
        rows = int(rows_per_share * _harmonic(last) + 0.5) - given
        count = min(rows, last - first)
        if count:
            add_groups(w, count, ceil_div(rows, count))
        first = last
        given += rows


@jit
def set_skews(w: Workload, skews: NDArray[Any]) -> None:
    """Fill `skews` with the skewed workloads of one that has even groups."""
    skews[0] = skews[1] = w
    _set_falling(skews[0])
    clear_groups(skews[1])
    add_groups(skews[1], 1, w.matrix_m)


@entry
def skews_of(like: NDArray[Any]) -> NDArray[Any]:
    """Return the skewed workloads of the one in this array."""
    skews = np.empty(SKEWS, WORKLOAD)
    set_skews(like[0], skews)
    return skews

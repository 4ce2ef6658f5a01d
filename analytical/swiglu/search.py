"""The instant estimate's search: a coarse grid, then the cores for its best tile, then their tiles."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, record_dtype, zeros_on_stack
from tilewright.analytical.swiglu.records import Groups, SwigluWork, even_groups, skewed_groups
from tilewright.analytical.swiglu.schedule import Launch
from tilewright.analytical.swiglu.simulator import TRACE, simulate

MOST_SKEW_LOSS = 0.05
"""How much slower than the baseline a tiling may be on skewed groups, when their sizes are unknown."""
_COARSE_CORES, _COARSE_TILES = 3, 6
_FINE_CORES, _FINE_TILES = 12, 12
"""How many of the core counts, and of the tiles, are tried before the gaps beside the best are closed."""


class Best:
    """A tiling, by its places among the core counts and the tiles. The baseline has the places -1."""

    core: int
    tile: int
    by_group: int
    cycles: float


_BEST = record_dtype(Best)


class _Search(NamedTuple):
    w: SwigluWork
    groups: Groups
    skewed: Groups
    """The groups that a tiling must cope with too. It may be empty."""
    most_skewed_cycles: float
    cores: NDArray[np.int64]
    tiles: NDArray[np.int64]


@jit
def _cycles(w: SwigluWork, groups: Groups, t: Launch) -> float:
    return simulate(w, groups, t, zeros_on_stack(0, TRACE)).task if len(groups) else 0.0


@jit
def _try(search: _Search, core: int, tile: int, by_group: int, best: Best) -> None:
    """Make a tiling the best if it exists, is faster, and copes with skew."""
    if not (0 <= core < len(search.cores) and 0 <= tile < len(search.tiles)):
        return
    cores, tiles = search.cores, search.tiles
    t = Launch(cores[core, 0], tiles[tile, 0], tiles[tile, 1], by_group, cores[core, 1], cores[core, 2])
    cycles = _cycles(search.w, search.groups, t)
    if cycles < best.cycles and _cycles(search.w, search.skewed, t) <= search.most_skewed_cycles:
        best.core, best.tile, best.by_group, best.cycles = core, tile, by_group, cycles


@jit
def _useful_tiles(search: _Search, core: int, by_group: int) -> int:
    """Return how many tiles can differ in time: one of more rows than a core has runs like a smaller one."""
    largest = (search.skewed if len(search.skewed) else search.groups)[0, 1]
    rows = search.cores[core, 1] or (largest if by_group else ceil_div(largest, search.cores[core, 0]))
    spare = search.tiles[-1, 0] - max(rows, search.tiles[0, 0])
    return max(1, len(search.tiles) - max(0, spare))


@jit
def _scan_tiles(search: _Search, core: int, by_group: int, most: int, best: Best) -> None:
    """Try up to `most` tiles, from the smallest to the largest that is useful, and more densely at first."""
    count = _useful_tiles(search, core, by_group)
    growth, place, tile = count ** (1 / (most - 1)), 1.0, -1
    while tile < count - 1:
        tile = min(count - 1, max(tile + 1, int(place - 0.5)))
        place *= growth
        _try(search, core, tile, by_group, best)


@jit
def _fewest_cores(search: _Search, core: int, by_group: int) -> int:
    """Return the place of the fewest cores that give the busiest no more rows than those at `core` do."""
    if by_group or search.cores[core, 1] or len(search.skewed):
        return core
    largest, cores = search.groups[0, 1], search.cores[core, 0]
    return max(0, core - (cores - ceil_div(largest, ceil_div(largest, cores))))


@jit
def _refine(search: _Search, best: Best) -> None:
    """Improve the best tiling along the cores, then along the tiles, and close the gaps beside it."""
    stride = ceil_div(len(search.cores), _FINE_CORES)
    core = len(search.cores) - 1
    while core >= 0:
        fewest = _fewest_cores(search, core, best.by_group)
        _try(search, fewest, best.tile, best.by_group, best)
        core = min(fewest - 1, core - min(stride, 1 + core // 4))
    _scan_tiles(search, best.core, best.by_group, _FINE_TILES, best)
    for step in (max(3, best.tile // 6), 2, 1):
        for sign in (1, -1):
            _try(search, best.core, best.tile + sign * step, best.by_group, best)
            _try(
                search,
                best.core + sign * min(step, stride - 1 or len(search.cores)),
                best.tile,
                best.by_group,
                best,
            )


@entry
def fastest(
    workloads: NDArray[Any],
    groups: Groups,
    rows: int,
    cores: NDArray[np.int64],
    tiles: NDArray[np.int64],
    cuts: tuple[int, int],
    baseline: tuple[Any, ...],
) -> tuple[tuple[int, int, int, int], float]:
    """Return a fast tiling that is no slower than the baseline, and its cycles.

    With no `groups`, the workload's groups share `rows` evenly. `cores` has a core count, a `slab_rows` and
    a `run_rows` in each row; `tiles` is as in a `Grid`; `cuts` is the least and the most `by_group`; and the
    baseline has the fields of a `Launch`.
    """
    w, skewed = workloads[0], groups[:0]
    if not len(groups):
        groups = even_groups(rows, max(1, w.counts))
        skewed = skewed_groups(rows, w.counts) if w.counts > 1 else skewed
    t = Launch(*baseline)
    search = _Search(w, groups, skewed, (1 + MOST_SKEW_LOSS) * _cycles(w, skewed, t), cores, tiles)
    best = zeros_on_stack(1, _BEST)[0]
    best.cycles = math.inf
    for by_group in range(cuts[0], cuts[1] + 1):
        for halvings in range(min(_COARSE_CORES, len(cores))):
            core = _fewest_cores(search, (len(cores) - 1) >> halvings, by_group)
            _scan_tiles(search, core, by_group, _COARSE_TILES, best)
    if best.cycles == math.inf:  # only tilings like the baseline cope with skew
        best.core, best.tile, best.by_group = min(len(cores), t.cores) - 1, len(tiles) - 1, t.by_group
    _refine(search, best)
    cycles = _cycles(w, groups, t)
    if cycles <= best.cycles:
        return (t.cores, t.rows, t.cols, t.by_group), cycles
    return (cores[best.core, 0], tiles[best.tile, 0], tiles[best.tile, 1], best.by_group), best.cycles

"""The entry that MatMulV3 is taken to choose for itself when the bank has none.

The templates follow the conditions of its host tiling. Where that sizes a block by its own formulas, or aclnn
calls the closed MatMulV2, the fastest of a few blocks stands for its choice.
"""

from typing import Any

from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.aclnn import LONG_K, has_few_rounds
from tilewright.analytical.matmul.records import FRACTAL, Workload
from tilewright.analytical.matmul.stock import bounds
from tilewright.analytical.matmul.stock.fields import DETERMINISTIC_SPLIT_K, PLAIN, SINGLE_CORE_SPLIT_K
from tilewright.analytical.matmul.stock.pool import (
    Pool,
    allows,
    best_cycles,
    draft,
    keep_if_fastest,
    new_pool,
)
from tilewright.analytical.matmul.stock.records import as_tuple
from tilewright.analytical.matmul.stock.rules import SPLIT_SIDE, SPLIT_STEP
from tilewright.analytical.matmul.stock.templates import given, set_block, set_split, split_tile

_SIDES = (16, 32, 64, 96, 128, 192, 256, 512)


@jit
def _add_blocks(w: Workload, pool: Pool) -> None:
    few = has_few_rounds(w.M, w.N, w.cores) or min(w.M, w.N) < 256
    overhead, misses = bounds.overhead(w), bounds.miss_cycles(w)
    for side_m in _SIDES:
        m = min(side_m, round_up(w.M, FRACTAL))
        for side_n in _SIDES:
            n = min(side_n, round_up(w.N, FRACTAL))
            if 4 * m * n <= w.l0c_bytes if few else (min(m, n), max(m, n)) == (128, 256):
                t = draft(pool, PLAIN)
                set_block(t, m, n)
                tile_m, tile_n = given(t.singleCoreM, t.baseM), given(t.singleCoreN, t.baseN)
                least = bounds.least_plain_cycles(w, given(t.usedCoreNum, w.cores), tile_m, tile_n, misses)
                if overhead + least < best_cycles(pool):
                    keep_if_fastest(w, pool)
            if side_n >= w.N:
                break
        if side_m >= w.M:
            break


@jit
def _add_split_tiles(w: Workload, pool: Pool) -> None:
    overhead, previous = bounds.overhead(w), (0, 0)
    for across in range(1, w.cores + 1):
        m, n = split_tile(w, w.cores, across)
        whole_m = round_up(m, SPLIT_SIDE)
        for index in range(0 if (m, n) == previous else 2 if w.a_km or m == whole_m else 4):
            t = draft(pool, SINGLE_CORE_SPLIT_K)
            set_split(t, whole_m if index // 2 or w.a_km else m, n, 3 - index % 2, 3 + index % 2)
            least = bounds.least_cube_cycles(w, min(t.singleCoreM, w.M), min(t.singleCoreN, w.N))
            if overhead + least < best_cycles(pool):
                keep_if_fastest(w, pool)
        previous = m, n


@jit
def add_choices(w: Workload, pool: Pool) -> None:
    """Make the operator's own pick the best entry of a pool, unless the pool has one that is as fast."""
    if allows(pool, PLAIN):
        _add_blocks(w, pool)
    idle = 2 * ceil_div(w.M, SPLIT_SIDE) * ceil_div(w.N, SPLIT_SIDE) < w.cores and w.a_km + w.b_kn > 0
    is_deep = w.K >= LONG_K or (idle and w.cores * SPLIT_STEP * SPLIT_SIDE <= w.K)
    for order in range(2 if is_deep and allows(pool, DETERMINISTIC_SPLIT_K) else 0):
        t = draft(pool, DETERMINISTIC_SPLIT_K)
        t.iterateOrder = given(t.iterateOrder, order)
        keep_if_fastest(w, pool)
    if w.K >= LONG_K and allows(pool, SINGLE_CORE_SPLIT_K):
        _add_split_tiles(w, pool)


@entry
def own_pick(workloads: NDArray[Any], pins: NDArray[Any], for_bank: bool) -> tuple[tuple[int, ...], float]:
    """Return the operator's pick under the pins, and its simulated cycles; infinite ones if it has none."""
    w = workloads[0]
    pool = new_pool(1, pins[0], for_bank)
    add_choices(w, pool)
    return as_tuple(pool.tilings[pool.tallies[0].best]), best_cycles(pool)

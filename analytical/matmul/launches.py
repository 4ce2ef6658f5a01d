"""The launch of a compiled block at one shape: the cores, slabs and parts of K, which are run-time values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.catlass import block_order, k_parts
from tilewright.analytical.matmul.closed_form import estimated_cycles
from tilewright.analytical.matmul.legalize import block_count
from tilewright.analytical.matmul.records import (
    FRACTAL,
    TILES,
    TILING,
    Tiling,
    Tilings,
    Workload,
    as_tuple,
    set_shape,
)
from tilewright.analytical.matmul.rules import broken_rules, slab_count
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.matmul.space import whole_block_slabs
from tilewright.analytical.variants import OPEN, Floats, Rows

SPLIT = 1
"""The `singleCoreK` of a variant of a split-K kernel, which takes its number of parts at run time.

No real part is so short.
"""

_MOST_LAUNCHES, _DOUBT = 4, 1.003
"""How many launches may be simulated, while the closed form has them within this factor of the fastest."""
_LEAST_CORES = 0.8
"""The share of the cores that a round needs, below which fewer are not worth a look."""
_LINE_ELEMENTS, _MOST_SPLIT_ROUNDS = 64, 16
_LEAST_PADDED = 32
"""Above this M, slabs are chosen for M in whole fractals, so that 16 neighbouring shapes share the work."""


@jit
def _offer(w: Workload, t: Tiling, found: Tilings, estimates: Floats) -> None:
    """Put a launch in its place among those that the closed form finds fastest, unless it ties with one."""
    place, cycles = len(found) - 1, estimated_cycles(w, t)
    if cycles < estimates[place] and cycles not in estimates:
        while place and cycles < estimates[place - 1]:
            found[place], estimates[place], place = found[place - 1], estimates[place - 1], place - 1
        found[place], estimates[place] = t, cycles


@jit
def _offer_cores(w: Workload, t: Tiling, found: Tilings, estimates: Floats) -> None:
    """Offer all the cores, and the fewest that need no more rounds.

    One fewer can even out a short row of blocks, and a multiple of the rows or columns keeps an input in L1.
    """
    fewest = ceil_div(block_count(w, t), ceil_div(block_count(w, t), w.cores))
    rows, columns = ceil_div(w.M, t.baseM), ceil_div(w.N, t.baseN)
    counts = w.cores, fewest, fewest - 1, w.cores - w.cores % rows, w.cores - w.cores % columns
    for place in range(len(counts)):
        if counts[place] >= _LEAST_CORES * fewest and counts.index(counts[place]) == place:
            t.cores = counts[place]
            _offer(w, t, found, estimates)


@jit
def _offer_splits(w: Workload, t: Tiling, found: Tilings, estimates: Floats) -> None:
    """Offer K in two parts, and in as many as fill each number of rounds. catlass deals whole copies."""
    t.singleCoreK, copy_k = w.K, t.stepKa * t.baseK
    blocks = block_count(w, t)
    for rounds in range(_MOST_SPLIT_ROUNDS + 1):
        part = round_up(ceil_div(w.K, max(2, rounds * w.cores // blocks)), copy_k)
        if part < t.singleCoreK:
            t.singleCoreK = part
            t.cores = w.cores if t.tailSplit else min(w.cores, block_count(w, t))
            if not broken_rules(w, t):
                _offer(w, t, found, estimates)


@jit
def _offer_slabs(w: Workload, t: Tiling, found: Tilings, estimates: Floats) -> None:
    """Offer each grid that fills the cores. A slab may be smaller than the block.

    A grid is tried with its smallest slabs, with rows that start on a line, and with whole blocks; a single
    row or column of slabs also with one block more.
    """
    grid_m = 0
    while grid_m < w.cores and grid_m * FRACTAL < w.M:
        grid_n = w.cores // (grid_m + 1)
        grid_m = w.cores // grid_n
        m, n = round_up(ceil_div(w.M, grid_m), FRACTAL), round_up(ceil_div(w.N, grid_n), FRACTAL)
        whole_m, whole_n = round_up(m, t.baseM), round_up(n, t.baseN)
        lines = round_up(m, _LINE_ELEMENTS) if w.a_km else m, round_up(n, _LINE_ELEMENTS)
        more = (whole_m + t.baseM, n) if grid_n == 1 else (m, whole_n + t.baseN * (grid_m == 1))
        t.singleCoreN = 0
        for slab_m, slab_n in ((m, n), lines, (whole_m, n), (m, whole_n), more):
            if (min(w.M, slab_m), min(w.N, slab_n)) != (t.singleCoreM, t.singleCoreN):
                t.singleCoreM, t.singleCoreN = min(w.M, slab_m), min(w.N, slab_n)
                t.cores = slab_count(w, t)
                _offer(w, t, found, estimates)


@jit
def _list_launches(w: Workload, t: Tiling, found: Tilings, estimates: Floats) -> None:
    """List a variant's launches in the closed form's order. `t` is changed.

    An infinite estimate ends the list, but the first launch always counts, even if it is illegal.
    """
    has_choice = t.cores == OPEN
    if w.kernel == TILES and t.singleCoreM == OPEN:
        t.singleCoreM, t.singleCoreN = min(t.baseM, w.matrix_m), min(t.baseN, w.N)
        if t.singleCoreK == SPLIT < w.K:
            found[0], estimates[:] = t, np.inf
            found[0].cores = w.cores
            _offer_splits(w, t, found, estimates)
            return
        if has_choice:
            t.cores = w.cores if t.tailSplit else min(w.cores, block_count(w, t))
            # Where the routing is unknown, the cores that even groups can spare are needed under skew.
            may_be_skewed = w.groups and w.batch > 1 and not w.group_kinds
            has_choice = t.cores != block_count(w, t) and not may_be_skewed
    elif has_choice:
        t.singleCoreM, t.singleCoreN = whole_block_slabs(w, t.baseM, t.baseN, w.cores)
        t.cores = slab_count(w, t)
    found[0], estimates[:] = t, np.inf
    if has_choice and not broken_rules(w, t):
        if w.kernel == TILES:
            _offer_cores(w, t, found, estimates)
        else:
            _offer_slabs(w, t, found, estimates)


@jit
def _settle(w: Workload, found: Tilings, estimates: Floats, no_trace: NDArray[Any]) -> float:
    """Leave only the fastest launch in a list, and return its simulated cycles."""
    least = np.inf
    for place in range(len(found)):
        if estimates[place] < _DOUBT * least:
            cycles = simulate(w, found[place], no_trace).task
            if cycles < least:
                found[0], least = found[place], cycles
    estimates[1:] = np.inf
    return least


@jit
def _launch(w: Workload, launch: Tiling, variants: Tilings, index: int) -> None:
    variants[index] = launch
    variants[index].singleCoreM = min(launch.singleCoreM, w.matrix_m)


@entry
def work_out(workloads: NDArray[Any], variants: Tilings, margin: float) -> Floats:
    """Give each variant its fastest cores and slabs, in place, and return its cycles: infinite if illegal.

    Each workload has as many variants, in turn. A row that has its slabs already is timed as it is. Those
    that the closed form has more than `margin` slower than the workload's fastest are not simulated, so
    their launches and cycles are only rough.
    """
    each, padded = len(variants) // len(workloads), workloads[:1].copy()
    cycles, rough, no_trace = np.full(len(variants), np.inf), np.empty(each), np.empty(0, TRACE)
    listed, launches = np.empty(each, TILING), np.empty((each, _MOST_LAUNCHES), TILING)
    estimates = np.empty((each, _MOST_LAUNCHES))
    for row in range(len(workloads)):
        w, like, first = workloads[row], padded[0], row * each
        pads = w.kernel != TILES and w.M > _LEAST_PADDED
        m = round_up(w.M, FRACTAL) if pads else w.M
        is_shared = pads and row > 0 and (m, w.N, w.K) == (like.M, like.N, like.K)
        if not is_shared:
            padded[0] = w
            if pads:
                set_shape(like, m, w.N, w.K)
        for column in range(each):
            t = variants[first + column]
            t.singleCoreK = w.K if t.singleCoreK == OPEN else t.singleCoreK
            if not is_shared or as_tuple(t) != as_tuple(listed[column]):
                listed[column] = t
                _list_launches(like, t, launches[column], estimates[column])
            _launch(w, launches[column, 0], variants, first + column)
            rough[column] = np.inf if broken_rules(w, t) else estimates[column, 0]
            if estimates[column, 0] == np.inf and not broken_rules(w, t):
                rough[column] = estimated_cycles(w, t) if margin < np.inf else 1.0
        least, error = rough.min(), 1.0
        for column in range(each):
            if rough[column] < np.inf and rough[column] <= (1 + margin) * least:
                time = np.inf
                if estimates[column, 1] < np.inf:
                    time = _settle(like, launches[column], estimates[column], no_trace)
                    _launch(w, launches[column, 0], variants, first + column)
                if time == np.inf or m != w.M:
                    time = simulate(w, variants[first + column], no_trace).task
                cycles[first + column], error = time, time / least if rough[column] == least else error
        for column in range(each):
            if cycles[first + column] == np.inf:
                cycles[first + column] = error * rough[column]
    return cycles


@entry
def catlass_settings(workloads: NDArray[Any], tilings: Tilings) -> Rows:
    """Return the width and direction of each tiling's bands, whether an input stays in L1, and K's parts."""
    found = np.empty((4, len(tilings)), np.int64)
    for index in range(len(tilings)):
        w, t = workloads[index], tilings[index]
        order = block_order(w, t, ceil_div(w.M, t.baseM), ceil_div(w.N, t.baseN))
        found[0, index], found[1, index], found[2, index] = order.width, order.direction, order.copied < 1
        found[3, index] = k_parts(w, t)[0]
    return found

"""The slabs and blocks worth a look, each with a time that the simulator cannot undercut.

Per core grid only the smallest slab matters, and per slab only the smallest block for each number of
blocks; sizes that keep rows on line boundaries are kept besides, and so, in a search that allows no fixes,
are blocks that leave a wider edge. Dealt blocks have no slabs, so all their sizes are few enough to keep: on
every core, and on the fewest cores that need no more rounds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, record_dtype, round_up
from tilewright.analytical.matmul.legalize import fit, longest_base_k, longest_block_sides, pinned
from tilewright.analytical.matmul.records import (
    API,
    BASIC,
    FRACTAL,
    FREE,
    TILES,
    TILING,
    Tiling,
    Tilings,
    Workload,
)
from tilewright.analytical.matmul.rules import (
    block_needs_fix,
    has_no_tails,
    is_hopeless,
    largest_block,
    longest_k,
    shortest_block,
)
from tilewright.analytical.matmul.schedule import blocks_along

ALIGNED = 64
"""Elements. Slabs and blocks that are multiples of this start their 16-bit rows on a 128-byte line."""
SPLIT_ROUNDS = (0.0, 1.0, 1.5, 2.0, 2.5)
"""Split-K aims at these numbers of rounds. Tail splitting can spread half a round over all cores."""
SLACK_PENALTY = 0.05
IDLE_PENALTY = 0.15
ROW_BYTES = 512
CHUNK_BYTES = 96 * 1024
SCALE_SPAN = 4096
"""What a first pipeline aims for: bytes per copied row and per copy of A and B, and K per copy of scales."""


class Cut:
    """One way to cut M or N."""

    slab: int
    block: int
    parts: int
    blocks: int
    """Along the whole side."""
    shortest: int
    """The extent of the smallest edge block."""
    next_slab: int
    """The place of the first cut with another slab."""


class Geometry:
    cores: int
    singleCoreM: int
    singleCoreN: int
    singleCoreK: int
    baseM: int
    baseN: int
    bound: float
    promise: float
    """The order in which to look. Where HBM sets every bound alike, more cores usually draw more of it."""


_CUT, _GEOMETRY = record_dtype(Cut), record_dtype(Geometry)


@jit
def _cuts(w: Workload, side: int, unit: int, longest: int, slab_pin: int, block_pin: int) -> NDArray[Any]:
    """Return the ways to cut one side, ordered by the number of parts, then by slab and block."""
    grids = 1 if w.kernel == TILES or slab_pin != FREE else w.cores
    cuts, count = np.empty(2 * grids * (longest // unit + 1), _CUT), 0
    for grid in range(1, grids + 1):
        previous = 0
        for multiple in (FRACTAL, ALIGNED):
            slab = min(side, round_up(ceil_div(side, grid), multiple))
            slab = side if w.kernel == TILES else pinned(slab_pin, slab)
            parts = ceil_div(side, slab)
            if slab == previous or (parts != grid and slab_pin == FREE):
                continue
            previous, fewest, first, best_edge = slab, slab + 1, count, 0
            for block in range(
                pinned(block_pin, unit), pinned(block_pin, min(longest, slab + unit - 1)) + 1, unit
            ):
                in_slab = ceil_div(slab, block)
                if has_no_tails(w) and side % slab + slab % block:
                    continue
                edge = shortest_block(side, slab, block)
                wider_edge = w.no_fixes and edge > best_edge
                if in_slab < fewest or wider_edge or w.kernel == TILES or block % ALIGNED == 0:
                    best_edge = edge if in_slab < fewest else max(edge, best_edge)
                    cut = cuts[count]
                    cut.shortest = edge
                    cut.slab, cut.block, cut.parts, cut.blocks = (
                        slab,
                        block,
                        parts,
                        blocks_along(side, slab, block),
                    )
                    count, fewest = count + 1, in_slab
            for index in range(first, count):
                cuts[index].next_slab = count
    return cuts[:count]


@jit
def _work_cycles(w: Workload, pins: Tiling, area: float, k: int) -> float:
    """Return the Cube's time for `area` output elements, and the stores that nothing can hide."""
    stores = (
        area * w.out_bytes / w.core_store_bytes_per_cycle
        if pins.l0cBuffers == 1 and pins.unitFlag == 0
        else 0.0
    )
    return area * k / (FRACTAL * FRACTAL * w.cube_k) + stores


@jit
def _bound(w: Workload, pins: Tiling, m: Cut, n: Cut, k: int, cores: int) -> tuple[float, float]:
    """Return the longest of the busiest core's Cube time and of the reads from L2 and from HBM at the best
    rates.

    Many geometries share that limit, so a second figure, for ranking, counts a little of the other two.
    """
    repeat = w.batch * (1 if k == w.K else ceil_div(w.K, k))
    area = float(m.slab) * n.slab * repeat
    if w.kernel == TILES:
        area = max(area / cores, float(min(m.block, w.M)) * min(n.block, w.N))
    # The Matmul API reads an input only once for a slab if all of its K can stay in L1.
    keeps = w.kernel == API and min(m.block, n.block) * w.K * w.element_bytes <= w.l1_bytes
    reads_a, reads_b = (n.parts, m.parts) if keeps else (n.blocks, m.blocks)
    read = repeat * k * (w.M * w.element_bytes * reads_a + w.N * w.b_element_bytes * reads_b)
    hit = max(1 / (cores * w.core_l2_bytes_per_cycle), 1 / w.l2_rate)
    hbm = 0.0 if w.warm else w.input_bytes / w.hbm_rate
    work, start = (
        _work_cycles(w, pins, area, k),
        w.launch_cycles + (w.reduce_start_cycles if k < w.K else 0.0),
    )
    bound = start + max(max(work, read * hit) + w.copy_latency_cycles, hbm)
    return bound, bound + SLACK_PENALTY * (work + read * hit)


@jit
def _split_k(w: Workload, pins: Tiling, blocks: int, rounds: float) -> int:
    """Return the K per core with which the blocks fill that many rounds; K itself for 0 rounds."""
    if rounds == 0:
        return pinned(pins.singleCoreK, w.K)
    splits = max(1, int(rounds * w.cores) // (blocks * w.batch))
    return min(w.K, round_up(ceil_div(w.K, splits), 8 * w.line_bytes // w.bits))


@jit
def _dealt_cores(w: Workload, pins: Tiling, blocks: int) -> tuple[int, int]:
    """Return all cores that get a block, and the fewest that finish in as many rounds."""
    fewest = ceil_div(blocks, ceil_div(blocks, w.cores))
    return pinned(pins.cores, min(w.cores, blocks)), pinned(pins.cores, fewest)


@jit
def _always_needs_fix(w: Workload, pins: Tiling, m: Cut, n: Cut) -> bool:
    """Return whether these cuts need a fix to the source even with the longest baseK that L0 holds."""
    longest = longest_k(w, m.block, n.block, pins.l0Buffers)
    return block_needs_fix(w, m.shortest, n.shortest, longest)


@entry
def geometries(w: Workload, pins: Tiling, cutoff_cycles: float) -> tuple[NDArray[Any], int]:
    """Return the geometries whose bound is within the cutoff, and how many were weighed.

    A slab that is too slow with any block is weighed once.
    """
    if is_hopeless(w):
        return np.empty(0, _GEOMETRY), 0
    tallest, widest = longest_block_sides(w, pins)
    along_m = _cuts(w, w.M, w.unit_m, tallest, pins.singleCoreM, pins.baseM)
    along_n = _cuts(w, w.N, w.unit_n, widest, pins.singleCoreN, pins.baseN)
    largest = largest_block(w, pinned(pins.l0cBuffers, 1))
    splittings = len(SPLIT_ROUNDS) if pins.singleCoreK == FREE else 1
    found, kept, seen = np.empty(0, _GEOMETRY), 0, 0
    for m in along_m:
        room = kept + len(along_n) * splittings * (2 if w.kernel == TILES else 1)
        if room > len(found):
            grown = np.empty(2 * room, _GEOMETRY)
            grown[:kept] = found[:kept]
            found = grown
        index = 0
        while index < len(along_n):
            n, index = along_n[index], index + 1
            slabs = m.parts * n.parts
            if slabs > w.cores:
                break
            if m.block * n.block > largest or (w.kernel != TILES and pins.cores not in (FREE, slabs)):
                index = n.next_slab
                continue
            if w.kernel != TILES and _work_cycles(w, pins, float(m.slab) * n.slab, w.K) > cutoff_cycles:
                seen, index = seen + 1, n.next_slab
                continue
            if w.no_fixes and _always_needs_fix(w, pins, m, n):
                continue
            previous = 0
            for splitting in range(splittings):
                k = _split_k(w, pins, m.blocks * n.blocks, SPLIT_ROUNDS[splitting])
                if k == previous:
                    continue
                previous, most, fewest = k, slabs, slabs
                if w.kernel == TILES:
                    most, fewest = _dealt_cores(w, pins, m.blocks * n.blocks * w.batch * ceil_div(w.K, k))
                for cores in range(fewest, most + 1, max(1, most - fewest)):
                    bound, promise = _bound(w, pins, m, n, k, cores)
                    seen += 1
                    if bound <= cutoff_cycles:
                        each, kept = found[kept], kept + 1
                        each.singleCoreM, each.singleCoreN, each.singleCoreK = m.slab, n.slab, k
                        each.baseM, each.baseN, each.cores, each.bound = m.block, n.block, cores, bound
                        each.promise = promise * (1 + IDLE_PENALTY * (1 - cores / w.cores))
    return found[:kept], seen


@jit
def _first_scale_factor(w: Workload, chunk_k: int) -> int:
    """Return a scale factor to start from. In `basic` it must divide the number of copies, so it may be 1."""
    factor = ceil_div(SCALE_SPAN, chunk_k)
    if w.kernel == BASIC and w.mx:
        copies = ceil_div(w.K, chunk_k)
        for larger in range(factor, min(copies, 4 * factor) + 1):
            if copies % larger == 0:
                return larger
    return factor


@jit
def _first_pipeline(w: Workload, pins: Tiling, t: Tiling) -> bool:
    """Give `t`'s geometry a fair pipeline: the longest power-of-two block, in copies of long rows."""
    t.l1Buffers, t.l0Buffers, t.tailSplit, t.unitFlag = 2, pins.l0Buffers, 1, 1
    t.l0cBuffers = 2 if t.baseM * t.baseN <= largest_block(w, 2) else 1
    row_bytes = max(ROW_BYTES, CHUNK_BYTES // (min(t.baseM, w.M) + t.baseN))
    chunk_k = max(8 * w.line_bytes // (2 * w.bits), min(8 * row_bytes // w.bits, t.singleCoreK // 4))
    t.baseK, longest = w.unit_k, min(chunk_k, longest_base_k(w, t))
    while 2 * t.baseK <= longest:
        t.baseK *= 2
    # Powers of two keep rows on line boundaries, and leave room for the scales.
    rows = 2 * max(t.baseM, t.baseN) if w.kernel == BASIC else t.baseM + t.baseN
    room = int(w.l1_bytes / (2 * rows * w.element_bytes))
    t.stepKa = 1
    while 2 * t.stepKa * t.baseK <= min(chunk_k, room):
        t.stepKa *= 2
    t.stepKb = t.stepKa
    t.scaleFactorKa = t.scaleFactorKb = _first_scale_factor(w, t.baseK * t.stepKa)
    return fit(w, pins, t)


@entry
def first_tilings(w: Workload, pins: Tiling, chosen: NDArray[Any]) -> Tilings:
    """Return one legal tiling for each geometry that has any."""
    tilings, count = np.empty(len(chosen), TILING), 0
    for each in chosen:
        t = tilings[count]
        t.singleCoreM, t.singleCoreN, t.singleCoreK = each.singleCoreM, each.singleCoreN, each.singleCoreK
        t.baseM, t.baseN, t.cores = each.baseM, each.baseN, each.cores
        count += _first_pipeline(w, pins, t)
    return tilings[:count]

"""The geometries worth a look: the cores, the slabs and the block of a tiling, ranked by their promise.

Per core grid only the smallest slab matters, and per slab only the smallest block for each number of
blocks. Sizes that keep rows on line boundaries are kept besides, and so are blocks that leave a wider edge
where a narrow one needs a fix. Dealt blocks have no slabs, so the whole matrix counts as their one slab.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.fixes import FIX_MARGIN
from tilewright.analytical.jit import ceil_div, empty_records, jit, record_dtype, round_up, zeros_on_stack
from tilewright.analytical.matmul.catlass import block_order
from tilewright.analytical.matmul.costs import HBM_BURST_BYTES, load_cycles
from tilewright.analytical.matmul.effort import Effort
from tilewright.analytical.matmul.legalize import pinned
from tilewright.analytical.matmul.pipeline import has_unaligned_rows, holds_both
from tilewright.analytical.matmul.promise import (
    CUT,
    Cut,
    Deal,
    Side,
    Slopes,
    copy_rates,
    price,
    promise,
    row_slopes,
)
from tilewright.analytical.matmul.records import BASIC, FRACTAL, FREE, TILES, TILING, Tiling, Workload
from tilewright.analytical.matmul.rules import (
    block_needs_fix,
    buffer_rules,
    has_no_tails,
    largest_block,
    longest_k,
    longest_side,
    shortest_block,
)
from tilewright.analytical.ranking import Ranking, admit, admit_at, admits, close, new_ranking, worst

ALIGNED = 64
"""Elements. Slabs and blocks that are multiples of this start their 16-bit rows on a 128-byte line."""
USUAL_SIDE = 256
"""The side of the block with which slabs are compared."""
SPLIT_ROUNDS = (1.0, 2.0, 1.5, 2.5)
"""Split-K aims at these numbers of rounds. Tail splitting can spread half a round over all cores."""
SPLIT_TAIL = 0.26
"""The share of a round that is left however finely the blocks of the last round are cut."""
_MOST_COPIED = 0.6
"""An input is worth holding in L1 if no more than this share of the dealt blocks still copy it."""
_PLAIN, _SPLIT_TAIL, _HELD, _WAYS = range(4)
"""Dealt blocks go to the fewest cores that need no more rounds, or have their last round split, or keep an
input in L1."""

Cuts = NDArray[Any]
"""An array of `Cut` records."""


class Geometry:
    cores: int
    singleCoreM: int
    singleCoreN: int
    singleCoreK: int
    baseM: int
    baseN: int
    tailSplit: int
    holds: int
    """1 if dealt blocks are meant to find one of their inputs in L1."""


GEOMETRY = record_dtype(Geometry)
_FLOAT = np.dtype(np.float64)


class Geometries(NamedTuple):
    ranking: Ranking
    """Their promise, and their places in `slots`."""
    slots: NDArray[Any]


class _Search(NamedTuple):
    w: Workload
    pins: Tiling
    effort: Effort
    slopes: Slopes
    least: Tiling
    """The tiling that needs the least of every buffer. Blocks are tried in it."""
    lengths: NDArray[np.int64]
    """For each number of units of K that there is room for, the K that a step or a copy can span."""
    held: Tiling
    """A tiling whose two buffers in L1 hold all of K. The order of dealt blocks is tried in it."""
    best: NDArray[np.float64]
    """The best promise so far, as its only element."""


@jit
def _side(w: Workload, least: Tiling, is_n: bool, slab_pin: int, block_pin: int) -> Side:
    length, unit, bits = (w.N, w.unit_n, w.b_bits) if is_n else (w.M, w.unit_m, w.bits)
    l0_bytes, l0_rate = (w.l0b_bytes, w.l0b_bytes_per_cycle) if is_n else (w.l0a_bytes, w.l0a_bytes_per_cycle)
    k_outer, pitch = w.b_kn if is_n else w.a_km, (w.K * bits + 7) // 8
    row_bytes, nz = min(pitch, HBM_BURST_BYTES), is_n and w.b_nz == 1
    return Side(
        length=length,
        unit=unit,
        longest=longest_side(w, l0_bytes, least.baseK, least.l0Buffers) & -unit,
        slab_pin=slab_pin,
        block_pin=block_pin,
        k_outer=k_outer == 1,
        nz=nz,
        bits=bits,
        l0_units=float(longest_side(w, l0_bytes, w.unit_k, least.l0Buffers)),
        load=load_cycles(w, 1 / FRACTAL, 1, l0_rate, k_outer),
        rates=copy_rates(w, bits, nz, row_bytes, pitch, row_bytes),
    )


@jit
def _lengths(w: Workload, l0_units: int) -> NDArray[np.int64]:
    """Return `_Search.lengths`. In the samples they have to divide K, which may leave only a few."""
    has_few = w.kernel == BASIC and w.K % (8 * w.unit_k) > 0
    most = max(l0_units, _l1_units(w, FRACTAL)) if has_few else l0_units
    lengths, length = np.empty(min(most, ceil_div(w.K, w.unit_k)) + 1, np.int64), w.unit_k
    for units in range(len(lengths)):
        if units and not (w.kernel == BASIC and w.K % (units * w.unit_k)):
            length = units * w.unit_k
        lengths[units] = length
    return lengths


@jit
def _l1_units(w: Workload, block: int) -> int:
    """Return the units of K that one of the samples' four buffers in L1 holds."""
    return int(w.l1_bytes / (4 * block * w.unit_k * w.element_bytes))


@jit
def _set_cut(search: _Search, side: Side, cut: Cut, block: int, blocks: float) -> None:
    w, lengths = search.w, search.lengths
    cut.block, cut.blocks, cut.per_copy_byte = block, blocks, 4 * block / w.l1_bytes
    cut.base_k = pinned(search.pins.baseK, lengths[min(len(lengths) - 1, int(side.l0_units / block))])
    if w.kernel == BASIC and w.K % (8 * w.unit_k) and _l1_units(w, block) * w.unit_k < w.K:
        copy_k = shorter = lengths[min(len(lengths) - 1, _l1_units(w, block))]
        base_k = smaller = int(cut.base_k)
        # A copy is a whole number of K steps, so whichever of the two loses less gives way.
        while shorter % base_k and shorter > base_k:
            shorter = lengths[(shorter - 1) // w.unit_k]
        while search.pins.baseK == FREE and copy_k % smaller:
            smaller = lengths[(smaller - 1) // w.unit_k]
        if copy_k * smaller >= shorter * base_k:
            cut.base_k = smaller
        else:
            copy_k = shorter
        cut.per_copy_byte = 1 / (copy_k * w.element_bytes)
    price(w, side, cut)


@jit
def _cut_side(search: _Search, side: Side, usual: int, cuts: Cuts) -> int:
    """Fill `cuts` with the slabs of a side, fewest first, and return their number.

    Their blocks are not chosen yet, so each counts as a fractional number of usual blocks.
    """
    w, count = search.w, 0
    is_free, usual = w.kernel != TILES and side.slab_pin == FREE, pinned(side.block_pin, usual)
    for grid in range(1, (min(w.cores, ceil_div(side.length, FRACTAL)) if is_free else 1) + 1):
        share, previous = ceil_div(side.length, grid), 0
        for multiple in (FRACTAL, ALIGNED):
            slab = min(side.length, (share + multiple - 1) & -multiple)
            slab = slab if w.kernel == TILES else pinned(side.slab_pin, slab)
            if (
                slab == previous
                or slab * (grid - 1) >= side.length
                or (has_no_tails(w) and side.length % slab)
            ):
                continue
            cut, previous, count = cuts[count], slab, count + 1
            cut.slab, cut.parts = slab, grid if is_free else ceil_div(side.length, slab)
            block = pinned(side.block_pin, min(usual, (slab + side.unit - 1) & -side.unit))
            _set_cut(search, side, cut, block, max(1.0, slab / block))
    return count


@jit
def _cut_slab(search: _Search, side: Side, slab: Cut, shortest: float, cuts: Cuts) -> int:
    """Fill `cuts` with the blocks of one slab, from about `shortest` up. Returns their number."""
    w, most = search.w, max(side.unit, min(side.longest, int(search.effort.longest_block)) & -side.unit)
    longest = min(most, (slab.slab + side.unit - 1) & -side.unit)
    first = max(side.unit, min(int(shortest), longest) & -side.unit)
    count, fewest, best_edge = 0, slab.slab + 1, 0
    for block in range(pinned(side.block_pin, first), pinned(side.block_pin, longest) + 1, side.unit):
        blocks = fewest if block * (fewest - 1) < slab.slab else ceil_div(slab.slab, block)
        if has_no_tails(w) and blocks * block != slab.slab:
            continue
        edge = shortest_block(side.length, slab.slab, block) if w.kernel == BASIC else 0
        if blocks < fewest or edge > best_edge or block % ALIGNED == 0:
            best_edge = edge if blocks < fewest else max(edge, best_edge)
            cut, count, fewest = cuts[count], count + 1, blocks
            cut.slab, cut.parts, cut.shortest = slab.slab, slab.parts, edge
            _set_cut(search, side, cut, block, float(blocks))
    return count


@jit
def _slab_deal(w: Workload, m: Cut, n: Cut, k: int) -> Deal:
    return Deal(k, 1, m.parts * n.parts, m.blocks * n.blocks * w.batch, False, 1.0, 1.0)


@jit
def _deal(search: _Search, m: Cut, n: Cut, k: int, way: int) -> Deal:
    """Return one of the `_WAYS` to deal blocks to the cores. It has no cores if there is no such way."""
    w, pins = search.w, search.pins
    splits, none = 1 if k >= w.K else ceil_div(w.K, k), Deal(k, 1, 0, 0.0, False, 1.0, 1.0)
    blocks, cores = m.blocks * n.blocks * w.batch * splits, pinned(pins.cores, w.cores)
    if (way != _PLAIN and blocks <= cores) or (way == _SPLIT_TAIL and pins.tailSplit == 0):
        return none
    if way == _HELD and (splits > 1 or blocks <= 2 * cores or not holds_both(w, m.block + n.block)):
        return none
    rounds = np.ceil(blocks / cores)
    leftover = blocks - (rounds - 1) * cores
    can_split = pins.tailSplit != 0 and rounds > 1 and 2 * leftover <= cores
    if way == _SPLIT_TAIL:
        tail = SPLIT_TAIL + (1 - SPLIT_TAIL) / np.floor(cores / leftover)
        return Deal(k, splits, cores, rounds - 1 + tail, True, 1.0, 1.0) if can_split else none
    if way == _PLAIN:
        # A split tail is better, unless it costs the staggered starts along K.
        if can_split and not (w.staggers_k and splits == 1):
            return none
        return Deal(k, splits, pinned(pins.cores, math.ceil(blocks / rounds)), rounds, False, 1.0, 1.0)
    held = search.held
    held.cores, held.baseM, held.baseN = cores, m.block, n.block
    direction, _, copied = block_order(w, held, int(m.blocks), int(n.blocks))
    if copied > _MOST_COPIED:
        return none
    return Deal(k, splits, cores, rounds, False, 1.0 if direction else copied, copied if direction else 1.0)


@jit
def _offer(search: _Search, m: Cut, n: Cut, deal: Deal, found: Geometries) -> None:
    """Keep a geometry if it is among the most promising, and the buffers can hold its block."""
    w, least, limit = (
        search.w,
        search.least,
        min(worst(found.ranking), (1 + search.effort.slack) * search.best[0]),
    )
    cycles = promise(w, search.effort, search.slopes, search.pins, m, n, deal, limit)
    if cycles < limit and w.kernel == BASIC:
        cycles *= 1 + FIX_MARGIN * block_needs_fix(w, m.shortest, n.shortest, int(min(m.base_k, n.base_k)))
    least.baseM, least.baseN = m.block, n.block
    if cycles < limit and not buffer_rules(w, least):
        search.best[0] = min(search.best[0], cycles)
        each = found.slots[admit(found.ranking, cycles)]
        each.singleCoreM, each.singleCoreN, each.singleCoreK = m.slab, n.slab, deal.k
        each.baseM, each.baseN, each.cores = m.block, n.block, deal.cores
        each.tailSplit, each.holds = deal.tail_split, deal.copied_a * deal.copied_b < 1


@jit
def _offer_splits(search: _Search, m: Cut, n: Cut, found: Geometries) -> int:
    """Offer a block with all of K and, where that is allowed, with the parts of K that fill the cores.

    Returns how many geometries that makes.
    """
    w, pins = search.w, search.pins
    k, previous, count = pinned(pins.singleCoreK, w.K), 0, 0
    for aim in range(1 + search.effort.splittings * (pins.singleCoreK == FREE)):
        if aim:
            splits = int(SPLIT_ROUNDS[aim - 1] * w.cores * m.per_side * n.per_side / w.batch + 1e-9)
            if splits < 2:
                continue
            k = min(w.K, round_up(ceil_div(w.K, splits), 8 * w.line_bytes // w.bits))
        for way in range(0 if k == previous else _WAYS if w.kernel == TILES else 1):
            deal = _deal(search, m, n, k, way) if w.kernel == TILES else _slab_deal(w, m, n, k)
            if deal.cores:
                _offer(search, m, n, deal, found)
                count += 1
        previous = k
    return count


@jit
def _rank_slabs(search: _Search, along_m: Cuts, along_n: Cuts, ranking: Ranking) -> int:
    """Rank the pairs of slabs, and count those weighed. A pair's slot is its place among all pairs."""
    w, pins, last, count = search.w, search.pins, len(along_n) - 1, 0
    for row in range(len(along_m)):
        m = along_m[row]
        while last >= 0 and m.parts * along_n[last].parts > w.cores:
            last -= 1
        patience = search.effort.patience
        for column in range(last, -1, -1):
            n = along_n[column]
            if w.kernel == TILES:
                admit_at(ranking, 0.0, 0)
            elif pins.cores in (FREE, m.parts * n.parts):
                cycles = promise(
                    w, search.effort, search.slopes, pins, m, n, _slab_deal(w, m, n, w.K), worst(ranking)
                )
                patience = search.effort.patience if admits(ranking, cycles) else patience - 1
                admit_at(ranking, cycles, row * len(along_n) + column)
                count += 1
                if not patience:
                    break
    return count


@jit
def _least_area(search: _Search, m: Cut, n: Cut) -> float:
    """Return the area below which a block of these slabs is not worth a look.

    Small blocks are slow, so they count only as a way to give each core a few. That does not hold where few
    sizes are legal, or where only a small block leaves room for a baseK that divides K.
    """
    w, effort = search.w, search.effort
    room = min(w.K, longest_k(w, m.block, n.block, search.least.l0Buffers))
    if has_no_tails(w) or (w.kernel == BASIC and 2 * min(m.base_k, n.base_k) <= room):
        return 0.0
    largest = min(1.0, m.slab / USUAL_SIDE) * min(1.0, n.slab / USUAL_SIDE) * largest_block(w, 1)
    sharers = w.cores / w.batch if w.kernel == TILES else 1.0
    # A small block may leave L1 the room to hold all of K, or to copy unaligned rows in fewer pieces.
    can_hold = w.kernel != BASIC and holds_both(
        w, 2 * int(math.sqrt(effort.smaller_block * largest_block(w, 1)))
    )
    share = effort.smaller_block if can_hold or has_unaligned_rows(w) else effort.small_block
    return min(share * largest, m.slab * (n.slab / (effort.small_blocks * sharers)))


@jit
def _offer_blocks(search: _Search, along_m: Cuts, along_n: Cuts, least_area: float, found: Geometries) -> int:
    """Offer the blocks that L0C holds, tallest and widest first. Returns how many there were."""
    most_area = largest_block(search.w, search.least.l0cBuffers)
    last, count = -1, 0
    for row in range(len(along_m) - 1, -1, -1):
        m = along_m[row]
        while last + 1 < len(along_n) and m.block * along_n[last + 1].block <= most_area:
            last += 1
        for column in range(last, -1, -1):
            n = along_n[column]
            if count and m.extent * n.extent < least_area:
                break
            count += _offer_splits(search, m, n, found)
    return count


@jit
def geometries(w: Workload, pins: Tiling, least: Tiling, effort: Effort) -> tuple[Geometries, int]:
    """Return the most promising geometries, best first, and how many cuts and pairs of them were weighed.

    `least` is the tiling that needs the least of every buffer. Its block is overwritten.
    """
    side_m = _side(w, least, False, pins.singleCoreM, pins.baseM)
    side_n = _side(w, least, True, pins.singleCoreN, pins.baseN)
    lengths = _lengths(w, int(max(side_m.l0_units, side_n.l0_units)) // FRACTAL)
    held = zeros_on_stack(1, TILING)[0]
    held.singleCoreK, held.baseK, held.stepKa, held.l1Buffers = w.K, ceil_div(w.K, 2), 1, 2
    search = _Search(w, pins, effort, row_slopes(w), least, lengths, held, zeros_on_stack(1, _FLOAT))
    search.best[0] = math.inf
    room = max(2 * w.cores, max(side_m.longest, side_n.longest) // FRACTAL)
    cuts = empty_records(4 * room, CUT)
    usual_m = min(side_m.longest, max(w.unit_m, largest_block(w, least.l0cBuffers) // USUAL_SIDE))
    slabs_m = cuts[: _cut_side(search, side_m, usual_m, cuts)]
    slabs_n = cuts[room : room + _cut_side(search, side_n, min(side_n.longest, USUAL_SIDE), cuts[room:])]
    pairs = new_ranking(min(effort.slabs, len(slabs_m) * len(slabs_n)))
    weighed = len(slabs_m) + len(slabs_n) + _rank_slabs(search, slabs_m, slabs_n, pairs)

    found = Geometries(new_ranking(effort.geometries), empty_records(effort.geometries, GEOMETRY))
    blocks_m, blocks_n = cuts[2 * room :], cuts[3 * room :]
    for place in range(close(pairs)):
        row, column = divmod(pairs[place].slot, len(slabs_n))
        m, n = slabs_m[row], slabs_n[column]
        area = _least_area(search, m, n)
        count_m = _cut_slab(search, side_m, m, area / min(n.slab, effort.longest_block), blocks_m)
        count_n = _cut_slab(search, side_n, n, area / min(m.slab, effort.longest_block), blocks_n)
        weighed += (
            count_m + count_n + _offer_blocks(search, blocks_m[:count_m], blocks_n[:count_n], area, found)
        )
    return Geometries(found.ranking[: close(found.ranking)], found.slots), weighed

"""The order in which the search looks at blocks and tiles.

A promise is a rough time, put together from the shared costs once for each side. It is never shown, and
never chooses between entries.
"""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, jit, record_dtype, round_up, zeros_on_stack
from tilewright.analytical.matmul import costs
from tilewright.analytical.matmul.closed_form import step_period
from tilewright.analytical.matmul.plan import Output, Traffic, stride
from tilewright.analytical.matmul.records import FRACTAL, FREE, Workload
from tilewright.analytical.matmul.stock.copies import (
    LEAST_COPIES,
    copied_row_bytes,
    has_rows_along_k,
    split_pieces,
    usual_base_k,
)
from tilewright.analytical.matmul.stock.fields import HOLD_B
from tilewright.analytical.matmul.stock.records import StockTiling
from tilewright.analytical.matmul.stock.rules import SPLIT_SIDE, SPLIT_STEP
from tilewright.analytical.matmul.stock.schedule import nz_inputs
from tilewright.analytical.matmul.stock.templates import given, split_tile
from tilewright.analytical.ranking import Ranking, admit_at, close, new_ranking, worst

_SIDE_BITS = 32
"""A ranking's slot holds the side along M above so many bits, and that along N in them."""
LONGEST_SIDE = 512
_MOST_SIDES = LONGEST_SIDE // FRACTAL
ALIGNED = 64
"""Rows that start on a multiple of so many elements are copied and stored faster."""
EXPOSED = 0.05
"""The share of the shorter of computing and copying that the longer never hides."""
COPIES_A_CHUNK = 1.4
"""The copies of both inputs for each copy of the wider one."""


class Cut:
    """One way to cut M or N into blocks. Its cycles are for one block and one element of K."""

    side: int
    count: int
    blocks: float
    """The count, with the last block as the share of a whole one that it is."""
    base_k: int
    load: float
    hit: float
    miss: float
    """The cycles of the copying core, if the input comes from L2 and if it comes from HBM."""
    l2: float
    hbm: float
    """The cycles of the memories that all cores share."""


_CUT = record_dtype(Cut)


class _Input(NamedTuple):
    length: int
    pin: int
    longest: int
    """The longest side of a block, unless one side covers the whole length."""
    unit: int
    """Sides that are a multiple of this are aligned in memory."""
    k_outer: int
    nz: bool
    l0_bytes: int
    load_rate: float


@jit
def sides(slot: int) -> tuple[int, int]:
    """Return the sides along M and N of the block or tile in a ranking's slot."""
    return slot >> _SIDE_BITS, slot & (1 << _SIDE_BITS) - 1


@jit
def _rates(w: Workload, source: _Input, rows: int, k: int) -> tuple[float, float, float, float]:
    """Return `hit`, `miss`, `l2` and `hbm` of a cut for each of its rows, if a copy has `k` of K."""
    size, hit, miss, l2, hbm = w.bits // 8, 0.0, 0.0, 0.0, 0.0
    lines, line, pitch = (k, rows, source.length) if source.k_outer else (rows, k, w.K)
    starts = stride(pitch, line, line) * size
    for waiting in range(2):
        traffic, hit = Traffic(1.0, 1.0, float(waiting)), miss
        if source.nz:
            miss, l2, hbm = costs.nz_copy_demand(w, traffic, float(rows * k * size))
        else:
            miss, l2, hbm = costs.copy_demand(
                w, traffic, lines, line * size, pitch * size, starts, w.row_cycles
            )
    each = 1 / (rows * k)
    return hit * each, miss * each, l2 * each / w.l2_rate, hbm * each / w.hbm_rate


@jit
def _cut(w: Workload, source: _Input, base_k: int, chunk_k: int, cuts: NDArray[Any]) -> int:
    """List the sides worth a look, shortest first: the shortest for each count, and the aligned ones."""
    found, previous, aligned, whole = 0, 0, has_rows_along_k(w), round_up(source.length, FRACTAL)
    last = given(source.pin, whole if whole <= min(LONGEST_SIDE, 2 * source.longest) else source.longest)
    hit = miss = l2 = hbm = 0.0
    for side in range(given(source.pin, FRACTAL), last + 1, FRACTAL):
        count, rows = ceil_div(source.length, side), min(side, source.length)
        row_bytes = source.l0_bytes // (2 * side)
        is_useful = count != previous or not side & source.unit - 1
        if is_useful and (not found or base_k * w.bits <= 8 * row_bytes):
            if source.k_outer or not found:
                hit, miss, l2, hbm = _rates(w, source, rows if source.k_outer else SPLIT_SIDE, chunk_k)
            cut, found = cuts[found], found + 1
            cut.side, cut.count, cut.blocks = side, count, max(1.0, source.length / side)
            cut.base_k = given(base_k, usual_base_k(w, row_bytes, aligned))
            cut.load = costs.load_cycles(w, side / FRACTAL, 1, source.load_rate, source.k_outer)
            cut.hit, cut.miss, cut.l2, cut.hbm = rows * hit, rows * miss, rows * l2, rows * hbm
        previous = count
    return found


@jit
def _block_promise(w: Workload, a: Cut, b: Cut, chunk_k: int, store_own: float, store_shared: float) -> float:
    """Return roughly the cycles of the plain template with this block."""
    base_k, tiles, k = min(a.base_k, b.base_k), a.count * b.count, float(w.K)
    rounds = float(ceil_div(tiles, w.cores))
    # Some of the busiest core's blocks lie on an edge, and are short.
    edges_m, edges_n = (a.blocks < a.count) * b.count // w.cores, (b.blocks < b.count) * a.count // w.cores
    spared = min(rounds - 1, edges_m + edges_n) / rounds
    m = 1 - spared * (a.count - a.blocks) * (edges_m > edges_n)
    n = 1 - spared * (b.count - b.blocks) * (edges_m <= edges_n)
    busy = a.blocks * b.blocks / (rounds * m * n)

    load = (w.load_start_cycles + (m * a.load + n * b.load) * base_k) * w.l1_contention
    mmad = w.mmad_issue_cycles + costs.cube_cycles(w, m * n * a.side * b.side, float(base_k))
    steps, step = float(ceil_div(w.K, base_k)), step_period(w, load, mmad, 0.0, 2)
    chunk = max(1.0, min(steps / LEAST_COPIES, max(2.0, chunk_k / base_k)))
    chunks = steps / chunk
    copies = 1 + COPIES_A_CHUNK * (chunks - 1)
    issuing = steps * w.loop_step_cycles + copies * w.loop_copy_cycles + w.loop_block_cycles
    cube, rows = k / base_k * step, m * min(a.side, w.M)
    store = costs.store_cycles(w, rows * store_own * n, rows * store_shared * n * busy, cube)
    cube = max(issuing, cube + max(0.0, w.mmad_latency_cycles + store - 2 * mmad))

    cold = 1.0 - w.warm * (w.input_bytes < w.l2_kept_share * w.l2_bytes)
    own = m * (a.hit + cold * max(1 / b.count, 1 / rounds) * (a.miss - a.hit))
    own += n * (b.hit + cold * max(1 / a.count, 1 / rounds) * (b.miss - b.hit))
    hbm = cold * (a.hbm * a.blocks + b.hbm * b.blocks) / rounds
    copy = k * costs.queued(w, costs.queued(w, own, busy * (m * a.l2 + n * b.l2)), hbm)
    # A copy is issued only when the scalar unit, which runs a little ahead, reaches it.
    late = w.copy_latency_cycles + w.loop_copy_cycles + chunk * max(step, w.loop_step_cycles)
    late -= w.issue_ahead_steps * max(w.loop_step_cycles, mmad)
    shorter = min(cube, copy)
    block = max(cube, copy + (chunks - 1) * max(0.0, late), store) + EXPOSED * shorter
    launch = min(tiles, w.cores) * w.core_launch_cycles
    return launch + rounds * block + shorter / max(2.0, chunks) + store


@jit
def _pinned_side(pins: StockTiling, block: int, tile: int) -> int:
    """Return the side that the pins give a block, or `FREE`. A tile is one block unless B is held."""
    return given(block, FREE if tile == FREE or pins.tilingEnable == HOLD_B else round_up(tile, FRACTAL))


@jit
def blocks(w: Workload, pins: StockTiling, count: int, slack: float) -> Ranking:
    """Return the most promising blocks of the plain template, best first.

    Those that promise to be slower than the best by over `slack` may be left out.
    """
    cuts_m, cuts_n = zeros_on_stack(_MOST_SIDES, _CUT), zeros_on_stack(_MOST_SIDES, _CUT)
    nz_a, nz_b = nz_inputs(w)
    nz_b, area, chunk_k = nz_b or w.b_nz == 1, w.l0c_bytes // 4, min(w.K, copied_row_bytes(w) * 8 // w.bits)
    pin_m = _pinned_side(pins, pins.baseM, pins.singleCoreM)
    pin_n = _pinned_side(pins, pins.baseN, pins.singleCoreN)
    # A quick search of 16-bit inputs gives a block a very long side only if the other is short.
    is_open = slack > 1 or w.bits == 32
    longest_m = LONGEST_SIDE if given(pin_n, w.N) < SPLIT_SIDE or is_open else 2 * SPLIT_SIDE
    longest_n = LONGEST_SIDE if given(pin_m, w.M) < SPLIT_SIDE or is_open else 2 * SPLIT_SIDE
    unit_m = ALIGNED if w.a_km else LONGEST_SIDE
    a = _Input(w.M, pin_m, longest_m, unit_m, w.a_km, nz_a, w.l0a_bytes, w.l0a_bytes_per_cycle)
    b = _Input(w.N, pin_n, longest_n, ALIGNED, w.b_kn, nz_b, w.l0b_bytes, w.l0b_bytes_per_cycle)
    along_m, along_n = _cut(w, a, pins.baseK, chunk_k, cuts_m), _cut(w, b, pins.baseK, chunk_k, cuts_n)
    ranking, limit, per_core = new_ranking(count), math.inf, 1 / w.cores
    for j in range(along_n - 1, -1, -1):
        n = cuts_n[j]
        if 4 * n.side * w.bias > w.bias_bytes:
            continue
        columns = min(n.side, w.N)
        output = Output(w.out_bytes, w.N | stride(w.N, columns, columns), 0.0)
        own, shared = costs.stored_row_cycles(w, columns, output)
        for i in range(along_m - 1, -1, -1):
            m = cuts_m[i]
            if m.side * n.side > area:
                continue
            # Smaller blocks only copy more, even if they leave no core idle.
            tiles = m.blocks * n.blocks
            if w.K * tiles * max((m.hit + n.hit) * per_core, m.l2 + n.l2) > limit:
                break
            cycles = _block_promise(w, m, n, chunk_k, own, shared)
            admit_at(ranking, cycles, m.side << _SIDE_BITS | n.side)
            limit = min(limit, worst(ranking), cycles * (1 + slack))
    return ranking[: close(ranking)]


@jit
def split_tiles(w: Workload, count: int) -> Ranking:
    """Return the most promising tiles of single-core split-K, best first."""
    ranking = new_ranking(count)
    for rounds in range(1, 3):
        for across in range(1, min(w.cores, ceil_div(w.N, SPLIT_SIDE)) + 1):
            m, n = split_tile(w, rounds * w.cores, across)
            if ceil_div(w.N, n) == across and (rounds == 1 or ceil_div(w.M, m) * across > w.cores):
                # A short block is issued like a whole one, and each strip of two blocks copies B again.
                rows = (round_up(m, SPLIT_SIDE) + m + SPLIT_SIDE * ceil_div(m, 2 * SPLIT_SIDE)) / 2
                admit_at(ranking, rounds * rows * (min(n, w.N) + 2 * FRACTAL), m << _SIDE_BITS | n)
    return ranking[: close(ranking)]


@jit
def split_cores(w: Workload) -> int:
    """Return about the best number of cores for deterministic split-K, where each adds to the final sum."""
    rate = w.core_l2_bytes_per_cycle if w.warm else w.core_hbm_bytes_per_cycle
    issuing = SPLIT_STEP * w.loop_step_cycles + 2 * w.loop_copy_cycles + w.loop_block_cycles
    blocks = float(ceil_div(w.M, SPLIT_SIDE)) * ceil_div(w.N, SPLIT_SIDE)
    pieces, each = split_pieces(w), w.vector_copy_cycles + w.core_launch_cycles
    piece, best, least = max(w.input_bytes / (rate * pieces), blocks * issuing), 2, math.inf
    for cores in range(2, min(w.cores, pieces) + 1):
        cycles = ceil_div(pieces, cores) * piece + cores * each
        best, least = (cores, cycles) if cycles < least else (best, least)
    return best

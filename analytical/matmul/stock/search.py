"""The search of a knowledge bank's entries. One procedure gives the instant estimate and `tune`'s shortlist.

The simulator times the most promising entries of each template, and walks improve the best of them. An
`Effort` says how many entries go into each stage.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, record_dtype, round_up, zeros_on_stack
from tilewright.analytical.matmul.records import FRACTAL, FREE, WORKLOAD, Workload, set_shape
from tilewright.analytical.matmul.stock import promise
from tilewright.analytical.matmul.stock.copies import set_copies, set_sides, split_pieces
from tilewright.analytical.matmul.stock.fields import (
    DETERMINISTIC_SPLIT_K,
    HOLD_A,
    HOLD_B,
    PLAIN,
    SINGLE_CORE_SPLIT_K,
    names_exact_size,
)
from tilewright.analytical.matmul.stock.moves import draft_move, moves_of
from tilewright.analytical.matmul.stock.pool import (
    FIELDS,
    PINS,
    Pool,
    allows,
    best_cycles,
    draft,
    end,
    keep_timed,
    new_pool,
)
from tilewright.analytical.matmul.stock.records import STOCK_TILING, as_tuple, splits_k
from tilewright.analytical.matmul.stock.rules import SPLIT_SIDE, is_built
from tilewright.analytical.matmul.stock.templates import given, set_split


class Effort:
    room: int
    """The most entries that the search may meet."""
    blocks: int
    slack: float
    """The most promising blocks, which are timed unless they promise to be slower by this share."""
    held: int
    """How many of them are also tried with an input held in L1."""
    tiles: int
    """The most promising tiles of single-core split-K."""
    hope: float
    """An entry is simulated unless even its least time is over this share of the best time."""
    doubt: float
    """No walk starts from an entry, and no tile follows one, that is slower than the best by this share."""
    walks: int
    moves: int
    """The walks from the best entries, and how many of the listed moves they make."""
    least_work: int
    gap_work: int
    """The work after which walks end, and what is added for all of the distance from the peak rates."""


_EFFORTS = {
    # field: (instant, thorough)
    "room": (60, 4000),
    "blocks": (5, 200),
    "held": (1, 200),
    "tiles": (6, 40),
    "slack": (0.04, 10.0),
    "hope": (0.92, 3.0),
    "doubt": (0.08, 10.0),
    "walks": (1, 32),
    "moves": (16, 1000),
    "least_work": (-100, 1 << 40),
    "gap_work": (900, 0),
}
_EFFORT = record_dtype(Effort)
INSTANT, THOROUGH = (
    np.array([tuple(_EFFORTS[name][column] for name in _EFFORT.names or ())], _EFFORT) for column in range(2)
)

FOUND = np.dtype([("tiling", STOCK_TILING), ("cycles", np.float64)], align=True)
NO_ROOM = np.empty(0, FOUND)
_GAIN = 1 - 1e-4
"""A move that gains less is not worth another round of moves."""


@jit
def _sides(slot: int) -> tuple[int, int]:
    return slot >> promise.SIDE_BITS, slot & (1 << promise.SIDE_BITS) - 1


@jit
def _can_use(w: Workload, pool: Pool, template: int) -> bool:
    is_barred = pool.for_bank and names_exact_size(template, 0, w.M, w.N, w.K, w.bits)
    return allows(pool, template) and is_built(w, template) and not is_barred


@jit
def _start_dealt(w: Workload, effort: Effort, pool: Pool) -> None:
    """Time the most promising blocks in the templates that deal tiles."""
    pins = pool.tilings[PINS]
    plain = given(pins.tilingEnable, PLAIN)
    if splits_k(pins) or not _can_use(w, pool, plain):
        return
    ranking = promise.blocks(w, pins, effort.blocks, effort.slack)
    for index in range(len(ranking)):
        if ranking[index].value - ranking[0].value > effort.slack * best_cycles(pool):
            break
        m, n = _sides(ranking[index].slot)
        for template in (plain, HOLD_A, HOLD_B):
            # No run of the template that holds A is known, so it is searched only in the vendor's layouts.
            held = w.N if template == HOLD_B else w.M if not w.a_km + w.b_kn else w.l1_bytes
            may_hold = index < effort.held and held * w.K * w.element_bytes < w.l1_bytes
            if template == plain or (may_hold and _can_use(w, pool, template)):
                t = draft(pool, template)
                set_sides(w, t, m, n)
                set_copies(w, pins, t)
                keep_timed(w, pool, effort.hope)


@jit
def _start_split(w: Workload, effort: Effort, pool: Pool) -> None:
    """Time the most promising entries of the split-K templates."""
    for index in range(4 if _can_use(w, pool, DETERMINISTIC_SPLIT_K) and split_pieces(w) > 1 else 0):
        t = draft(pool, DETERMINISTIC_SPLIT_K)
        t.iterateOrder = given(t.iterateOrder, index % 2)
        t.usedCoreNum = given(t.usedCoreNum, promise.split_cores(w) if index // 2 else w.cores)
        set_copies(w, pool.tilings[PINS], t)
        keep_timed(w, pool, effort.hope)
    if _can_use(w, pool, SINGLE_CORE_SPLIT_K):
        for each in promise.split_tiles(w, effort.tiles):
            m, n = _sides(each.slot)
            strips = ceil_div(m, SPLIT_SIDE)
            # Four blocks along K leave L1 no room for a bias, or for a third block along M.
            blocks_k = 3 if w.bias or strips == 3 else 4
            set_split(draft(pool, SINGLE_CORE_SPLIT_K), m, n, min(6 - blocks_k, strips), blocks_k)
            place = keep_timed(w, pool, effort.hope)
            if place != PINS and pool.notes[place].cycles > (1 + effort.doubt) * best_cycles(pool):
                break


@jit
def _walk(w: Workload, effort: Effort, pool: Pool, here: int, peak_cycles: float) -> None:
    """From an entry, take every move that gains, until none does or the work is spent."""
    first, moves = moves_of(pool.tilings[here].tilingEnable)
    moves, index, idle = min(moves, effort.moves), 0, 0
    while idle < moves:
        pool.notes[here].is_walked = True
        if pool.tallies[0].work > effort.least_work + effort.gap_work * (1 - peak_cycles / best_cycles(pool)):
            return
        there = PINS
        if draft_move(w, pool, pool.tilings[here], pool.words[here * FIELDS :], first + index):
            there = keep_timed(w, pool, effort.hope)
        if pool.notes[there].cycles < _GAIN * pool.notes[here].cycles:
            here, idle = there, 0
        else:
            index, idle = index + 1 if index + 1 < moves else 0, idle + 1


@jit
def _improve(w: Workload, effort: Effort, pool: Pool, peak_cycles: float) -> None:
    """Walk from the best of the entries that there are, one after another."""
    starts, pool.tallies[0].work = end(pool), 0
    for _ in range(effort.walks):
        here = PINS
        for place in range(PINS + 1, starts):
            if pool.notes[place].cycles < pool.notes[here].cycles and not pool.notes[place].is_walked:
                here = place
        if here == PINS or pool.notes[here].cycles > (1 + effort.doubt) * best_cycles(pool):
            return
        _walk(w, effort, pool, here, peak_cycles)


@entry
def search(
    like: NDArray[Any],
    pins: NDArray[Any],
    efforts: NDArray[Any],
    m: int,
    n: int,
    k: int,
    report: NDArray[Any],
) -> tuple[tuple[int, ...], float, int]:
    """Search the problem that is `like` but for its shape. Any tilings after the pins compete too.

    Returns the best entry, its simulated cycles, and how many entries were met. With no entry, the cycles are
    infinite. A `report` that has room gets them all, with infinite cycles if they were not simulated.
    """
    workloads = zeros_on_stack(1, WORKLOAD)
    workloads[0] = like[0]
    w, effort = workloads[0], efforts[0]
    set_shape(w, m, n, k)
    pool = new_pool(effort.room, pins[0], pins[0].tilingEnable == FREE)
    for seed in range(1, len(pins)):
        pool.tilings[end(pool)] = pins[seed]
        keep_timed(w, pool, math.inf)
    _start_dealt(w, effort, pool)
    cube = float(round_up(w.M, FRACTAL)) * w.N * w.K / (FRACTAL * FRACTAL * w.cube_k * w.cores)
    peak_cycles = w.launch_cycles + max(cube, 0.0 if w.warm else w.input_bytes / w.hbm_rate)
    if peak_cycles < effort.hope * best_cycles(pool):
        _start_split(w, effort, pool)
        _improve(w, effort, pool, peak_cycles)
    for place in range(1, min(end(pool), len(report) + 1)):
        each = report[place - 1]
        each.tiling, each.cycles = pool.tilings[place], pool.notes[place].cycles
    return as_tuple(pool.tilings[pool.tallies[0].best]), best_cycles(pool), end(pool) - 1

"""The search of a knowledge bank's entries. One procedure gives the instant estimate and `tune`'s shortlist.

The simulator times the most promising entries of each template, and walks improve the best of them. An
`Effort` says how many entries go into each stage. The operator's own choices compete last, so no answer is
slower than the baseline.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, record_dtype, round_up, zeros_on_stack
from tilewright.analytical.matmul.records import FRACTAL, FREE, WORKLOAD, Workload, set_shape
from tilewright.analytical.matmul.stock import bounds, promise
from tilewright.analytical.matmul.stock.copies import set_copies, set_sides, split_pieces
from tilewright.analytical.matmul.stock.fields import (
    DETERMINISTIC_SPLIT_K,
    HOLD_A,
    HOLD_B,
    PLAIN,
    SINGLE_CORE_SPLIT_K,
    names_exact_size,
)
from tilewright.analytical.matmul.stock.moves import QUICK_MOVES, RESIDENT, draft_move, moves_of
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
from tilewright.analytical.matmul.stock.vendor import add_choices


class Effort:
    room: int
    """The most entries that the search may meet."""
    blocks: int
    slack: float
    """The most promising blocks, which are kept unless they promise to be slower by this share."""
    reach: float
    """They are timed for as long as their promise is within this share of the best time."""
    held: int
    """How many of them are also tried with an input held in L1."""
    tiles: int
    patience: float
    """The most promising tiles of single-core split-K, and how many times slower the last timed may be."""
    hope: float
    """An entry is simulated only if it would be the best at this share of the chip's peak rates."""
    walks: int
    doubt: float
    """The walks in each template. None starts from an entry that is slower than the best by this share."""
    moves: int
    """How many of the listed moves they make."""
    near: float
    gap_work: int
    """A walk ends this near to the chip's peak rates. All of the distance beyond would earn it this work."""


_EFFORTS = {
    # field: (instant, thorough)
    "room": (80, 5000),
    "blocks": (3, 200),
    "slack": (0.06, 10.0),
    "reach": (1.025, 10.0),
    "held": (1, 200),
    "tiles": (5, 40),
    "patience": (1.3, math.inf),
    "hope": (0.92, 3.0),
    "walks": (1, 16),
    "doubt": (0.08, 1.0),
    "moves": (QUICK_MOVES, 1000),
    "near": (0.15, -1.0),
    "gap_work": (450, 1 << 40),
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
    ranking, overhead = promise.blocks(w, pins, effort.blocks, effort.slack), bounds.overhead(w)
    for index in range(len(ranking)):
        if ranking[index].value + overhead > effort.reach * best_cycles(pool):
            break
        m, n = promise.sides(ranking[index].slot)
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
    if _can_use(w, pool, DETERMINISTIC_SPLIT_K) and split_pieces(w) > 1:
        most, fewer = min(w.cores, split_pieces(w)), promise.split_cores(w)
        for index in range(2 if fewer == most else 4):
            t = draft(pool, DETERMINISTIC_SPLIT_K)
            t.iterateOrder = given(t.iterateOrder, index % 2)
            t.usedCoreNum = given(t.usedCoreNum, fewer if index // 2 else most)
            set_copies(w, pool.tilings[PINS], t)
            keep_timed(w, pool, effort.hope)
    if _can_use(w, pool, SINGLE_CORE_SPLIT_K):
        for each in promise.split_tiles(w, effort.tiles):
            m, n = promise.sides(each.slot)
            # Four blocks along K are usual, unless only three leave room for all of the tile's M.
            # A bias or a pin may rule the usual ones out.
            strips = ceil_div(m, SPLIT_SIDE)
            first, place = strips - 1 if strips <= 3 else 1, PINS
            for index in range(first, first + len(RESIDENT)):
                if place == PINS:
                    blocks_m, blocks_k = RESIDENT[index % len(RESIDENT)]
                    set_split(draft(pool, SINGLE_CORE_SPLIT_K), m, n, blocks_m, blocks_k)
                    place = keep_timed(w, pool, effort.hope)
            if place != PINS and pool.notes[place].cycles / best_cycles(pool) > effort.patience:
                break


@jit
def _walk(w: Workload, effort: Effort, pool: Pool, here: int, peak_cycles: float) -> None:
    """From an entry, take every move that gains, until none does or the work is spent."""
    first, moves = moves_of(pool.tilings[here].tilingEnable)
    moves, index, idle, tally = min(moves, effort.moves), 0, 0, pool.tallies[0]
    tally.work, pool.notes[here].is_walked = 0, True
    while idle < moves and tally.work < effort.gap_work * (1 - peak_cycles / best_cycles(pool) - effort.near):
        there = PINS
        if draft_move(w, pool, pool.tilings[here], pool.words[here * FIELDS :], first + index):
            there = keep_timed(w, pool, effort.hope)
        if pool.notes[there].cycles < _GAIN * pool.notes[here].cycles:
            here, idle, pool.notes[there].is_walked = there, 0, True
        else:
            index, idle = index + 1 if index + 1 < moves else 0, idle + 1


@jit
def _improve(w: Workload, effort: Effort, pool: Pool, peak_cycles: float) -> None:
    """Walk from the best entries of each template, one after another."""
    starts = end(pool)
    plain = given(pool.tilings[PINS].tilingEnable, PLAIN)
    for template in (plain, SINGLE_CORE_SPLIT_K, DETERMINISTIC_SPLIT_K, HOLD_A, HOLD_B):
        for _ in range(effort.walks):
            here, least = PINS, (1 + effort.doubt) * best_cycles(pool)
            for place in range(PINS + 1, starts):
                note, is_same = pool.notes[place], pool.tilings[place].tilingEnable == template
                if is_same and note.cycles < least and not note.is_walked:
                    here, least = place, note.cycles
            if here != PINS:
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
        keep_timed(w, pool, effort.hope)
    _start_dealt(w, effort, pool)
    cube = float(round_up(w.M, FRACTAL)) * w.N * w.K / (FRACTAL * FRACTAL * w.cube_k * w.cores)
    peak_cycles = w.launch_cycles + max(cube, 0.0 if w.warm else w.input_bytes / w.hbm_rate)
    if peak_cycles < effort.hope * best_cycles(pool):
        _start_split(w, effort, pool)
        _improve(w, effort, pool, peak_cycles)
    ours = best_cycles(pool)
    add_choices(w, pool)
    if best_cycles(pool) < ours:
        _walk(w, effort, pool, pool.tallies[0].best, peak_cycles)
    for place in range(1, min(end(pool), len(report) + 1)):
        each = report[place - 1]
        each.tiling, each.cycles = pool.tilings[place], pool.notes[place].cycles
    return as_tuple(pool.tilings[pool.tallies[0].best]), best_cycles(pool), end(pool) - 1

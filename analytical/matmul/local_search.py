"""Giving the most promising geometries a pipeline, and walking downhill from the best of those tilings."""

from tilewright.analytical.jit import jit
from tilewright.analytical.matmul.effort import Effort, Weights
from tilewright.analytical.matmul.geometry import Geometries
from tilewright.analytical.matmul.legalize import fit, pinned
from tilewright.analytical.matmul.moves import ALL_MOVES, AMOUNTS, KINDS, Move, copy_length, wish
from tilewright.analytical.matmul.pipeline import hold_input, set_buffers, set_copies, usual_copy
from tilewright.analytical.matmul.pool import Pool, free_tiling, keep
from tilewright.analytical.matmul.records import TILES, Tiling, Workload, as_tuple
from tilewright.analytical.ranking import Ranking, admit_at

_GAIN = 1 - 1e-4
"""A move that gains less is not worth another round of moves."""


@jit
def _set_geometry(
    w: Workload, weights: Weights, pins: Tiling, t: Tiling, found: Geometries, place: int, anew: bool
) -> None:
    """Give `t` one of the geometries, with its usual pipeline if `anew`, and else with the copies of `t`."""
    copy_k, each = float(copy_length(t)), found.slots[found.ranking[place].slot]
    t.singleCoreM, t.singleCoreN, t.singleCoreK = each.singleCoreM, each.singleCoreN, each.singleCoreK
    t.baseM, t.baseN, t.cores, t.tailSplit = each.baseM, each.baseN, each.cores, each.tailSplit
    if anew:
        t.l1Buffers, copy_k = pinned(pins.l1Buffers, 2), usual_copy(w, weights, t)
    set_buffers(w, pins, t)
    set_copies(w, weights, pins, t, copy_k)
    if w.kernel != TILES or each.holds:
        hold_input(w, weights, pins, t, 2)


@jit
def add_first_tilings(
    w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, starts: Ranking
) -> None:
    """Keep a first tiling for each of the best geometries, and offer it as the start of a walk."""
    for place in range(min(effort.first_tilings, len(found.ranking))):
        _set_geometry(w, effort, pins, free_tiling(pool), found, place, True)
        if fit(w, pins, free_tiling(pool)):
            kept = keep(pool, False)
            admit_at(starts, pool.times[kept].rank, kept)


@jit
def walk(w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, here: int) -> None:
    """From a tiling of the pool, take every move that gains, until none does or the walk is long enough."""
    moves, end = ALL_MOVES if pool.state.simulated else effort.moves, pool.state.count + effort.length
    following, turn, idle = effort.first_tilings, 0, 0
    while idle < moves and pool.state.count < end:
        pool.tilings[pool.state.count], move = pool.tilings[here], int(effort.order[turn])
        t, is_leap, rank = free_tiling(pool), KINDS[move] == Move.NEXT_GEOMETRY, pool.times[here].rank
        if not is_leap:
            moved = wish(w, effort, pins, t, move)
        elif moved := following < len(found.ranking) and found.ranking[following].value < effort.leap * rank:
            _set_geometry(w, effort, pins, t, found, following, AMOUNTS[move] == 0)
            following, idle = following + 1, idle - 1
        idle += 1
        if moved and as_tuple(t) != as_tuple(pool.tilings[here]) and fit(w, pins, t):
            there = keep(pool, False)
            if pool.times[there].rank < _GAIN * rank:
                here, idle = there, 0
                if not is_leap:
                    continue
        turn = turn + 1 if turn + 1 < moves else 0

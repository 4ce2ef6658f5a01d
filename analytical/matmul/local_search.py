"""Giving the most promising geometries a pipeline, and walking downhill from the best of those tilings."""

import math
from typing import Any

from numpy.typing import NDArray

from tilewright.analytical.jit import jit
from tilewright.analytical.matmul.effort import GOES_ON, Effort
from tilewright.analytical.matmul.geometry import Geometries
from tilewright.analytical.matmul.legalize import fit
from tilewright.analytical.matmul.moves import AMOUNTS, KINDS, Move, copy_length, wish
from tilewright.analytical.matmul.pipeline import hold_input, set_pipeline, usual_copy
from tilewright.analytical.matmul.pool import Pool, free_tiling, keep
from tilewright.analytical.matmul.records import Tiling, Workload, as_tuple
from tilewright.analytical.ranking import Ranking, admit_at

_COPY_FACTORS = (1.0, 0.35, 4.0)
"""The copies of a geometry's first pipelines, as multiples of its usual one."""
_GAIN = 1 - 1e-4
"""A move that gains less is not worth another round of moves."""


@jit
def _make_chain(w: Workload, effort: Effort, pins: Tiling, t: Tiling, moves: NDArray[Any], place: int) -> int:
    """Make the chain of moves that starts at this place. Returns the place after its end."""
    while True:
        wish(w, effort, pins, t, moves[place] % GOES_ON)
        place += 1
        if moves[place - 1] < GOES_ON:
            return place


@jit
def _set_geometry(
    w: Workload, effort: Effort, pins: Tiling, t: Tiling, found: Geometries, place: int, factor: float
) -> None:
    """Give `t` one of the geometries, with so many times its usual copy. With 0 it keeps its copies."""
    copy_k, each = float(copy_length(t)), found.slots[found.ranking[place].slot]
    t.singleCoreM, t.singleCoreN, t.singleCoreK = each.singleCoreM, each.singleCoreN, each.singleCoreK
    t.baseM, t.baseN, t.cores, t.tailSplit = each.baseM, each.baseN, each.cores, each.tailSplit
    t.l1Buffers = 2 if factor else t.l1Buffers
    set_pipeline(w, effort, pins, t, factor * usual_copy(w, effort, t) if factor else copy_k)
    if each.holds:
        hold_input(w, effort, pins, t, 2)
    elif factor == 1:
        _make_chain(w, effort, pins, t, effort.finish, 0)


@jit
def add_first_tilings(
    w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, starts: Ranking
) -> None:
    """Keep first tilings for each of the best geometries, and offer its best as the start of a walk."""
    for place in range(min(effort.first_tilings, len(found.ranking))):
        least, best = math.inf, 0
        for pipeline in range(effort.pipelines):
            _set_geometry(w, effort, pins, free_tiling(pool), found, place, _COPY_FACTORS[pipeline])
            pool.state.drafts += 1
            if fit(w, pins, free_tiling(pool)):
                kept = keep(pool, False)
                if pool.times[kept].rank < least:
                    least, best = pool.times[kept].rank, kept
        admit_at(starts, least, best)


@jit
def walk(w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, here: int) -> None:
    """From a tiling of the pool, take every chain of moves that gains, until none does or time is up."""
    moves, end = effort.moves, pool.state.count + effort.length
    following, turn, idle = effort.first_tilings, 0, 0
    while idle < moves and pool.state.count < end:
        pool.tilings[pool.state.count], first = pool.tilings[here], effort.order[turn] % GOES_ON
        t, rank, is_leap = free_tiling(pool), pool.times[here].rank, KINDS[first] == Move.NEXT_GEOMETRY
        if is_leap and following < len(found.ranking) and found.ranking[following].value < effort.leap * rank:
            _set_geometry(w, effort, pins, t, found, following, AMOUNTS[first])
            following, idle = following + 1, idle - 1
        after = _make_chain(w, effort, pins, t, effort.order, turn)
        idle, pool.state.drafts = idle + after - turn, pool.state.drafts + 1
        if as_tuple(t) != as_tuple(pool.tilings[here]) and fit(w, pins, t):
            there = keep(pool, False)
            if pool.times[there].rank < _GAIN * rank:
                here, idle = there, 0
                if not is_leap:
                    continue
        turn = after if after < moves else 0

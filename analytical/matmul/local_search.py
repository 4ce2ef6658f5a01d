"""Timing many tilings, each once, and walking downhill from them, in compiled code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.fixes import FIX_MARGIN
from tilewright.analytical.jit import empty_records, entry, jit, zeros_on_stack
from tilewright.analytical.matmul.closed_form import estimated_cycles
from tilewright.analytical.matmul.effort import Effort
from tilewright.analytical.matmul.geometry import Geometries
from tilewright.analytical.matmul.legalize import fit, pinned
from tilewright.analytical.matmul.moves import ALL_MOVES, AMOUNTS, KINDS, Move, copy_length, wish
from tilewright.analytical.matmul.pipeline import hold_input, set_buffers, set_copies, usual_copy
from tilewright.analytical.matmul.promise import cube_cycles
from tilewright.analytical.matmul.records import TILING, Tiling, Tilings, Workload, as_tuple
from tilewright.analytical.matmul.rules import fixes_needed
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.ranking import Ranking, admit_at, close, new_ranking

GAP_LENGTH = 30.0
"""The tilings that a walk may time for all of its distance from the chip's peak rates."""
SURPRISE_LENGTH = 50.0
"""The tilings that it may time for being twice as slow as the best geometry promised."""
SLACK = 1.1
"""A walk moves on to a geometry unless that promises to be slower by this factor."""
_GAIN = 1 - 1e-4
"""A move that gains less is not worth another round of moves."""
_MIX = 0x2545F4914F6CDD1D


class Pool(NamedTuple):
    """Distinct legal tilings with their times. A tiling is built in the first free place, and then kept."""

    tilings: Tilings
    cycles: NDArray[np.float64]
    table: NDArray[np.int64]
    """A hash table of each tiling's place plus one. Its last entry counts the tilings."""
    simulated: bool
    """Whether the simulator times them, or the closed form."""


@jit
def _cycles(w: Workload, t: Tiling, simulated: bool) -> float:
    return simulate(w, t, zeros_on_stack(0, TRACE)).task if simulated else estimated_cycles(w, t)


@entry
def score(w: Workload, tilings: Tilings, simulated: bool) -> NDArray[np.float64]:
    """Return the cycles of each tiling, by the simulator or else by the closed form."""
    cycles = np.empty(len(tilings))
    for index in range(len(tilings)):
        cycles[index] = _cycles(w, tilings[index], simulated)
    return cycles


@jit
def new_pool(room: int, simulated: bool) -> Pool:
    slots = 8
    while slots < 2 * room:
        slots *= 2
    table = np.empty(slots + 1, np.int64)
    for slot in range(slots + 1):
        table[slot] = 0
    return Pool(empty_records(room + 1, TILING), np.empty(room + 1), table, simulated)


@jit
def size(pool: Pool) -> int:
    return pool.table[-1]  # type: ignore[no-any-return]


@jit
def keep(w: Workload, pool: Pool) -> int:
    """Time and keep the tiling in the first free place, unless the pool has it. Returns its place."""
    count, mask = size(pool), len(pool.table) - 2
    fields, mixed = as_tuple(pool.tilings[count]), 0
    for field in fields:
        mixed = mixed * 33 + field
    slot = mixed * _MIX >> 40 & mask
    while pool.table[slot]:
        if as_tuple(pool.tilings[pool.table[slot] - 1]) == fields:
            return pool.table[slot] - 1  # type: ignore[no-any-return]
        slot = (slot + 1) & mask
    pool.table[slot] = pool.table[-1] = count + 1
    pool.cycles[count] = _cycles(w, pool.tilings[count], pool.simulated)
    return count


@jit
def ranking_cycles(w: Workload, pool: Pool, place: int) -> float:
    """Return the cycles by which a tiling competes: `FIX_MARGIN` more, if it needs a fix to the source."""
    single_row, barrier = fixes_needed(w, pool.tilings[place])
    return float(pool.cycles[place]) * (1 + FIX_MARGIN * (single_row or barrier))


@jit
def best_of(w: Workload, pool: Pool, count: int) -> Ranking:
    """Return the ranking cycles and the places of a pool's best tilings, best first."""
    ranking = new_ranking(min(count, size(pool)))
    for place in range(size(pool) if count else 0):
        admit_at(ranking, ranking_cycles(w, pool, place), place)
    return ranking[: close(ranking)]


@jit
def set_geometry(w: Workload, pins: Tiling, t: Tiling, found: Geometries, place: int, anew: bool) -> None:
    """Give `t` one of the geometries, with its usual pipeline if `anew`, and else with the copies of `t`."""
    copy_k, each = float(copy_length(t)), found.slots[found.ranking[place].slot]
    t.singleCoreM, t.singleCoreN, t.singleCoreK = each.singleCoreM, each.singleCoreN, each.singleCoreK
    t.baseM, t.baseN, t.cores = each.baseM, each.baseN, each.cores
    if anew:
        t.l1Buffers, copy_k = pinned(pins.l1Buffers, 2), usual_copy(w, t)
    set_buffers(w, pins, t)
    set_copies(w, pins, t, copy_k)
    hold_input(w, t)


@jit
def _length(w: Workload, effort: Effort, found: Geometries, cycles: float) -> float:
    """Return how many tilings a walk may time once it has reached `cycles`."""
    hbm = 0.0 if w.warm else w.input_bytes / w.hbm_rate
    peak = w.launch_cycles + max(hbm, cube_cycles(w, float(w.rows) * w.N / w.cores, float(w.K)))
    surprise = max(0.0, cycles / found.ranking[0].value - 1) if len(found.ranking) else 0.0
    more = GAP_LENGTH * max(0.0, 1 - peak / cycles) + SURPRISE_LENGTH * surprise
    return min(float(effort.most_length), effort.least_length + more)


@jit
def walk(w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, here: int) -> None:
    """From a tiling of the pool, take every move that gains, until none does or the walk is long enough."""
    moves = ALL_MOVES if pool.simulated else effort.moves
    first, following, cycles = size(pool), effort.first_tilings, ranking_cycles(w, pool, here)
    length, index, idle = _length(w, effort, found, cycles), 0, 0
    while idle < moves and size(pool) - first < length:
        pool.tilings[size(pool)] = pool.tilings[here]
        t, is_leap = pool.tilings[size(pool)], KINDS[index] == Move.NEXT_GEOMETRY
        if not is_leap:
            moved = wish(w, pins, t, index)
        elif moved := following < len(found.ranking) and found.ranking[following].value < SLACK * cycles:
            set_geometry(w, pins, t, found, following, AMOUNTS[index] == 0)
            following, idle = following + 1, idle - 1
        idle += 1
        if moved and as_tuple(t) != as_tuple(pool.tilings[here]) and fit(w, pins, t):
            there = keep(w, pool)
            if ranking_cycles(w, pool, there) < _GAIN * cycles:
                here, idle, cycles = there, 0, ranking_cycles(w, pool, there)
                length = _length(w, effort, found, cycles)
                if not is_leap:
                    continue
        index = index + 1 if index + 1 < moves else 0

"""Timing many tilings in compiled code, each once, and keeping them with their times."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.fixes import FIX_MARGIN
from tilewright.analytical.jit import empty_records, entry, jit, record_dtype, zeros_on_stack
from tilewright.analytical.matmul.closed_form import estimated_cycles
from tilewright.analytical.matmul.records import TILING, Tiling, Tilings, Workload, as_tuple
from tilewright.analytical.matmul.rules import fixes_needed
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.matmul.skew import MOST_SKEW_LOSS, SKEWS
from tilewright.analytical.ranking import Ranking, admit_at, close, new_ranking

_MIX = 0x2545F4914F6CDD1D


class Times:
    cycles: float
    rank: float
    """The cycles by which a tiling competes: `FIX_MARGIN` more if it needs a fix to the source, and infinity
    if it is found not to stand up to skew."""


class PoolState:
    count: int
    drafts: int
    """The tilings that were drafted, whether or not they came out legal and new."""
    best: int
    """The place of the tiling that ranks first."""
    simulated: int
    """1 if the simulator times the tilings, and 0 if the closed form does."""
    doubt: float
    """Skew is tried only on tilings that are no slower than the best by this share."""


_TIMES = record_dtype(Times)
STATE = np.dtype([*record_dtype(PoolState).descr, ("limits", np.float64, SKEWS)], align=True)
"""`limits` are the most cycles on each skewed workload, or 0 until a tiling sets them."""


class Pool(NamedTuple):
    """Distinct legal tilings. A tiling is built in the first free place, and then kept."""

    state: Any
    workloads: NDArray[Any]
    """The workload that the tilings are timed on, and then any skewed ones."""
    tilings: Tilings
    times: NDArray[Any]
    table: NDArray[np.int32]
    """A hash table of each tiling's place plus one."""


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
def room_for(room: int) -> tuple[Tilings, NDArray[Any], NDArray[np.int32]]:
    """Return the last three fields of an empty pool that can hold so many tilings."""
    slots = 8
    while slots < 2 * room:
        slots *= 2
    table, times = np.empty(slots, np.int32), empty_records(room + 1, _TIMES)
    for slot in range(slots):
        table[slot] = 0
    times[0].cycles = times[0].rank = math.inf
    return empty_records(room + 1, TILING), times, table


@jit
def free_tiling(pool: Pool) -> Tiling:
    return pool.tilings[pool.state.count]  # type: ignore[no-any-return]


@jit
def best_rank(pool: Pool) -> float:
    """Return the rank of the best tiling, or infinity if there is none."""
    return pool.times[pool.state.best].rank  # type: ignore[no-any-return]


@jit
def keep(pool: Pool, is_baseline: bool) -> int:
    """Time and keep the tiling in the first free place, unless the pool has it. Returns its place.

    The baseline has to come first, since it sets the limits under skew.
    """
    state, t, mask = pool.state, free_tiling(pool), len(pool.table) - 1
    fields, mixed = as_tuple(t), 0
    for field in fields:
        mixed = mixed * 33 + field
    slot = mixed * _MIX >> 40 & mask
    while pool.table[slot]:
        if as_tuple(pool.tilings[pool.table[slot] - 1]) == fields:
            return np.int64(pool.table[slot] - 1)  # type: ignore[return-value]
        slot = (slot + 1) & mask
    place, least, times = state.count, best_rank(pool), pool.times[state.count]
    pool.table[slot] = state.count = place + 1
    for index in range(len(pool.workloads)):
        cycles = _cycles(pool.workloads[index], t, state.simulated == 1)
        if not index:
            single_row, barrier = fixes_needed(pool.workloads[0], t)
            times.cycles, times.rank = cycles, cycles * (1 + FIX_MARGIN * (single_row or barrier))
        elif is_baseline:
            state["limits"][index - 1] = (1 + MOST_SKEW_LOSS) * cycles
        elif 0 < state["limits"][index - 1] < cycles:
            times.rank = math.inf
        if times.rank > (1 + state.doubt) * least:
            break
    state.best = place if times.rank < least else state.best
    return place  # type: ignore[no-any-return]


@jit
def best_of(pool: Pool, count: int) -> Ranking:
    """Return the ranks and the places of a pool's best tilings, best first."""
    ranking = new_ranking(min(count, pool.state.count))
    for place in range(pool.state.count if count else 0):
        admit_at(ranking, pool.times[place].rank, place)
    return ranking[: close(ranking)]

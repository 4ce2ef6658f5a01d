"""The distinct legal entries that a search has met, with their times.

An entry is drafted in the first free place, starting from the pins, and is then kept or dropped.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import empty_records, entry, jit, record_dtype, round_up, zeros_on_stack
from tilewright.analytical.matmul.costs import task_cycles
from tilewright.analytical.matmul.plan import Schedule
from tilewright.analytical.matmul.records import FRACTAL, FREE, Workload
from tilewright.analytical.matmul.simulator import TRACE, simulate_schedule
from tilewright.analytical.matmul.stock.bounds import least_cycles
from tilewright.analytical.matmul.stock.fields import MOST_BLOCKS, STOCK_NAMES, names_exact_size
from tilewright.analytical.matmul.stock.records import STOCK_TILING, StockTiling
from tilewright.analytical.matmul.stock.rules import broken_rules
from tilewright.analytical.matmul.stock.schedule import stock_schedule
from tilewright.analytical.matmul.stock.templates import fill

FIELDS = len(STOCK_NAMES)
PINS = 0
"""The place of the pins. `keep` returns it for a draft that it drops, and its times are infinite."""
STEPS_A_START, MOST_STEPS = 40, 250
"""A simulation costs as much to start as so many K steps, and extrapolates beyond about so many."""
_HASH = np.random.default_rng(0).integers(1 << 62, size=FIELDS)

jit(names_exact_size)


class Note:
    hash: int
    cycles: float
    """The simulated cycles, or infinite ones if the entry was too slow to be worth simulating."""
    is_walked: int


class Tally:
    end: int
    """The first free place."""
    best: int
    """The place of the fastest entry."""
    work: int
    """What timing has cost so far, in simulated K steps."""


_NOTE, _TALLY = record_dtype(Note), record_dtype(Tally)


class Pool(NamedTuple):
    tilings: NDArray[Any]
    words: NDArray[np.int64]
    """The same memory, as `FIELDS` numbers for each entry."""
    notes: NDArray[Any]
    tallies: NDArray[Any]
    for_bank: bool
    """Whether it leaves out the entries that are wrong for the other sizes of their key."""


@jit
def new_pool(room: int, pins: StockTiling, for_bank: bool) -> Pool:
    tilings, notes = empty_records(room + 2, STOCK_TILING), empty_records(room + 2, _NOTE)
    tallies = empty_records(1, _TALLY)
    tilings[PINS], notes[PINS].cycles = pins, math.inf
    tallies[0].end, tallies[0].best, tallies[0].work = PINS + 1, PINS, 0
    return Pool(tilings, tilings.view(np.int64), notes, tallies, for_bank)


@jit
def end(pool: Pool) -> int:
    """Return the first free place."""
    return pool.tallies[0].end  # type: ignore[no-any-return]


@jit
def best_cycles(pool: Pool) -> float:
    return pool.notes[pool.tallies[0].best].cycles  # type: ignore[no-any-return]


@jit
def draft(pool: Pool, template: int) -> StockTiling:
    """Return the first free place, holding the template and the other pins."""
    pool.tilings[end(pool)] = pool.tilings[PINS]
    t: StockTiling = pool.tilings[end(pool)]
    t.tilingEnable = template
    return t


@jit
def allows(pool: Pool, template: int) -> bool:
    return pool.tilings[PINS].tilingEnable in (FREE, template)


@jit
def is_wanted(w: Workload, t: StockTiling, for_bank: bool) -> bool:
    """Return whether an entry is legal and, if it is `for_bank`, right for all the sizes of its key."""
    if for_bank and names_exact_size(t.tilingEnable, t.iterateOrder, w.M, w.N, w.K, w.bits):
        return False
    return max(t.depthA1, t.depthB1) <= MOST_BLOCKS and not broken_rules(w, t)


@entry
def are_wanted(w: Workload, tilings: NDArray[Any], for_bank: bool) -> NDArray[np.bool_]:
    wanted = np.empty(len(tilings), np.bool_)
    for index in range(len(tilings)):
        wanted[index] = is_wanted(w, tilings[index], for_bank)
    return wanted


@jit
def _find(pool: Pool) -> int:
    """Note the draft's hash, and return the first place that holds the same entry, which may be its own."""
    place, mixed = end(pool), 0
    for field in range(FIELDS):
        mixed += pool.words[place * FIELDS + field] * _HASH[field]
    note, first = pool.notes[place], PINS + 1
    note.hash, note.cycles, note.is_walked = mixed, math.inf, False
    while pool.notes[first].hash != mixed:
        first += 1
    return first


@jit
def keep(w: Workload, pool: Pool) -> int:
    """Fill in the draft, and keep it if it is wanted and new. Returns its place, or `PINS`."""
    fill(w, pool.tilings[end(pool)])
    place = _find(pool)
    if place == end(pool):
        if place + 1 == len(pool.tilings) or not is_wanted(w, pool.tilings[place], pool.for_bank):
            return PINS
        pool.tallies[0].end = place + 1
    return place


@jit
def _hoped_cycles(w: Workload, plan: Schedule, share: float) -> float:
    """Return a schedule's cycles if the Cube, L2 or HBM ran at this share of its peak all the time."""
    products = 0.0
    for phase in plan.phases:
        products += float(phase.number) * round_up(phase.run.m, FRACTAL) * phase.run.n * phase.run.k
    memory = max(plan.read_bytes / w.l2_rate, plan.hbm_read_bytes / w.hbm_rate)
    return task_cycles(w, plan, max(products / (FRACTAL * FRACTAL * w.cube_k), memory) / share)


@jit
def keep_timed(w: Workload, pool: Pool, hope: float) -> int:
    """Keep the draft as `keep` does, and simulate it if it would win at a share `hope` of the peak rates."""
    tally, first_free = pool.tallies[0], end(pool)
    place = keep(w, pool)
    if place == first_free:
        t = pool.tilings[place]
        plan = stock_schedule(w, t)
        if _hoped_cycles(w, plan, hope) < best_cycles(pool):
            pool.notes[place].cycles = simulate_schedule(w, plan, zeros_on_stack(0, TRACE)).task
            tally.work += STEPS_A_START + min(MOST_STEPS, w.K // t.baseK)
            tally.best = place if pool.notes[place].cycles < best_cycles(pool) else tally.best
    return place


@jit
def keep_if_fastest(w: Workload, pool: Pool) -> None:
    """Fill in the draft, and make it the best entry if it is wanted and faster. No guess rules it out.

    It takes the place of the best so far, so that even a full pool has room for it.
    """
    tally, t = pool.tallies[0], pool.tilings[end(pool)]
    fill(w, t)
    if pool.notes[_find(pool)].cycles < math.inf or not is_wanted(w, t, pool.for_bank):
        return
    plan, note = stock_schedule(w, t), pool.notes[tally.end]
    if least_cycles(w, plan) < best_cycles(pool):
        note.cycles = simulate_schedule(w, plan, zeros_on_stack(0, TRACE)).task
    if note.cycles < best_cycles(pool):
        if tally.best == PINS:
            tally.best, tally.end = tally.end, tally.end + 1
        else:
            pool.tilings[tally.best], pool.notes[tally.best] = t, note

"""From the whole legal space down to its best tilings, without enumerating it.

In each pass, the most promising geometries get a pipeline, and walks improve the best of them under the
closed form. The simulator then chooses among the finalists. An `Effort` says how many tilings go into each
stage of a pass, and a pass after the first is made only if there is reason to doubt the best tiling so far.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.interpreting import interpreting
from tilewright.analytical.jit import ceil_div, entry, jit, round_up, zeros_on_stack
from tilewright.analytical.matmul.effort import Effort, peak_cycles, regime
from tilewright.analytical.matmul.geometry import GEOMETRY, Geometries, geometries
from tilewright.analytical.matmul.legalize import set_least
from tilewright.analytical.matmul.local_search import add_first_tilings, walk
from tilewright.analytical.matmul.pool import STATE, Pool, best_of, best_rank, free_tiling, keep, room_for
from tilewright.analytical.matmul.records import (
    FREE,
    TILING,
    WORKLOAD,
    Tiling,
    Tilings,
    Workload,
    as_rows,
    as_tuple,
    set_shape,
)
from tilewright.analytical.matmul.rules import fixes_needed
from tilewright.analytical.matmul.skew import SKEWS, set_skews
from tilewright.analytical.matmul.space import set_baseline
from tilewright.analytical.ranking import admit_at, close, new_ranking

STAGES = ("geometries", "promising", "estimated", "simulated")
"""The stages whose tilings `search` counts."""
HOPELESS = -1
"""The count of geometries when the problem and the pins leave no tiling, whatever the effort."""
_FOUND = np.dtype([("tiling", TILING), ("cycles", np.float64), ("rank", np.float64)], align=True)
NO_ROOM = np.empty(0, _FOUND)
"""Makes `search` report only its best tiling."""
_BASELINE_DOUBT = 0.2
"""More than the closed form overstates the baseline by, so that no answer is slower than the baseline."""
_HASH = np.random.default_rng(0).integers(1 << 62, size=len(TILING.names or ()))
_HEIGHTS = (0, 32, 64, 128, 256)
"""The baseM with which groups are searched, where it lies between an even share and the largest group."""
_WORKLOADS = 1 + SKEWS


@jit
def _pass(w: Workload, pins: Tiling, effort: Effort, pool: Pool) -> tuple[Geometries, int]:
    """Add a pass's tilings to the pool. Returns its geometries, and how many were weighed."""
    scratch, starts, weighed = zeros_on_stack(2, TILING), new_ranking(effort.walks), 0
    largest = w.matrix_m if len(pool.workloads) > 1 else pool.workloads[0].M
    is_free = pins.baseM == FREE and pins.singleCoreM == FREE
    if pool.state.count:
        admit_at(starts, best_rank(pool), pool.state.best)
    found = Geometries(starts[:0], zeros_on_stack(0, GEOMETRY))
    for height in _HEIGHTS:
        scratch[0], before = pins, best_rank(pool)
        if height:
            if not (is_free and w.M < height < 2 * largest and largest > w.M):
                continue
            scratch[0].baseM = min(height, round_up(w.matrix_m, w.unit_m))
        if set_least(w, scratch[0], scratch[1]):
            more, count = geometries(w, scratch[0], scratch[1], effort)
            add_first_tilings(w, pins, effort, more, pool, starts)
            weighed += count
            if not height or best_rank(pool) < before:
                found = more
    for place in range(close(starts)):
        if not place or starts[place].slot != starts[place - 1].slot:
            walk(w, pins, effort, found, pool, starts[place].slot)
    return found, weighed


@jit
def _is_in_doubt(w: Workload, effort: Effort, found: Geometries, pool: Pool, place: int) -> bool:
    """Return whether a further pass is worth its time. `place` is that of the first pass's first tiling."""
    if not len(found.ranking) or place == pool.state.count:
        return True
    first, best, promised = pool.times[place].cycles, best_rank(pool), found.ranking[0].value
    doubt = effort.gap_doubt * (1 - peak_cycles(w) / best) + effort.gain_doubt * (first / best - 1)
    return not doubt + effort.surprise_doubt * max(0.0, best / promised - 1) < 1


@jit
def _simulate(w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, finals: Pool) -> None:
    """Fill `finals` with the pool's best tilings, and with the walks from the best of those."""
    for each in best_of(pool, effort.simulated):
        if each.value <= (1 + effort.doubt) * best_rank(finals):
            finals.tilings[finals.state.count] = pool.tilings[each.slot]
            keep(finals, False)
    if effort.simulated_walks:
        for start in best_of(finals, effort.simulated_walks):
            walk(w, pins, effort, found, finals, start.slot)


@jit
def _most_estimated(w: Workload, effort: Effort) -> int:
    heights = len(_HEIGHTS) if w.groups else 1
    return heights * effort.first_tilings * effort.pipelines + max(1, effort.walks) * effort.length


@jit
def _most_simulated(effort: Any) -> int:
    return int(1 + effort["simulated"] + effort["simulated_walks"] * effort["length"])


@jit
def _set_workloads(like: NDArray[Any], m: int, n: int, k: int, workloads: NDArray[Any]) -> NDArray[Any]:
    """Make the first workload the one whose groups are cut, and return those that tilings are timed on."""
    workloads[0] = like[0]
    w = workloads[0]
    if (m, n, k) != (w.matrix_m, w.N, w.K):
        w.batch = min(w.groups, m) if w.groups else w.batch
        set_shape(w, ceil_div(m, w.batch) if w.groups else m, n, k)
        w.matrix_m = m
    if len(like) > 1:
        workloads[1] = like[1]
        return workloads[1:2]
    if w.groups < 2:
        return workloads[:1]
    set_skews(w, workloads[1:])
    return workloads[: 1 + SKEWS]


@entry
def search(
    like: NDArray[Any],
    like_pins: Tilings,
    efforts: NDArray[Any],
    m: int,
    n: int,
    k: int,
    report: NDArray[Any],
) -> tuple[tuple[int, ...], float, tuple[bool, bool], tuple[int, int, int, int, int]]:
    """Search the problem that is `like` but for its shape. A pin on the whole of K moves with the shape.

    `like` holds the problem's workload and, if its groups are known, then the one that has those groups.
    `efforts` has a row for each regime, and a column for each pass.

    Returns the best tiling, its simulated cycles, the fixes that it needs, and the counts of `STAGES` and of
    drafts. With no tiling, the cycles are infinite. A `report` that has room gets all that was simulated.
    """
    workloads, tilings = zeros_on_stack(_WORKLOADS, WORKLOAD), zeros_on_stack(2, TILING)
    timed, tilings[0] = _set_workloads(like, m, n, k, workloads), like_pins[0]
    w, pins, states = workloads[0], tilings[0], zeros_on_stack(2, STATE)
    pins.singleCoreK = k if pins.singleCoreK == like[0].K else pins.singleCoreK
    if not set_least(w, pins, tilings[1]):
        return as_tuple(tilings[1]), math.inf, (False, False), (HOPELESS, 0, 0, 0, 0)
    passes, room = efforts[regime(w)], 1
    for effort in passes:
        room += _most_estimated(w, effort)
    effort = passes[0]
    states[0].doubt, states[1].doubt, states[1].simulated = effort.doubt, math.inf, 1
    pool = Pool(states[0], timed, *room_for(room))
    finals = Pool(states[1], timed, *room_for(_most_simulated(effort)))
    has_baseline = set_baseline(w, pins, free_tiling(pool))
    if has_baseline:
        keep(pool, True)

    first, weighed, promising = pool.state.count, 0, 0
    for number in range(len(passes)):
        found, count = _pass(w, pins, passes[number], pool)
        weighed, promising = weighed + count, promising + len(found.ranking)
        if number + 1 == len(passes) or not _is_in_doubt(w, passes[number + 1], found, pool, first):
            break
    if has_baseline and (len(timed) > 1 or pool.times[0].rank <= (1 + _BASELINE_DOUBT) * best_rank(pool)):
        finals.tilings[0] = pool.tilings[0]
        keep(finals, True)
    _simulate(w, pins, effort, found, pool, finals)

    for place in range(finals.state.count if len(report) else 0):
        each, times = report[place], finals.times[place]
        each.tiling, each.cycles, each.rank = finals.tilings[place], times.cycles, times.rank
    if finals.state.count:
        tilings[1] = finals.tilings[finals.state.best]
    counts = weighed, promising, pool.state.count, finals.state.count, pool.state.drafts
    cycles = finals.times[finals.state.best].cycles
    return as_tuple(tilings[1]), cycles, fixes_needed(w, tilings[1]), counts


class Pruned(NamedTuple):
    tilings: Tilings
    """Distinct tilings, best first. One that needs a fix to the source ranks as `FIX_MARGIN` slower."""
    cycles: NDArray[np.float64]
    stages: dict[str, int]


def first_occurrences(tilings: Tilings) -> NDArray[np.intp]:
    return np.sort(np.unique(as_rows(tilings) @ _HASH, return_index=True)[1])


def prune(like: NDArray[Any], pins: Any, *efforts: Any) -> Pruned:
    """Return all that searches with these efforts simulated, and the stages of the last search."""
    reports, stages = [], dict[str, int]()
    m, n, k = (int(like[name][0]) for name in ("matrix_m", "N", "K"))
    for effort in efforts:
        report = np.empty(max(map(_most_simulated, effort[:, 0])), _FOUND)
        with interpreting(False):
            *_, counts = search(like, pins[None], effort, m, n, k, report)
        stages = dict(zip(STAGES, counts, strict=False))
        reports.append(report[: stages["simulated"]])
    found = np.concatenate(reports)
    found = found[found["rank"] < math.inf]
    found = found[first_occurrences(np.ascontiguousarray(found["tiling"]))]
    found = found[np.argsort(found["rank"], kind="stable")]
    stages["simulated"] = len(found)
    return Pruned(np.ascontiguousarray(found["tiling"]), np.ascontiguousarray(found["cycles"]), stages)

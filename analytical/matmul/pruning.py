"""From the whole legal space down to its best tilings, without enumerating it.

The most promising geometries get a pipeline, walks improve the best of them under the closed form, and the
simulator chooses among the finalists. An `Effort` says how many tilings go into each stage.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.interpreting import interpreting
from tilewright.analytical.jit import entry, jit, zeros_on_stack
from tilewright.analytical.matmul.effort import Effort
from tilewright.analytical.matmul.geometry import Geometries, geometries
from tilewright.analytical.matmul.legalize import fit, set_least
from tilewright.analytical.matmul.local_search import (
    Pool,
    best_of,
    keep,
    new_pool,
    ranking_cycles,
    set_geometry,
    size,
    walk,
)
from tilewright.analytical.matmul.records import (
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
from tilewright.analytical.matmul.space import set_baseline

STAGES = ("geometries", "promising", "estimated", "simulated")
"""The stages whose tilings `search` counts."""
HOPELESS = -1
"""The count of geometries when the problem and the pins leave no tiling, whatever the effort."""
_FOUND = np.dtype([("tiling", TILING), ("cycles", np.float64), ("ranking_cycles", np.float64)], align=True)
NO_ROOM = np.empty(0, _FOUND)
"""Makes `search` report only its best tiling."""
_HASH = np.random.default_rng(0).integers(1 << 62, size=len(TILING.names or ()))


@jit
def _estimate(w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool) -> None:
    """Fill the pool with a first tiling for each of the best geometries, and with the walks from the best."""
    for place in range(min(effort.first_tilings, len(found.ranking))):
        t = pool.tilings[size(pool)]
        set_geometry(w, pins, t, found, place, True)
        if fit(w, pins, t):
            keep(w, pool)
    for start in best_of(w, pool, effort.walks):
        walk(w, pins, effort, found, pool, start.slot)


@jit
def _simulate(w: Workload, pins: Tiling, effort: Effort, found: Geometries, pool: Pool, finals: Pool) -> None:
    """Fill `finals` with the baseline, the pool's best tilings, and the walks from the best."""
    if set_baseline(w, pins, finals.tilings[0]):
        keep(w, finals)
    best = best_of(w, pool, effort.simulated)
    for each in best:
        if each.value <= (1 + effort.doubt) * best[0].value:
            finals.tilings[size(finals)] = pool.tilings[each.slot]
            keep(w, finals)
    for start in best_of(w, finals, effort.simulated_walks):
        walk(w, pins, effort, found, finals, start.slot)


@jit
def _most_simulated(effort: Any) -> int:
    return int(1 + effort["simulated"] + effort["simulated_walks"] * effort["most_length"])


@entry
def search(
    like: NDArray[Any],
    like_pins: Tilings,
    efforts: NDArray[Any],
    m: int,
    n: int,
    k: int,
    report: NDArray[Any],
) -> tuple[tuple[int, ...], float, tuple[bool, bool], tuple[int, int, int, int]]:
    """Search the problem that is `like` but for its shape. A pin on the whole of K moves with the shape.

    Returns the best tiling, its simulated cycles, the fixes that it needs, and the counts of `STAGES`. With
    no tiling, the cycles are infinite. A `report` that has room gets every tiling that was simulated.
    The workload, the pins and the effort each come in an array, which numba takes far sooner than a record.
    """
    workloads, tilings = zeros_on_stack(1, WORKLOAD), zeros_on_stack(2, TILING)
    workloads[0], tilings[0] = like[0], like_pins[0]
    w, pins, least, effort = workloads[0], tilings[0], tilings[1], efforts[0]
    pins.singleCoreK = k if pins.singleCoreK == w.K else pins.singleCoreK
    if (m, n, k) != (w.matrix_m, w.N, w.K):
        set_shape(w, m, n, k)
    if not set_least(w, pins, least):
        return as_tuple(least), math.inf, (False, False), (HOPELESS, 0, 0, 0)
    found, weighed = geometries(w, pins, least, effort)
    pool = new_pool(effort.first_tilings + effort.walks * effort.most_length, False)
    finals = new_pool(_most_simulated(effort), True)
    _estimate(w, pins, effort, found, pool)
    _simulate(w, pins, effort, found, pool, finals)
    cycles = least_cycles = math.inf
    for place in range(size(finals)):
        ranked = ranking_cycles(w, finals, place)
        if ranked < least_cycles:
            tilings[1], cycles, least_cycles = finals.tilings[place], finals.cycles[place], ranked
        if len(report):
            each = report[place]
            each.tiling, each.cycles, each.ranking_cycles = (
                finals.tilings[place],
                finals.cycles[place],
                ranked,
            )
    counts = weighed, len(found.ranking), size(pool), size(finals)
    return as_tuple(tilings[1]), cycles, fixes_needed(w, tilings[1]), counts


class Pruned(NamedTuple):
    tilings: Tilings
    """Distinct tilings, best first. One that needs a fix to the source ranks as `FIX_MARGIN` slower."""
    cycles: NDArray[np.float64]
    stages: dict[str, int]


def first_occurrences(tilings: Tilings) -> NDArray[np.intp]:
    return np.sort(np.unique(as_rows(tilings) @ _HASH, return_index=True)[1])


def prune(w: Any, pins: Any, *efforts: Any) -> Pruned:
    """Return all that searches with these efforts simulated, and the stages of the last search."""
    reports, counts = [], (0, 0, 0, 0)
    for effort in efforts:
        report = np.empty(_most_simulated(effort[0]), _FOUND)
        with interpreting(False):
            *_, counts = search(w[None], pins[None], effort, w["matrix_m"], w["N"], w["K"], report)
        reports.append(report[: counts[-1]])
    found = np.concatenate(reports)
    found = found[first_occurrences(np.ascontiguousarray(found["tiling"]))]
    found = found[np.argsort(found["ranking_cycles"], kind="stable")]
    stages = dict(zip(STAGES, (*counts[:-1], len(found)), strict=True))
    return Pruned(np.ascontiguousarray(found["tiling"]), np.ascontiguousarray(found["cycles"]), stages)

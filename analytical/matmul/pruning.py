"""From the whole legal space down to a shortlist, without enumerating it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.fixes import FIX_MARGIN
from tilewright.analytical.matmul.geometry import first_tilings, geometries
from tilewright.analytical.matmul.local_search import climb, needing_fixes, score
from tilewright.analytical.matmul.moves import ALL_MOVES, PIPELINE_MOVES
from tilewright.analytical.matmul.records import BASIC, TILING, Tilings, as_rows

_HASH = np.random.default_rng(0).integers(1 << 62, size=len(TILING.names or ()))


class Effort(NamedTuple):
    """How many tilings go into each stage."""

    geometries: int
    closed_form_walks: int
    simulated: int
    simulated_walks: int
    walk_length: int


INSTANT = Effort(geometries=400, closed_form_walks=8, simulated=28, simulated_walks=2, walk_length=60)
THOROUGH = Effort(geometries=4000, closed_form_walks=100, simulated=400, simulated_walks=40, walk_length=200)


class Pruned(NamedTuple):
    tilings: Tilings
    """Distinct, best first."""
    cycles: NDArray[np.float64]
    stages: dict[str, int]


def first_occurrences(tilings: Tilings) -> NDArray[np.intp]:
    return np.sort(np.unique(as_rows(tilings) @ _HASH, return_index=True)[1])


def _least(values: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Return the places of the `count` least values; ties go to the earlier, on every platform."""
    if len(values) <= 4 * count:
        return np.argsort(values, kind="stable")[:count]
    places = np.flatnonzero(values <= np.partition(values, count)[count])
    return places[np.argsort(values[places], kind="stable")[:count]]


def _joined(*tilings: Tilings) -> Tilings:
    return np.concatenate([as_rows(each) for each in tilings]).view(TILING).reshape(-1)


def prune(w: Any, pins: Any, known: Tilings, margin: float, effort: Effort, most: float = np.inf) -> Pruned:
    """Return the tilings that were simulated on the way to the fastest; none if nothing is legal.

    `known` tilings are legal ones that stay in. The fastest of them sets the first cutoff, unless `most`
    cycles are fewer.
    """
    cutoff = float(score(w, known, True).min(initial=most)) * (1 + margin)
    bounded, considered = geometries(w, pins, cutoff)
    firsts = first_tilings(w, pins, bounded[_least(bounded["promise"], effort.geometries)])
    if not len(firsts) + len(known):
        firsts = first_tilings(w, pins, bounded)  # pins can rule out all of the promising geometries
    estimates = score(w, firsts, False)

    starts = _joined(firsts[_least(estimates, effort.closed_form_walks)], known)
    walked, walked_estimates, ends = climb(w, pins, starts, PIPELINE_MOVES, False, effort.walk_length)
    finalists = _joined(
        known,
        ends,
        firsts[_least(estimates, effort.simulated)],
        walked[_least(walked_estimates, effort.simulated)],
    )
    finalists = finalists[first_occurrences(finalists)]
    cycles = score(w, finalists, True)

    starts = finalists[_least(cycles, effort.simulated_walks)]
    polished, polished_cycles, _ = climb(w, pins, starts, ALL_MOVES, True, effort.walk_length)
    tilings, cycles = _joined(finalists, polished), np.concatenate([cycles, polished_cycles])
    distinct = first_occurrences(tilings)
    order = distinct[np.argsort(cycles[distinct], kind="stable")]
    stages = {
        "geometries": considered,
        "within bound": len(bounded),
        "estimated": len(firsts) + len(walked),
        "simulated": len(order),
    }
    return Pruned(tilings[order], cycles[order], stages)


def prune_sparing_fixes(w: Any, pins: Any, known: Tilings, margin: float, effort: Effort) -> Pruned:
    """Prune, and rank a tiling that needs a fix to the kernel's source as `FIX_MARGIN` slower than it is.

    If the fastest tiling needs one, a second pass searches only those that need none: they are often too
    far from it for the first pass to meet them.
    """
    pruned = prune(w, pins, known, margin, effort)
    if w["kernel"] != BASIC or not len(pruned.tilings):
        return pruned
    tilings, cycles = pruned.tilings, pruned.cycles
    needy = needing_fixes(w, tilings)
    if needy[0] and w["M"] > 1:
        confined = w.copy()
        confined["no_fixes"] = 1
        starts = tilings[~needy][: effort.simulated_walks]
        spared = prune(confined, pins, starts, FIX_MARGIN, effort, cycles[0])
        tilings, cycles = _joined(tilings, spared.tilings), np.concatenate([cycles, spared.cycles])
        distinct = first_occurrences(tilings)
        tilings, cycles = tilings[distinct], cycles[distinct]
        needy = needing_fixes(w, tilings)
    order = np.argsort(cycles * (1 + FIX_MARGIN * needy), kind="stable")
    return Pruned(tilings[order], cycles[order], pruned.stages | {"simulated": len(order)})

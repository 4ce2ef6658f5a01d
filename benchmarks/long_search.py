"""A matmul task's true best, as near as a long search gets: population annealing from random tilings.

It is the yardstick for the product's search, so it shares only the legality check with it: no pruning, no
moves and no fitting. A proposal redraws a few fields at random, and is thrown away if it is illegal.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.jit import jit
from tilewright.analytical.matmul.records import BASIC, FREE, TILES, TILING, as_records, as_rows, workload
from tilewright.analytical.matmul.rules import broken_rules
from tilewright.analytical.model import Pick
from tilewright.analytical.operator import Task

TimeOfRows = Callable[[NDArray[np.int64]], NDArray[np.float64]]

_GENES = 14
_ATTEMPTS = 20_000
_HOT, _COLD = 0.1, 0.0005
"""The relative loss that a chain accepts with probability 1/e, at the start and at the end."""
_ISLAND = 16
"""Chains that copy from each other. Islands stay apart, so that one basin cannot take over."""


@jit
def _redraw(rng: Any, value: int, whole: int, most: int, unit: int) -> int:
    """A multiple of `unit`: near `value`, an even part of `whole`, a power of two, or any up to `most`."""
    units, most, way = -(-value // unit), max(1, -(-most // unit)), rng.random()
    if way < 0.25:
        units += int(rng.random() * 5) - 2
    elif way < 0.4:
        units = units * 2 if rng.random() < 0.5 else units // 2
    elif way < 0.65:
        parts = -(-whole // value) + int(rng.random() * 5) - 2
        units = -(-whole // (unit * max(1, parts)))
    elif way < 0.8:
        units = 1 << int(rng.random() * (np.log2(most) + 1))
    else:
        units = int((most + 1) ** rng.random())
    return max(1, min(most, units)) * unit


@jit
def _slab(rng: Any, side: int, parts: int, block: int) -> int:
    multiple = block if rng.random() < 0.2 else 16 << int(rng.random() ** 2 * 5)
    return min(side, -(-side // (parts * multiple)) * multiple)


@jit
def _mutate(rng: Any, w: Any, t: Any, gene: int) -> None:
    dealt, steps = w.kernel == TILES, -(-t.singleCoreK // t.baseK)
    both = dealt or (w.kernel == BASIC and w.mx == 1) or rng.random() < 0.5
    if gene == 0 and dealt:
        t.cores = w.cores if rng.random() < 0.5 else 1 + int(rng.random() * w.cores)
    elif gene == 0:
        cores = w.cores if rng.random() < 0.6 else 1 + int(rng.random() * w.cores)
        rows = min(-(-w.M // 16), int((cores + 1) ** rng.random()))
        t.singleCoreM, t.singleCoreN = _slab(rng, w.M, rows, t.baseM), _slab(rng, w.N, cores // rows, t.baseN)
        if rng.random() < 0.5:
            t.baseM = _redraw(rng, t.baseM, t.singleCoreM, min(t.singleCoreM, 2048), w.unit_m)
            t.baseN = _redraw(rng, t.baseN, t.singleCoreN, min(t.singleCoreN, 2048), w.unit_n)
    elif gene == 1:
        t.singleCoreM = min(w.M, _redraw(rng, t.singleCoreM, w.M, w.M, 16))
    elif gene == 2:
        t.singleCoreN = min(w.N, _redraw(rng, t.singleCoreN, w.N, w.N, 16))
    elif gene == 3:
        side = w.M if dealt else t.singleCoreM
        t.baseM = _redraw(rng, t.baseM, side, min(side, 2048), w.unit_m)
    elif gene == 4:
        side = w.N if dealt else t.singleCoreN
        t.baseN = _redraw(rng, t.baseN, side, min(side, 2048), w.unit_n)
    elif gene in (5, 6):
        old = t.baseK
        t.baseK = _redraw(rng, old, t.singleCoreK, min(t.singleCoreK, 4032), w.unit_k)
        if gene == 6:
            t.stepKa, t.stepKb = max(1, t.stepKa * old // t.baseK), max(1, t.stepKb * old // t.baseK)
    elif gene in (7, 8):
        step = _redraw(rng, t.stepKa if gene == 7 else t.stepKb, steps, min(steps, 256), 1)
        keep_span = rng.random() < 0.5
        if both or gene == 7:
            t.scaleFactorKa = max(1, t.scaleFactorKa * t.stepKa // step) if keep_span else t.scaleFactorKa
            t.stepKa = step
        if both or gene == 8:
            t.scaleFactorKb = max(1, t.scaleFactorKb * t.stepKb // step) if keep_span else t.scaleFactorKb
            t.stepKb = step
    elif gene in (9, 10):
        copies = -(-steps // (t.stepKa if gene == 9 else t.stepKb))
        factor = _redraw(rng, t.scaleFactorKa if gene == 9 else t.scaleFactorKb, copies, min(copies, 127), 1)
        t.scaleFactorKa = factor if both or gene == 9 else t.scaleFactorKa
        t.scaleFactorKb = factor if both or gene == 10 else t.scaleFactorKb
    elif gene == 11:
        t.l0cBuffers, t.unitFlag = 1 + int(rng.random() < 0.4), int(rng.random() < 0.6)
    elif gene == 12:
        t.l1Buffers, t.tailSplit = 2 + int(rng.random() * 3), int(rng.random() < 0.5)
    else:
        unit = w.unit_k << int(rng.random() * 4)
        t.singleCoreK = w.K if rng.random() < 0.2 else min(w.K, _redraw(rng, t.singleCoreK, w.K, w.K, unit))


@njit(error_model="numpy")
def _propose(rng: Any, w: Any, pins: Any, origins: Any, more: float) -> tuple[Any, Any]:
    """A legal mutant of each origin, and whether one was found. `more` is the chance of one more change."""
    mutants, found = origins.copy(), np.zeros(len(origins), np.bool_)
    old, new = origins.view(np.int64), mutants.view(np.int64)
    for chain in range(len(origins)):
        t, first = mutants[chain], chain * len(pins)
        for _ in range(_ATTEMPTS):
            mutants[chain] = origins[chain]
            _mutate(rng, w, t, int(rng.random() * _GENES))
            while rng.random() < more:
                _mutate(rng, w, t, int(rng.random() * _GENES))
            for _ in range(2):  # some fields follow from pinned ones, and may be pinned themselves
                if w.kernel == TILES:
                    t.singleCoreM, t.singleCoreN = min(t.baseM, w.matrix_m), min(t.baseN, w.N)
                else:
                    t.cores = -(-w.M // t.singleCoreM) * -(-w.N // t.singleCoreN)
                changed = False
                for field in range(len(pins)):
                    if pins[field] != FREE:
                        new[first + field] = pins[field]
                    changed |= new[first + field] != old[first + field]
            if changed and not broken_rules(w, t):
                found[chain] = True
                break
    return mutants, found


def _fixed(task: Task, w: Any) -> dict[str, int]:
    """What the design does not let a search of this task choose."""
    allowed = task.allow if w["kernel"] == TILES else ()
    optional = {
        "split-k": ("singleCoreK", w["K"]),
        "tail-split": ("tailSplit", 0),
        "deep-l1": ("l1Buffers", 2),
    }
    fixed = {"l0Buffers": 2} | dict(field for name, field in optional.items() if name not in allowed)
    if not w["mx"]:
        fixed |= {"scaleFactorKa": 1, "scaleFactorKb": 1}
    if w["kernel"] == BASIC:
        fixed |= {"l0cBuffers": 1, "unitFlag": 1 - w["mx"]}
    return fixed | dict(task.pins)


def true_best(
    task: Task,
    time_of_rows: TimeOfRows | None = None,
    *,
    chains: int = 128,
    rounds: int = 2000,
    seed: int = 0,
) -> Pick:
    """The fastest of about `chains * rounds` legal tilings. `time_of_rows` defaults to the simulator."""
    time_of_rows = time_of_rows or task.model().simulate_rows
    names, w, rng = task.parameters.names, workload(task.problem), np.random.default_rng(seed)
    fixed = _fixed(task, w)
    pins = np.array([fixed.get(name, FREE) for name in names])
    smallest = dict.fromkeys(names, 1) | {"unitFlag": 0, "l1Buffers": 2}
    for axis in "MNK":
        smallest |= {f"singleCore{axis}": w[axis], f"base{axis}": w[f"unit_{axis.lower()}"]}
    starts, found = _propose(
        rng, w, pins, np.array([tuple((smallest | fixed).values())] * chains, TILING), 0.95
    )
    if not found.any():
        raise NoTilingError(f"the long search found no legal tiling for {task.shape}")
    rows = np.resize(as_rows(starts[found]), (chains, len(names)))
    times_us = np.array(time_of_rows(rows))
    best_row, best_us = rows[times_us.argmin()].copy(), times_us.min()
    for index, heat in enumerate(np.geomspace(_HOT, _COLD, rounds), start=1):
        mutants, found = _propose(rng, w, pins, as_records(rows), 0.55)
        proposed = np.where(found[:, None], as_rows(mutants), rows)
        proposed_us = time_of_rows(proposed)
        if proposed_us.min() < best_us:
            best_row, best_us = proposed[proposed_us.argmin()], proposed_us.min()
        taken = np.log(proposed_us / times_us) < heat * rng.exponential(size=chains)
        rows[taken], times_us[taken] = proposed[taken], proposed_us[taken]
        if index % max(1, rounds // 12) == 0:
            for first in range(0, chains, _ISLAND):
                order = first + np.argsort(times_us[first : first + _ISLAND])
                leaders, laggards = order[: len(order) // 4], order[len(order) - len(order) // 4 :]
                rows[laggards], times_us[laggards] = rows[leaders], times_us[leaders]
    return Pick(dict(zip(names, best_row.tolist(), strict=True)), float(best_us))

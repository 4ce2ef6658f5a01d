"""A matmul's variants. The block and its pipeline are compiled in; the cores and slabs follow the shape."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError
from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.legalize import block_count
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import (
    FRACTAL,
    TILES,
    TILING,
    WORKLOAD,
    Tiling,
    Tilings,
    Workload,
    as_records,
    as_rows,
    set_shape,
    uneven_workload,
    workload,
)
from tilewright.analytical.matmul.rules import broken_rules, slab_count
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.operator import Task
from tilewright.analytical.variants import OPEN, Floats, Rows, Variants

if TYPE_CHECKING:
    from tilewright.analytical.matmul.grouped import GroupedModel

KERNELS = ("tiles", "api")
WORKED_OUT = ("cores", "singleCoreM", "singleCoreN")

_SLACK, _ROW_ELEMENTS = 1.035, 48.0
"""A grid is timed only if its `_rough_work` is within this factor of the least."""
_LINE_ELEMENTS = 64
_MOST_LAUNCHES = 48


@jit
def _dealt_launches(w: Workload, t: Tiling, found: Tilings) -> int:
    """List all the cores that get work, and the fewest that need no more rounds. Return their number."""
    t.singleCoreM, t.singleCoreN = min(t.baseM, w.matrix_m), min(t.baseN, w.N)
    found[0], found[1] = t, t
    if t.cores != OPEN:
        return 1
    blocks = block_count(w, t)
    found[0].cores = w.cores if t.tailSplit else min(w.cores, blocks)
    found[1].cores = ceil_div(blocks, ceil_div(blocks, w.cores))
    return 1 if found[0].cores == found[1].cores else 2


@jit
def _slab(side: int, parts: int, block: int, multiple: int) -> int:
    return min(side, round_up(max(block, ceil_div(side, parts)), multiple))


@jit
def _rough_work(t: Tiling, slab_m: int, slab_n: int) -> float:
    """Return a slab's elements, and as many again as the rows that its blocks read are worth."""
    rows_read = slab_m * ceil_div(slab_n, t.baseN) + slab_n * ceil_div(slab_m, t.baseM)
    return float(slab_m) * slab_n + _ROW_ELEMENTS * rows_read


@jit
def _slab_launches(w: Workload, t: Tiling, found: Tilings) -> int:
    """List the most promising grids, also with rows that start on a line. Return their number."""
    count, least = 0, np.inf
    for listing in (False, True):
        grid_m = 0
        while grid_m < w.cores:
            grid_n = w.cores // (grid_m + 1)
            grid_m = w.cores // grid_n
            slab_m, previous = _slab(w.M, grid_m, t.baseM, FRACTAL), 0
            for multiple in (FRACTAL, _LINE_ELEMENTS):
                slab_n = _slab(w.N, grid_n, t.baseN, multiple)
                work = _rough_work(t, slab_m, slab_n)
                least = min(least, work)
                if listing and slab_n != previous and work <= _SLACK * least and count < len(found):
                    found[count] = t
                    each, count = found[count], count + 1
                    each.singleCoreM, each.singleCoreN = slab_m, slab_n
                    each.cores = slab_count(w, each)
                previous = slab_n
    return count


@entry
def work_out(workloads: NDArray[Any], variants: Tilings) -> NDArray[np.float64]:
    """Give each variant its fastest cores and slabs, in place, and return its cycles: infinite if illegal.

    Each workload has as many variants, in turn. A row that has its slabs already is timed as it is.
    """
    cycles, no_trace = np.full(len(variants), np.inf), np.empty(0, TRACE)
    launches, each = np.empty(_MOST_LAUNCHES, TILING), len(variants) // len(workloads)
    for index in range(len(variants)):
        w, t = workloads[index // each], variants[index]
        if t.singleCoreK == OPEN:
            t.singleCoreK = w.K
        launches[0], count = t, 1
        if t.singleCoreM == OPEN:
            count = _dealt_launches(w, t, launches) if w.kernel == TILES else _slab_launches(w, t, launches)
        variants[index] = launches[0]
        for place in range(count):
            if not broken_rules(w, launches[place]):
                time = simulate(w, launches[place], no_trace).task
                if time < cycles[index]:
                    cycles[index], variants[index] = time, launches[place]
    return cycles


def whole_tiling(w: Any, variant: Mapping[str, int]) -> dict[str, int]:
    """Return a variant with the cores and slabs that a dispatch table gives it for one workload."""
    names, given = TILING.names or (), {**variant, **dict.fromkeys(WORKED_OUT, OPEN)}
    tilings = np.array([tuple(given[name] for name in names)], TILING)
    work_out(_joined([w]), tilings)
    return dict(zip(names, tilings[0].item(), strict=True))


def _joined(workloads: Iterable[Any]) -> NDArray[Any]:
    return np.frombuffer(bytearray().join(each.tobytes() for each in workloads), WORKLOAD)


class MatmulVariants(Variants):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._problem = problem = cast(Matmul, task.problem)
        self.can_be_fragile = (problem.groups or 1) > 1 and not problem.group_index
        kernel, pins = problem.kernel, dict(task.pins)
        if kernel not in KERNELS:
            raise InputError(_why_not(kernel))
        self._open = [name for name in WORKED_OUT if not (name == "cores" in pins and kernel == "tiles")]
        if pinned := [name for name in self._open if name in pins]:
            raise InputError(f"a dispatch table works out {pinned[0]} for each shape, so it cannot be pinned")

    def of_tilings(self, task: Task, rows: Rows) -> Rows:
        variants = as_records(rows.copy())
        for name in self._open:
            variants[name] = OPEN
        if "singleCoreK" not in dict(task.pins):
            variants["singleCoreK"][variants["singleCoreK"] == task.problem.value("K")] = OPEN
        return as_rows(variants)

    def tilings(self, shapes: Rows, variants: Rows) -> Rows:
        tilings = as_records(variants.copy())
        work_out(self._workloads(shapes), tilings)
        return as_rows(tilings)

    def times_us(self, shapes: Rows, variants: Rows) -> Floats:
        cycles = work_out(self._workloads(shapes), as_records(np.array(variants)))
        return cycles.reshape(variants.shape[:2]) / self.task.problem.chip.mhz

    def are_robust(self, task: Task, rows: Rows) -> NDArray[np.bool_]:
        return cast("GroupedModel", task.space()).bears_skew(rows)

    def _workloads(self, shapes: Rows) -> NDArray[Any]:
        if not self._problem.groups:
            largest = cast(Matmul, self.task_at(shapes.max(axis=0)).problem)
            workloads = _joined([workload(largest)] * len(shapes))
            set_shape(cast(Workload, workloads.view(np.recarray)), *shapes.T)
            return workloads
        problems = (cast(Matmul, self.task_at(sizes).problem) for sizes in shapes.tolist())
        return _joined(uneven_workload(p, p.group_rows) if p.group_index else workload(p) for p in problems)


def _why_not(kernel: str) -> str:
    if kernel == "stock":
        return (
            "kernel stock has no variants to compile: CANN looks up each exact shape in its knowledge bank. "
            "Use `tilewright export --format bank`, or --kernel tiles or api"
        )
    why = "has its shape compiled in" if kernel == "basic" else "is only predicted"
    return (
        f"kernel {kernel} {why}, so no variant can serve a range; use --kernel tiles or --kernel api, "
        "or `tilewright export` for one tiling for each exact shape"
    )

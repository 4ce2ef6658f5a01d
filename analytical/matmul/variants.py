"""A matmul's variants. The block and its pipeline are compiled in; the cores and slabs follow the shape."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError
from tilewright.analytical.matmul.launches import SPLIT, catlass_settings, work_out
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import (
    FRACTAL,
    TILING,
    WORKLOAD,
    Workload,
    as_records,
    as_rows,
    set_shape,
    uneven_workload,
    workload,
)
from tilewright.analytical.matmul.robustness import bear_skew
from tilewright.analytical.operator import Task
from tilewright.analytical.variants import GOOD_KEPT, GOOD_MARGIN, OPEN, Floats, Rows, Variants

if TYPE_CHECKING:
    from tilewright.analytical.matmul.model import MatmulModel

KERNELS = ("tiles", "api")
WORKED_OUT = ("cores", "singleCoreM", "singleCoreN")
_FEW_ROWS = 1280


def whole_tiling(w: Any, variant: Mapping[str, int]) -> dict[str, int]:
    """Return a variant with the cores and slabs that a dispatch table gives it for one workload."""
    names, given = TILING.names or (), {**variant, **dict.fromkeys(WORKED_OUT, OPEN)}
    tilings = np.array([tuple(given[name] for name in names)], TILING)
    work_out(_joined([w]), tilings, np.inf)
    return dict(zip(names, tilings[0].item(), strict=True))


def _joined(workloads: Iterable[Any], times: int = 1) -> NDArray[Any]:
    return np.frombuffer(bytearray().join(each.tobytes() for each in workloads) * times, WORKLOAD)


class MatmulVariants(Variants):
    compiled_settings = ("enableL1Resident",)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._problem = problem = cast(Matmul, task.problem)
        self.can_be_fragile = (problem.groups or 1) > 1 and not problem.group_index
        self.grain = FRACTAL * (problem.groups or 1)
        kernel, pins = problem.kernel, dict(task.pins)
        if kernel not in KERNELS:
            raise InputError(_why_not(kernel))
        self._open = [name for name in WORKED_OUT if not (name == "cores" in pins and kernel == "tiles")]
        if pinned := [name for name in self._open if name in pins]:
            raise InputError(f"a dispatch table works out {pinned[0]} for each shape, so it cannot be pinned")

    def open_fields(self, variants: Rows) -> Rows:
        is_open = (variants == OPEN).any(axis=0)
        is_open[self.task.parameters.names.index("singleCoreK")] = "singleCoreK" not in dict(self.task.pins)
        return np.flatnonzero(is_open)

    def good_tilings(self, task: Task, thorough: bool) -> Rows:
        # With few rounds of dealt blocks, a moderate search can miss the best by several percent.
        is_hard = self._problem.kernel == "tiles" and not self._problem.groups and task.sizes[0] <= _FEW_ROWS
        found = cast("MatmulModel", task.space()).searched(thorough or is_hard)
        rows = as_rows(found.tilings[found.cycles <= found.cycles[0] * (1 + GOOD_MARGIN)][:GOOD_KEPT])
        return rows if thorough else rows[:1]

    def of_tilings(self, task: Task, rows: Rows) -> Rows:
        """Return the tilings' variants. One that leaves cores idle may stand up to skew only on as many."""
        variants = self._opened(task, rows, self._open)
        if not self.can_be_fragile:
            return variants
        spare_cores = rows[as_records(rows)["cores"] < task.problem.chip.cube_cores]
        return np.vstack([variants, self._opened(task, spare_cores, WORKED_OUT[1:])])

    def _opened(self, task: Task, rows: Rows, names: Sequence[str]) -> Rows:
        variants = as_records(rows.copy())
        for name in names:
            variants[name] = OPEN
        if "singleCoreK" not in dict(task.pins):
            parts = variants["singleCoreK"]
            # A row for `predict` that has its cores is taken as it is, so then the parts stay too.
            split = SPLIT if "cores" in names else parts
            variants["singleCoreK"] = np.where(parts == task.problem.value("K"), OPEN, split)
        return as_rows(variants)

    def tilings(self, shapes: Rows, variants: Rows) -> Rows:
        tilings = as_records(variants.copy())
        work_out(self._workloads(shapes), tilings, np.inf)
        return as_rows(tilings)

    def times_us(self, shapes: Rows, variants: Rows, margin: float = np.inf) -> Floats:
        cycles = work_out(self._workloads(shapes), as_records(np.array(variants)), margin)
        return cycles.reshape(variants.shape[:2]) / self.task.problem.chip.mhz

    def settings(self, shapes: Rows, tilings: Rows) -> dict[str, Rows]:
        if self._problem.kernel != "tiles":
            return {}
        *orders, parts = catlass_settings(self._workloads(shapes), as_records(tilings))
        found = dict(zip(("swizzleOffset", "swizzleDirection", "enableL1Resident"), orders, strict=True))
        if "split-k" in self.task.allow or "singleCoreK" in dict(self.task.pins):
            found["splitkFactor"] = parts
        return found

    def are_robust(self, shapes: Rows, tilings: Rows) -> NDArray[np.bool_]:
        pins = cast("MatmulModel", self.task.space())._pins[None]
        return bear_skew(self._workloads(shapes), pins, self._problem.K, as_records(tilings))

    def _workloads(self, shapes: Rows) -> NDArray[Any]:
        if not self._problem.groups:
            largest = cast(Matmul, self.task_at(shapes.max(axis=0)).problem)
            workloads = _joined([workload(largest)], len(shapes))
            set_shape(cast(Workload, workloads.view(np.recarray)), *shapes.T)
            return workloads
        # Shapes whose even groups have as many rows differ only in `matrix_m`.
        kinds, groups = shapes.copy(), self._problem.groups if self.can_be_fragile else 1
        kinds[:, 0] = np.where(shapes[:, 0] < groups, -shapes[:, 0], -(-shapes[:, 0] // groups))
        is_first = np.append(True, (kinds[1:] != kinds[:-1]).any(axis=1))
        problems = (cast(Matmul, self.task_at(sizes).problem) for sizes in shapes[is_first].tolist())
        firsts = _joined(uneven_workload(p, p.group_rows) if p.group_index else workload(p) for p in problems)
        each: NDArray[Any] = firsts[np.cumsum(is_first) - 1]
        each["matrix_m"] = shapes[:, 0]
        return each


def _why_not(kernel: str) -> str:
    if kernel == "stock":
        return (
            "kernel stock has no variants to compile: CANN looks up each exact shape in its knowledge bank. "
            "Export a bank (`tilewright export --format bank`), or choose kernel tiles or api"
        )
    why = "has its shape compiled in" if kernel == "basic" else "is only predicted"
    return (
        f"kernel {kernel} {why}, so no variant can serve a range; choose kernel tiles or api, "
        "or export one tiling for each exact shape"
    )

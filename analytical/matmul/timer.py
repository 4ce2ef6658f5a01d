"""Timing many runs again and again under changing constants, as a fit does."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import entry
from tilewright.analytical.matmul.library import library_task, tiles_to_library_us
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import (
    CHIP_FIELDS,
    STOCK,
    TILING,
    WORKLOAD,
    chip_record,
    uneven_workload,
    workload,
)
from tilewright.analytical.matmul.simulator import TRACE, Simulation, simulate
from tilewright.analytical.matmul.stock import timing
from tilewright.analytical.matmul.stock.records import STOCK_TILING
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

_TIMES = len(Simulation._fields)


@entry
def _simulate_all(workloads: NDArray[Any], tilings: NDArray[Any]) -> NDArray[np.float64]:
    cycles, no_trace = np.empty((len(tilings), _TIMES)), np.empty(0, TRACE)
    for index in range(len(tilings)):
        for place, each in enumerate(simulate(workloads[index], tilings[index], no_trace)):
            cycles[index, place] = each
    return cycles


@entry
def _simulate_all_stock(workloads: NDArray[Any], tilings: NDArray[Any]) -> NDArray[np.float64]:
    cycles, no_trace = np.empty((len(tilings), _TIMES)), np.empty(0, TRACE)
    for index in range(len(tilings)):
        for place, each in enumerate(timing.simulate(workloads[index], tilings[index], no_trace)):
            cycles[index, place] = each
    return cycles


class MatmulTimer:
    """A `Timer` that builds its records once. A library's run keeps the tiling that it has then."""

    def __init__(self, runs: Sequence[tuple[Task, Tiling | None]]) -> None:
        problems = [cast(Matmul, (task if tiling else library_task(task)).problem) for task, tiling in runs]
        tilings = [tiling or task.model().library_tiling() for task, tiling in runs]
        records = [uneven_workload(p, p.group_rows) if p.group_index else workload(p) for p in problems]
        self._workloads = np.array(records, WORKLOAD)
        self._stock = self._workloads["kernel"] == STOCK
        self._scaled = ~self._stock & np.array([tiling is None for _, tiling in runs])
        chips = dict.fromkeys(each.chip for each in problems)
        self._chips = {chip: np.array([each.chip is chip for each in problems]) for chip in chips}
        self._parts = [
            (
                where,
                run,
                np.array([tuple(tilings[i][name] for name in kind.names or ()) for i in where], kind),
            )
            for where, run, kind in (
                (np.flatnonzero(~self._stock), _simulate_all, TILING),
                (np.flatnonzero(self._stock), _simulate_all_stock, STOCK_TILING),
            )
            if len(where)
        ]

    def __call__(self, constants: Mapping[str, float]) -> dict[str, NDArray[np.float64]]:
        words = self._workloads.view(np.int64).reshape(len(self._workloads), -1)
        for chip, where in self._chips.items():
            words[where, CHIP_FIELDS] = chip_record(chip, constants).view(np.int64)[CHIP_FIELDS]
        times_us = np.empty((len(words), _TIMES))
        for where, run, tilings in self._parts:
            times_us[where] = run(words[where].view(WORKLOAD).reshape(-1), tilings)
        times_us /= self._workloads["mhz"][:, None]
        times_us[self._scaled, 0] = tiles_to_library_us(constants, times_us[self._scaled, 0])
        return dict(zip(Simulation._fields, times_us.T, strict=True))

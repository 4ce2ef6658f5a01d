"""The compiled calls that run the shared cost model on knowledge bank entries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import entry
from tilewright.analytical.matmul.closed_form import estimate_schedule
from tilewright.analytical.matmul.records import Workload
from tilewright.analytical.matmul.simulator import TRACE, Simulation, simulate_schedule
from tilewright.analytical.matmul.stock.records import StockTiling
from tilewright.analytical.matmul.stock.rules import broken_rules
from tilewright.analytical.matmul.stock.schedule import stock_schedule


@entry
def simulate(w: Workload, t: StockTiling, trace: NDArray[Any]) -> Simulation:
    return simulate_schedule(w, stock_schedule(w, t), trace)


@entry
def score(w: Workload, tilings: NDArray[Any]) -> NDArray[np.float64]:
    """Return each tiling's simulated cycles, or infinity if it breaks a rule."""
    cycles, no_trace = np.full(len(tilings), np.inf), np.empty(0, TRACE)
    for index in range(len(tilings)):
        if not broken_rules(w, tilings[index]):
            cycles[index] = simulate(w, tilings[index], no_trace).task
    return cycles


@entry
def estimate(w: Workload, t: StockTiling) -> tuple[float, tuple[float, float, float]]:
    """Return the closed form's cycles, and the bytes read, read from HBM and written to HBM."""
    plan = stock_schedule(w, t)
    return estimate_schedule(w, plan), (plan.read_bytes, plan.hbm_read_bytes, plan.hbm_write_bytes)

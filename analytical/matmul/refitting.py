"""Carrying the tilings of other shapes over to a problem."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import entry, jit, zeros_on_stack
from tilewright.analytical.matmul.records import FREE, TILING, Tiling, Tilings, Workload, as_tuple
from tilewright.analytical.matmul.rules import broken_rules
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.matmul.space import carry_over


@jit
def _is_legal(w: Workload, pins: Tiling, t: Tiling) -> bool:
    pinned, values = as_tuple(pins), as_tuple(t)
    for field in range(len(values)):
        if pinned[field] != FREE and pinned[field] != values[field]:
            return False
    return not broken_rules(w, t)


@entry
def refit(workloads: NDArray[Any], pins: Tilings, tilings: Tilings) -> NDArray[np.float64]:
    """Turn each tiling into the nearest legal one, and return their simulated cycles.

    A legal tiling is unchanged, and one that cannot be made legal gets infinite cycles. The arrays before
    the tilings hold one record each.
    """
    w, cycles, scratch = workloads[0], np.empty(len(tilings)), zeros_on_stack(2, TILING)
    for index in range(len(tilings)):
        scratch[0], cycles[index] = tilings[index], np.inf
        is_legal = _is_legal(w, pins[0], scratch[0])
        # A tiling does not say whether it split its own shape's K, so both readings are tried.
        for reading in range(1 if is_legal or pins[0].singleCoreK != FREE else 2):
            scratch[1] = scratch[0]
            if not (is_legal or reading):
                scratch[1].singleCoreK = w.K
            if is_legal or carry_over(w, pins[0], scratch[1]):
                time = simulate(w, scratch[1], zeros_on_stack(0, TRACE)).task
                if time < cycles[index]:
                    tilings[index], cycles[index] = scratch[1], time
    return cycles

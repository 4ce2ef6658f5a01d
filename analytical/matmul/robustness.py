"""Whether given tilings stand up to skewed groups, for many shapes in one compiled call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import entry, zeros_on_stack
from tilewright.analytical.matmul.records import TILING, WORKLOAD, Tilings
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.matmul.skew import MOST_SKEW_LOSS, SKEWS, set_skews
from tilewright.analytical.matmul.space import set_baseline


@entry
def bear_skew(
    workloads: NDArray[Any], like_pins: Tilings, whole_k: int, tilings: Tilings
) -> NDArray[np.bool_]:
    """Return which tilings lose at most `MOST_SKEW_LOSS` to the baseline on skewed groups.

    Each is judged on the workload of even groups at its own place. Neighbours with one shape share the
    baseline's times. A pin of `whole_k` on `singleCoreK` stands for each shape's whole K.
    """
    bears, limits, no_trace = np.ones(len(tilings), np.bool_), np.empty(SKEWS), np.empty(0, TRACE)
    skews, scratch, shape = np.empty(SKEWS, WORKLOAD), zeros_on_stack(2, TILING), (0, 0, 0)
    scratch[0] = like_pins[0]
    pins, baseline = scratch[0], scratch[1]
    for place in range(len(tilings)):
        w = workloads[place]
        if (w.matrix_m, w.N, w.K) != shape:
            shape = w.matrix_m, w.N, w.K
            set_skews(w, skews)
            pins.singleCoreK = w.K if like_pins[0].singleCoreK == whole_k else pins.singleCoreK
            limits[:] = np.inf
            for skew in range(SKEWS if set_baseline(w, pins, baseline) else 0):
                limits[skew] = (1 + MOST_SKEW_LOSS) * simulate(skews[skew], baseline, no_trace).task
        for skew in range(SKEWS):
            bears[place] = (
                bears[place] and simulate(skews[skew], tilings[place], no_trace).task <= limits[skew]
            )
    return bears

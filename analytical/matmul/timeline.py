"""The simulator's cycles and trace, as the times and spans that the rest of Tilewright reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.matmul.simulator import TRACE, Simulation
from tilewright.analytical.model import Span, Timing

NO_TRACE = np.empty(0, TRACE)
_INSTRUCTIONS = (
    ("mte2", "copy A"),
    ("mte2", "copy B"),
    ("mte2", "copy scales of A"),
    ("mte2", "copy scales of B"),
    ("mte1", "load L0"),
    ("mac", "Mmad"),
    ("fixpipe", "store"),
)


def as_timing(cycles: Simulation, mhz: float) -> Timing:
    times = {pipe: each / mhz for pipe, each in cycles._asdict().items()}
    return Timing(times.pop("task"), times)


def as_spans(trace: NDArray[Any], mhz: float) -> list[Span]:
    spans = trace[trace["end"] > 0].tolist()
    return [Span(*_INSTRUCTIONS[kind], start / mhz, end / mhz) for kind, start, end in spans]

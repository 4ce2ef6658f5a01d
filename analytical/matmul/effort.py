"""How hard the matmul search looks. One procedure gives both the instant estimate and `tune`'s shortlist."""

from typing import Any

import numpy as np

from tilewright.analytical.jit import record_dtype
from tilewright.analytical.matmul.moves import PIPELINE_MOVES, QUICK_MOVES


class Effort:
    slabs: int
    """The pairs of slabs that are cut into blocks."""
    patience: int
    """How many ever wider slabs may disappoint before the rest are left out."""
    small_block: float
    """The share of the largest block below which a block counts as small."""
    small_blocks: float
    """The most small blocks that one core may get."""
    splittings: int
    """The ways to split K that are tried for each block, where split-K is allowed."""
    geometries: int
    """The most promising geometries, which are kept."""
    first_tilings: int
    """How many of them get a pipeline at once. A walk can move on to the others."""
    walks: int
    moves: int
    """The walks that the closed form guides, and how many of the listed moves they make."""
    least_length: int
    most_length: int
    """The tilings that a walk may time. Within these limits it gets more, the more there may be to gain."""
    simulated: int
    doubt: float
    """The tilings that are simulated, unless the closed form has them slower than its best by this share."""
    simulated_walks: int
    """The walks that the simulator guides, with every move."""


_EFFORTS = {
    # field: (instant, thorough)
    "slabs": (3, 64),
    "patience": (3, 1000),
    "small_block": (0.4, 0.03),
    "small_blocks": (2, 16),
    "splittings": (1, 4),
    "geometries": (10, 2000),
    "first_tilings": (2, 2000),
    "walks": (1, 60),
    "moves": (QUICK_MOVES, PIPELINE_MOVES),
    "least_length": (2, 200),
    "most_length": (60, 200),
    "simulated": (3, 300),
    "doubt": (0.03, 1.0),
    "simulated_walks": (0, 30),
}
_EFFORT = record_dtype(Effort)


def _effort(column: int) -> Any:
    """Return an array of one `Effort`."""
    return np.array([tuple(_EFFORTS[name][column] for name in _EFFORT.names or ())], _EFFORT)


INSTANT, THOROUGH = _effort(0), _effort(1)

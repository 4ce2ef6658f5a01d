"""Which blocks the vendor's hand-written samples get wrong, because their own blocks are all large.

This file does not import numba, so that a stored result can be checked without it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from analytical.fixes import DISABLE_GEMV, MMAD_BARRIER, PAD_SINGLE_ROW

if TYPE_CHECKING:
    from analytical.matmul.problem import Matmul


def is_small_block(m: int, n: int) -> bool:
    """Whether Mmads of m x n that accumulate need a barrier between them (asc-devkit's page for `Mmad`)."""
    return (m // 16) * (n // 16) < 10


def shortest_block(side: int, slab: int, block: int) -> int:
    """Return the least extent of any block along one side: the edge of a whole slab, or of the last one."""
    return min((min(slab, side) - 1) % block, (side - 1) % slab % block) + 1


def needed_fixes(problem: Matmul, tiling: Mapping[str, int]) -> tuple[str, ...]:
    """Return the names of the fixes that kernel `basic` needs to run this tiling."""
    m = shortest_block(problem.M, tiling["singleCoreM"], tiling["baseM"])
    n = shortest_block(problem.N, tiling["singleCoreN"], tiling["baseN"])
    needed = {
        DISABLE_GEMV if problem.chip.family == "950" else PAD_SINGLE_ROW: m == 1,
        MMAD_BARRIER: is_small_block(m, n) and tiling["baseK"] < problem.K,
    }
    return tuple(name for name, is_needed in needed.items() if is_needed)

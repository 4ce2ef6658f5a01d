"""Which blocks the vendor's hand-written samples get wrong, because their own blocks are all large.

This file does not import numba, so that a stored result can be checked without it. `rules` compiles the
same functions for the search.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tilewright.analytical.fixes import MMAD_BARRIER

if TYPE_CHECKING:
    from tilewright.analytical.matmul.problem import Matmul


def needs_barrier(m: int, n: int, k: int, base_k: int) -> bool:
    """Return whether the Mmads that accumulate an m x n block over k race unless a barrier separates them.

    The divisions round down, as in the Matmul API (`mmad_compute.h`) and in catlass (`tile_mmad.hpp`).
    """
    return base_k < k and (m // 16) * (n // 16) < 10


def shortest_block(side: int, slab: int, block: int) -> int:
    """Return the least extent of any block along one side: the edge of a whole slab, or of the last one."""
    return min((min(slab, side) - 1) % block, (side - 1) % slab % block) + 1


def needed_fixes(problem: Matmul, tiling: Mapping[str, int]) -> tuple[str, ...]:
    """Return the names of the fixes that kernel `basic` needs to run this tiling."""
    m = shortest_block(problem.M, tiling["singleCoreM"], tiling["baseM"])
    n = shortest_block(problem.N, tiling["singleCoreN"], tiling["baseN"])
    return fix_names(problem, m == 1, needs_barrier(m, n, problem.K, tiling["baseK"]))


def fix_names(problem: Matmul, single_row: bool, barrier: bool) -> tuple[str, ...]:
    """Return the names of the fix for a block of one row and of the barrier, if they are needed."""
    return (problem.chip.traits.single_row_fix,) * single_row + (MMAD_BARRIER,) * barrier

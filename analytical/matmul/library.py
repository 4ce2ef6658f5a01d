"""What the vendor's library is taken to run for a matmul, when no tiling is given."""

from collections.abc import Mapping
from typing import Any, cast

from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.matmul import aclnn
from tilewright.analytical.matmul.problem import Matmul, why_not_stock
from tilewright.analytical.operator import Task

TINY_BYTES = 2**20
"""Smaller inputs are taken to go to MatMulV2, which starts no vector cores and converts nothing."""
_ALIGNED_ELEMENTS = 128
"""MatMulV3 converts a 16-bit input to NZ unless its rows are a multiple of this."""


def _is_copied_unaligned(problem: Matmul) -> bool:
    """Return whether MatMulV2 gets a 16-bit matmul's unaligned rows, which it then copies as they are."""
    m, n, k = problem.M, problem.N, problem.K
    a_km, b_kn = problem.a_layout == "km", problem.b_layout == "kn"
    if not ((m if a_km else k) | (n if b_kn else k)) % _ALIGNED_ELEMENTS:
        return False
    if problem.dtype == "fp32" or problem.out_dtype != problem.dtype or problem.b_layout == "nz":
        return False
    call = m, n, k, a_km, b_kn, problem.chip.cube_cores
    return aclnn.calls_v2(*call) and not aclnn.converts_both(*call)


def library_task(task: Task) -> Task:
    """Return the task whose pick stands for the library's.

    That is MatMulV3's own tiling wherever kernel `stock` takes the problem, unless MatMulV2 runs it and
    would take a different time. Otherwise it is our best for `tiles` with every allowance, which
    `tiles_to_library_us` then slows down.
    """
    problem, operator = cast(Matmul, task.problem), task.operator
    tiny = (problem.M + problem.N) * problem.K * DTYPES[problem.dtype].element_bytes < TINY_BYTES
    is_ours = why_not_stock(problem) or (
        problem.kernel != "stock" and (tiny or _is_copied_unaligned(problem))
    )
    kernel, allow = ("tiles", operator.allowances) if is_ours else ("stock", ())
    return Task(operator, problem if problem.kernel == kernel else problem.changed(kernel=kernel), (), allow)


def tiles_to_library_us(constants: Mapping[str, float], time_us: Any) -> Any:
    return constants["library_slowdown"] * time_us

"""What the vendor's library is taken to run for a matmul, when no tiling is given."""

from collections.abc import Mapping
from typing import Any, cast

from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.matmul.problem import Matmul, why_not_stock
from tilewright.analytical.operator import Task

TINY_BYTES = 2**20
"""Smaller inputs are taken to go to MatMulV2, which starts no vector cores and converts nothing."""


def library_task(task: Task) -> Task:
    """Return the task whose pick stands for the library's.

    That is MatMulV3's own tiling wherever kernel `stock` takes the problem, unless it is tiny. Otherwise it
    is our best for `tiles` with every allowance, which `tiles_to_library_us` then slows down.
    """
    problem, operator = cast(Matmul, task.problem), task.operator
    tiny = (problem.M + problem.N) * problem.K * DTYPES[problem.dtype].element_bytes < TINY_BYTES
    is_ours = (tiny and problem.kernel != "stock") or why_not_stock(problem)
    kernel, allow = ("tiles", operator.allowances) if is_ours else ("stock", ())
    return Task(operator, problem if problem.kernel == kernel else problem.changed(kernel=kernel), (), allow)


def tiles_to_library_us(constants: Mapping[str, float], time_us: Any) -> Any:
    return constants["library_start_us"] + constants["library_slowdown"] * time_us

"""The matmul operator, as the rest of Tilewright sees it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tilewright.analytical.fields import size
from tilewright.analytical.matmul.constants import CONSTANTS
from tilewright.analytical.matmul.problem import FIELDS, Matmul, make_problem
from tilewright.analytical.matmul.stock.fields import STOCK_PARAMETERS
from tilewright.analytical.model import Model, Tiling, Timer
from tilewright.analytical.operator import Operator, Task
from tilewright.analytical.parameters import Parameters

if TYPE_CHECKING:
    from tilewright.analytical.variants import Variants

TILING_FIELDS = (
    size("cores", "Blocks launched."),
    size("singleCoreM", "Rows of one core's slab."),
    size("singleCoreN", "Columns of one core's slab."),
    size("singleCoreK", "K per core; below K means split-K."),
    size("baseM", "Rows of the Cube block."),
    size("baseN", "Columns of the Cube block."),
    size("baseK", "K of the Cube block."),
    size("stepKa", "Blocks of A per copy from GM to L1.", high=4096),
    size("stepKb", "Blocks of B per copy from GM to L1.", high=4096),
    size("scaleFactorKa", "Copies of A that one copy of its MX scales covers.", high=4096),
    size("scaleFactorKb", "Copies of B that one copy of its MX scales covers.", high=4096),
    size("l1Buffers", "Buffers per operand in L1.", high=4),
    size("l0Buffers", "Buffers in L0A and in L0B.", high=2),
    size("l0cBuffers", "Buffers in L0C.", high=2),
    size("unitFlag", "1 lets results leave L0C as they finish.", low=0, high=1),
    size("tailSplit", "1 cuts the blocks of the last round over the idle cores.", low=0, high=1),
)


def _make_variants(task: Task) -> "Variants":
    from tilewright.analytical.matmul.variants import MatmulVariants

    return MatmulVariants(task)


@cache
def _model_types() -> tuple[Callable[[Task], Model], ...]:
    """Return the plain, the grouped and the stock model. Importing them loads numba."""
    from tilewright.analytical.matmul.grouped import GroupedModel
    from tilewright.analytical.matmul.model import MatmulModel
    from tilewright.analytical.matmul.stock.model import StockModel

    return MatmulModel, GroupedModel, StockModel


def _make_model(task: Task) -> Model:
    problem, (plain, grouped, stock) = cast(Matmul, task.problem), _model_types()
    if problem.kernel == "stock":
        return stock(task)
    return grouped(task) if (problem.groups or 1) > 1 or problem.group_index else plain(task)


def _make_timer(runs: Sequence[tuple[Task, Tiling | None]]) -> Timer:
    from tilewright.analytical.matmul.timer import MatmulTimer

    return MatmulTimer(runs)


def _derived_sizes(t: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the K of one copy of A and of B, and the elements that both copies put into L1."""
    a, b = t["baseK"] * t["stepKa"], t["baseK"] * t["stepKb"]
    # Made odd, so that only its size counts: nothing depends on the alignment of a sum.
    return a, b, (a * t["baseM"] + b * t["baseN"]) >> 3 | 1


MATMUL = Operator(
    name="matmul",
    version=4,
    shape_fields=("M", "N", "K"),
    fields=FIELDS,
    parameters=Parameters(TILING_FIELDS, _derived_sizes),
    kernel_parameters={"stock": STOCK_PARAMETERS},
    allowances=("split-k", "tail-split", "deep-l1"),
    examples={
        "The reference sample": {"M": 8192, "N": 8192, "K": 8192},
        "A decode projection": {"M": 128, "N": 7168, "K": 2048, "dtype": "bf16"},
        "Dealt blocks on a 910B4": {"M": 2048, "N": 5120, "K": 4096, "chip": "910B4", "kernel": "tiles"},
    },
    constants=CONSTANTS,
    folder=Path(__file__).parent,
    make_problem=make_problem,
    make_space=_make_model,
    make_variants=_make_variants,
    make_timer=_make_timer,
)

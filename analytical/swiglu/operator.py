"""The swiglu operator, as the rest of Tilewright sees it."""

from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.analytical.fields import size
from tilewright.analytical.model import Model
from tilewright.analytical.operator import Operator, Task
from tilewright.analytical.parameters import Parameters
from tilewright.analytical.swiglu.constants import CONSTANTS
from tilewright.analytical.swiglu.fields import FIELDS
from tilewright.analytical.swiglu.problem import make_problem

if TYPE_CHECKING:
    from tilewright.analytical.variants import Variants

TILING_FIELDS = (
    size("cores", "Blocks launched: usedCoreNum and maxCoreNum."),
    size("UbFactorDimx", "Rows per tile; baseRowLen on A2 without groups."),
    size("UbFactorDimy", "Columns of y per tile; baseColLen on A2 without groups."),
    size("isSpecialCoreCut", "1 gives each group to one core; 0 spreads its rows over all.", low=0, high=1),
)


def _make_variants(task: Task) -> "Variants":
    from tilewright.analytical.swiglu.variants import SwigluVariants

    return SwigluVariants(task)


def _make_model(task: Task) -> Model:
    from tilewright.analytical.swiglu.model import SwigluModel

    return SwigluModel(task)


SWIGLU = Operator(
    name="swiglu",
    version=2,
    shape_fields=("rows", "cols"),
    fields=FIELDS,
    parameters=Parameters(TILING_FIELDS, lambda t: (t["UbFactorDimx"] * t["UbFactorDimy"],)),
    examples={
        "A prefill batch": {"rows": 4096, "cols": 4096},
        "Rows shared by 8 experts": {"rows": 1024, "cols": 4096, "groups": 8},
    },
    constants=CONSTANTS,
    folder=Path(__file__).parent,
    make_problem=make_problem,
    make_space=_make_model,
    make_variants=_make_variants,
)

"""A convolution of five sizes with a space alone. As a program, this is a command line that knows it."""

import sys
from itertools import product

import numpy as np

from tilewright.analytical.fields import choice, flag, size
from tilewright.analytical.model import Space, Violation
from tilewright.analytical.operator import Operator
from tilewright.analytical.parameters import Parameters
from tilewright.service.cli import main
from tilewright.service.workspace import Workspace

SIZES = ("images", "height", "width", "channels", "filters")
_ROWS = np.array(list(product((1, 2, 4, 8), range(2), range(2))))

# The benchmark takes {tile} {order} {prefetch}, and is fastest with 4, cols and 1.
BENCHMARK = """
time=$((20 + ($1 - 4) * ($1 - 4) * 3 - 5 * $3))
if [ "$2" = rows ]; then time=$((time + 7)); fi
echo $time
"""
FASTEST = {"tile": 4, "order": "cols", "prefetch": True}
BASELINE = {"tile": 1, "order": "rows", "prefetch": False}


class ConvolutionSpace(Space):
    def violations(self, tiling):
        height = self.task.problem.value("height")
        return [Violation("divides", f"tile must divide {height}")] * (height % tiling["tile"] > 0)

    def legal(self, rows):
        tilings, pins = map(self.task.parameters.tiling, rows), dict(self.task.pins)
        return np.array([not self.violations(each) and each | pins == each for each in tilings], bool)

    def sample(self, count, rng):
        return rng.permutation(_ROWS[self.legal(_ROWS)])[:count]

    def neighbours(self, tiling):
        changed = np.count_nonzero(_ROWS - self.task.parameters.row(tiling), axis=1)
        return _ROWS[self.legal(_ROWS) & (changed == 1)]

    def baseline(self):
        """A dilated convolution has none."""
        return None if self.task.problem.value("dilated") else self.refit(BASELINE)


CONVOLUTION = Operator(
    name="conv",
    shape_fields=SIZES,
    fields=(*(size(name, f"The {name}.") for name in SIZES), flag("dilated", "Skip every other pixel.")),
    parameters=Parameters(
        (
            size("tile", "Rows of one tile.", high=8),
            choice("order", "Which way the tiles run.", ("rows", "cols")),
            flag("prefetch", "Load the next tile early."),
        )
    ),
    make_space=ConvolutionSpace,
    any_device=True,
)


def added_operators(workspace):
    return [CONVOLUTION]


if __name__ == "__main__":
    Workspace.added_operators = added_operators
    sys.exit(main())

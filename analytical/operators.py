"""The operators that Tilewright ships. A `Catalogue` has these and the user's own."""

from tilewright.analytical.fields import choice
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.swiglu.operator import SWIGLU

OPERATORS = {each.name: each for each in (MATMUL, SWIGLU)}
OP_FIELD = choice("op", "The operator. Default: the one whose sizes are named, else matmul.", OPERATORS)

"""A kernel in a profile, and the operator's reader that works out its problem."""

import re
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from tilewright.analytical.dtypes import ALIASES
from tilewright.tuner.operators import modules

_NZ = "FRACTAL_NZ"
_DIMS = re.compile(r"\d{1,18}(,\d{1,18}){0,8}", re.ASCII)
NO_SHAPES = "no shapes were recorded"
MISFIT = "the shapes do not fit the operator"


class UnusableError(Exception):
    """Why a kernel gives no problem. The text is one of a fixed few, so that rows can be counted by it."""


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    """Empty for a scalar or an absent input."""
    dtype: str
    nz: bool
    spelling: str
    """The dtype as written, which tells the two FP8 types apart."""


class ProfiledKernel(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    transposes: tuple[bool, bool] | None
    """Of A and B, where the kernel's name tells."""


Values = dict[str, str]
"""A problem's fields, and under `assumed` those that the profile leaves open."""
Reader = Callable[[ProfiledKernel], Values]
"""A function that returns a kernel's problem, or raises `UnusableError`."""


def tensors(shapes: str, dtypes: str, formats: str) -> list[Tensor]:
    """Parse cells such as `"128,64;4,4,16,16"`, `DT_BF16;DT_BF16` and `ND;FRACTAL_NZ` into tensors."""
    found = []
    cells = (re.sub(r'["\s]', "", each).split(";") for each in (shapes, dtypes, formats))
    for dims, dtype, layout in zip_longest(*cells, fillvalue=""):
        sizes = tuple(map(int, dims.split(","))) if _DIMS.fullmatch(dims) else ()
        found.append(Tensor(sizes, ALIASES.get(dtype.lower(), dtype.lower()), _NZ in layout.upper(), dtype))
    return found


def _untyped(kernel: ProfiledKernel) -> Values:
    raise UnusableError("no operator type, as at profiler level 0")


def kernel_reader(op_type: str) -> Reader | None:
    """Return the reader of the kernels of this type, or None if no operator has one."""
    readers = [each for module in modules("profile").values() for each in module.READERS.items()]
    name = op_type.strip().lower()
    return next(
        (read for pattern, read in [*readers, ("n/a", _untyped)] if re.fullmatch(pattern, name)), None
    )

"""Compilation with numba, and the records that compiled code reads by field name."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

# The package comes first: threads that start on different submodules can each get it half imported.
import numba  # noqa: F401
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from tilewright.analytical.compiler import EntryPoint, lower_to_stack, make_callable, with_attributes

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = ("compiler.py", "dtypes.py", "fixes.py", "jit.py", "ranking.py")
"""The files outside an operator's folder that its compiled code is made from."""


@cache
def _digest(folder: Path) -> str:
    paths = (*(Path(__file__).with_name(name) for name in _SHARED), *sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def entry(function: F) -> F:
    """Compile a function that Python calls, and keep its machine code on disk."""
    # numba notices an edit to this function's file, but not to the files of its callees. The cache
    # file is named after __qualname__, so a digest of the whole folder there rules out stale code.
    function.__qualname__ += "_" + _digest(Path(__file__).parent / function.__module__.split(".")[2])
    return cast(F, EntryPoint(function))


def jit(function: F) -> F:
    """Let compiled functions call a function. Called from Python, it is interpreted."""
    make_callable(function)
    return function


def empty_records(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `np.empty` for records, whose fields are attributes whether the caller is compiled or not."""
    return cast(NDArray[Any], with_attributes(np.empty(count, dtype)))


def zeros_on_stack(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a constant number of zeroed records. In compiled code, they last until the caller returns."""
    return cast(NDArray[Any], with_attributes(np.zeros(count, dtype)))


overload(empty_records, strict=False)(lambda count, dtype: lambda count, dtype: np.empty(count, dtype))
lower_to_stack(zeros_on_stack)


def record_dtype(fields: type) -> np.dtype[np.void]:
    """Return the numpy record type with the `int` and `float` attributes that a class declares."""
    kinds = {int: np.int64, float: np.float64}
    return np.dtype([(name, kinds[kind]) for name, kind in get_type_hints(fields).items()], align=True)


@jit
def ceil_div(a: int, b: int) -> int:
    """Divide non-negative operands, rounding up. Unsigned division skips the sign fix-ups of Python's."""
    return np.int64(np.uint64(a + b - 1) // np.uint64(b))  # type: ignore[return-value]


@jit
def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple

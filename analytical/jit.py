"""Compilation with numba, and the records that compiled code reads by field name."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])


class _Notice(event.Listener):  # type: ignore[misc]
    """Says once why the first command after an install takes so long."""

    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            logging.getLogger(__name__).info("Compiling the model. That takes about 15 s, and is done once.")

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _Notice())


@cache
def _digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in (Path(__file__), *sorted(folder.rglob("*.py"))))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


def entry(function: F) -> F:
    """Compile a function that Python calls, and keep its machine code on disk."""
    # numba notices an edit to this function's file, but not to the files of its callees. The cache
    # file is named after __qualname__, so a digest of the whole folder there rules out stale code.
    function.__qualname__ += "_" + _digest(Path(__file__).parent / function.__module__.split(".")[2])
    return cast(F, numba.njit(function, cache=True, nogil=True, error_model="numpy"))


def jit(function: F) -> F:
    """Compile a function that only other compiled functions call."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(function, **options))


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

"""A switch that trades speed for the wait of compiling. Setting it does not load numba."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAY_INTERPRET = ContextVar("may_interpret", default=False)
FEW_ESTIMATES = 20
"""So many estimates take less time to interpret than the model takes to compile."""


@contextmanager
def interpreting(is_allowed: bool) -> Iterator[None]:
    """Let Python run the source of a search that is not compiled yet. The results are the same."""
    token = MAY_INTERPRET.set(is_allowed)
    try:
        yield
    finally:
        MAY_INTERPRET.reset(token)

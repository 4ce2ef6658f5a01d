"""Getting the models ready before the first miss. As a program, it leaves their compiled code on disk."""

import gc
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.operator import Operator
from tilewright.analytical.operators import OPERATORS

_SIZE = 1024
_OTHER_MODELS: tuple[tuple[Operator, dict[str, object]], ...] = (
    (OPERATORS["matmul"], {"groups": 8}),
    (OPERATORS["matmul"], {"kernel": "stock", "chip": "910B4"}),
)
"""The problems whose compiled code is not that of their operator's defaults."""
_POLL_S = 0.05


class _NotOnDisk(BaseException):
    """The compiled code is not cached. This is no `Exception`, so that it passes numba's handlers."""


def warm_up(stopping: threading.Event) -> None:
    """Load the compiled code. If it is not on disk yet, another process compiles it first.

    Compiling holds the interpreter's lock for many seconds, and would slow every request of a server.
    """
    if not load_if_compiled():
        # -P keeps a folder in the working directory from standing in for one of our imports.
        command = [sys.executable, "-P", "-m", __name__]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0) as process:
            while process.poll() is None and not stopping.wait(_POLL_S):
                pass
            process.kill()
        if not stopping.is_set():
            _use_models()
    if not gc.get_freeze_count():
        # Numba leaves so many objects that each full collection would hold requests up.
        gc.freeze()


def load_if_compiled() -> bool:
    """Load the compiled code that is on disk, and return whether all of it was."""
    with unless_it_compiles():
        _use_models()
        return True
    return False


@contextmanager
def unless_it_compiles() -> Iterator[None]:
    """Leave the block, with no error, as soon as this thread would have to compile."""
    import numba  # noqa: F401 - before any submodule, for the reason that `analytical/jit.py` gives
    from numba.core import event

    from tilewright.analytical.compiler import IS_OPTIONAL

    ours = threading.current_thread()

    class Refuser(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            if threading.current_thread() is ours and not IS_OPTIONAL.get():
                raise _NotOnDisk

        def on_end(self, _: Any) -> None:
            pass

    with suppress(_NotOnDisk), event.install_listener("numba:compile", Refuser()):
        yield


def _use_models() -> None:
    """Call what a miss, a plan and the Shape page call."""
    for operator, settings in (*((each, {}) for each in OPERATORS.values()), *_OTHER_MODELS):
        with suppress(InputError, NoTilingError):
            sizes = (dict.fromkeys(operator.shape_fields, size) for size in (_SIZE, 2 * _SIZE))
            small, large = (operator.task(each | settings, Catalogue()).model() for each in sizes)
            tiling = large.estimate().tiling
            large.refit(small.estimate().tiling)
            large.explain(tiling)
            large.coverage(tiling)
            large.library_us()


if __name__ == "__main__":
    _use_models()

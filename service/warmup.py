"""Getting the models ready before the first miss. As a program, it leaves their compiled code on disk."""

import gc
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.operators import OPERATORS

_SIZE = 1024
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
    import numba  # noqa: F401 - before any submodule, for the reason that `analytical/jit.py` gives
    from numba.core import event

    ours = threading.current_thread()

    class Refuser(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            if threading.current_thread() is ours:
                raise _NotOnDisk

        def on_end(self, _: Any) -> None:
            pass

    with suppress(_NotOnDisk), event.install_listener("numba:compile", Refuser()):
        _use_models()
        return True
    return False


def _use_models() -> None:
    """Call what a miss and the Shape page call."""
    for operator in OPERATORS.values():
        with suppress(InputError, NoTilingError):
            sizes = (dict.fromkeys(operator.shape_fields, size) for size in (_SIZE, 2 * _SIZE))
            small, large = (operator.task(each, Catalogue()).model() for each in sizes)
            tiling = large.estimate().tiling
            large.refit(small.estimate().tiling)
            large.explain(tiling)
            large.coverage(tiling)


if __name__ == "__main__":
    _use_models()

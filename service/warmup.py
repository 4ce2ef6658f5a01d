"""Getting the models ready before the first miss. As a program, it leaves their compiled code on disk."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from analytical.chips import Catalogue
from analytical.errors import InputError, NoTilingError
from analytical.operators import OPERATORS

_SIZE = 1024


def warm_up() -> None:
    """Call all that a miss calls."""
    for operator in OPERATORS.values():
        with suppress(InputError, NoTilingError):
            small, large = (
                operator.task(dict.fromkeys(operator.shape_fields, size), Catalogue()).model()
                for size in (_SIZE, 2 * _SIZE)
            )
            large.simulate(large.refit(small.estimate().tiling) or large.estimate().tiling)


@contextmanager
def compiling() -> Iterator[Callable[[], bool]]:
    """Yields a function that waits for the compiled code, and tells whether it is there.

    In another process, because compiling holds the interpreter's lock, and would slow every request.
    """
    # -P keeps a folder named `service` in the working directory from standing in for ours.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield lambda: process.wait() == 0
        finally:
            process.kill()


if __name__ == "__main__":
    warm_up()

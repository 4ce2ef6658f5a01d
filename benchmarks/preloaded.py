"""What the fork server of `crashes` imports, so that a restart does not pay seconds for imports again."""

import gc
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from tilewright.service.cli import main
from tilewright.service.warmup import warm_up

_MODULES = (
    "httpx",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "tests.support.fleet",
    "tilewright.service.launch.server",
    "tilewright.service.launch.worker",
    "tilewright.service.worker.process",
    "tilewright.tuner.runners.command",
    "tilewright.tuner.runners.simulator",
)


def load() -> None:
    """Import and load all that a server or a worker needs. Nothing here opens a store."""
    for name in _MODULES:
        import_module(name)
    warm_up(threading.Event())
    gc.freeze()


def run(arguments: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
    """Be the process `tilewright ARGUMENTS`."""
    os.environ.update(environment)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    raise SystemExit(main(arguments))


load()

"""Workers as child processes, which are restarted when they die and end with their parent."""

import logging
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from service.jobs.stopping import GRACE_S
from service.workspace import Workspace
from storage.database import URL_VARIABLE

_log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30.0
_HEALTHY_AFTER_S = 10.0


@contextmanager
def child_worker(
    workspace: Workspace, options: Sequence[str] = (), stopping: threading.Event | None = None
) -> Iterator[None]:
    """Keep `tilewright worker OPTIONS` running on the workspace's store; with none, a simulator worker.

    Children that share `stopping` stop together.
    """
    # In the environment, because any user of the host can read a command line.
    url = workspace.store.database.engine.url.render_as_string(hide_password=False)
    # -P keeps a folder named `service` in the working directory from standing in for ours. Each restart
    # has the same id, and so takes up the interrupted work at once.
    command = [sys.executable, "-P", "-m", "service", "worker", "--child", secrets.token_hex(6), *options]
    stopping = stopping or threading.Event()
    supervisor = threading.Thread(
        target=_supervise, args=(command, {**os.environ, URL_VARIABLE: url}, stopping), daemon=True
    )
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()


def _supervise(command: list[str], environment: dict[str, str], stopping: threading.Event) -> None:
    pause_s = _FIRST_PAUSE_S
    while True:
        started = time.monotonic()
        try:
            ending = f"ended with status {_run(command, environment, stopping)}"
        except OSError as error:
            ending = f"could not start ({error})"
        if stopping.is_set():
            return
        healthy = time.monotonic() - started > _HEALTHY_AFTER_S
        pause_s = _FIRST_PAUSE_S if healthy else min(2 * pause_s, _LONGEST_PAUSE_S)
        _log.warning("the worker %s; starting it again in %g s", ending, pause_s)
        if stopping.wait(pause_s):
            return


def _run(command: list[str], environment: dict[str, str], stopping: threading.Event) -> int:
    # The child stops when its standard input closes, which it does however this process ends. Its own
    # process group keeps Ctrl-C from reaching it first, which would look like a crash.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, process_group=0) as child:
        while child.poll() is None and not stopping.wait(0.1):
            pass
        try:
            child.communicate(timeout=GRACE_S)
        except subprocess.TimeoutExpired:
            child.kill()
    return child.returncode

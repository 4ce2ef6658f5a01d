"""Workers as child processes, which are restarted when they die and end with their parent."""

import logging
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from tilewright.service.jobs.settings import SIMULATOR
from tilewright.service.worker.config import SIMULATOR_ONLY
from tilewright.service.worker.stopping import GRACE_S
from tilewright.service.workspace import Workspace
from tilewright.storage.errors import StoreError

_log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30.0
_HEALTHY_AFTER_S = 10.0
_START_UP_S = 30.0

_Child = subprocess.Popen[bytes]


@contextmanager
def child_worker(
    workspace: Workspace, options: Sequence[str] = (), stopping: threading.Event | None = None
) -> Iterator[str]:
    """Keep `tilewright worker OPTIONS` running on the workspace's store; with none, a simulator worker.

    It gives the worker's id. Children that share `stopping` stop together.
    """
    # In the environment, because any user of the host can read a command line.
    environment = {**os.environ, **workspace.store.environment}
    # Each restart has the same id, and so takes up the interrupted work at once.
    worker_id = secrets.token_hex(6)
    # -P keeps a folder named `tilewright` in the working directory from standing in for ours.
    command = [sys.executable, "-P", "-m", "tilewright", "worker", "--child", worker_id, *options]
    # The child's own process group keeps Ctrl-C from reaching it first, which would look like a crash.
    start = partial(subprocess.Popen, command, stdin=subprocess.PIPE, env=environment, process_group=0)
    stopping = stopping or threading.Event()
    first = start()
    supervisor = threading.Thread(target=_supervise, args=(first, start, stopping), daemon=True)
    supervisor.start()

    def vouch(lease_s: float) -> None:
        announcement = SIMULATOR_ONLY.announcement(first.pid)
        with suppress(StoreError):
            workspace.store.workers.renew(worker_id, [SIMULATOR], announcement, {}, lease_s)

    try:
        if not options:
            # Its imports take seconds, in which a server's first jobs would say that nothing can run them.
            vouch(_START_UP_S)
        yield worker_id
    finally:
        stopping.set()
        supervisor.join()
        if not options:
            vouch(0)


def _supervise(child: _Child | None, start: Callable[[], _Child], stopping: threading.Event) -> None:
    pause_s = _FIRST_PAUSE_S
    while True:
        started = time.monotonic()
        try:
            ending = f"ended with status {_watch(child or start(), stopping)}"
        except OSError as error:
            ending = f"could not start ({error})"
        if stopping.is_set():
            return
        child, healthy = None, time.monotonic() - started > _HEALTHY_AFTER_S
        pause_s = _FIRST_PAUSE_S if healthy else min(2 * pause_s, _LONGEST_PAUSE_S)
        _log.warning("the worker %s; starting it again in %g s", ending, pause_s)
        if stopping.wait(pause_s):
            return


def _watch(child: _Child, stopping: threading.Event) -> int:
    with child:
        while child.poll() is None and not stopping.wait(0.1):
            pass
        try:
            # It stops when its standard input closes, which also happens however this process ends.
            child.communicate(timeout=GRACE_S)
        except subprocess.TimeoutExpired:
            child.kill()
    return child.returncode

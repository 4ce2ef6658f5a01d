"""What ends a worker: a signal, the death of its parent, or the end of the work."""

import os
import signal
import sys
import threading
import time
from collections.abc import Collection
from functools import partial

from tilewright.service.retry import retry_on_outage
from tilewright.service.workspace import Workspace

GRACE_S = 10.0
_IDLE_POLL_S = 0.2


def on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From a thread: the handler may interrupt code that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())

    def enforce() -> None:
        # A call into a database that has gone silent can block for minutes.
        stop.wait()
        time.sleep(2 * GRACE_S)
        os._exit(1)

    threading.Thread(target=enforce, name="deadline", daemon=True).start()
    return stop


def with_parent(stop: threading.Event) -> None:
    """Set `stop` when the parent ends, which closes the pipe on standard input however it ends."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch, name="parent", daemon=True).start()


def when_idle(stop: threading.Event, workspace: Workspace, queues: Collection[str]) -> None:
    """Set `stop` when no work is left. Another worker's rows count, as they come back if it dies."""
    any_work = partial(workspace.store.jobs.any_work, queues)

    def watch() -> None:
        while retry_on_outage(any_work):
            time.sleep(_IDLE_POLL_S)
        stop.set()

    threading.Thread(target=watch, name="idle", daemon=True).start()

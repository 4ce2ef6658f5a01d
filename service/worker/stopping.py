"""What ends a worker: a signal, the death of its parent, or the end of the work."""

import os
import signal
import sys
import threading
import time
from collections.abc import Collection

from tilewright.service.retry import retry_on_outage
from tilewright.service.workspace import Workspace

GRACE_S = 10.0
_IDLE_POLL_S = 0.2
_FAULT_PATIENCE_S = 5.0
"""Time for three tries, in which a passing fault can end."""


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


class UntilIdle:
    """Sets `stop` when no work is left, or none that a fault of this host does not prevent.

    Another worker's rows count as work, as they come back if it dies.
    """

    def __init__(self, workspace: Workspace, queues: Collection[str], worker_ids: Collection[str]) -> None:
        self._store, self._queues, self._worker_ids = workspace.store, queues, worker_ids
        self._faulty_since: float | None = None
        self.fault: str | None = None
        """The fault because of which work was left."""

    def watch(self, stop: threading.Event) -> None:
        def wait() -> None:
            while not retry_on_outage(self._is_over):
                time.sleep(_IDLE_POLL_S)
            stop.set()

        threading.Thread(target=wait, name="idle", daemon=True).start()

    def _is_over(self) -> bool:
        if not (queues := [each for each in self._queues if self._store.jobs.any_work([each])]):
            return True
        ours = [each for each in self._store.workers.live() if each.id in self._worker_ids]
        faults = [each.faults.get(queue) for each in ours for queue in queues]
        if not faults or not all(faults):
            self._faulty_since = None
            return False
        self._faulty_since = self._faulty_since or time.monotonic()
        # A worker that holds a batch is trying again, and keeps its fault until a row succeeds.
        if time.monotonic() - self._faulty_since > _FAULT_PATIENCE_S and not any(
            each.job_id for each in ours
        ):
            self.fault = faults[0]
        return self.fault is not None

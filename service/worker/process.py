"""A worker: one process that serves one device, or the simulator."""

import logging
import os
import threading
import time
from contextlib import suppress
from functools import partial

from tilewright.service.worker.config import WorkerConfig
from tilewright.service.worker.dispatcher import Dispatcher
from tilewright.service.worker.executor import Executor
from tilewright.service.workspace import Workspace
from tilewright.storage.errors import StoreError
from tilewright.storage.jobs.workers import Workers

_log = logging.getLogger(__name__)

_BEAT_S = 1.0
_SETTLED_S = 2.5
_WIND_DOWN_S = 5.0


class _Heartbeat:
    """The loop that renews the worker's lease, and tells its search when the job is cancelled."""

    def __init__(self, workers: Workers, worker_id: str, config: WorkerConfig, executor: Executor) -> None:
        self._renew = partial(workers.renew, worker_id, config.queues, config.announcement(os.getpid()))
        self._executor = executor
        self._reached_at, self._unbroken_since = 0.0, 0.0

    def renew(self, lease_s: float) -> None:
        self._renew(dict(self._executor.faults), lease_s)
        moment = time.monotonic()
        if moment - self._reached_at > _SETTLED_S + _BEAT_S:
            self._unbroken_since = moment
        self._reached_at = moment

    def is_settled(self) -> bool:
        """Whether the store has been up long enough for every live worker to have renewed its lease."""
        moment = time.monotonic()
        return self._unbroken_since + _SETTLED_S < moment < self._reached_at + _SETTLED_S

    def beat(self, stopping: threading.Event, lease_s: float) -> None:
        failing = False
        while not stopping.wait(min(_BEAT_S, lease_s / 4)):
            try:
                self.renew(lease_s)
                self._executor.check_hold()
                failing = False
            except StoreError as error:
                if not failing:
                    _log.warning("%s; trying again until it works", error)
                failing, self._reached_at = True, 0.0


def work(
    workspace: Workspace, worker_id: str, config: WorkerConfig, lease_s: float, stopping: threading.Event
) -> None:
    """Serve until `stopping` is set, then hand unfinished rows back. The process must exit afterwards.

    A worker that is silent for `lease_s` counts as dead. Raises `StoreError` at the start.
    """
    store = workspace.store
    executor = Executor(workspace, store.batches(worker_id), config.runners, stopping)
    heartbeat = _Heartbeat(store.workers, worker_id, config, executor)
    dispatcher = Dispatcher(store, worker_id, config.queues, executor.run, executor.give_up)
    heartbeat.renew(lease_s)
    try:
        dispatcher.launch()
        # In a thread, because DBOS's calls block for as long as the database is down.
        threading.Thread(
            target=dispatcher.dispatch, args=(stopping, heartbeat.is_settled), daemon=True
        ).start()
        heartbeat.beat(stopping, lease_s)
    finally:
        stopping.set()
        executor.wait_until_idle(_WIND_DOWN_S)
        with suppress(StoreError):
            heartbeat.renew(0)

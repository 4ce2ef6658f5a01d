"""The DBOS side of a worker: each batch is a workflow, in the queue of its named runner and chip.

Only workers load DBOS. They enqueue batches a few at a time, just before they are due, so that submitting,
cancelling and a change of priority are plain transactions on our own tables, whatever the job's size.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from sqlalchemy.exc import SQLAlchemyError

from tilewright.service.jobs.settings import MAX_PRIORITY, SIMULATOR
from tilewright.storage.errors import StoreError
from tilewright.storage.jobs.batches import Batch
from tilewright.storage.store import Store

_log = logging.getLogger(__name__)

# Of the workflow's arguments. DBOS would derive one from the code, and an upgrade would strand running jobs.
_VERSION = "1"
_SIMULATED_ROWS = 64
_MOST_RECOVERIES = 25
# A busy worker has little to poll for. An idle one wakes DBOS's queues itself.
_IDLE_POLL_S, _BUSY_POLL_S = 0.25, 3.0
_REVIEW_S = 2.0
# DBOS frees a queue's slot a moment after the workflow's function returns.
_WAKE_DELAYS_S = (0.01, 0.02, 0.04)
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


@contextmanager
def _outages_ignored() -> Iterator[None]:
    try:
        yield
    except (StoreError, SQLAlchemyError):
        pass  # The heartbeat reports an outage, and the next review repairs what it cut off.
    except Exception:  # noqa: BLE001 - a worker that stopped dispatching would look alive
        _log.exception("cannot dispatch batches")


class Dispatcher:
    """One per process. Every worker has one, and they need no leader: all that they do can be repeated."""

    def __init__(
        self,
        store: Store,
        worker_id: str,
        queues: Sequence[str],
        run: Callable[[Batch], None],
        give_up: Callable[[Batch, str], None],
    ) -> None:
        self._batches, self._workers = store.batches(worker_id), store.workers
        self._queues = list(queues)
        self._give_up = give_up
        self._ahead = dict.fromkeys(queues, 2)
        self._running: set[str] = set()
        self._finished = threading.Event()
        DBOS(
            config={
                "name": "tilewright",
                "system_database_url": store.url,
                "sys_db_pool_size": 2 + len(queues),
                "application_version": _VERSION,
                "executor_id": worker_id,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )

        # It has no steps: its checkpoints are the measurements and results in the store.
        @DBOS.workflow(name="tune_batch", max_recovery_attempts=_MOST_RECOVERIES)
        def tune_batch(batch_id: str, job_id: str, queue: str, priority: int) -> None:
            self._running.add(batch_id)
            try:
                run(Batch(batch_id, job_id, queue, priority))
                # So that DBOS chooses the next among all that are due. Outside the workflow's context, in
                # which they would become its children.
                with _outages_ignored():
                    Context().run(self._feed)
            finally:
                self._running.discard(batch_id)
                self._finished.set()

        self._workflow = tune_batch

    def launch(self) -> None:
        DBOS.listen_queues(self._queues)
        DBOS.launch()
        for queue in self._queues:
            DBOS.register_queue(queue, worker_concurrency=1, polling_interval_sec=_BUSY_POLL_S)

    def dispatch(self, stopping: threading.Event, may_recover: Callable[[], bool]) -> None:
        """Keep the queues fed until `stopping` is set."""
        reviewed = 0.0
        while not stopping.is_set():
            with _outages_ignored():
                if time.monotonic() - reviewed > _REVIEW_S:
                    self._review(may_recover)
                    reviewed = time.monotonic()
                self._feed()
                self._wake_queues()
            if self._finished.wait(_BUSY_POLL_S if self._running else _IDLE_POLL_S):
                self._finished.clear()
                for delay_s in _WAKE_DELAYS_S:
                    time.sleep(delay_s)
                    with _outages_ignored():
                        self._wake_queues()

    def _feed(self) -> None:
        for queue in self._queues:
            size = _SIMULATED_ROWS if queue == SIMULATOR else 1
            self._enqueue(self._batches.cut(queue, size, self._ahead[queue]))

    def _enqueue(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            # DBOS starts the lowest number first, and 0 means that none was set.
            with SetWorkflowID(batch.id), SetEnqueueOptions(priority=MAX_PRIORITY + 1 - batch.priority):
                DBOS.enqueue_workflow(batch.queue, self._workflow, *batch)

    def _wake_queues(self) -> None:
        """Have DBOS poll only the queues that have work. Its poll costs several times our question."""
        for queue in self._queues:
            if not self._running and self._batches.any_unstarted(queue):
                DBOS.wake_queue(queue)

    def _review(self, may_recover: Callable[[], bool]) -> None:
        """Make DBOS's tables agree with ours, and take back the work of dead workers."""
        # In this order: a worker announces itself before it takes work.
        workflows = DBOS.list_workflows(queue_name=self._queues, load_input=False, load_output=False)
        live = self._workers.live()
        batches = {each.id: each for each in self._batches.open(self._queues)}
        self._ahead = {queue: max(2, sum(queue in each.queues for each in live)) for queue in self._queues}

        owners = {str(each.executor_id) for each in workflows if each.status == "PENDING"}
        if (dead := owners.difference(each.id for each in live)) and may_recover():
            for each in workflows:
                if each.executor_id in dead and each.status == "PENDING" and each.workflow_id in batches:
                    _log.warning("taking back the work of %s, which stopped answering", each.executor_id)
            DBOS.recover_workflows(sorted(dead))
            for queue in self._queues:
                DBOS.wake_queue(queue)
        if ended := [each for each in workflows if each.status in _ENDED]:
            for each in ended:
                if each.status != "SUCCESS" and (batch := batches.pop(each.workflow_id, None)):
                    self._give_up(batch, "workers kept failing or dying on this row's batch; see their logs")
            DBOS.delete_workflows([each.workflow_id for each in ended])
        # Cut by a worker that died before it could enqueue them, or loaded from another store's dump.
        known = {each.workflow_id for each in workflows}
        self._enqueue(batch for batch in batches.values() if batch.id not in known)

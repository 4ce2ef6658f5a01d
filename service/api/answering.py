"""Lookups on the event loop, where nothing may wait: for the model, or for a database across a network."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from analytical.operator import Task
from service.api.metrics import LOOKUPS
from service.lookup import count_miss, estimated_answer, stored_answer
from service.warmup import warm_up
from service.workspace import Workspace
from storage.ladder import Filters, Stored

_counter = cache(LOOKUPS.labels)


class Answerer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store = workspace.store
        # One thread each: more would only take the interpreter's lock from stored lookups.
        self._estimator = ThreadPoolExecutor(1, "estimates")
        self._reader = ThreadPoolExecutor(1, "reads")
        self._waiting: list[tuple[str, asyncio.Future[list[Stored]]]] = []
        self._reading: asyncio.Task[None] | None = None
        self._stopping = threading.Event()

    def start(self) -> None:
        """Returns at once. Misses wait for the models; stored lookups do not."""
        self._estimator.submit(warm_up, self._stopping)

    def close(self) -> None:
        for executor in (self._estimator, self._reader):
            executor.shutdown(wait=False, cancel_futures=True)
        self._stopping.set()

    async def read_one(self, key: str) -> list[Stored]:
        """`Store.results` of a task's key."""
        if self._store.database.is_sqlite:
            # Quicker than a hop to a thread, and in WAL mode no writer holds it up.
            return self._store.results_of([key])[0]
        return await self._read_with_others(key)

    def read(self, keys: list[str]) -> asyncio.Future[list[list[Stored]]]:
        return asyncio.wrap_future(self._reader.submit(self._store.results_of, keys))

    async def answer(self, task: Task, results: list[Stored], filters: Filters) -> str:
        """A `Result` in JSON, from the task's results or else from an estimate. Raises `NoTilingError`."""
        if not (answer := stored_answer(task, results, filters)):
            estimate = self._estimator.submit(estimated_answer, self._workspace, task, filters)
            answer = await asyncio.wrap_future(estimate)
        count_miss(self._workspace, task, results, answer)
        _counter(task.operator.name, answer.source).inc()
        return answer.text

    def _read_with_others(self, key: str) -> asyncio.Future[list[Stored]]:
        """The lookups that arrive during one round trip share the next."""
        future: asyncio.Future[list[Stored]] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, future))
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read_waiting())
        return future

    async def _read_waiting(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                found = await self.read([key for key, _ in batch])
            except Exception as error:  # noqa: BLE001 - each waiting request raises it
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), results in zip(batch, found, strict=True):
                    if not future.done():
                        future.set_result(results)

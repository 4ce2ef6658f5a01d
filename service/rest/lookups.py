"""Lookups on the event loop, where nothing may wait: for the model, or for a database across a network."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

from tilewright.analytical.interpreting import interpreting
from tilewright.analytical.operator import Task
from tilewright.service.lookup import Answer, count_miss, stored_answer, wanted_answer
from tilewright.service.warmup import load_if_compiled, unless_it_compiles, warm_up
from tilewright.service.web.metrics import LOOKUPS
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.storage.errors import StoreError
from tilewright.storage.serving import Record

T = TypeVar("T")

_counter = cache(LOOKUPS.labels)
_QUICK_S = 0.001
"""A shorter miss would hold the interpreter's lock as long in a thread, and the hop would double its cost."""
_MOST_KINDS = 1000


class AsyncLookups:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store = workspace.store
        # One thread each: more would only take the interpreter's lock from stored lookups.
        self._estimator = ThreadPoolExecutor(1, "estimates")
        self._reader = ThreadPoolExecutor(1, "reads")
        self._waiting: list[tuple[str, asyncio.Future[Record]]] = []
        self._reading: asyncio.Task[None] | None = None
        self._stopping = threading.Event()
        self._warmed_up: Future[None] = Future()
        self._warmed_up.set_running_or_notify_cancel()  # so that a request that gives up cannot cancel it
        self._is_all_judged = False
        self._quick_kinds: set[str] = set()

    def start(self) -> None:
        """Start loading the models in the background. Misses wait for that, but not for the compiler."""
        self._estimator.submit(self._load)

    def _load(self) -> None:
        # In this thread first, so that no two threads import the models at once.
        try:
            load_if_compiled()
        finally:
            threading.Thread(target=self._warm_up, name="warm-up").start()

    def _warm_up(self) -> None:
        try:
            warm_up(self._stopping)
        finally:
            self._warmed_up.set_result(None)
        with suppress(RuntimeError):
            self._estimator.submit(self._judge_some)

    def _judge_some(self) -> None:
        """After an upgrade, judge the stored results in batches, between which misses get their turn."""
        # Once the server is stopping, the executor raises RuntimeError.
        with suppress(StoreError, RuntimeError):
            if self._workspace.judge_some():
                self._estimator.submit(self._judge_some)
            else:
                self._is_all_judged = True

    def close(self) -> None:
        for executor in (self._estimator, self._reader):
            executor.shutdown(wait=False, cancel_futures=True)
        self._stopping.set()

    async def read_one(self, key: str) -> Record:
        """Return the record of a problem's key, which may not be judged yet."""
        if self._store.is_local:
            # Quicker than a hop to a thread, and in WAL mode no writer holds it up.
            return self._store.records.read([key])[0]
        return await self._read_with_others(key)

    async def read(self, keys: list[str]) -> list[Record]:
        """Return the records of a few dozen keys, after other requests have had a turn."""
        return await self._waited_for(partial(self._store.records.read, keys))

    async def last_withdrawal(self) -> int:
        return await self._waited_for(self._store.records.last_withdrawal)

    async def _waited_for(self, read: Callable[[], T]) -> T:
        if not self._store.is_local:
            return await asyncio.wrap_future(self._reader.submit(read))
        await asyncio.sleep(0)
        return read()

    async def answer(self, task: Task, record: Record, filters: Filters) -> str:
        """Return a `Result` in JSON, from the record or else from an estimate. Raises `NoTilingError`."""
        record = self._store.records.recalled(record, task.operator.rules_version)
        is_judged = record.is_judged(task.operator.rules_version)
        if not (is_judged and (answer := stored_answer(task, record, filters))):
            if is_judged and task.kind in self._quick_kinds:
                answer = self._with_model(task, record, filters)
            else:
                answer = await self._in_thread(task, record, filters)
        count_miss(self._workspace, task, record, answer, filters)
        _counter(task.operator.name, answer.source).inc()
        return answer.text

    async def _in_thread(self, task: Task, record: Record, filters: Filters) -> Answer:
        """Answer a miss. One that needs the compiler waits here, so that the thread is free for others."""
        run = partial(asyncio.get_running_loop().run_in_executor, self._estimator)
        if not self._warmed_up.done():
            if answer := await run(self._without_compiling, task, record, filters):
                return answer
            await asyncio.wrap_future(self._warmed_up)
        return await run(self._with_model, task, record, filters)

    def _without_compiling(self, task: Task, record: Record, filters: Filters) -> Answer | None:
        """Answer a miss with the code that is on disk or can be interpreted, or else return None."""
        with unless_it_compiles(), interpreting(True):
            return self._with_model(task, record, filters)
        return None

    def _with_model(self, task: Task, record: Record, filters: Filters) -> Answer:
        """Answer a miss, and note whether the next one of its kind may stay on the event loop."""
        started = time.thread_time()
        answer = wanted_answer(self._workspace, task, self._store.judged([(task, record)])[0], filters)
        if time.thread_time() - started > _QUICK_S or len(self._quick_kinds) > _MOST_KINDS:
            self._quick_kinds.discard(task.kind)
        elif self._is_all_judged and self._store.is_local and task.cost():
            self._quick_kinds.add(task.kind)
        return answer

    def _read_with_others(self, key: str) -> asyncio.Future[Record]:
        """Queue a read. The lookups that arrive during one round trip share the next."""
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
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
                for (_, future), record in zip(batch, found, strict=True):
                    if not future.done():
                        future.set_result(record)

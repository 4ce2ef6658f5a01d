"""Queueing heavy requests, and ending each one at its deadline, when its caller leaves, or at shutdown."""

import asyncio
import logging
import pickle
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from tempfile import TemporaryFile
from typing import IO

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.service.launch.heavy.executors import Executor, ForkServer
from tilewright.service.launch.heavy.lanes import LANES, Lane, declared_length, lane_of
from tilewright.service.launch.heavy.messages import SCOPE_KEYS, Reply
from tilewright.service.web import metrics
from tilewright.storage.errors import StoreError

_log = logging.getLogger(__name__)

_CHUNK_BYTES = 256 << 10
_RETRY = {"Retry-After": "5"}
_PATIENCE_S = 120.0
"""The least time that a request is given to arrive, to wait its turn and to be downloaded."""

Refuse = Callable[[Request, Exception], Awaitable[Response]]


class _Queue:
    def __init__(self, lane: Lane) -> None:
        self.admitted = 0
        self.turns = asyncio.Semaphore(lane.processes)
        self.idle: list[Executor] = []


class HeavyRequests:
    """The queues of one server. Only its event loop may use them."""

    def __init__(self, forks: ForkServer, deadline_s: float, store_misses: Callable[[], None]) -> None:
        self._forks, self._deadline_s, self._store_misses = forks, deadline_s, store_misses
        self._queues = {lane: _Queue(lane) for lane in LANES}
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        """End every heavy request with 503, now and from now on."""
        self._stopping.set()

    def around(self, app: ASGIApp, refuse: Refuse) -> ASGIApp:
        """Return an app that leaves to `app` only the requests that are not heavy."""

        async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
            if (lane := lane_of(scope)) is None:
                return await app(scope, receive, send)
            try:
                if "/misses" in scope["path"]:
                    # The latest are only in this process's memory, where no executor would see them.
                    with suppress(StoreError):
                        await run_in_threadpool(self._store_misses)
                await self._serve(lane, scope, receive, send)
            except HTTPException as error:
                await (await refuse(Request(scope), error))(scope, receive, send)
            return None

        return middleware

    async def _serve(self, lane: Lane, scope: Scope, receive: Receive, send: Send) -> None:
        queue = self._queues[lane]
        if queue.admitted >= lane.processes + lane.waiting:
            raise HTTPException(429, f"the server is busy with other {lane.name}; try again soon", _RETRY)
        queue.admitted += 1
        try:
            with ExitStack() as files:
                received = asyncio.Event()
                try:
                    request = files.enter_context(TemporaryFile())
                    reply, body = await self._first_of(
                        self._answer(queue, request, received, files),
                        _receive(lane, scope, receive, request, received),
                    )
                except (OSError, EOFError) as error:
                    _log.error("cannot answer %s %r: %r", scope["method"], scope["path"], error)
                    reason = "the request could not be finished; the server's log has the cause"
                    raise HTTPException(503, reason) from None
                metrics.add(reply.counts)
                await self._send(reply, body, send)
        except _CallerLeft:
            pass
        finally:
            queue.admitted -= 1

    async def _first_of(
        self, answering: Awaitable[tuple[Reply, IO[bytes]]], listening: Awaitable[None]
    ) -> tuple[Reply, IO[bytes]]:
        answer, caller = asyncio.ensure_future(answering), asyncio.ensure_future(listening)
        tasks = (answer, caller, asyncio.ensure_future(self._stopping.wait()))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in tasks:
                each.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if answer in done:
            return answer.result()
        if caller in done:
            caller.result()
            raise _CallerLeft
        raise HTTPException(503, "the server is stopping", _RETRY)

    async def _answer(
        self, queue: _Queue, request: IO[bytes], received: asyncio.Event, files: ExitStack
    ) -> tuple[Reply, IO[bytes]]:
        reason = "the request waited too long for its body or its turn; try again"
        try:
            async with asyncio.timeout(max(_PATIENCE_S, self._deadline_s)) as limit:
                await received.wait()
                async with queue.turns:
                    with ExitStack() as unless_kept:
                        executor = await self._executor(queue, unless_kept)
                        limit.reschedule(asyncio.get_running_loop().time() + self._deadline_s)
                        reason = (
                            f"the request took over the {self._deadline_s:g} s that this server allows; "
                            "ask for less at once, or use the command line"
                        )
                        response = files.enter_context(TemporaryFile())
                        reply = await executor.answer(request, response)
                        if not reply.is_last:
                            unless_kept.pop_all()
                            queue.idle.append(executor)
                        return reply, response
        except TimeoutError:
            raise HTTPException(503, reason) from None

    async def _executor(self, queue: _Queue, unless_kept: ExitStack) -> Executor:
        """Return an executor that is ready, and have `unless_kept` kill it."""
        while queue.idle and queue.idle[-1].has_ended():
            queue.idle.pop().close()
        is_new = not queue.idle
        executor = self._forks.fork() if is_new else queue.idle.pop()
        unless_kept.callback(executor.close)
        if is_new:
            await executor.message()
        return executor

    async def _send(self, reply: Reply, body: IO[bytes], send: Send) -> None:
        body.seek(0)
        try:
            async with asyncio.timeout(max(_PATIENCE_S, self._deadline_s)):
                await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
                while len(chunk := body.read(_CHUNK_BYTES)) == _CHUNK_BYTES:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    await asyncio.sleep(0)
                await send({"type": "http.response.body", "body": chunk})
        except TimeoutError:
            raise _CallerLeft from None


class _CallerLeft(Exception):
    """Nobody is left to answer."""


async def _receive(
    lane: Lane, scope: Scope, receive: Receive, file: IO[bytes], received: asyncio.Event
) -> None:
    """Write the request to the file and set `received`. Return when the caller leaves.

    A body over the lane's limit is passed on cut short, for its route to refuse in its own words.
    """
    pickle.dump({key: scope[key] for key in SCOPE_KEYS if key in scope}, file)
    room = lane.body_bytes
    more = (declared_length(scope) or 0) <= room
    if not more:
        # Listening would tell a caller that waits for `100 Continue` to send it all.
        file.flush()
        received.set()
        await asyncio.Future()
    while (message := await receive())["type"] == "http.request":
        if more:
            room -= file.write(message.get("body", b""))
            if not (more := room >= 0 and message.get("more_body", False)):
                file.flush()
                received.set()

"""The fork server, a program whose standard input is a socket of the server, and the executors it forks."""

import asyncio
import gc
import logging
import os
import pickle
import select
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, NoReturn

from starlette.types import ASGIApp, Message

from tilewright.service.launch.heavy.memory import MemoryLimit
from tilewright.service.launch.heavy.messages import READY, Reply
from tilewright.service.launch.server import create_executor_app
from tilewright.service.warmup import load_if_compiled
from tilewright.service.web import errors, metrics
from tilewright.service.workspace import Workspace
from tilewright.storage.errors import StoreError

_log = logging.getLogger(__name__)

_NICENESS = 5
_CHUNK_BYTES = 256 << 10


def main() -> None:
    """Fork an executor for each pair of sockets that arrives, and kill it when its lifeline closes."""
    workspace, control = Workspace(), socket.socket(fileno=os.dup(sys.stdin.fileno()))
    app = create_executor_app(workspace)
    # A connection must not cross a fork. Each executor opens its own.
    workspace.store.close()
    is_warm = load_if_compiled()
    gc.freeze()
    # A request makes thousands of objects that all last until its end, so frequent passes would free nothing.
    gc.set_threshold(20_000)
    children: dict[int, int] = {}
    try:
        while True:
            readable = select.select([control.fileno(), *children], [], [])[0]
            for lifeline in children.keys() & readable:
                _kill(children.pop(lifeline))
                os.close(lifeline)
            if control.fileno() in readable:
                if not (sockets := socket.recv_fds(control, 1, 2)[1]):
                    return
                channel, lifeline = sockets
                # After an install, the server is compiling the models meanwhile.
                is_warm = is_warm or load_if_compiled()
                if not (pid := os.fork()):
                    for each in (sys.stdin.fileno(), control.detach(), lifeline, *children):
                        os.close(each)
                    _be_executor(app, workspace, channel)
                children[lifeline] = pid
                os.close(channel)
    finally:
        for pid in children.values():
            _kill(pid)


def _kill(pid: int) -> None:
    # Only this process reaps its children, so the pid cannot have passed to another.
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _be_executor(app: ASGIApp, workspace: Workspace, channel_fd: int) -> NoReturn:
    try:
        os.nice(_NICENESS)
        channel, messages = socket.socket(fileno=channel_fd), Connection(os.dup(channel_fd))
        memory, loop = MemoryLimit(), asyncio.new_event_loop()
        messages.send(READY)
        while files := socket.recv_fds(channel, 1, 2)[1]:
            before = metrics.counts()
            with os.fdopen(files[0], "rb") as request, os.fdopen(files[1], "wb") as response:
                start = loop.run_until_complete(_answer(app, workspace, request, response))
            with suppress(StoreError):
                workspace.store.misses.flush()
            counts = metrics.counts() - before
            messages.send(Reply(start["status"], start["headers"], counts, memory.has_grown()))
    except ConnectionError:
        pass  # The server no longer wants the answer.
    except Exception:  # noqa: BLE001 - the server answers 503, and points to this line of the log
        _log.exception("a heavy request failed")
    finally:
        os._exit(0)


async def _answer(app: ASGIApp, workspace: Workspace, request: IO[bytes], response: IO[bytes]) -> Message:
    """Write the response's body to its file, and return the ASGI message with its status and headers."""
    request.seek(0)
    scope = pickle.load(request)
    start: Message = {}
    is_read = is_whole = False

    async def receive() -> Message:
        nonlocal is_read
        if is_read:
            await asyncio.Future()
        body = request.read(_CHUNK_BYTES)
        is_read = len(body) < _CHUNK_BYTES
        return {"type": "http.request", "body": body, "more_body": not is_read}

    async def send(message: Message) -> None:
        nonlocal start, is_whole
        if message["type"] == "http.response.start":
            start = message
        else:
            response.write(message.get("body", b""))
            is_whole = not message.get("more_body")

    try:
        workspace.refresh_catalogue()
    except StoreError as error:
        app = errors.response_for(error)
    try:
        await app(scope, receive, send)
    except Exception:
        if not is_whole:
            raise
        _log.exception("internal error in %s %r", scope["method"], scope["path"])
    return start


if __name__ == "__main__":
    try:
        main()
    except StoreError as failure:
        sys.exit(str(failure))

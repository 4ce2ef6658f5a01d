"""The server's handle on the processes that answer heavy requests."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import IO, Any

from tilewright.service.launch.heavy.messages import Reply

# -P keeps a folder named `tilewright` in the working directory from standing in for ours.
_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.forks")
# Each process has one core's share, and a pool of threads for each would count against its memory.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_EXIT_S = 0.5


class Executor:
    """A process that answers one request at a time. Its calls raise `OSError` or `EOFError` if it is dead."""

    def __init__(self, channel: socket.socket, lifeline: socket.socket) -> None:
        self._channel, self._lifeline = channel, lifeline
        self._messages = Connection(os.dup(channel.fileno()))

    async def message(self) -> Any:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._messages.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._messages.fileno())
        # The event loop leaves it non-blocking, and the rest of a message is only a moment behind its start.
        os.set_blocking(self._messages.fileno(), True)
        return self._messages.recv()

    async def answer(self, request: IO[bytes], response: IO[bytes]) -> Reply:
        socket.send_fds(self._channel, [b"."], [request.fileno(), response.fileno()])
        reply: Reply = await self.message()
        return reply

    def has_ended(self) -> bool:
        """Whether an idle executor has died, since it has nothing else to say."""
        return self._messages.poll()

    def close(self) -> None:
        """Have the process killed, whatever it is doing. The same happens however the server ends."""
        for each in (self._lifeline, self._messages, self._channel):
            each.close()


class ForkServer:
    """The process that has loaded the app and the models, so that a new executor costs only a fork."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = {**os.environ, **environment, **_ONE_THREAD}
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            # Its own process group keeps Ctrl-C from reaching it first.
            self._process = subprocess.Popen(
                _COMMAND, stdin=theirs.fileno(), env=self._environment, process_group=0
            )

    def fork(self) -> Executor:
        """Ask for an executor, whose first message says that it is ready. Raises `OSError`."""
        if self._process.poll() is not None:
            self._control.close()
            self._start()
        (channel, their_channel), (lifeline, their_lifeline) = socket.socketpair(), socket.socketpair()
        executor = Executor(channel, lifeline)
        with their_channel, their_lifeline:
            try:
                socket.send_fds(self._control, [b"."], [their_channel.fileno(), their_lifeline.fileno()])
            except OSError:
                executor.close()
                raise
        return executor

    def close(self) -> None:
        self._control.close()
        try:
            self._process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            # It is still loading the models.
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

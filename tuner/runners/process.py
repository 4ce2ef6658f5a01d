"""Running other people's programs: with a timeout, bounded output and no survivors."""

import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.tuner.runners import guard
from tilewright.tuner.runners.base import HostFault, Interrupted, ShouldStop, excerpt
from tilewright.tuner.runners.environment import without_secrets

POLL_S = 0.05
"""How often a wait asks `should_stop`."""
_TAIL_BYTES = 1 << 18
_KILL_S = 30
_COMPLAINT = re.compile(r"error|exception|fail", re.IGNORECASE)


@dataclass(frozen=True)
class Finished:
    status: int | None
    """As a shell reports it; None after a timeout."""
    out: str
    err: str
    """Both hold only the end of a long output."""
    timeout_s: float

    @property
    def text(self) -> str:
        return f"{self.out}\n{self.err}"

    @property
    def exceeded_s(self) -> float | None:
        """The timeout, if that is what ended the program."""
        return self.timeout_s if self.status is None else None

    @property
    def complaint(self) -> str:
        """How the program ended, with the line of its output that is most likely to say why."""
        if self.status is None:
            return f"no result within {self.timeout_s:g} s"
        number = self.status - 128
        ending = f"exit status {self.status}"
        if number in signal.valid_signals():
            ending += f" ({signal.strsignal(number)})"
        lines = [line for line in self.text.splitlines() if line.strip()]
        if not lines:
            return ending
        # A traceback gives its cause last, a compiler first.
        ordered = reversed(lines) if "Traceback (most recent call last)" in self.err else lines
        return f"{ending}: {excerpt(next(filter(_COMPLAINT.search, ordered), lines[-1]))}"


def execute(
    command: Sequence[str],
    timeout_s: float,
    should_stop: ShouldStop,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    lock: int | None = None,
) -> Finished:
    """Run with no shell and no secrets. The descriptor `lock` stays open until the process tree is dead."""
    if should_stop():
        raise Interrupted
    deadline = time.monotonic() + timeout_s
    try:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env=without_secrets(os.environ if env is None else env),
            pass_fds=() if lock is None else (lock,),
            start_new_session=True,
        )
    except OSError as error:
        raise HostFault(f"cannot start a process: {error}; check the host's limits") from error
    assert process.stdin and process.stdout and process.stderr
    tails = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    with process.stdout, process.stderr:
        try:
            in_time = _drain(tails, deadline, should_stop)
        finally:
            process.stdin.close()
            try:
                process.wait(_KILL_S)
            except subprocess.TimeoutExpired:
                raise HostFault(
                    f"{command[0]} cannot be killed, so it is stuck in a driver; reset the device"
                ) from None
    out, err = (tail.decode(errors="replace") for tail in tails.values())
    if err.startswith(guard.CANNOT_START):
        why = err.removeprefix(guard.CANNOT_START).strip()
        raise HostFault(f"cannot start {command[0]}: {why}; check its path, its mode and PATH")
    return Finished(process.returncode if in_time else None, out, err, timeout_s)


def _drain(tails: dict[int, bytearray], deadline: float, should_stop: ShouldStop) -> bool:
    """Read the pipes to their end, unless the deadline comes first."""
    with selectors.DefaultSelector() as selector:
        for pipe in tails:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if should_stop():
                raise Interrupted
            if time.monotonic() > deadline:
                return False
            for key, _ in selector.select(POLL_S):
                if data := os.read(key.fd, _TAIL_BYTES):
                    tails[key.fd] += data
                    del tails[key.fd][:-_TAIL_BYTES]
                else:
                    selector.unregister(key.fd)
    return True

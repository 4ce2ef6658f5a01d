"""A program that runs a command and leaves none of its descendants alive: `guard.py COMMAND...`.

It ends them when the command exits or standard input closes. The kernel closes that pipe even when our
parent dies of `kill -9`. It starts once per run, so it imports little, and nothing of ours.
"""

import ctypes
import os
import select
import sys

# `typing`, `contextlib` and the enums of `signal` would double the time that this program takes.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

CANNOT_START = "tilewright cannot start the program: "
_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
                if stat.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                    found.append(int(pid))
        except OSError:
            continue
    return found


def _kill(target: int) -> None:
    """Kill a process if we may. One under sudo survives, and our parent then reports it as stuck."""
    try:
        os.kill(target, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def _end_descendants(child: int) -> int:
    """Kill the child and everything that it started, and return the child's wait status."""
    _kill(-child)
    status = os.waitpid(child, 0)[1]
    # Those that left the group become our children as their parents die.
    try:
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in _children():
                _kill(pid)
                os.waitpid(pid, 0)
    except ChildProcessError:
        return status


def main(command: list[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        print(f"{CANNOT_START}{error.strerror}", file=sys.stderr)
        return 127
    # The child stays unreaped, so that its number still names its own group when that is killed.
    while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        ready = select.select([0, signals], [], [])[0]
        if 0 in ready or set(os.read(signals, 256)) != {signal.SIGCHLD}:
            break
    code = os.waitstatus_to_exitcode(_end_descendants(child))
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""One measurement at a time on each device, across all processes and users of a host."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewright.tuner.runners.base import HostFault, Interrupted, ShouldStop
from tilewright.tuner.runners.process import POLL_S

LOCK_VARIABLE = "TILEWRIGHT_LOCK_DIR"
_QUIET_S = 10


@contextmanager
def device_lock(device: int, should_stop: ShouldStop) -> Iterator[int]:
    """Wait for a device's lock, and yield its file descriptor."""
    # Not TMPDIR, which differs between the users and jobs that must exclude each other.
    path = Path(os.environ.get(LOCK_VARIABLE) or "/tmp") / f"tilewright-device-{device}.lock"
    try:
        descriptor = _open(path)
    except OSError as error:
        raise HostFault(
            f"cannot open the lock {path}: {error.strerror}; set {LOCK_VARIABLE} to a writable directory"
        ) from error
    try:
        polls = 0
        while not _take(descriptor):
            if should_stop():
                raise Interrupted
            polls += 1
            if polls == round(_QUIET_S / POLL_S):
                logging.getLogger(__name__).warning(
                    "waiting for device %d: another run holds %s", device, path
                )
            time.sleep(POLL_S)
        yield descriptor
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        # Linux refuses O_CREAT on another user's file in a shared directory.
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    os.fchmod(descriptor, 0o644)
    return descriptor


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

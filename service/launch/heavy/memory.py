"""The limit on an executor's memory. Past it an allocation raises `MemoryError`, and the caller gets 413."""

import resource
import sys
from pathlib import Path
from typing import Any

from numba.core import event

REQUEST_BYTES = 320 << 20
_KEPT_BYTES = 96 << 20


class MemoryLimit(event.Listener):  # type: ignore[misc]
    """Limits this process to `REQUEST_BYTES` more than it has now. Only Linux enforces such a limit.

    It is lifted while numba compiles, because LLVM aborts when an allocation fails.
    """

    def __init__(self) -> None:
        self._original = resource.getrlimit(resource.RLIMIT_DATA)
        self._compiling = self._base = 0
        if sys.platform == "linux":
            self._impose()
            event.register("numba:compile", self)

    def has_grown(self) -> bool:
        """Whether the process holds on to so much that the next request would lack its share."""
        return bool(self._base) and _data_bytes() > self._base + _KEPT_BYTES

    def _impose(self) -> None:
        self._base, (soft, hard) = _data_bytes(), self._original
        if soft == resource.RLIM_INFINITY or soft > self._base + REQUEST_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (self._base + REQUEST_BYTES, hard))

    def on_start(self, _: Any) -> None:
        self._compiling += 1
        resource.setrlimit(resource.RLIMIT_DATA, self._original)

    def on_end(self, _: Any) -> None:
        self._compiling -= 1
        if not self._compiling:
            self._impose()


def _data_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()

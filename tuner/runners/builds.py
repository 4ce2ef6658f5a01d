"""Building candidates: ahead of their runs where the search says which are next, and never twice in a row."""

import shutil
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import ShouldStop
from tilewright.tuner.runners.kernel import Kernel
from tilewright.tuner.runners.process import execute
from tilewright.tuner.runners.scratch import require_space

_AHEAD, _KEPT = 2, 32

_Key = tuple[str, frozenset[tuple[str, int]]]


class Build(NamedTuple):
    root: Path
    failure: str | None


class Builds:
    """Builds candidates in background threads, and keeps the latest. Only one thread may call it."""

    def __init__(self, scratch: Path, timeout_s: float, should_stop: ShouldStop) -> None:
        self._scratch, self._timeout_s = scratch, timeout_s
        self._closing = threading.Event()
        self._should_stop = lambda: self._closing.is_set() or should_stop()
        self._pool = ThreadPoolExecutor(_AHEAD, "build")
        self._builds: dict[_Key, Future[Build]] = {}
        """The least recently used first."""
        self._built_task = ""

    def close(self) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)

    def start(self, kernel: Kernel, task: Task, tilings: Iterable[Tiling]) -> None:
        """Start building these tilings, in place of the builds that have not begun."""
        self._builds = {key: build for key, build in self._builds.items() if not build.cancel()}
        for tiling in tilings:
            if (key := _key(task, tiling)) not in self._builds:
                self._builds[key] = self._pool.submit(self._build, kernel, task, tiling)

    def get(self, kernel: Kernel, task: Task, tiling: Tiling) -> Build:
        """Return a tiling's build. Raises `NoTilingError` if the baseline and the smallest fail too."""
        build = self._get(kernel, task, tiling)
        if build.failure and self._built_task != task.key:
            space = task.space()
            smallest = task.parameters.tiling(next(iter(each.codes), 1) for each in task.parameters.fields)
            controls = [each for each in (space.baseline(), space.refit(smallest)) if each]
            if controls and all(self._get(kernel, task, each).failure for each in controls):
                # The cause may be mended before the next try.
                self._forget(keep=0)
                raise NoTilingError(
                    f"the source builds neither with the baseline nor with the smallest tiling: "
                    f"{build.failure}; check that it builds by hand"
                )
        self._built_task = task.key
        self._forget(keep=_KEPT)
        return build

    def _get(self, kernel: Kernel, task: Task, tiling: Tiling) -> Build:
        key = _key(task, tiling)
        future = self._builds.pop(key, None)
        # What interrupted an earlier try may be over.
        if future is None or future.cancel() or future.exception():
            future = Future()
            future.set_result(self._build(kernel, task, tiling))
        self._builds[key] = future
        return future.result()

    def _forget(self, keep: int) -> None:
        done = [key for key, build in self._builds.items() if build.done()]
        for key in done[: max(0, len(done) - keep)]:
            build = self._builds.pop(key)
            if not build.exception():
                shutil.rmtree(build.result().root, ignore_errors=True)

    def _build(self, kernel: Kernel, task: Task, tiling: Tiling) -> Build:
        root = kernel.copy(self._scratch, task, tiling)
        try:
            for command in kernel.commands(kernel.recipe.build, task, tiling):
                finished = execute(command, self._timeout_s, self._should_stop, cwd=root)
                if finished.status != 0:
                    cann.blame_host(finished)
                    require_space(self._scratch)
                    return Build(root, finished.complaint)
        except Exception:
            shutil.rmtree(root, ignore_errors=True)
            raise
        return Build(root, None)


def _key(task: Task, tiling: Tiling) -> _Key:
    return task.key, frozenset(tiling.items())

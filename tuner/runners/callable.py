"""A Python function as the device."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import HostFault, Interrupted, Report, cache_state, measurement

Benchmark = Callable[[Mapping[str, Any], Mapping[str, Any]], Report]
"""Takes a problem's fields and a tiling, and returns the kernel's time in microseconds, or another report."""


class CallableRunner:
    """Calls the benchmark in this process, with no timeout and no lock.

    Its exception is a failed run, unless no tiling can have caused it. A failure bars its tiling until a
    checked run passes, so a typo must not be stored as one.
    """

    def __init__(self, benchmark: Benchmark) -> None:
        try:
            with suppress(ValueError):  # A compiled function may have no signature.
                inspect.signature(benchmark, follow_wrapped=False).bind({}, {})
        except TypeError:
            raise InputError(
                "run must be a function of a problem and a tiling that returns microseconds"
            ) from None
        self._benchmark, self._identity, self._toolchain = benchmark, _identity(benchmark), cann.any_version()

    def setting(self, task: Task) -> Setting:
        return Setting(Evidence.MEASURED, self._toolchain, self._identity, cache_state(task))

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        try:
            report = self._benchmark(task.fields(), dict(tiling))
        except (HostFault, Interrupted):
            raise
        except Exception as error:
            if type(error) is NameError or isinstance(error, ImportError):
                raise HostFault(f"the benchmark itself is broken: {error!r}") from error
            report = error
        return measurement(tiling, report)


def _identity(benchmark: Any) -> str:
    """Return a hash of the function's own name and source. What it calls or closes over is not covered."""
    while isinstance(benchmark, partial):
        benchmark = benchmark.func
    named = benchmark if inspect.isroutine(benchmark) else type(benchmark)
    text = named.__qualname__
    with suppress(OSError, TypeError):  # A function typed at a prompt has no source.
        text += inspect.getsource(named)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]

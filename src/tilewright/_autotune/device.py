"""The device that Triton launches on: its name, its toolchain, its timer and its compiler's errors."""

import os
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.analytical.chips import Chips
from tilewright.tuner.runners import cann

_QUANTILES = (0.5, 0.2, 0.8)


def is_interpreted(kernel: Any) -> bool:
    """Return whether Triton's interpreter runs this kernel, on the CPU."""
    while hasattr(kernel, "fn"):
        if type(kernel).__name__ == "InterpretedFunction":
            return True
        kernel = kernel.fn
    return False


def device_name() -> str:
    """Return the name under which the current device's results are stored."""
    target = import_module("triton.runtime").driver.active.get_current_target()
    if target.backend in ("cuda", "hip"):
        # Cards of one architecture differ in their number of cores and in their memory.
        return str(import_module("torch").cuda.get_device_name())
    return str(target.arch) if target.arch in Chips() else f"{target.backend}-{target.arch}"


def toolchain(kernel: Any) -> str:
    """Return the version of Triton, and that of CANN if it is installed."""
    backend = "interpreter" if is_interpreted(kernel) else cann.any_version()
    return f"triton-{import_module('triton').__version__} {backend}".strip()


def time_us(launch: Callable[[], object], do_bench: Callable[..., Any] | None, interpreted: bool) -> float:
    """Return a launch's time, from the timer that Triton's own autotuner would use."""
    if do_bench:
        milliseconds = do_bench(launch, quantiles=_QUANTILES)
    elif interpreted:
        started = time.perf_counter()
        launch()
        milliseconds = (time.perf_counter() - started) * 1e3
    elif os.environ.get("TRITON_BENCH_METHOD", "").lower() == "npu":
        profile = import_module("triton.backends.ascend.testing").do_bench_npu
        milliseconds = profile([launch], clear_l2_cache=False)
    else:
        benchmark = import_module("triton.runtime").driver.active.get_benchmarker()
        milliseconds = benchmark(launch, quantiles=_QUANTILES)
    return float(np.ravel(milliseconds)[0]) * 1e3


def is_build_failure(error: BaseException) -> bool:
    """Return whether an error says that a config did not compile or does not fit, so that nothing ran."""
    errors = import_module("triton.runtime.errors")
    if not isinstance(error, errors.InterpreterError):
        return isinstance(error, errors.TritonError)
    # The interpreter compiles nothing, and meets a static assertion as it runs.
    while error.__cause__:
        error = error.__cause__
    return any("static_assert" in frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))

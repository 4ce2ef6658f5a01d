"""What a study asks of anything that can time a tiling, and what such a runner may offer besides."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Protocol, SupportsFloat, runtime_checkable

from tilewright.analytical.evidence import Measurement, Outcome, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

ShouldStop = Callable[[], bool]
"""Says whether the caller wants the work abandoned."""

Report = SupportsFloat | Mapping[str, Any] | Exception | None
"""A benchmark's account of a run: microseconds; its failure; or `time_us` with any of `correct`, `reason`
and `library_us`."""

_MAX_TIME_US = 1e15
_MAX_QUOTE = 300


class HostFault(Exception):
    """The host cannot measure, whatever the tiling. The message is one line and ends with the remedy."""


class Interrupted(Exception):
    """The caller asked to stop. The running trial counts for nothing, and its processes are dead."""


class BuildFailed(Exception):
    """A Python benchmark raises this to say that a tiling did not compile, rather than that it crashed."""


class Runner(Protocol):
    def setting(self, task: Task) -> Setting:
        """Return the setting in which `run` times this task. No kernel runs.

        Raises `InputError` for a task that this runner cannot time, or `HostFault`.
        """

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        """Time one legal tiling. Its failure is an outcome. Raises `HostFault` or `Interrupted`."""


@runtime_checkable
class BuildsAhead(Protocol):
    """A runner that can build the next candidates while one runs."""

    def prepare(self, task: Task, tilings: Iterable[Tiling]) -> None:
        """Start building these tilings, in place of any whose build has not begun, and return at once."""


@runtime_checkable
class PassesSomeFields(Protocol):
    """A runner whose kernel may not get the whole tiling. A search holds the other fields still."""

    def passed_fields(self, task: Task) -> Collection[str]:
        """Return the names whose values reach the kernel. Those of no tiling field are ignored."""


@runtime_checkable
class RefusesSomeTilings(Protocol):
    """A runner whose kernel cannot run every legal tiling. A search spends no run on the others."""

    def refusal(self, task: Task, tiling: Tiling) -> str | None:
        """Return why the kernel must not run a tiling, or None if it may."""


@runtime_checkable
class HasTimeout(Protocol):
    """A runner that kills a program after so many seconds."""

    timeout_s: float


def cache_state(task: Task) -> str:
    """Return `cold` or `warm`. An operator with no `l2` field starts with its inputs in HBM."""
    return str(task.fields().get("l2", "cold"))


def excerpt(line: str) -> str:
    """Return the start of a program's words, made fit to store and to print."""
    return "".join(each if each.isprintable() else " " for each in line.strip()[:_MAX_QUOTE])


def measurement(tiling: Tiling, report: Report) -> Measurement:
    """Return the run that a report describes. A report with no usable time describes a crash."""
    if isinstance(report, Exception):
        outcome = Outcome.TIMEOUT if isinstance(report, TimeoutError) else Outcome.CRASHED
        outcome = Outcome.BUILD_FAILED if isinstance(report, BuildFailed) else outcome
        return Measurement(tiling, outcome, reason=excerpt(f"{type(report).__name__}: {report}"))
    fields = report if isinstance(report, Mapping) else {"time_us": report}
    correct, time_us = fields.get("correct"), _number(fields.get("time_us"))
    if correct is not None and _number(correct, flags=True) not in (0, 1):
        wanted = "`correct` as true or false"
    elif correct is not None and not correct:
        reason = excerpt(str(fields.get("reason") or "the benchmark reported a wrong result"))
        return Measurement(tiling, Outcome.WRONG, checked=True, reason=reason)
    elif 0 < time_us < _MAX_TIME_US:
        library_us = _number(fields.get("library_us"))
        alongside_us = library_us if 0 < library_us < _MAX_TIME_US else None
        return Measurement(tiling, Outcome.OK, time_us, correct is not None, library_us=alongside_us)
    else:
        wanted = "a positive, finite time in microseconds, alone or as `time_us`"
    reason = f"the benchmark must give {wanted}, and gave {excerpt(repr(report))}"
    return Measurement(tiling, Outcome.CRASHED, reason=reason)


def _number(value: Any, flags: bool = False) -> float:
    """Return the value of a number, such as numpy's or a tensor of one element, and NaN for anything else."""
    try:
        return (
            math.nan
            if isinstance(value, str | bytes) or (isinstance(value, bool) and not flags)
            else float(value)
        )
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return math.nan

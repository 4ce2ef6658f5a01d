"""What the search asks of anything that can time a tiling."""

from collections.abc import Collection
from typing import Protocol, runtime_checkable

from tilewright.analytical.evidence import Measurement, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task


class HostFault(Exception):
    """The host cannot measure, whatever the tiling. The message is one line and ends with the remedy."""


class Interrupted(Exception):
    """The caller asked the runner to stop. Its processes are dead, and the run counts for nothing."""


def cache_state(task: Task) -> str:
    """An operator with no `l2` field starts with its inputs in HBM."""
    return str(task.fields().get("l2", "cold"))


class Runner(Protocol):
    """A runner may also have `prepare(task, tilings)`, which starts building the likely next candidates.

    One that runs programs has their `timeout_s`.
    """

    def setting(self, task: Task) -> Setting:
        """The setting in which `run` times this task. It runs no kernel.

        Raises `InputError` for a task that this runner cannot time, or `HostFault`.
        """

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        """Time one legal tiling. Its failure is an outcome. Raises `HostFault` or `Interrupted`."""


@runtime_checkable
class PassesSomeFields(Protocol):
    """A runner whose kernel may not get the whole tiling. A search holds the other fields still."""

    def passed_fields(self, task: Task) -> Collection[str]:
        """Return the names whose values reach the kernel. Those of no tiling field are ignored."""

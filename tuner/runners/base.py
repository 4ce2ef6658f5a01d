"""What the search asks of anything that can time a tiling."""

from typing import Protocol

from analytical.evidence import Measurement, Setting
from analytical.model import Tiling
from analytical.operator import Task


class Runner(Protocol):
    def setting(self, task: Task) -> Setting:
        """The setting in which `run` times this task. It runs no kernel."""

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        """Time one legal tiling. Its failure is an outcome; an exception is the host's fault."""

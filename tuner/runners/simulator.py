"""The default runner: our own pipeline simulator."""

from analytical.evidence import Evidence, Measurement, Outcome, Setting
from analytical.model import Tiling
from analytical.operator import Task
from tuner.runners.base import cache_state


class SimulatorRunner:
    def setting(self, task: Task) -> Setting:
        return Setting(Evidence.SIMULATED, toolchain=task.model_version, identity="", cache=cache_state(task))

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        timing = task.model().simulate(tiling)
        return Measurement(tiling, Outcome.OK, timing.task_us, pipes_us=timing.pipes_us)

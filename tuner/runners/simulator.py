"""The default runner: our own pipeline simulator."""

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.base import cache_state


class SimulatorRunner:
    def setting(self, task: Task) -> Setting:
        if not task.cost():
            raise InputError(f"{task.operator.name} has no cost model to simulate; give another --runner")
        return Setting(Evidence.SIMULATED, toolchain=task.model_version, identity="", cache=cache_state(task))

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        timing = task.model().simulate(tiling)
        return Measurement(tiling, Outcome.OK, timing.task_us, pipes_us=timing.pipes_us)

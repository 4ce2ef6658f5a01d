"""The default runner: our own pipeline simulator."""

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Cost, Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.base import cache_state


class SimulatorRunner:
    def setting(self, task: Task) -> Setting:
        _cost(task)
        return Setting(Evidence.SIMULATED, toolchain=task.model_version, identity="", cache=cache_state(task))

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        timing = _cost(task).simulate(tiling)
        return Measurement(tiling, Outcome.OK, timing.task_us, pipes_us=timing.pipes_us)


def _cost(task: Task) -> Cost:
    if cost := task.cost():
        return cost
    raise InputError(f"{task.operator.name} has no cost model, so only a device can time it; give a --runner")

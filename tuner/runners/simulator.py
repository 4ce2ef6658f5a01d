"""The default runner: our own pipeline simulator."""

from analytical.evidence import Evidence, Measurement, Outcome, Setting
from analytical.model import Tiling
from analytical.operator import Task


class SimulatorRunner:
    def setting(self, task: Task) -> Setting:
        # An operator with no `l2` field is modelled with its inputs in HBM.
        cache = str(task.fields().get("l2", "cold"))
        return Setting(Evidence.SIMULATED, toolchain=task.model_version, identity="", cache=cache)

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        timing = task.model().simulate(tiling)
        return Measurement(tiling, Outcome.OK, timing.task_us, pipes_us=timing.pipes_us)

"""`--runner npu`: build the user's source, check it on a device, and time it with msprof."""

from pathlib import Path

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Timing
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import cache_state
from tilewright.tuner.runners.device import Watch
from tilewright.tuner.runners.lock import device_lock
from tilewright.tuner.runners.process import ShouldStop
from tilewright.tuner.runners.profiles import BadProfile, UnderClocked, repeated_timing, replayed_timing
from tilewright.tuner.runners.recipe import Recipe
from tilewright.tuner.runners.staging import Failed, SourceRunner, Trial

WARM_LAUNCHES = 20
_WARM_UP, _MOST_WARM_UP = 5, 500


class NpuRunner(SourceRunner):
    evidence, mode = Evidence.MEASURED, "npu"

    def __init__(
        self, source: Path, recipe: Recipe | None, device: int, timeout_s: float, should_stop: ShouldStop
    ) -> None:
        self._number = cann.host_device(device)
        self._warm_up = _WARM_UP
        super().__init__(source, recipe, self._number, timeout_s, should_stop)

    def _check_host(self) -> None:
        cann.find_program("npu-smi")
        self._device = Watch(self._number, self._should_stop)

    def _check_task(self, task: Task) -> None:
        self._device.require_soc(task.problem.chip.soc)

    def _measure(self, trial: Trial) -> Timing:
        with device_lock(self._number, self._should_stop) as lock:
            self._device.require_idle()
            try:
                self._require_right(trial, self._execute(trial, trial.program, lock))
                profile = self._warm if cache_state(trial.task) == "warm" else self._cold
                timing = profile(trial, lock)
            except (Failed, BadProfile):
                self._device.look()
                raise
            # A program that does not take our lock may have started meanwhile.
            self._device.require_idle()
        return timing

    def _cold(self, trial: Trial, lock: int) -> Timing:
        """Replaying a kernel clears L2 first."""
        options = [f"--warm-up={self._warm_up}", "--replay-mode=kernel", "--aic-metrics=PipeUtilization"]
        command = ["msprof", "op", *trial.one_launch, *options, *trial.program]
        self._require_profiled(self._execute(trial, command, lock))
        try:
            return replayed_timing(trial.profile, trial.task.problem.chip.mhz)
        except UnderClocked:
            # Short kernels need more launches to raise an idle clock.
            self._warm_up = min(_MOST_WARM_UP, self._warm_up * 10)
            raise

    def _warm(self, trial: Trial, lock: int) -> Timing:
        options = ["--task-time=l1", "--ai-core=on", "--aic-metrics=PipeUtilization"]
        command = ["msprof", f"--output={trial.profile}", *options, *trial.program]
        self._require_profiled(self._execute(trial, command, lock, TILEWRIGHT_LAUNCHES=str(WARM_LAUNCHES)))
        chip, name = trial.task.problem.chip, trial.kernel.recipe.kernel
        return repeated_timing(trial.profile, chip.mhz, chip.cube_cores, name, WARM_LAUNCHES)

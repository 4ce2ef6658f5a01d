"""`--runner npu`: build the user's source, check it on a device, and time it with msprof."""

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Timing
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import cache_state
from tilewright.tuner.runners.device import Watch
from tilewright.tuner.runners.lock import device_lock
from tilewright.tuner.runners.profiles import BadProfile, UnderClocked, repeated_timing, replayed_timing
from tilewright.tuner.runners.staging import Candidate, Failed, SourceRunner

WARM_LAUNCHES = 20
_WARM_UP, _MOST_WARM_UP = 5, 500


class NpuRunner(SourceRunner):
    evidence, mode = Evidence.MEASURED, "npu"

    _warm_up = _WARM_UP

    def _check_host(self) -> None:
        cann.find_program("npu-smi")
        self._device = Watch(self._number, self._should_stop)

    def _check_task(self, task: Task) -> None:
        self._device.require_soc(task.problem.chip.soc)

    def _measure(self, candidate: Candidate) -> Timing:
        with device_lock(self._number, self._should_stop) as lock:
            self._device.require_idle()
            try:
                self._require_right(candidate, self._execute(candidate, candidate.program, lock))
                profile = self._warm if cache_state(candidate.task) == "warm" else self._cold
                timing = profile(candidate, lock)
            except (Failed, BadProfile):
                self._device.look()
                raise
            # A program that does not take our lock may have started meanwhile.
            self._device.require_idle()
        return timing

    def _cold(self, candidate: Candidate, lock: int) -> Timing:
        """Return the time with a cold L2, which msprof clears before it replays the kernel."""
        options = [f"--warm-up={self._warm_up}", "--replay-mode=kernel", "--aic-metrics=PipeUtilization"]
        command = ["msprof", "op", *candidate.one_launch, *options, *candidate.program]
        self._require_profiled(self._execute(candidate, command, lock))
        try:
            return replayed_timing(candidate.profile, candidate.task.problem.chip.mhz)
        except UnderClocked:
            # Short kernels need more launches to raise an idle clock.
            self._warm_up = min(_MOST_WARM_UP, self._warm_up * 10)
            raise

    def _warm(self, candidate: Candidate, lock: int) -> Timing:
        options = ["--task-time=l1", "--ai-core=on", "--aic-metrics=PipeUtilization"]
        command = ["msprof", f"--output={candidate.profile}", *options, *candidate.program]
        self._require_profiled(
            self._execute(candidate, command, lock, TILEWRIGHT_LAUNCHES=str(WARM_LAUNCHES))
        )
        chip, name = candidate.task.problem.chip, candidate.kernel.recipe.kernel
        return repeated_timing(candidate.profile, chip.mhz, chip.cube_cores, name, WARM_LAUNCHES)

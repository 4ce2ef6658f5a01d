"""What the `npu` and `cann-sim` runners share: from a source and a tiling to a checked, timed run."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.fixes import FIXES
from tilewright.analytical.model import Tiling, Timing
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import HostFault, ShouldStop, cache_state
from tilewright.tuner.runners.builds import Builds
from tilewright.tuner.runners.checking import Checker
from tilewright.tuner.runners.declarations import macro
from tilewright.tuner.runners.kernel import Kernel
from tilewright.tuner.runners.process import Finished, execute
from tilewright.tuner.runners.profiles import BadProfile, require_clean
from tilewright.tuner.runners.recipe import load_recipe, recipe_for, recipes_of
from tilewright.tuner.runners.scratch import host_files, require_space, restored, scratch_directory

_MOST_REJECTIONS = 5


class Failed(Exception):
    def __init__(self, outcome: Outcome, reason: str, timeout_s: float | None = None) -> None:
        super().__init__(reason)
        self.outcome, self.timeout_s = outcome, timeout_s

    @classmethod
    def of(cls, finished: Finished) -> "Failed":
        """Return the failure of a program that ran the kernel. Raises `HostFault` if the host is to blame."""
        return cls(cann.outcome_of(finished), finished.complaint, finished.exceeded_s)


@dataclass(frozen=True)
class Candidate:
    """A built candidate with its inputs in place."""

    kernel: Kernel
    task: Task
    tiling: Tiling
    directory: Path
    profile: Path
    """An empty directory for the profiler."""

    @property
    def program(self) -> list[str]:
        return self.kernel.commands([self.kernel.recipe.run], self.task, self.tiling)[0]

    @property
    def one_launch(self) -> list[str]:
        """The options by which `msprof op` finds the kernel."""
        name = self.kernel.recipe.kernel
        return [
            f"--output={self.profile}",
            "--launch-count=1",
            *([f"--kernel-name=*{name}*"] if name else []),
        ]


class SourceRunner(ABC):
    evidence: ClassVar[Evidence]
    mode: ClassVar[str]
    """CMAKE_ASC_RUN_MODE."""

    def __init__(
        self, source: str, timeout_s: float, should_stop: ShouldStop, recipe: str = "", device: int = 0
    ) -> None:
        """Check the source and the host. With no recipe, each task gets the shipped one that serves it."""
        self.timeout_s, self._should_stop = timeout_s, should_stop
        self._number = cann.host_device(device) if self.mode == "npu" else 0
        self._kernels = {
            each.name: Kernel(each, Path(source), self.mode, self._number)
            for each in ([load_recipe(recipe)] if recipe else recipes_of(Path(source)))
        }
        self._toolchain = cann.version()
        cann.find_program("msprof")
        self._check_host()
        self._rejections = 0
        self._cleanup = ExitStack()
        self._scratch = self._cleanup.enter_context(scratch_directory())
        self._checker = Checker(self._scratch, timeout_s, should_stop)
        self._builds = Builds(self._scratch, timeout_s, should_stop)
        self._cleanup.callback(self._builds.close)

    def close(self) -> None:
        self._cleanup.close()

    @abstractmethod
    def _check_host(self) -> None:
        """Raise `HostFault` if this host lacks something that the runner needs."""

    @abstractmethod
    def _check_task(self, task: Task) -> None:
        """Raise `InputError` or `HostFault` if the runner cannot time this task."""

    @abstractmethod
    def _measure(self, candidate: Candidate) -> Timing:
        """Run a built candidate, check it, and return its timing. Raises `Failed` or `BadProfile`."""

    def _kernel(self, task: Task) -> Kernel:
        return self._kernels[recipe_for(task, (each.recipe for each in self._kernels.values())).name]

    def setting(self, task: Task) -> Setting:
        self._check_task(task)
        kernel = self._kernel(task)
        kernel.rehearse(task)
        oldest = kernel.recipe.oldest_cann(task.problem.chip.family)
        if cann.is_older(self._toolchain, oldest):
            raise HostFault(
                f"recipe {kernel.recipe.name} needs CANN {oldest}, not {self._toolchain}; install a newer one"
            )
        return Setting(self.evidence, self._toolchain, kernel.identity, cache_state(task))

    def passed_fields(self, task: Task) -> list[str]:
        return self._kernel(task).passed_fields(task)

    def prepare(self, task: Task, tilings: Iterable[Tiling]) -> None:
        runnable = (each for each in tilings if not self.refusal(task, each))
        self._builds.start(self._kernel(task), task, runnable)

    def refusal(self, task: Task, tiling: Tiling) -> str | None:
        """Return why this source must not run the tiling, or None if it may.

        A race can pass the output check, so a tiling is never run without the fixes that it requires.
        """
        kernel = self._kernel(task)
        reasons = [
            f"the tiling requires the fix {fix}, which recipe {kernel.recipe.name} cannot make in this "
            f"source: {FIXES[fix].change}, then #define {macro(fix)} in a file that the recipe patches"
            for fix in kernel.missing_fixes(task, tiling)
        ]
        return "; ".join(reasons) or None

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        # The source is at fault, so the outcome is not one that counts against the tiling.
        if reason := self.refusal(task, tiling):
            return Measurement(tiling, Outcome.REJECTED, reason=reason)
        kernel = self._kernel(task)
        try:
            with host_files():
                timing = self._run(kernel, task, tiling)
        except Failed as failed:
            outcome = failed.outcome
            return Measurement(
                tiling, outcome, None, outcome is Outcome.WRONG, str(failed), {}, failed.timeout_s
            )
        except BadProfile as error:
            self._rejections += 1
            if self._rejections % _MOST_REJECTIONS == 0:
                raise HostFault(
                    f"{_MOST_REJECTIONS} profiles in a row were unusable, the last as {error}; "
                    "check the device and msprof with `tilewright doctor --source`"
                ) from error
            return Measurement(tiling, Outcome.REJECTED, reason=str(error))
        self._rejections = 0
        check = kernel.recipe.check
        checked = bool(check.outputs or check.verify)
        return Measurement(tiling, Outcome.OK, timing.task_us, checked, pipes_us=timing.pipes_us)

    def _run(self, kernel: Kernel, task: Task, tiling: Tiling) -> Timing:
        build = self._builds.get(kernel, task, tiling)
        if build.failure:
            raise Failed(Outcome.BUILD_FAILED, build.failure)
        directory = build.root / kernel.recipe.directory
        directory.mkdir(parents=True, exist_ok=True)
        with restored(build.root), tempfile.TemporaryDirectory(dir=self._scratch) as profile:
            self._checker.lend_inputs(kernel, task, directory)
            try:
                return self._measure(Candidate(kernel, task, tiling, directory, Path(profile)))
            except (Failed, BadProfile):
                # Now, while the run's files still take their space.
                require_space(self._scratch)
                raise

    def _execute(
        self, candidate: Candidate, command: list[str], lock: int | None = None, **variables: str
    ) -> Finished:
        # CANN cannot profile renumbered devices, so the program gets the host's own number instead.
        env = {name: value for name, value in os.environ.items() if name != cann.VISIBLE_DEVICES}
        env |= {"TILEWRIGHT_LAUNCHES": "1", **variables}
        return execute(
            command, self.timeout_s, self._should_stop, cwd=candidate.directory, env=env, lock=lock
        )

    def _require_right(self, candidate: Candidate, finished: Finished) -> None:
        """Raise `Failed` if the program failed, or if its output is wrong."""
        if finished.status != 0 or cann.device_failed(finished):
            raise Failed.of(finished)
        if fault := self._checker.fault(
            candidate.kernel, candidate.task, candidate.tiling, candidate.directory
        ):
            # Many programs print an error code and go on.
            cann.blame_device(finished)
            raise Failed(Outcome.WRONG, fault)

    def _require_profiled(self, finished: Finished) -> None:
        if cann.device_failed(finished):
            raise Failed.of(finished)
        try:
            cann.blame_host(finished)
            require_clean(finished.text)
            if finished.status != 0:
                raise BadProfile(f"the profiler failed: {finished.complaint}")
        except BadProfile:
            cann.blame_device(finished)
            raise

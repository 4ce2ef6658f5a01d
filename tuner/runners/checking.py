"""A problem's input files, made once and lent to each run, and the verdict on what the run wrote."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.numerics import Case, make_case
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import ShouldStop
from tilewright.tuner.runners.kernel import Kernel
from tilewright.tuner.runners.process import execute
from tilewright.tuner.runners.scratch import contents, is_folder, require_space


class Checker:
    """Makes a problem's input files and judges each run's output. It holds one problem's files at a time."""

    def __init__(self, scratch: Path, timeout_s: float, should_stop: ShouldStop) -> None:
        self._directory, self._timeout_s, self._should_stop = scratch / "data", timeout_s, should_stop
        self._task_key = ""
        self._case: Case | None = None
        self._paths: dict[Path, Path] = {}
        """Our files and folders, by their place below the program's directory."""

    def lend_inputs(self, kernel: Kernel, task: Task, directory: Path) -> None:
        # Our files are dated 1970, so one with a later date was written to by a run.
        if task.key != self._task_key or any(each.lstat().st_mtime_ns for each in self._paths.values()):
            self._make(kernel, task)
        for output in kernel.recipe.check.outputs.values():
            (directory / output).parent.mkdir(parents=True, exist_ok=True)
            (directory / output).unlink(missing_ok=True)
        for name, path in self._paths.items():
            place = directory / name
            if is_folder(path):
                place.mkdir(parents=True, exist_ok=True)
            else:
                place.parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                os.link(path, place, follow_symlinks=False)

    def _make(self, kernel: Kernel, task: Task) -> None:
        check = kernel.recipe.check
        self._task_key, self._case, self._paths = "", None, {}
        shutil.rmtree(self._directory, ignore_errors=True)
        self._directory.mkdir()
        if check.inputs or check.outputs:
            self._case = case = make_case(task, self._directory)
            _require_tensors(kernel, "inputs", check.inputs, case.inputs)
            if check.outputs:
                _require_tensors(kernel, "outputs", check.outputs, case.outputs)
            self._paths = {Path(check.inputs[name]): path for name, path in case.inputs.items()}
        if check.setup:
            self._paths |= self._set_up(kernel, task)
        for path in self._paths.values():
            os.utime(path, (0, 0), follow_symlinks=False)
        self._task_key = task.key

    def _set_up(self, kernel: Kernel, task: Task) -> dict[Path, Path]:
        directory = kernel.copy(self._directory, task, None) / kernel.recipe.directory
        directory.mkdir(parents=True, exist_ok=True)
        before = contents(directory)
        if failure := self._run(kernel.commands(kernel.recipe.check.setup, task, None), directory):
            raise InputError(f"the setup of recipe {kernel.recipe.name} failed: {failure}")
        return {path.relative_to(directory): path for path in contents(directory) - before}

    def fault(self, kernel: Kernel, task: Task, tiling: Tiling, directory: Path) -> str | None:
        """Return what is wrong with the output of the run in `directory`, or None if it is right."""
        check = kernel.recipe.check
        outputs = {name: directory / place for name, place in check.outputs.items()}
        if self._case and outputs:
            if missing := [name for name in self._case.outputs if not outputs[name].is_file()]:
                return f"the program wrote no {check.outputs[missing[0]]}"
            if fault := self._case.check(outputs):
                return fault
        failure = self._run(kernel.commands(check.verify, task, tiling), directory)
        return failure and f"verify: {failure}"

    def _run(self, commands: list[list[str]], directory: Path) -> str | None:
        for command in commands:
            finished = execute(command, self._timeout_s, self._should_stop, cwd=directory)
            if finished.status is None:
                raise InputError(f"the recipe's `{' '.join(command)}` ran out of time; raise --timeout")
            if finished.status:
                cann.blame_host(finished)
                require_space(self._directory.parent)
                return finished.complaint
        return None


def _require_tensors(kernel: Kernel, side: str, placed: Iterable[str], needed: Iterable[str]) -> None:
    """Refuse a recipe that has no path for a needed tensor. It may have more, such as for a bias."""
    if missing := [name for name in needed if name not in placed]:
        raise InputError(
            f"recipe {kernel.recipe.name} lacks check.{side}.{missing[0]}, which this problem has"
        )

"""`--runner command`: the user's program times the kernel."""

import hashlib
import json
import os
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import ShouldStop, cache_state, measurement
from tilewright.tuner.runners.lock import device_lock
from tilewright.tuner.runners.placeholders import fill, names_in, values_of
from tilewright.tuner.runners.process import execute
from tilewright.tuner.runners.source import identity, read_source

_SCRIPTS = (".py", ".sh")


class CommandRunner:
    def __init__(
        self, command: str, timeout_s: float, should_stop: ShouldStop, source: str = "", device: int = 0
    ) -> None:
        try:
            # Split first and fill afterwards, so that no value can become a second argument.
            self._words = shlex.split(command)
        except ValueError as error:
            raise InputError(f"--command cannot be split into arguments: {str(error).lower()}") from error
        if not self._words:
            raise InputError("--command is empty; give one such as 'bench {M} {baseM} {stepKa}'")
        program = self._words[0]
        if not names_in(program) and not shutil.which(program):
            raise InputError(
                f"--command: {program} is no executable file, here or on PATH (no shell runs it)"
            )
        self._device, self.timeout_s, self._should_stop = device, timeout_s, should_stop
        words = [os.fsencode(word) for word in self._words]
        self._identity = identity(
            read_source(Path(source)) if source else {}, [*words, *self._program_digests()]
        )
        self._toolchain = cann.any_version()

    def _program_digests(self) -> list[bytes]:
        """Return hashes of the program and its scripts. Other files that it names may be changing logs."""
        digests = []
        for name in (
            shutil.which(self._words[0]),
            *(word for word in self._words if word.endswith(_SCRIPTS)),
        ):
            with suppress(OSError), Path(name or "").open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        return digests

    def setting(self, task: Task) -> Setting:
        self._arguments(task, None)
        return Setting(Evidence.MEASURED, self._toolchain, self._identity, cache_state(task))

    def passed_fields(self, task: Task) -> list[str]:
        return names_in(" ".join(self._words))

    def ambiguity(self, tasks: Iterable[Task]) -> str | None:
        """Return why the command cannot time all these tasks, if two shapes would get the same arguments."""
        names, firsts = ["op", "chip", *names_in(" ".join(self._words))], dict[object, Task]()
        for task in tasks:
            fields = task.fields()
            first = firsts.setdefault(tuple(map(fields.get, names)), task)
            if lacking := [
                each for each in task.operator.shape_fields if fields[each] != first.fields()[each]
            ]:
                placeholders = " ".join(f"{{{each}}}" for each in lacking)
                return (
                    f"the command is the same for {first.shape} and {task.shape}, so it would time one shape "
                    f"for both; add {placeholders} to it, or tune one shape at a time"
                )
        return None

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        arguments = self._arguments(task, tiling)
        with device_lock(cann.host_device(self._device), self._should_stop) as lock:
            finished = execute(arguments, self.timeout_s, self._should_stop, lock=lock)
        if finished.status != 0:
            outcome = cann.outcome_of(finished)
            return Measurement(tiling, outcome, reason=finished.complaint, timeout_s=finished.exceeded_s)
        return measurement(tiling, _report((finished.out.strip().splitlines() or [""])[-1].strip()))

    def _arguments(self, task: Task, tiling: Tiling | None) -> list[str]:
        values = values_of(task, tiling, self._device)
        return [fill(word, values) for word in self._words]


def _report(line: str) -> Any:
    """Return the number or the JSON object on a command's last line, or else the line itself."""
    try:
        return json.loads(line) if line.startswith("{") else float(line)
    except (ValueError, RecursionError):
        return line

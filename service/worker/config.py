"""A worker's configuration: its named runners, from options or a TOML file, and its chip and device."""

import socket
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, whole_number
from tilewright.service.jobs.settings import SIMULATOR, parse_runner_name, queue_name
from tilewright.service.runners import RunnerOptions, kinds_taking

_ON_DEVICE = kinds_taking("device")
_KEYS = ("runner", *(each.name for each in fields(RunnerOptions) if each.name not in ("kind", "device")))


class WorkerConfig(NamedTuple):
    """What a worker can run. Only the runners' names ever leave its host, never a command or a path."""

    runners: Mapping[str, RunnerOptions]
    chip: str | None
    """None if the simulator is all that it runs."""

    @property
    def queues(self) -> list[str]:
        return [queue_name(name, self.chip) for name in self.runners]

    @property
    def device(self) -> int | None:
        return next((each.device or 0 for each in self.runners.values() if each.kind in _ON_DEVICE), None)

    def announcement(self, pid: int) -> dict[str, object]:
        place = {"host": socket.gethostname(), "pid": pid, "chip": self.chip, "device": self.device}
        return {**place, "recipes": list(self.runners)}

    def on_device(self, device: int) -> "WorkerConfig":
        placed = {
            name: replace(each, device=device) if each.kind in _ON_DEVICE else each
            for name, each in self.runners.items()
        }
        return WorkerConfig(placed, self.chip)


SIMULATOR_ONLY = WorkerConfig({SIMULATOR: RunnerOptions()}, None)


def worker_config(
    runner: RunnerOptions, name: str | None, config: Path | None, chip: str | None
) -> WorkerConfig:
    if config and (name or runner != RunnerOptions()):
        raise InputError("--config gives the named runners: leave out --name and the runner's options")
    runners = _read_runners(config) if config else {parse_runner_name(name or runner.kind): runner}
    if any((name == SIMULATOR) != (each.kind == SIMULATOR) for name, each in runners.items()):
        raise InputError(f"the simulator's runner is named {SIMULATOR}, and no other may be")
    if not chip and runners.keys() != {SIMULATOR}:
        raise InputError("give --chip, such as 950PR or 910B4: times are stored under that chip's name")
    if chip and runners.keys() == {SIMULATOR}:
        raise InputError("the simulator serves every chip: leave out --chip, or choose another --runner")
    return WorkerConfig(runners, chip or None)


def device_numbers(text: str) -> list[int]:
    """Return the numbers in a list such as `0-3,6`."""
    numbers: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        low, high = (whole_number("a device", each, 0, 1023) for each in (first, last if dash else first))
        if low > high:
            raise InputError(f"the devices {quote(part)} run backwards")
        numbers.update(range(low, high + 1))
    return sorted(numbers)


def _read_runners(path: Path) -> dict[str, RunnerOptions]:
    """Read a TOML file that has a table for each name, whose keys are the runner's options."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    runners = {}
    for name, table in tables.items():
        try:
            if parse_runner_name(name) in runners:
                raise InputError("it is there twice")
            runners[parse_runner_name(name)] = _options(table)
        except InputError as error:
            raise InputError(f"{path}: runner {name}: {error}") from None
    if not runners:
        raise InputError(f"{path} has no runner; each is a table, such as [my-kernel]")
    return runners


def _options(table: object) -> RunnerOptions:
    """Return the options in one table of the file. Raises `InputError`."""
    values = {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else {}
    plain = all(isinstance(value, str | int | float) for value in values.values())
    if not plain or "runner" not in values or not values.keys() <= set(_KEYS):
        raise InputError(
            f"it must be a table of texts and numbers with `runner`, and any of {', '.join(_KEYS[1:])}"
        )
    return RunnerOptions.parse(values)

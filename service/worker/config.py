"""What a worker offers: its recipes, from its options or a TOML file, and its chip and device."""

import socket
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, whole_number
from tilewright.service.jobs.settings import SIMULATOR, parse_recipe, queue_name
from tilewright.service.runners import RunnerOptions, kinds_taking

_ON_DEVICE = kinds_taking("device")
_KEYS = ("runner", *(each.name for each in fields(RunnerOptions) if each.name not in ("kind", "device")))


class WorkerConfig(NamedTuple):
    """Only the names of the recipes ever leave the worker's host."""

    recipes: Mapping[str, RunnerOptions]
    chip: str | None
    """None if the simulator is all that it runs."""

    @property
    def queues(self) -> list[str]:
        return [queue_name(name, self.chip) for name in self.recipes]

    @property
    def device(self) -> int | None:
        return next((each.device or 0 for each in self.recipes.values() if each.kind in _ON_DEVICE), None)

    def announcement(self, pid: int) -> dict[str, object]:
        place = {"host": socket.gethostname(), "pid": pid, "chip": self.chip, "device": self.device}
        return {**place, "recipes": list(self.recipes)}

    def on_device(self, device: int) -> "WorkerConfig":
        placed = {
            name: replace(each, device=device) if each.kind in _ON_DEVICE else each
            for name, each in self.recipes.items()
        }
        return WorkerConfig(placed, self.chip)


SIMULATOR_ONLY = WorkerConfig({SIMULATOR: RunnerOptions()}, None)


def worker_config(
    runner: RunnerOptions, name: str | None, config: Path | None, chip: str | None
) -> WorkerConfig:
    if config and (name or runner != RunnerOptions()):
        raise InputError("--config gives the recipes: leave out --name and the runner's options")
    recipes = _read_recipes(config) if config else {parse_recipe(name or runner.kind): runner}
    if any((name == SIMULATOR) != (each.kind == SIMULATOR) for name, each in recipes.items()):
        raise InputError(f"the simulator's recipe is named {SIMULATOR}, and no other may be")
    if not chip and recipes.keys() != {SIMULATOR}:
        raise InputError("give --chip, such as 950PR or 910B4: times are stored under that chip's name")
    if chip and recipes.keys() == {SIMULATOR}:
        raise InputError("the simulator serves every chip: leave out --chip, or choose another --runner")
    return WorkerConfig(recipes, chip or None)


def device_numbers(text: str) -> list[int]:
    """From `0-3,6`."""
    numbers: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        low, high = (whole_number("a device", each, 0, 1023) for each in (first, last if dash else first))
        if low > high:
            raise InputError(f"the devices {quote(part)} run backwards")
        numbers.update(range(low, high + 1))
    return sorted(numbers)


def _read_recipes(path: Path) -> dict[str, RunnerOptions]:
    """A table for each name, whose keys are the runner's options."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    recipes = {}
    for name, table in tables.items():
        try:
            if parse_recipe(name) in recipes:
                raise InputError("it is there twice")
            recipes[parse_recipe(name)] = _options(table)
        except InputError as error:
            raise InputError(f"{path}: recipe {name}: {error}") from None
    if not recipes:
        raise InputError(f"{path} has no recipe; each is a table, such as [my-kernel]")
    return recipes


def _options(table: object) -> RunnerOptions:
    """Return the options in one table of the file. Raises `InputError`."""
    values = {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else {}
    plain = all(isinstance(value, str | int | float) for value in values.values())
    if not plain or "runner" not in values or not values.keys() <= set(_KEYS):
        raise InputError(
            f"it must be a table of texts and numbers with `runner`, and any of {', '.join(_KEYS[1:])}"
        )
    return RunnerOptions.parse(values)

"""Operators, their problems, and tasks: a problem with the user's pins and allowances.

Nothing here imports numpy or numba, so that reading a stored result stays quick.
"""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from analytical.chips import DEFAULT_CHIP, Calibration, Catalogue, Chip
from analytical.errors import InputError
from analytical.fields import Field, Value, is_blank, quote
from analytical.fixes import describe
from analytical.model import Model

UNTESTED_BAND = 0.3
"""The least error band of a dtype for which a chip's family has no timings."""


class Constant(NamedTuple):
    """A constant of a model: its value before fitting, and the physical bounds of the fit."""

    prior: float
    low: float
    high: float


def by_family(table: Mapping[str, tuple[Constant, Constant]]) -> dict[str, dict[str, Constant]]:
    """`Operator.constants`, from a table that gives each name its constant on the 950 and on the 910."""
    return {
        family: {name: pair[index] for name, pair in table.items()}
        for index, family in enumerate(("950", "910"))
    }


@dataclass(frozen=True)
class Problem(ABC):
    """A validated problem with every default filled in. Its attributes are its operator's fields."""

    chip: Chip
    dtype: str

    @property
    @abstractmethod
    def kernel_name(self) -> str:
        """The kernel that runs it, which decides what a tiling means."""

    @property
    def band_name(self) -> str:
        """Problems that share this share an error band: timings of one speak for the others."""
        return self.dtype

    def requires(self, tiling: Mapping[str, int]) -> tuple[str, ...]:
        """The names, in `FIXES`, of the changes that the kernel's source needs to run this tiling."""
        return ()

    def caution(self, tiling: Mapping[str, int]) -> str | None:
        """What to know before using this tiling, such as a fix that the kernel needs."""
        return describe(self.requires(tiling)) or None


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    version: int
    """Raised with every change to the model's equations, which makes simulated results stale."""
    shape_fields: tuple[str, ...]
    """The fields that a SHAPE such as `128x7168x2048` gives, in its order."""
    fields: tuple[Field, ...]
    """Every field of a problem but `op` and `chip`."""
    tiling_fields: tuple[Field, ...]
    allowances: tuple[str, ...]
    constants: Mapping[str, Mapping[str, Constant]]
    """By chip family."""
    calibration_file: Path
    make_problem: Callable[[Chip, Mapping[str, Value]], Problem]
    """Takes the parsed fields that the user gave, and raises `InputError` for a bad combination."""
    make_model: Callable[["Task"], Model]
    derived_sizes: Callable[[Mapping[str, Any]], tuple[Any, ...]]
    """From columns of tiling fields, the sizes that hardware reacts to and that no one field gives."""

    @cached_property
    def tiling_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.tiling_fields)

    @cached_property
    def _shipped(self) -> dict[str, Calibration]:
        fits = json.loads(self.calibration_file.read_text(encoding="utf-8"))
        return {family: Calibration(**fit) for family, fit in fits.items()}

    def calibration(self, chip: Chip) -> Calibration:
        """The chip's own calibration, else its family's; a constant that it lacks keeps its prior."""
        return _calibration(self, chip)

    def parse_shape(self, text: str) -> dict[str, str]:
        sizes = re.split(r"\s*[xX\u00d7*]\s*", text.strip())
        if len(sizes) != len(self.shape_fields):
            raise InputError(f"a {self.name} shape is {'x'.join(self.shape_fields)}, not {quote(text)}")
        return dict(zip(self.shape_fields, sizes, strict=True))

    def shape_text(self, problem: Mapping[str, object]) -> str:
        """The SHAPE of a problem in JSON, as `parse_shape` reads it."""
        return "x".join(str(problem[name]) for name in self.shape_fields)

    def parse_tiling(self, values: Mapping[str, object]) -> dict[str, int]:
        """Tiling fields, named in any letter case. Blank values are left out."""
        known = {each.name.lower(): each for each in self.tiling_fields}
        tiling = {}
        for name, raw in values.items():
            field = known.get(name.strip().lower())
            if field is None:
                raise InputError(
                    f"unknown tiling field {quote(name)}; allowed: {', '.join(self.tiling_names)}"
                )
            if not is_blank(raw):
                tiling[field.name] = int(field.parse(raw) or 0)
        return tiling

    def task(
        self,
        values: Mapping[str, object],
        chips: Catalogue,
        pins: Mapping[str, object] | None = None,
        allow: Iterable[str] = (),
    ) -> "Task":
        """Validate a user's values. Blank ones take their defaults; names that are no field are ignored."""
        given = {
            each.name: each.parse(values[each.name])
            for each in self.fields
            if not is_blank(values.get(each.name))
        }
        if missing := [name for name in self.shape_fields if name not in given]:
            raise InputError(
                f"{', '.join(missing)} missing: {self.name} needs {', '.join(self.shape_fields)}"
            )
        chip = chips.find(DEFAULT_CHIP if is_blank(values.get("chip")) else values["chip"])
        allowed = {part.strip().lower() for each in allow for part in each.split(",")} - {""}
        if unknown := allowed.difference(self.allowances):
            choices = ", ".join(self.allowances) or "none"
            raise InputError(f"unknown allowance {quote(min(unknown))}; allowed: {choices}")
        pinned = tuple(sorted(self.parse_tiling(pins).items())) if pins else ()
        return Task(self, self.make_problem(chip, given), pinned, tuple(sorted(allowed)))


@dataclass(frozen=True)
class Task:
    """Everything that decides which tilings compete. Hashable; `key` identifies it across processes."""

    operator: Operator
    problem: Problem
    pins: tuple[tuple[str, int], ...] = ()
    allow: tuple[str, ...] = ()

    @property
    def shape(self) -> str:
        return "x".join(str(getattr(self.problem, name)) for name in self.operator.shape_fields)

    def fields(self) -> dict[str, Value]:
        """The problem as JSON. `Operator.task` reads it back."""
        values = {each.name: getattr(self.problem, each.name) for each in self.operator.fields}
        return {"op": self.operator.name, **values, "chip": self.problem.chip.name}

    @property
    def key(self) -> str:
        """Canonical text: `kind`, then the shape."""
        return f"{self.kind}|{self.shape}"

    @property
    def kind(self) -> str:
        """The key without the shape: tasks of one kind can lend each other their tilings."""
        problem, operator = self.problem, self.operator
        settings = [
            f"{each.name}={_abridged(value)}"
            for each in operator.fields
            if each.name not in operator.shape_fields and (value := getattr(problem, each.name)) is not None
        ]
        pins = [f"{name}={value}" for name, value in self.pins]
        lists = (",".join(each) for each in (sorted(settings), pins, self.allow))
        return "|".join(("1", operator.name, problem.chip.name, _capacities(problem.chip), *lists))

    @property
    def model_version(self) -> str:
        """Changes with the equations, the constants and the chip's rates."""
        return _model_version(self.operator, self.problem.chip)

    @property
    def error_band(self) -> float:
        """The relative error within which a predicted time is expected to lie."""
        bands = self.operator.calibration(self.problem.chip).bands
        return bands.get(self.problem.band_name) or max(
            [UNTESTED_BAND, *(1.5 * each for each in bands.values())]
        )

    def model(self) -> Model:
        """Imports numba on first use."""
        return self.operator.make_model(self)

    def with_constants(self, constants: Mapping[str, float]) -> "Task":
        """The same task on a chip with some of the model's constants changed."""
        chip, operator = self.problem.chip, self.operator
        old = operator.calibration(chip)
        fits = {**chip.calibrations, operator.name: replace(old, constants={**old.constants, **constants})}
        return self.on_chip(replace(chip, calibrations=fits))

    def on_chip(self, chip: Chip) -> "Task":
        """The same task on another profile of its chip."""
        return replace(self, problem=replace(self.problem, chip=chip))


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def _abridged(value: Value) -> Value:
    """A long list would take a key past what PostgreSQL can index."""
    if isinstance(value, str) and len(value) > 64:
        return hashlib.sha256(value.encode()).hexdigest()[:32]
    return value


@lru_cache(maxsize=256)
def _calibration(operator: Operator, chip: Chip) -> Calibration:
    fit = chip.calibrations.get(operator.name) or operator._shipped.get(chip.family, Calibration({}, {}))
    priors = operator.constants[chip.family]
    return Calibration(
        {name: fit.constants.get(name, each.prior) for name, each in priors.items()}, fit.bands
    )


@lru_cache(maxsize=256)
def _capacities(chip: Chip) -> str:
    """What legality rests on: a name given to other hardware must not find the old one's tilings."""
    buffers = (chip.l1_bytes, chip.l0a_bytes, chip.l0b_bytes, chip.l0c_bytes, chip.l0_scale_bytes)
    return _digest(chip.family, chip.cube_cores, chip.vector_cores, *buffers, chip.ub_bytes, chip.bias_bytes)


@lru_cache(maxsize=256)
def _model_version(operator: Operator, chip: Chip) -> str:
    hardware = {**chip.to_json(), "source": None, "calibrations": None}
    return f"{operator.version}-{_digest(hardware, operator.calibration(chip).constants)}"

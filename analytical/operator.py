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

from tilewright.analytical.chips import DEFAULT_CHIP, Calibration, Catalogue, Chip
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, Value, is_blank, quote
from tilewright.analytical.fixes import describe
from tilewright.analytical.keys import digest, hardware_key, kind_key, narrowing_key, tiling_key
from tilewright.analytical.model import Model, Tiling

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

    declaration: str = ""
    """The text that defines an operator whose rules are data, not code. It is part of `rules_version`."""

    @cached_property
    def setting_fields(self) -> tuple[Field, ...]:
        """The fields of a problem that are not sizes of its shape."""
        return tuple(each for each in self.fields if each.name not in self.shape_fields)

    @cached_property
    def rules_version(self) -> str:
        """A digest of all that decides what is legal, so that no change to a rule can go unnoticed."""
        folders = (Path(__file__).parent, self.calibration_file.parent)
        files = [path for folder in folders for path in sorted(folder.iterdir())]
        sources = [path.read_bytes() for path in files if path.suffix in (".py", ".toml")]
        return hashlib.sha256(b"".join([*sources, self.declaration.encode()])).hexdigest()[:12]

    def tiling_key(self, tiling: Tiling) -> str:
        return tiling_key(self.tiling_fields, tiling)

    def whole_tiling(self, stored: Mapping[str, Any]) -> Tiling:
        """A stored tiling in today's order, with the defaults of the fields that were added since."""
        known = (each for each in self.tiling_fields if each.name in stored or each.default is not None)
        return {**{each.name: stored.get(each.name, each.default) for each in known}, **stored}

    @cached_property
    def _defaults(self) -> dict[str, Value]:
        return {each.name: each.default for each in self.fields if each.default is not None}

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
        given = self._defaults | {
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
    """A request: a problem with pins and allowances, which narrow the tilings that may answer it.

    The problem owns all that is stored, under `problem_key`. A task is hashable, and `key` identifies it.
    """

    operator: Operator
    problem: Problem
    pins: tuple[tuple[str, int], ...] = ()
    allow: tuple[str, ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(getattr(self.problem, name) for name in self.operator.shape_fields)

    @cached_property
    def shape(self) -> str:
        return "x".join(map(str, self.sizes))

    def fields(self) -> dict[str, Value]:
        """The problem as JSON. `Operator.task` reads it back."""
        values = {each.name: getattr(self.problem, each.name) for each in self.operator.fields}
        return {"op": self.operator.name, **values, "chip": self.problem.chip.name}

    @cached_property
    def problem_kind(self) -> str:
        """`problem_key` without the shape: problems of one kind can lend each other their tilings."""
        operator, hardware = self.operator, hardware_key(self.problem.chip)
        return kind_key(operator.name, hardware, operator.setting_fields, self.fields())

    @cached_property
    def problem_key(self) -> str:
        """The operator, the hardware, the fields that are not at their defaults, and the shape."""
        return f"{self.problem_kind}|{self.shape}"

    @property
    def narrowing(self) -> str:
        """The pins and allowances as canonical text."""
        return narrowing_key(self.pins, self.allow)

    @property
    def kind(self) -> str:
        """`key` without the shape."""
        return f"{self.problem_kind}|{self.problem.chip.name}|{self.narrowing}"

    @cached_property
    def key(self) -> str:
        """The problem, with the name of the chip's profile, the pins and the allowances."""
        return f"{self.kind}|{self.shape}"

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


@lru_cache(maxsize=256)
def _calibration(operator: Operator, chip: Chip) -> Calibration:
    fit = chip.calibrations.get(operator.name) or operator._shipped.get(chip.family, Calibration({}, {}))
    priors = operator.constants[chip.family]
    return Calibration(
        {name: fit.constants.get(name, each.prior) for name, each in priors.items()}, fit.bands
    )


@lru_cache(maxsize=256)
def _model_version(operator: Operator, chip: Chip) -> str:
    hardware = {**chip.to_json(), "name": chip.soc, "source": None, "calibrations": None}
    return f"{operator.version}-{digest(hardware, operator.calibration(chip).constants)}"

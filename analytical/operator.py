"""Operators, their problems, and tasks: a problem with the user's pins and allowances.

Nothing here imports numpy or numba, so that reading a stored result stays quick.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tilewright.analytical.chips import DEFAULT_CHIP, Calibration, Chip, Chips, other_device
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, Value, is_blank, quote
from tilewright.analytical.fixes import describe
from tilewright.analytical.keys import digest, hardware_key, kind_key, narrowing_key
from tilewright.analytical.model import Cost, Explainer, Library, Model, Space, Timer
from tilewright.analytical.parameters import Parameters, Tiling, union

if TYPE_CHECKING:
    from tilewright.analytical.variants import Variants

LIBRARY = "library"
"""How the names of the bands of a library's times start. Those say little about other dtypes' kernels."""
UNTESTED_BAND = 0.3
"""The least error band of a dtype for which a chip's family has no timings."""


class Constant(NamedTuple):
    """A constant of a model: its value before fitting, and the physical bounds of the fit."""

    prior: float
    low: float
    high: float


def by_family(table: Mapping[str, tuple[Constant, Constant]]) -> dict[str, dict[str, Constant]]:
    """Return `Operator.constants`, from a table of each constant on the 950 and on the 910."""
    return {
        family: {name: pair[index] for name, pair in table.items()}
        for index, family in enumerate(("950", "910"))
    }


@dataclass(frozen=True)
class Problem:
    """A validated problem, with its defaults filled in. A subclass has the fields as attributes."""

    chip: Chip

    def value(self, name: str) -> Any:
        """Return the value of one of the operator's fields."""
        return getattr(self, name)

    def values_of(self, names: Iterable[str]) -> Iterator[Any]:
        """Return the `value` of each of these fields."""
        return map(self.__getattribute__, names)

    def changed(self, **values: Any) -> Self:
        """Return a copy with other values, which are not validated. It is far quicker than `replace`."""
        problem, declared = object.__new__(type(self)), self.__dataclass_fields__
        (own := problem.__dict__).update(self.__dict__, **values)
        if len(own) > len(declared):
            for cached in own.keys() - declared.keys():
                del own[cached]
        return problem

    @property
    def kernel_name(self) -> str:
        """The kernel that runs it, which decides what a tiling means. It is empty if there is only one."""
        return ""

    @property
    def band_name(self) -> str:
        """The name of its error band. The timings of one problem speak for all that share the name."""
        return self.kernel_name

    @property
    def library_band_name(self) -> str:
        """The name of the error band of the library's time."""
        return self.band_name

    def requires(self, tiling: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the names, in `FIXES`, of the changes that the kernel's source needs to run this tiling."""
        return ()

    def caution(self, tiling: Mapping[str, Any]) -> str | None:
        """Return what to know before using this tiling, such as a fix that the kernel needs."""
        return describe(self.requires(tiling)) or None

    def doubt_of_reach(self) -> str | None:
        """Return why the library is expected to ignore any tiling of this problem; None if it is not."""
        return None

    def result_caution(self, tiling: Mapping[str, Any], evidence: str) -> str | None:
        """Return the caution of a result. A measured one has shown that the tiling reaches the kernel."""
        return self.caution(tiling) or (None if evidence == "measured" else self.doubt_of_reach())


@dataclass(frozen=True)
class PlainProblem(Problem):
    """The problem of an operator that has no class of its own for it."""

    values: tuple[tuple[str, Value], ...]

    @classmethod
    def of(cls, chip: Chip, given: Mapping[str, Value]) -> "PlainProblem":
        return cls(chip, tuple(sorted(given.items())))

    def value(self, name: str) -> Any:
        return dict(self.values).get(name)

    def values_of(self, names: Iterable[str]) -> Iterator[Any]:
        return map(dict(self.values).get, names)


@dataclass(frozen=True, eq=False)
class Operator:
    """What Tilewright knows of a kind of kernel. The attributes after `make_space` are optional."""

    name: str
    shape_fields: tuple[str, ...]
    """The fields that a SHAPE such as `128x7168x2048` gives, in its order."""
    fields: tuple[Field, ...]
    """Every field of a problem but `op` and `chip`."""
    parameters: Parameters
    """The fields of a tiling. Ask `Task.parameters` for those of one problem."""
    make_space: Callable[["Task"], Space]
    """Returns a task's space. The same object fulfils whichever optional contracts the task has."""

    make_problem: Callable[[Chip, Mapping[str, Value]], Problem] = PlainProblem.of
    """Takes the parsed fields that the user gave, and raises `InputError` for a bad combination."""
    kernel_parameters: Mapping[str, Parameters] = field(default_factory=dict)
    """The fields of a tiling for each `Problem.kernel_name` that does not have the usual `parameters`."""
    allowances: tuple[str, ...] = ()
    default_chip: str = DEFAULT_CHIP
    any_device: bool = False
    """Whether a problem may name a device that the catalogue does not have, such as a GPU."""
    examples: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    """Problems that the pages offer a newcomer, by their titles."""
    version: int = 1
    """Raised with every change to the cost model's equations, which makes simulated results stale."""
    constants: Mapping[str, Mapping[str, Constant]] = field(default_factory=dict)
    """The priors of the cost model's constants, by `Family.priors`."""
    make_timer: Callable[[Sequence[tuple["Task", Tiling | None]]], Timer] | None = None
    """Returns what times many runs at once for a fit, where asking each one's model would be too slow."""
    make_variants: Callable[["Task"], "Variants"] | None = None
    """Returns which fields a dispatch table compiles in, and how it works out the others. Default: all."""
    folder: Path | None = None
    """Where the operator's code is, and its shipped `calibration.json` if it has constants."""
    declaration: str = ""
    """The text that defines an operator whose rules are data, not code. It is part of `rules_version`."""
    key_name: str = ""
    """What stands for the operator in stored keys, if its name alone does not say what a shape means."""

    @cached_property
    def _parsers(self) -> dict[str, Callable[[object], Value]]:
        return {each.name: each.parse for each in self.fields}

    @cached_property
    def _setting_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.setting_fields)

    @cached_property
    def setting_fields(self) -> tuple[Field, ...]:
        """The fields of a problem that are not sizes of its shape."""
        return tuple(each for each in self.fields if each.name not in self.shape_fields)

    @cached_property
    def rules_version(self) -> str:
        """A digest of all that decides what is legal, so that no change to a rule can go unnoticed."""
        files = [
            *sorted(Path(__file__).parent.iterdir()),
            *sorted(self.folder.rglob("*") if self.folder else ()),
        ]
        sources = [path.read_bytes() for path in files if path.suffix in (".py", ".toml")]
        return hashlib.sha256(b"".join([*sources, self.declaration.encode()])).hexdigest()[:12]

    @cached_property
    def all_parameters(self) -> Parameters:
        """The tiling fields of all its kernels, for options and columns that come before the problem."""
        return union([self.parameters, *self.kernel_parameters.values()])

    @cached_property
    def _defaults(self) -> dict[str, Value]:
        return {each.name: each.default for each in self.fields if each.default is not None}

    @cached_property
    def _shipped(self) -> dict[str, Calibration]:
        if not (self.folder and (path := self.folder / "calibration.json").exists()):
            return {}
        fits = json.loads(path.read_text(encoding="utf-8"))
        return {family: Calibration(**fit) for family, fit in fits.items()}

    def priors(self, chip: Chip) -> Mapping[str, Constant]:
        """Return the priors and bounds of the cost model's constants on this chip."""
        return self.constants[chip.traits.priors] if self.constants else {}

    def calibration(self, chip: Chip) -> Calibration:
        """Return the chip's own calibration, with its family's values or the priors for what that lacks."""
        return _calibration(self, chip)

    def parse_shape(self, text: str) -> dict[str, str]:
        sizes = re.split(r"\s*[xX\u00d7*]\s*", text.strip())
        if len(sizes) != len(self.shape_fields):
            raise InputError(f"a {self.name} shape is {'x'.join(self.shape_fields)}, not {quote(text)}")
        return dict(zip(self.shape_fields, sizes, strict=True))

    def shape_text(self, problem: Mapping[str, object]) -> str:
        """Return the SHAPE of a problem in JSON, as `parse_shape` reads it."""
        return "x".join(str(problem[name]) for name in self.shape_fields)

    def find_chip(self, name: object, chips: Chips) -> Chip:
        """Return the chip of this name, or the default one if the name is blank. Raises `InputError`."""
        name = self.default_chip if is_blank(name) else name
        return other_device(str(name)) if self.any_device and name not in chips else chips.find(name)

    def task(
        self,
        values: Mapping[str, object],
        chips: Chips,
        pins: Mapping[str, object] | None = None,
        allow: Iterable[str] = (),
    ) -> "Task":
        """Validate a user's values. Blank ones take their defaults; names that are no field are ignored."""
        return self.task_maker(values, chips, pins, allow)({})

    def task_maker(
        self,
        values: Mapping[str, object],
        chips: Chips,
        pins: Mapping[str, object] | None = None,
        allow: Iterable[str] = (),
    ) -> "TaskMaker":
        """Validate what many tasks share, as `task` does, and return what makes each from its own values."""
        shared = self._defaults | self._parsed(values)
        chip = self.find_chip(values.get("chip"), chips)
        allowed = {part.strip().lower() for each in allow for part in each.split(",")} - {""}
        if unknown := allowed.difference(self.allowances):
            choices = ", ".join(self.allowances) or "none"
            raise InputError(f"unknown allowance {quote(min(unknown))}; allowed: {choices}")
        allowances = tuple(sorted(allowed))

        def make(own: Mapping[str, object]) -> Task:
            given = shared | self._parsed(own) if own else shared
            if not all(map(given.__contains__, self.shape_fields)):
                missing = ", ".join(name for name in self.shape_fields if name not in given)
                raise InputError(f"{missing} missing: {self.name} needs {', '.join(self.shape_fields)}")
            task = Task(self, self.make_problem(chip, given), (), allowances)
            return replace(task, pins=tuple(sorted(task.parameters.parse(pins).items()))) if pins else task

        return make

    def _parsed(self, values: Mapping[str, object]) -> dict[str, Value]:
        parsers = self._parsers
        return {
            name: parsers[name](raw) for name, raw in values.items() if name in parsers and not is_blank(raw)
        }


@dataclass(frozen=True)
class Task:
    """A request: a problem with pins and allowances, which narrow the tilings that may answer it.

    The problem owns all that is stored, under `problem_key`. A task is hashable, and `key` identifies it.
    """

    operator: Operator
    problem: Problem
    pins: tuple[tuple[str, Any], ...] = ()
    allow: tuple[str, ...] = ()

    @property
    def parameters(self) -> Parameters:
        """The fields of this problem's tilings, which depend on its kernel."""
        operator = self.operator
        return operator.kernel_parameters.get(self.problem.kernel_name, operator.parameters)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.problem.values_of(self.operator.shape_fields))

    @property
    def shape(self) -> str:
        return "x".join(map(str, self.sizes))

    def fields(self) -> dict[str, Value]:
        """Return the problem as JSON. `Operator.task` reads it back."""
        names, fields = self.operator._parsers, dict[str, Value](op=self.operator.name)
        fields.update(zip(names, self.problem.values_of(names), strict=True), chip=self.problem.chip.name)
        return fields

    @property
    def problem_kind(self) -> str:
        """`problem_key` without the shape: problems of one kind can lend each other their tilings."""
        problem, operator = self.problem, self.operator
        return _problem_kind(operator, problem.chip, *problem.values_of(operator._setting_names))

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
        return self.key.rpartition("|")[0]

    @cached_property
    def key(self) -> str:
        """The problem, with the name of the chip's profile, the pins and the allowances."""
        kind, _, shape = self.problem_key.rpartition("|")
        return f"{kind}|{self.problem.chip.name}|{self.narrowing}|{shape}"

    @property
    def model_version(self) -> str:
        """Changes with the equations, the constants and the chip's rates."""
        return _model_version(self.operator, self.problem.chip)

    @property
    def error_band(self) -> float:
        """The relative error within which a predicted time is expected to lie."""
        problem = self.problem
        return _band(self.operator, problem.chip, problem.band_name, problem.library_band_name)

    @property
    def library_error_band(self) -> float:
        """The relative error within which the library's predicted time is expected to lie."""
        problem = self.problem
        return _band(self.operator, problem.chip, problem.library_band_name, problem.band_name)

    def space(self) -> Space:
        """Return the task's legal tilings. A built-in operator imports numba on first use."""
        return _space(self)

    def cost(self) -> Cost | None:
        """Return the task's cost model, or None if its operator has none."""
        return space if isinstance(space := self.space(), Cost) else None

    def explainer(self) -> Explainer | None:
        """Return what explains the task's tilings, or None if its operator has no such thing."""
        return space if isinstance(space := self.space(), Explainer) else None

    def library(self) -> Library | None:
        """Return the model of the vendor's library, or None if its operator has none."""
        return space if isinstance(space := self.space(), Library) else None

    def model(self) -> Model:
        """Return all four contracts, for work that cannot go on without them. Raises `InputError`."""
        if isinstance(space := self.space(), Model):
            return space
        raise InputError(f"{self.operator.name} has no cost model, so only a device can time it")

    def with_constants(self, constants: Mapping[str, float]) -> "Task":
        """Return the same task on a chip with some of the model's constants changed."""
        chip, operator = self.problem.chip, self.operator
        old = operator.calibration(chip)
        fits = {**chip.calibrations, operator.name: replace(old, constants={**old.constants, **constants})}
        return self.on_chip(replace(chip, calibrations=fits))

    def on_chip(self, chip: Chip) -> "Task":
        """Return the same task on another profile of its chip."""
        return replace(self, problem=replace(self.problem, chip=chip))


TaskMaker = Callable[[Mapping[str, object]], Task]
"""Takes the values, usually the sizes, that tell a task from others of its kind. Raises `InputError`."""


@lru_cache(maxsize=32)
def _space(task: Task) -> Space:
    # One answer asks for several contracts in turn. A batch's tasks must not each hold on to a model.
    return task.operator.make_space(task)


@lru_cache(maxsize=1024, typed=True)
def _problem_kind(operator: Operator, chip: Chip, *settings: Value) -> str:
    values = {each.name: value for each, value in zip(operator.setting_fields, settings, strict=True)}
    return kind_key(operator.key_name or operator.name, hardware_key(chip), operator.setting_fields, values)


@lru_cache(maxsize=256)
def _calibration(operator: Operator, chip: Chip) -> Calibration:
    shipped = operator._shipped.get(chip.family, Calibration({}, {}))
    own = chip.calibrations.get(operator.name, shipped)
    known = {**shipped.constants, **own.constants}
    priors = operator.priors(chip)
    return Calibration({name: known.get(name, each.prior) for name, each in priors.items()}, own.bands)


@lru_cache(maxsize=1024)
def _band(operator: Operator, chip: Chip, name: str, stand_in: str) -> float:
    bands = operator.calibration(chip).bands
    untested = [UNTESTED_BAND, *(1.5 * band for each, band in bands.items() if not each.startswith(LIBRARY))]
    return bands.get(name) or bands.get(stand_in) or max(untested)


@lru_cache(maxsize=256)
def _model_version(operator: Operator, chip: Chip) -> str:
    hardware = {**chip.to_json(), "name": chip.soc, "source": None, "calibrations": None}
    return f"{operator.version}-{digest(hardware, operator.calibration(chip).constants)}"

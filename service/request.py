"""What a caller asks for, turned into tasks. The command line and the REST API share these names."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import CHIP_FIELD as CHIP_FIELD
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import Field, Value, choice, is_blank, quote, size
from tilewright.analytical.fields import text_field as text_field
from tilewright.analytical.operator import Operator, Task, TaskMaker
from tilewright.analytical.operators import OP_FIELD
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.results import Failure, failure
from tilewright.storage.best import Filters

if TYPE_CHECKING:
    from tilewright.tuner.readers.table import Row

T = TypeVar("T")

LABEL_FIELD = text_field("label", "Your kernel's label or source hash. Another's result is marked stale.")
FILTER_FIELDS = (
    choice("evidence", "Only results that rest on this evidence.", (each.value for each in Evidence)),
    text_field("toolchain", "Your CANN version. An older one's result is marked stale."),
    LABEL_FIELD,
    choice("cache", "Only results timed with L2 in this state.", ("cold", "warm")),
)
DEFAULT_MISSES = 100
MISS_FIELDS = (
    size("limit", f"How many of the most wanted. Default: {DEFAULT_MISSES}.", high=10_000),
    replace(OP_FIELD, help="Only this operator's."),
    replace(CHIP_FIELD, help="Only this chip's."),
)
PINS_HELP = "Pin a tiling field, as in baseM=256. Repeat it, or separate with commas."
ALLOW_HELP = "Also search what not every kernel has: {}. Repeat it, or separate with commas."


def refuse_unknown(names: Iterable[str], known: Collection[str], what: str) -> None:
    """Raise `InputError` for a name that is not known, so that a typo does not get the default's answer."""
    for name in names:
        if name not in known:
            raise InputError(f"unknown {what} {quote(name)}; allowed: {', '.join(known) or 'none'}")


def parse_values(fields: Iterable[Field], values: Mapping[str, object]) -> dict[str, Any]:
    """Return the parsed value of each of `fields` that `values` gives and does not leave blank."""
    return {
        each.name: each.parse(values[each.name]) for each in fields if not is_blank(values.get(each.name))
    }


def parse_filters(values: Mapping[str, object]) -> Filters:
    return Filters(**parse_values(FILTER_FIELDS, values))


def parse_pins(texts: Iterable[str]) -> dict[str, str]:
    """Return the pins in texts such as `baseM=256` and `baseM=256,baseN=128`."""
    pins: dict[str, str] = {}
    seen: dict[str, str] = {}
    for part in (part for text in texts for part in text.split(",") if part.strip()):
        name, _, value = (each.strip() for each in part.partition("="))
        if not name or not value:
            raise InputError(f"set takes FIELD=VALUE, such as baseM=256, not {quote(part)}")
        if seen.setdefault(name.lower(), value) != value:
            raise InputError(f"set gives {quote(name)} two values")
        pins[name] = value
    return pins


class Wanted(NamedTuple):
    task: Task
    line: int | None = None


@dataclass(frozen=True)
class Options:
    """The values that hold for every problem of a request. A row's own value wins over these."""

    catalogue: Catalogue
    values: Mapping[str, object] = field(default_factory=dict)
    pins: Mapping[str, object] = field(default_factory=dict)
    allow: tuple[str, ...] = ()
    config_values: Mapping[str, object] = field(default_factory=dict)
    """Those of `CONFIG_FIELDS`, which turn a model's config into shapes."""

    def check(self) -> None:
        """Refuse what no row could use, so that one bad option does not fail each row in turn."""
        fields = self.catalogue.problem_fields
        for name, raw in self.values.items():
            first_accepted([each.parse for each in fields[name].values()], raw)
        if "chip" in self.values:
            self.catalogue.named_chip(self.values)
        pinned = {name.strip().lower() for name in self.pins}
        owners = [
            each
            for each in self.catalogue.operators.values()
            if pinned <= set(map(str.lower, each.all_parameters.names))
        ]
        first_accepted(
            [each.all_parameters.parse for each in owners or self.catalogue.operators.values()], self.pins
        )
        for name in filter(str.strip, ",".join(self.allow).split(",")):
            choice("allowance", "", self.catalogue.allowances).parse(name)

    def with_default_kernel(self, kernel: str | None) -> "Options":
        """Return the options with this kernel, unless they name one already."""
        return replace(self, values={"kernel": kernel, **self.values}) if kernel else self

    @property
    def gives_sizes(self) -> bool:
        """Whether an option gives one of a shape's sizes, such as `M`."""
        return not self.values.keys().isdisjoint(self.catalogue.size_names)

    @property
    def operators(self) -> list[Operator]:
        """The operators that a row may name. The one that `op` names is last, so that its spellings win."""
        named = str(self.values.get("op", "")).strip().lower()
        return sorted(self.catalogue.operators.values(), key=lambda each: each.name.lower() == named)

    def operator_of(self, row: Mapping[str, object]) -> Operator:
        """Return the operator of a table's row. Raises `InputError`."""
        return self.catalogue.operator_of({**self.values, **row})

    def task(self, row: Mapping[str, object]) -> Task:
        if self.config_values:
            raise InputError(f"{', '.join(self.config_values)}: only for a model's config.json")
        given = {name: raw for name, raw in row.items() if not is_blank(raw)}
        if "shape" in given:
            # A plain list, or a column of SHAPEs. Columns of sizes win over it.
            operator = self.operator_of(given)
            if not given.keys() >= set(operator.shape_fields):
                given = operator.parse_shape(str(given["shape"])) | given
        return self.catalogue.task({**self.values, **given}, self.pins, self.allow)

    def shape_task(self, shape: str | None) -> Task:
        """Return the task of a SHAPE such as `128x7168x2048`, or of the options alone."""
        return self._sized_task({} if shape is None else self._operator.parse_shape(shape), shape)

    @cached_property
    def _operator(self) -> Operator:
        """The operator of a SHAPE, which the options alone decide."""
        if self.config_values:
            raise InputError(f"{', '.join(self.config_values)}: only for a model's config.json")
        operator, fields = self.catalogue.operator_of(self.values), self.catalogue.problem_fields
        if foreign := [name for name in self.values if operator.name not in fields[name]]:
            raise InputError(f"{operator.name} has no {', '.join(foreign)}")
        return operator

    def _sized_task(self, sizes: Mapping[str, object], shape: object) -> Task:
        if not self.values.keys().isdisjoint(sizes):
            twice = ", ".join(name for name in sizes if name in self.values)
            raise InputError(f"the shape {quote(shape)} already gives {twice}; give each size once")
        return self._make_task(sizes)

    @cached_property
    def _make_task(self) -> TaskMaker:
        return self._operator.task_maker(self.values, self.catalogue, self.pins, self.allow)

    def listed_tasks(self, shapes: Iterable[object]) -> Iterator[Wanted | Failure]:
        """Yield a task or a failure for each SHAPE, list of sizes or mapping of a problem's fields."""
        known = self.catalogue.problem_fields
        for shape in shapes:
            try:
                if isinstance(shape, dict):
                    refuse_unknown(shape, known, "field")
                    yield Wanted(self.task(shape))
                elif isinstance(shape, list) and len(shape) == len(names := self._operator.shape_fields):
                    yield Wanted(self._sized_task(dict(zip(names, shape, strict=True)), shape))
                else:
                    yield Wanted(self.shape_task("x".join(_texts(shape))))
            except InputError as error:
                yield failure(error)


def parse_options(
    values: Mapping[str, object], catalogue: Catalogue, kind: type[Options] = Options
) -> Options:
    """Read the problem fields, `set` and `allow` among a request's `values`. Raises `InputError`."""
    fields = catalogue.problem_fields
    given = {name: raw for name, raw in values.items() if name in fields and not is_blank(raw)}
    pins, allow = parse_pins(_texts(values.get("set"))), _texts(values.get("allow"))
    options = kind(catalogue, given, pins, allow, parse_values(CONFIG_FIELDS, values))
    options.check()
    return options


def request_task(operator: Operator, values: Mapping[str, str], catalogue: Catalogue) -> Task:
    """Return the task that a URL's parameters name, with `set` and `allow` as lists with commas."""
    pins = parse_pins([values["set"]]) if "set" in values else None
    return operator.task(values, catalogue, pins, [values["allow"]] if "allow" in values else ())


def _texts(raw: object) -> tuple[str, ...]:
    """Return a value as texts. JSON may give pins as an object, and one text in place of a list."""
    if isinstance(raw, dict):
        return tuple(f"{name}={value}" for name, value in raw.items())
    return tuple(str(each) for each in (raw if isinstance(raw, list) else [raw]) if each is not None)


def first_accepted(parsers: Iterable[Callable[[T], object]], raw: T) -> object:
    """Return what the first parser to accept a value makes of it, or raise all their reasons."""
    errors = []
    for parse in parsers:
        try:
            return parse(raw)
        except InputError as error:
            errors.append(str(error))
    raise InputError("; or ".join(dict.fromkeys(errors)))


def row_failure(error: InputError | NoTilingError, row: "Row", options: Options) -> Failure:
    """Return a failure that quotes the row's problem as it was written."""
    fields = options.catalogue.problem_fields
    written: dict[str, Value] = {name: raw for name, raw in row.values.items() if name in fields and raw}
    return failure(error, written, row.line)


def distinct(items: Iterable[Wanted | Failure]) -> list[Wanted | Failure]:
    """Return the items in order, without repeats of a task. Every failure stays."""
    kept: dict[object, Wanted | Failure] = {}
    for position, item in enumerate(items):
        kept.setdefault(item.task.key if isinstance(item, Wanted) else position, item)
    return list(kept.values())


def attempt(use_case: Callable[[Task], T], item: Wanted | Failure) -> T | Failure:
    """Run a use case on one problem of many. If it fails, return the failure so that the others go on."""
    if not isinstance(item, Wanted):
        return item
    try:
        return use_case(item.task)
    except (InputError, NoTilingError) as error:
        return failure(error, item.task.fields(), item.line)

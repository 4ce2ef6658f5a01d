"""A kernel's declaration: a mapping, as TOML or JSON gives it, checked and put in one canonical form."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tilewright.analytical.chips import CHIP_FIELD
from tilewright.analytical.declared.expressions import FUNCTIONS, Expression, Variable, parse_expression
from tilewright.analytical.declared.values import (
    Values,
    contains,
    parse_values,
    values_json,
    values_text,
    variable_of,
)
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Value, quote
from tilewright.analytical.keys import digest
from tilewright.analytical.operators import OPERATORS

T = TypeVar("T")

MAX_DECLARED_SIZE = 1 << 40
MAX_ENTRIES = 64
"""The most sizes, fields, parameters, rules, features or devices."""
MAX_TILINGS = 50_000
CHIP_FIGURES = (
    *("cube_cores", "vector_cores", "mhz", "l2_mib", "hbm_gib", "hbm_tb_per_s", "line_bytes"),
    *("ub_bytes", "l1_bytes", "l0a_bytes", "l0b_bytes", "l0c_bytes", "l0_scale_bytes", "bias_bytes"),
)
_KEYS = (
    *("name", "shape", "fields", "parameters", "rules"),
    *("baseline", "cost", "features", "tilings", "chip", "devices"),
)
_RESERVED = {"op", "chip", "shape", "set", "allow", "time_us", "evidence", "status", "true", "false"}
_REQUEST_NAMES = {
    *("shapes", "pins", "toolchain", "label", "cache", "format", "namespace"),
    *("all", "trials", "time_limit", "seed", "sampler", "recipe", "runner", "priority", "run", "limit"),
}
_REQUEST_NAMES |= {"name", "force", "config", "file", "fixes", "tp", "ep", "prompt", "draft_tokens"}
_REQUEST_NAMES |= {"expert_dtype", "batch_sizes", "problems", "progress", "retry_failed"}
_REQUEST_NAMES |= {"variants", "weights", "runs", "next_runs", "table", "profile"}
"""A request gives these beside a problem's fields, so no field can have their names."""


@dataclass(frozen=True, eq=False)
class Declaration:
    name: str
    shape: tuple[str, ...]
    fields: dict[str, Values]
    parameters: dict[str, Values]
    defaults: dict[str, Value]
    """The parameters' declared defaults: the values that they had in runs from before they were added."""
    rules: tuple[Expression, ...]
    baseline: dict[str, Value | Expression]
    cost: Expression | None
    features: tuple[Expression, ...]
    tilings: tuple[tuple[Value, ...], ...]
    """In the order of the parameters. It is empty if the space is their product."""
    chip: str
    """The default chip, or empty."""
    devices: dict[str, dict[str, float]]
    """The figures of devices that the catalogue does not have, by their names in lower case."""

    def to_json(self) -> dict[str, Any]:
        """Return the declaration as `parse_declaration` reads it."""
        parameters = {name: values_json(values) for name, values in self.parameters.items()}
        for name, default in self.defaults.items():
            values = parameters[name]
            parameters[name] = (values if isinstance(values, dict) else {"values": values}) | {
                "default": default
            }
        document = {
            "name": self.name,
            "shape": list(self.shape),
            "chip": self.chip,
            "rules": [each.text for each in self.rules],
            "cost": self.cost and self.cost.text,
            "features": [each.text for each in self.features],
            "fields": {name: values_json(values) for name, values in self.fields.items()},
            "parameters": parameters,
            "baseline": {k: v.text if isinstance(v, Expression) else v for k, v in self.baseline.items()},
            "devices": self.devices,
            "tilings": [dict(zip(self.parameters, each, strict=True)) for each in self.tilings],
        }
        return {key: value for key, value in document.items() if value}

    @cached_property
    def text(self) -> str:
        return json.dumps(self.to_json(), separators=(",", ":"))

    @cached_property
    def digest(self) -> str:
        """Identifies the content, whatever its spacing, its comments and the order of its keys."""
        return digest(self.to_json())

    @property
    def combinations(self) -> int:
        """The number of tilings before any rule is applied."""
        return len(self.tilings) or math.prod(map(len, self.parameters.values()))


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Put the key of the declaration that is being read in front of any error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def parse_declaration(document: object) -> Declaration:
    """Check a declaration. Raises `InputError`, whose message starts with the key that is at fault."""
    if not isinstance(document, Mapping):
        raise InputError("a declaration is a table with name, shape and parameters")
    if unknown := [key for key in document if key not in _KEYS]:
        raise InputError(f"unknown key {quote(unknown[0])}; allowed: {', '.join(_KEYS)}")
    name = _kernel_name(document.get("name"))
    shape = tuple(_each("shape", document, _identifier))
    if not shape:
        raise InputError('shape: name at least one size, as in shape = ["rows", "cols"]')
    fields = _by_name("fields", document, lambda _, raw: parse_values(raw))
    parameters, defaults, tilings = _space(document)
    devices = _devices(document)
    figures = dict.fromkeys([*CHIP_FIGURES, *(name for each in devices.values() for name in each)])
    _check_names(shape=shape, fields=fields, parameters=parameters, devices=figures.keys() - CHIP_FIGURES)
    # A declared name hides a chip's figure of the same name.
    problem = dict.fromkeys(shape, Variable(MAX_DECLARED_SIZE))
    problem |= {name: variable_of(values) for name, values in fields.items()}
    problem |= {name: Variable(2**32) for name in figures if name not in {*problem, *parameters}}
    variables = {name: variable_of(values) for name, values in parameters.items()} | problem

    def expression(raw: object) -> Expression:
        return parse_expression(raw, variables)

    with at_key("cost"):
        cost = None if document.get("cost") is None else expression(document["cost"])
    with at_key("chip"):
        if not isinstance(chip := document.get("chip", ""), str):
            raise InputError(f"give the name of a device, not {quote(chip)}")
        chip = str(CHIP_FIELD.parse(chip))
    rules, features = (tuple(_each(key, document, expression)) for key in ("rules", "features"))
    baseline = _baseline(document, parameters, problem)
    return Declaration(
        name, shape, fields, parameters, defaults, rules, baseline, cost, features, tilings, chip, devices
    )


def _kernel_name(raw: object) -> str:
    if not (isinstance(raw, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", raw)):
        raise InputError(
            f"name: give up to 64 letters, digits, _ and -, with a letter first, not {quote(raw)}"
        )
    if raw.lower() in OPERATORS:
        raise InputError(f"name: {raw} is a built-in operator; choose another name, such as my_{raw}")
    return raw


def _identifier(raw: object) -> str:
    if not (isinstance(raw, str) and re.fullmatch(r"_?[A-Za-z][A-Za-z0-9_]{0,62}", raw)):
        raise InputError(f"a name has up to 63 letters, digits and _, with a letter first, not {quote(raw)}")
    return raw


def _each(key: str, document: Mapping[str, Any], parse: Callable[[object], T]) -> Iterator[T]:
    items = document.get(key, [])
    if isinstance(items, str):
        items = [items]
    elif key == "features" and isinstance(items, Mapping):
        items = list(items.values())
    if not isinstance(items, list) or len(items) > MAX_ENTRIES:
        raise InputError(f"{key}: give a list of at most {MAX_ENTRIES} texts, not {quote(items)}")
    for position, raw in enumerate(items):
        with at_key(f"{key}[{position}]"):
            yield parse(raw)


def _table(key: str, raw: object) -> Mapping[str, Any]:
    if not isinstance(raw, Mapping) or len(raw) > MAX_ENTRIES:
        raise InputError(f"{key}: give a table of at most {MAX_ENTRIES} names, not {quote(raw)}")
    return raw


def _by_name(key: str, document: Mapping[str, Any], parse: Callable[[str, Any], T]) -> dict[str, T]:
    parsed = {}
    for name, raw in _table(key, document.get(key, {})).items():
        with at_key(key):
            _identifier(name)
            if name in ("rules", "baseline", "features", "tilings"):
                raise InputError(f"{name} belongs at the top; in TOML, move it above the first [table]")
        with at_key(f"{key}.{name}"):
            parsed[name] = parse(name, raw)
    return parsed


def _check_names(**groups: Any) -> None:
    seen: dict[object, str] = {}
    for key, names in groups.items():
        for name in names:
            if name.lower() in _RESERVED or name in FUNCTIONS:
                raise InputError(f"{key}: the name {name} is reserved; choose another")
            is_filter = key == "shape" and name in ("dtype", "kernel", "order", "offset")
            if is_filter or (key in ("shape", "fields") and name in _REQUEST_NAMES):
                raise InputError(f"{key}: {name} is the name of an option; choose another")
            # Columns and pins are read in any letter case, but a parameter ROWS may go with a size `rows`.
            spelling = ("problem" if key in ("shape", "fields") else key, name.lower().replace("_", ""))
            if other := seen.get(name) or seen.get(spelling):
                raise InputError(f"{key}: {name} cannot be told from {other}")
            seen[name] = seen[spelling] = f"{name} in {key}"


def _space(
    document: Mapping[str, Any],
) -> tuple[dict[str, Values], dict[str, Value], tuple[tuple[Value, ...], ...]]:
    """Return the parameters, their defaults and the listed tilings, from which parameters may be inferred."""
    defaults: dict[str, Value] = {}

    def parameter(name: str, raw: Any) -> Values:
        if not isinstance(raw, Mapping):
            return parse_values(raw)
        rest = {key: value for key, value in raw.items() if key != "default"}
        values = parse_values(rest["values"] if rest.keys() == {"values"} else rest)
        if "default" in raw:
            defaults[name] = _member(values, raw["default"])
        return values

    parameters = _by_name("parameters", document, parameter)
    if (listed := document.get("tilings")) is None:
        if not parameters:
            raise InputError("parameters: declare at least one, as in BLOCK = [64, 128], or list tilings")
        return parameters, defaults, ()
    if not isinstance(listed, list) or not 0 < len(listed) <= MAX_TILINGS:
        raise InputError(f"tilings: give a list of 1 to {MAX_TILINGS} tables, such as {{ BLOCK = 64 }}")
    names = (parameters or _table("tilings[0]", listed[0])).keys()
    for position, each in enumerate(listed):
        if not names or not isinstance(each, Mapping) or each.keys() != names:
            wanted = ", ".join(map(str, names)) or "each parameter"
            raise InputError(f"tilings[{position}]: give a value for {wanted}, and for nothing else")
    columns = {name: [each[name] for each in listed] for name in names}
    used = _by_name("tilings", {"tilings": columns}, lambda _, column: parse_values(column))
    for name, values in parameters.items():
        with at_key(f"tilings.{name}"):
            for value in used[name]:
                _member(values, value)
    return parameters or used, defaults, tuple(dict.fromkeys(zip(*columns.values(), strict=True)))


def _member(values: Values, value: Any) -> Any:
    if not contains(values, value):
        raise InputError(f"{quote(value)} is not among the parameter's values: {values_text(values)}")
    return value


def _baseline(
    document: Mapping[str, Any], parameters: Mapping[str, Values], problem: Mapping[str, Variable]
) -> dict[str, Value | Expression]:
    def entry(name: str, raw: object) -> Any:
        if name not in parameters:
            raise InputError(f"no such parameter; allowed: {', '.join(parameters)}")
        if isinstance(raw, str) and not isinstance(parameters[name][0], str):
            return parse_expression(raw, problem)
        return _member(parameters[name], raw)

    if not (given := _by_name("baseline", document, entry)):
        return {}
    if missing := [name for name, values in parameters.items() if name not in given and len(values) > 1]:
        raise InputError(f"baseline: give {', '.join(missing)} too")
    return {name: given.get(name, values[0]) for name, values in parameters.items()}


def _devices(document: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    def figure(_: str, raw: Any) -> float:
        if type(raw) not in (int, float) or not abs(raw) < 2**53:
            raise InputError(f"give a number, not {quote(raw)}")
        return raw  # type: ignore[no-any-return]

    devices = {}
    for name, figures in _table("devices", document.get("devices", {})).items():
        with at_key("devices"):
            key = f"devices.{CHIP_FIELD.parse(name)}"
        devices[str(name).strip().lower()] = _by_name(key, {key: figures}, figure)
    return devices

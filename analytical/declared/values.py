"""The values that a declaration gives a parameter or a field, and the `Field` that parses them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.analytical.declared.expressions import Variable
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, Value, choice, flag, quote, whole_number
from tilewright.analytical.parameters import Parameters

Values = Sequence[Any]
"""A range, or a tuple of integers, of booleans or of names."""

MAX_LISTED = 10_000
MAX_INTEGER = 2**31 - 1
_MAX_TEXT = 100


def parse_values(raw: object) -> Values:
    """Return the values of a list, or of a table with `min`, `max` and perhaps `step`."""
    if isinstance(raw, Mapping) and {"min", "max"} <= raw.keys() <= {"min", "max", "step"}:
        raw = {"step": 1, **raw}
        if not all(type(each) is int and abs(each) <= MAX_INTEGER for each in raw.values()):
            raise InputError(f"min, max and step must be integers of at most {MAX_INTEGER}")
        if raw["step"] < 1 or raw["min"] > raw["max"]:
            raise InputError("the range is empty: min must be at most max, and step at least 1")
        return range(raw["min"], raw["max"] + 1, raw["step"])
    if not isinstance(raw, list):
        raise InputError(f"give a list of values, or {{ min = 1, max = 8, step = 1 }}, not {quote(raw)}")
    kinds = set(map(type, raw))
    if not kinds:
        raise InputError("the list is empty")
    if kinds not in ({int}, {bool}, {str}):
        raise InputError('the values must be all integers, all booleans, or all names such as "0.5"')
    values = tuple(dict.fromkeys(raw))
    if len(values) > MAX_LISTED:
        raise InputError(f"a list has at most {MAX_LISTED} values; use min, max and step")
    if kinds == {int} and max(map(abs, values)) > MAX_INTEGER:
        raise InputError(f"an integer is at most {MAX_INTEGER}")
    if kinds == {str}:
        if not all(
            0 < len(each) <= _MAX_TEXT and each.isprintable() and each == each.strip() for each in values
        ):
            raise InputError(f"a name has 1 to {_MAX_TEXT} printable characters, and no space at either end")
        if len({each.lower() for each in values}) < len(values):
            raise InputError("two names differ only in their letter case")
    return values


def values_json(values: Values) -> Any:
    """Return the values as `parse_values` reads them."""
    if isinstance(values, range):
        return {"min": values[0], "max": values[-1], "step": values.step}
    return list(values)


def values_text(values: Values) -> str:
    """Return the values for a message, shortened if they are many."""
    if isinstance(values, range):
        return f"{values[0]} to {values[-1]} in steps of {values.step}"
    shown = values if len(values) <= 20 else (*values[:18], "...", values[-1])
    return ", ".join(str(each).lower() if isinstance(each, bool) else str(each) for each in shown)


def contains(values: Values, value: object) -> bool:
    """Return whether the value is one of them. True is not 1."""
    return type(value) is type(values[0]) and value in values


def fits(parameters: Parameters, tiling: Mapping[str, Any]) -> bool:
    """Return whether a stored tiling can be a row of these parameters. After an edit it may not."""
    return tiling.keys() == set(parameters.names) and all(
        tiling[each.name] in each.choices if each.choices else isinstance(tiling[each.name], int)
        for each in parameters.fields
    )


def variable_of(values: Values) -> Variable:
    if isinstance(values[0], str):
        return Variable(choices=tuple(values))
    return Variable(max(map(abs, (values[0], values[-1]) if isinstance(values, range) else values)))


def parameter_field(name: str, values: Values) -> Field:
    """Return a parameter's field. It parses any integer, so that `explain` can say what is wrong with it."""
    help = f"A parameter of the kernel: {values_text(values)}."
    if isinstance(values[0], str):
        return choice(name, "A parameter of the kernel.", values)
    if isinstance(values[0], bool):
        return Field(name, "boolean", help, flag(name, help).parse, values=sorted(map(int, values)))

    def parse(raw: object) -> int:
        is_negative = re.fullmatch(r"-[0-9]{1,10}", str(raw).strip())
        return whole_number(name, int(str(raw)) if is_negative else raw, -MAX_INTEGER, MAX_INTEGER)

    return Field(name, "integer", help, parse, values=values if isinstance(values, range) else sorted(values))


@dataclass(frozen=True)
class _EditableField(Field):
    """A field whose default may be edited. Keys go on leaving out the default that it first had."""

    implied: Value = None

    def is_default(self, value: Value) -> bool:
        return type(value) is type(self.implied) and value == self.implied


def problem_field(name: str, values: Values, implied: Value) -> Field:
    """Return a field of the problem, whose default is its first value."""
    plain = parameter_field(name, values)

    def parse(raw: object) -> Value:
        if (value := plain.parse(raw)) not in values:
            raise InputError(f"unknown {name} {quote(raw)}; allowed: {values_text(values)}")
        return value

    help = f"Default: {values_text([values[0]])}."
    return _EditableField(name, plain.kind, help, parse, plain.choices, values[0], implied=implied)

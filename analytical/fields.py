"""A problem's fields: one name and one parser for file columns, REST parameters and options."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tilewright.analytical.errors import InputError

Value = int | float | str | bool | None

MAX_SIZE = 1 << 24
_MAX_TEXT = 200

# "8192", "8192.0" and "8,192". Not "8.000", which is 8 in one locale and 8000 in another.
_WHOLE = re.compile(r"\+?(\d{1,18}|[1-9]\d{0,2}(?:[, '\u00a0\u202f]\d{3}){1,5})(?:\.00?)?", re.ASCII)
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "on"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "n", "off"), False
)


@dataclass(frozen=True)
class Field:
    """A field of a problem or of a tiling. `parse` takes text or a JSON value and raises `InputError`."""

    name: str
    kind: Literal["integer", "number", "string", "boolean"]
    help: str
    parse: Callable[[object], Value]
    choices: tuple[str, ...] = ()
    default: Value = None
    """The value that a problem or a tiling has unless it says otherwise, if that is always the same one.

    Keys leave it out, so a new field that declares it hides nothing that is stored. For the same reason it
    must never be added to a released field, or changed.
    """
    values: Sequence[int] = ()
    """The values that a search may give an integer parameter, if they can be listed. It may be a `range`."""
    is_category: bool = False
    """Whether an integer parameter names a mode, so that the order and size of its values mean nothing."""

    @property
    def codes(self) -> Sequence[int]:
        """The codes that a search may give this parameter. It is empty if they cannot be listed."""
        return self.values or range(2 if self.kind == "boolean" else len(self.choices))

    def encode(self, value: Any) -> int:
        """Return the integer that stands for a parameter's value in a row."""
        return self.choices.index(value) if self.choices else int(value)

    def decode(self, code: int) -> Value:
        """Return the parameter's value that a code stands for."""
        return self.choices[code] if self.choices else bool(code) if self.kind == "boolean" else int(code)

    def with_default(self, default: Value) -> "Field":
        return replace(self, default=default)

    def is_default(self, value: Value) -> bool:
        """Return whether keys leave the value out.

        A flag that declares no default is left out when it is off.
        """
        return value is None or (value is False if self.default is None else value == self.default)


def is_blank(raw: object) -> bool:
    return raw is None or (isinstance(raw, str) and not raw.strip())


def quote(raw: object) -> str:
    """Return the user's value for a one-line message."""
    text = repr(raw)
    return text if len(text) <= 60 else text[:57] + "..."


def whole_number(name: str, raw: object, low: int = 1, high: int = MAX_SIZE) -> int:
    number = None
    if type(raw) is int:
        number = raw
    elif match := _WHOLE.fullmatch(str(raw).strip()):
        number = int(match[1] if match[1].isdigit() else re.sub(r"\D", "", match[1]))
    if number is None or not low <= number <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {quote(raw)}")
    return number


def real_number(name: str, raw: object) -> float:
    try:
        number = float(str(raw))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, written like 20000 or 0.5, not {quote(raw)}")
    return number


def size(name: str, help: str, low: int = 1, high: int = MAX_SIZE) -> Field:
    return Field(name, "integer", help, lambda raw: whole_number(name, raw, low, high))


def number(name: str, help: str) -> Field:
    return Field(name, "number", help, lambda raw: real_number(name, raw))


def text_field(name: str, help: str) -> Field:
    def parse(raw: object) -> str:
        text = str(raw).strip()
        if len(text) > _MAX_TEXT or not text.isprintable():
            raise InputError(f"{name} must be up to {_MAX_TEXT} printable characters, not {quote(raw)}")
        return text

    return Field(name, "string", help, parse)


def flag(name: str, help: str) -> Field:
    def parse(raw: object) -> bool:
        value = _FLAGS.get(str(raw).strip().lower())
        if value is None:
            raise InputError(f"{name} must be true or false, not {quote(raw)}")
        return value

    return Field(name, "boolean", help, parse)


def choice(name: str, help: str, choices: Iterable[str], aliases: Mapping[str, str] | None = None) -> Field:
    """Return a field that takes one of `choices` in any letter case, or a lower-case key of `aliases`."""
    allowed = tuple(choices)
    spellings = {alias: to for alias, to in (aliases or {}).items() if to in allowed}
    spellings |= {each.lower(): each for each in allowed}

    def parse(raw: object) -> str:
        value = spellings.get(str(raw).strip().lower())
        if value is None:
            raise InputError(f"unknown {name} {quote(raw)}; allowed: {', '.join(allowed)}")
        return value

    return Field(name, "string", help, parse, allowed)


def numbers(text: str | None) -> tuple[int, ...]:
    """Return the numbers of a parsed `number_list`."""
    return tuple(map(int, re.split("[x,]", text))) if text else ()


def number_list(name: str, help: str, separator: str, low: int, most: int) -> Field:
    """Return a field of whole numbers, given as a JSON list or as text, and kept as one canonical text."""

    def parse(raw: object) -> str:
        text = str(raw).strip().strip("[]()").strip(" ,")
        parts = re.split(r"\s*[,;xX\u00d7]\s*|\s+", text, maxsplit=most)
        if len(parts) > most:
            raise InputError(f"{name} takes up to {most} numbers")
        return separator.join(str(whole_number(f"each of {name}", part, low, MAX_SIZE)) for part in parts)

    return Field(name, "string", help, parse)

"""How often a row's problem runs and how long it took, and how tables write such numbers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, real_number, whole_number

LOADS = ("calls", "calls_per_second", "task_us", "total_us")
NOTHING = frozenset(("", "-", "--", "n/a", "na", "#n/a", "nan", "null", "none"))
_MAX = 10**15

_GROUPED = r"[1-9]\d{0,2}(?:[,. '\u00a0\u202f]\d{3})+"
_THOUSANDS = re.compile(_GROUPED, re.ASCII)
_EITHER = re.compile(r"[1-9]\d{0,2}[,.]\d{3}", re.ASCII)
# The mark is the last separator, and is not used before it.
_FRACTION = re.compile(rf"(?=[^,]*,\d+$|[^.]*\.\d+$)(?:\d+|{_GROUPED})([,.])\d+", re.ASCII)
_PLAIN = str.maketrans("_", ".", ",. '\u00a0\u202f")


@dataclass(slots=True)
class Load:
    """Sums over the rows of one problem."""

    calls: int = 0
    """A row counts once unless it has a `calls` column."""
    calls_per_second: float | None = None
    timed_calls: int = 0
    timed_us: float = 0.0

    @property
    def measured_us(self) -> float | None:
        """The mean time of one call."""
        return self.timed_us / self.timed_calls if self.timed_calls else None

    def add(self, other: "Load") -> None:
        self.calls += other.calls
        self.timed_calls += other.timed_calls
        self.timed_us += other.timed_us
        if other.calls_per_second is not None:
            self.calls_per_second = (self.calls_per_second or 0.0) + other.calls_per_second


def row_load(values: Mapping[str, str]) -> Load:
    """Return a row's calls, rate and time. Raises `InputError`."""
    load = Load(whole_number("calls", values["calls"], 0, _MAX) if "calls" in values else 1)
    rate, time_us, total_us = (_amount(name, values[name]) if name in values else None for name in LOADS[1:])
    load.calls_per_second = rate
    if timed_us := load.calls * (time_us or 0) or total_us:
        load.timed_calls, load.timed_us = load.calls, timed_us
    return load


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark, if some numbers show it and those agree. `1,635` and `1.635` show nothing."""
    marks = {
        match[1] for cell in cells if (match := _FRACTION.fullmatch(cell)) and not _EITHER.fullmatch(cell)
    }
    return marks.pop() if len(marks) == 1 else None


def with_point(number: str, mark: str | None = None) -> str:
    """Return `12,5`, `1 635,5` and `1,635.5` as plain numbers.

    With no `mark`, `1,635` stays, to be refused.
    """
    if _EITHER.fullmatch(number):
        return number if mark is None else number.replace(mark, "_").translate(_PLAIN)
    if match := _FRACTION.fullmatch(number):
        return number.replace(match[1], "_").translate(_PLAIN)
    return number.translate(_PLAIN) if _THOUSANDS.fullmatch(number) else number


def _amount(name: str, raw: str) -> float:
    number = real_number(name, raw)
    if not 0 <= number <= _MAX:
        raise InputError(f"{name} must be from 0 to {_MAX:.0e}, not {quote(raw)}")
    return number

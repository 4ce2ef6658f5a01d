"""What a table's columns mean for a problem, under the many titles and spellings that people give them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache, partial

from tilewright.analytical.dtypes import ALIASES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.analytical.operator import Operator
from tilewright.tuner.readers.columns import TIME_COLUMNS, words
from tilewright.tuner.readers.loads import LOADS, NOTHING, decimal_mark
from tilewright.tuner.readers.spellings import (
    DTYPE_FIELDS,
    MICROSECONDS,
    RESPELT,
    TIME,
    Meaning,
    Values,
    kind_of_values,
    read_as,
    read_dtypes,
    read_flag,
    read_layout,
    read_layouts,
    read_number,
    read_operand,
    read_time,
    read_transpose,
)
from tilewright.tuner.readers.titles import concepts

EVIDENCE_COLUMNS = ("evidence", "best_evidence")
"""A table with one of these is our own output."""

_WEAK = {"type", "format", "device"}
"""The concepts that mean something only if the column's values say so."""
_ADVICE = {
    "batch": "batch",
    "groups": "groups",
    "trans": "trans_a or trans_b",
    "layout": "a_layout or b_layout",
    "operand": "A, B or C",
    "dtype": "dtype, b_dtype or out_dtype",
    "chip": "chip",
    "calls": "calls or calls_per_second",
    "time": "a time with its unit, such as duration (us)",
}
"""The kinds of column that change the answer, with the titles under which they are read."""


def _load_meaning(found: set[str], cells: Collection[str]) -> Meaning | None:
    """Return the meaning of a column that gives calls, a rate or a time; None if it is no such column."""
    units, mark = found & MICROSECONDS.keys(), decimal_mark(cell.rstrip("nums\u03bc ") for cell in cells)
    if "rate" in found and found <= {"rate", "calls", "count"}:
        return partial(read_number, "calls_per_second", mark)
    if found & {"calls", "count"} and found <= {"calls", "count", "total"}:
        return partial(read_as, "calls")
    # `a` is the "in" of "time in us".
    is_time = _names_time(found) and found - units <= {"time", "total", "a", "calls", "device"}
    if is_time and (len(units) == 1 or kind_of_values(cells) == "time"):
        return partial(read_time, "total_us" if "total" in found else "task_us", min(units, default=""), mark)
    return None


def _names_time(found: set[str]) -> bool:
    return not found.isdisjoint(("time", "ns", "us", "ms"))


def _field_meaning(found: set[str], cells: Collection[str]) -> tuple[str, Meaning] | None:
    """Return a field that the operator needs for this column to have a meaning, and that meaning."""
    looks, sides = kind_of_values(cells), found & {"a", "b", "out"}
    kinds = found - sides - _WEAK
    if not kinds and looks and (sides or found & _WEAK):
        kinds = {looks}
    elif found == {"device"} and all(re.fullmatch("(?i)a[23]", cell) for cell in cells):
        kinds = {"chip"}
    side = min(sides, default="")
    match (*sorted(kinds), side) if len(sides) < 2 else ():
        case ("chip" | "batch" | "groups" as field, ""):
            return field, partial(read_as, field)
        case ("bias", ""):
            return "bias", partial(read_flag, "bias")
        case ("dtype", "" | "a"):
            return "dtype", read_dtypes
        case ("dtype", _):
            return DTYPE_FIELDS[side], partial(read_as, DTYPE_FIELDS[side])
        case ("operand", "a" | "b" | "out"):
            return "b_layout", partial(read_operand, side)
        case ("trans", "a" | "b"):
            return "b_layout", partial(read_transpose, side)
        case ("layout", "a" | "b"):
            return "b_layout", partial(read_layout, side)
        case ("layout", "out") if all(re.match("(?i)nd|row", cell) for cell in cells):
            return "b_layout", lambda cell: {}
        case ("layout" | "trans", "") if looks == "layout" and not re.search("(?i)row|col", " ".join(cells)):
            return "b_layout", read_layouts
    return None


class Meanings:
    """The meanings of one table's columns, for one operator."""

    def __init__(
        self, operator: Operator, samples: Mapping[str, list[str]], titles: Mapping[str, str]
    ) -> None:
        """`samples` holds the first cells of each column, and `titles` its title, by the column's name."""
        self._operator, self._samples, self._titles = operator, samples, titles
        self._fields = {"chip", *(each.name for each in operator.fields)}
        names = ("op", "shape", *self._fields, *operator.all_parameters.names, *TIME_COLUMNS)
        self._own = {"".join(words(name)) for name in names}
        self._real = {*TIME_COLUMNS, *(each.name for each in operator.fields if each.kind == "number")}
        self._meaning = lru_cache(maxsize=1024)(self._find)
        titled = ((concepts(titles.get(name, name)), cells) for name, cells in samples.items())
        self._has_time = any(_names_time(found) and _load_meaning(found, cells) for found, cells in titled)

    def read(self, row: Values) -> Values:
        """Return a row under our names and spellings. Raises `InputError` for a column that is ambiguous."""
        values: Values = {}
        givers: Values = {}
        # In our own output, only `measured_us` is how long a call takes today.
        is_ours = not row.keys().isdisjoint(EVIDENCE_COLUMNS)
        for name, cell in row.items():
            if is_ours and name.endswith("_us") and name not in ("measured_us", *TIME_COLUMNS):
                continue
            for field, value in self._meaning(name, None if name in self._samples else cell)(cell).items():
                if field in LOADS and cell.lower() in NOTHING:
                    continue
                if field in values and not _agree(field, values[field], value):
                    first, second = (quote(self._titles.get(each, each)) for each in (givers[field], name))
                    raise InputError(f"the columns {first} and {second} disagree on {field}; remove one")
                if values.get(field) != "nz":
                    values[field], givers[field] = value, name
        return values

    def _find(self, name: str, cell: str | None) -> Meaning:
        """Return a column's meaning. `cell` stands in for its samples if the first rows left it blank."""
        cells = [each for each in ([cell] if cell else self._samples[name]) if each.lower() not in NOTHING]
        if name in self._real:
            return partial(read_number, name, decimal_mark(cells))
        if "".join(words(name)) in self._own:
            respelt = None if self._operator.declaration else RESPELT.get(name)
            return respelt or partial(read_as, name)
        title = self._titles.get(name, name)
        is_batch = words(title) == ["b"] and all(each[0].isdigit() for each in cells)
        found = {"batch"} if is_batch else concepts(title)
        if meaning := _load_meaning(found, cells):
            return meaning
        if (known := _field_meaning(found, cells)) and known[0] in self._fields:
            return known[1]
        if cells and "aside" not in found:
            self._refuse_lookalike(title, found, cells)
        return partial(read_as, name)

    def _refuse_lookalike(self, title: str, found: set[str], cells: list[str]) -> None:
        kinds = (
            found | {kind_of_values(cells)} | ({"time"} if _names_time(found) else set())
        ) & _ADVICE.keys()
        if self._has_time or not all(map(TIME.fullmatch, cells)):
            kinds.discard("time")
        if "trans" not in found and "t" not in map(str.lower, cells):
            kinds.discard("trans")  # A column of N alone may say no.
        if self._operator.declaration:
            # Such a table may describe its problems further than the kernel's declaration does.
            kinds &= {*self._fields, "calls", "time"}
        if kinds:
            kind, op = min(kinds), self._operator.name
            is_readable = (
                _ADVICE[kind].startswith(("calls", "a time", *self._fields)) or "b_layout" in self._fields
            )
            remedy = f"give it as {_ADVICE[kind]}" if is_readable else f"{op} has no such field, so remove it"
            raise InputError(
                f"the column {quote(title)} looks as if it changes the problem or its cost, but it is not "
                f"understood; {remedy}, or add 'note' to its title to have it ignored"
            )


def _agree(field: str, first: str, second: str) -> bool:
    """Return whether two cells give a field one value. An NZ weight may also be called transposed or not."""
    both = {ALIASES.get(each.lower(), each.lower()) for each in (first, second)}
    return len(both) == 1 or (field == "b_layout" and "nz" in both)

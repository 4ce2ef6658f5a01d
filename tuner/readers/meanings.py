"""What a table's columns mean for a problem, under the many titles and spellings that people give them."""

import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path

from tilewright.analytical.dtypes import ALIASES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import flag, quote
from tilewright.analytical.operator import Operator
from tilewright.tuner.readers.columns import TIME_COLUMNS, words
from tilewright.tuner.readers.loads import LOADS, NOTHING, decimal_mark, with_point

Values = dict[str, str]
Meaning = Callable[[str], Values]
"""A function from a cell to the fields that it gives. What it cannot read is left for them to refuse."""

EVIDENCE_COLUMNS = ("evidence", "best_evidence")
"""A table with one of these is our own output."""

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"(\d[\d., ']*?(?:e[-+]?\d+)?) ?([nu\u03bcm]?s|[纳微毫]?秒)?", re.IGNORECASE)
_PER_SECOND = re.compile(r"(/|per[ _]?)s(ec(ond)?)?\b|/秒", re.IGNORECASE)
_WORD_BREAK = re.compile(
    r"(?<=[a-z]{2})(?=[A-Z])|(?<=[!-~])(?=[\u4e00-\u9fff])|(?<=[\u4e00-\u9fff])(?=[!-~])"
)
_COMPOUND = re.compile(r"\b(data|batch|group|expert) (?=type|count|num\b)")
_SHORT_TITLES = {
    "ta": "trans a",
    "tb": "trans b",
    # These are likely to count groups, but not so surely that they may be read as that.
    **dict.fromkeys("eg", "groups perhaps"),
    **dict.fromkeys(("rate", "call rate", "rate hz", "call rate hz", "rate 1 qps"), "qps"),
}
_YES_NO = {"t": "1", "是": "1", "有": "1", "f": "0", "否": "0", "无": "0"}
_PLAIN = {"a": "mk", "b": "kn"}
_TRANSPOSED = {"a": "km", "b": "nk"}
_DTYPE_FIELDS = {"a": "dtype", "b": "b_dtype", "out": "out_dtype"}
_LOOKS = {
    "dtype": re.compile(
        "|".join(map(re.escape, ALIASES)) + r"|w\d+a\d+\w*|a\d+w\d+|(mx)?(b?fp?|u?int)(4|8|16|32|64)"
    ),
    "layout": re.compile(
        r"[nt]{2}|(fractal_?)?n[zd]|(row|col|column)([ _-]?major)?|(mk|km|nk|kn)(\W(nk|kn|nz))?"
    ),
    "operand": re.compile(r"\w+:(row|col|column|nz|zn)\w*"),
    "chip": re.compile(r"(ascend)?[ _-]?(9[15]0[a-z_]|310p)[\w-]*|ascend.?\d.*|atlas.*"),
    "trans": re.compile("[nt]"),
    "time": re.compile(r"\d[\d.,]* ?([nu\u03bcm]s|[纳微毫]秒)"),
}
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


@cache
def _vocabulary() -> tuple[dict[str, str], re.Pattern[str]]:
    """Return each word's concept, and a pattern that finds the longest word."""
    listed = tomllib.loads(Path(__file__).with_name("titles.toml").read_text(encoding="utf-8"))["words"]
    concept_of = {word: concept for concept, text in listed.items() for word in text.split()}
    return concept_of, re.compile("|".join(sorted(concept_of, key=len, reverse=True)))


def concepts(title: str) -> set[str]:
    """Return the concepts in a title. `unknown` stands for the words that are not in the vocabulary."""
    concept_of, word = _vocabulary()
    # After a time, `/s` gives the unit, and after anything else a rate.
    if all(concept_of[each] != "time" for each in word.findall(title.casefold())):
        title = _PER_SECOND.sub(" qps ", title)
    text = " ".join(words(_WORD_BREAK.sub(" ", title)))
    found = {"aside"} if "%" in title else set()
    for part in _COMPOUND.sub(r"\1", _SHORT_TITLES.get(text, text)).split():
        pieces = word.findall(part)
        is_whole = "".join(pieces) == part and sum(len(each) == 1 and each.isascii() for each in pieces) < 2
        # Chinese has no spaces, so its words count wherever they stand.
        found |= {concept_of[each] for each in pieces if is_whole or not each.isascii()}
        found |= set() if is_whole else {"unknown"}
    return found - {"filler"}


def _same(field: str, cell: str) -> Values:
    return {field: cell}


def _number(field: str, mark: str | None, cell: str) -> Values:
    return {field: with_point(cell, mark)}


def _flag(field: str, cell: str) -> Values:
    return {field: _YES_NO.get(cell.lower(), cell)}


def _transpose(operand: str, cell: str) -> Values:
    try:
        is_transposed = flag("", "").parse(_YES_NO.get(cell.lower(), cell))
    except InputError:
        return {f"{operand}_layout": cell}
    return {f"{operand}_layout": (_TRANSPOSED if is_transposed else _PLAIN)[operand]}


def _layout(operand: str, cell: str) -> Values:
    text = "".join(words(cell))
    if re.fullmatch(r"[nt]|(row|col|column)(major)?|[行列](优先|主序)", text):
        return _transpose(operand, str(text[0] in "tc列"))
    # ND says only that the operand is not NZ.
    return {} if text == "nd" else {f"{operand}_layout": "nz" if text in ("nz", "fractalnz", "zn") else cell}


def _layouts(cell: str) -> Values:
    """Read both operands' layouts, such as `NT` or `mk/nk`, or else B's alone."""
    if pair := re.fullmatch(r"([nt]|mk|km)\W?([nt]|nk|kn|nz)", cell.lower()):
        return _layout("a", pair[1]) | _layout("b", pair[2])
    return _layout("a" if cell.lower() in ("mk", "km") else "b", cell)


def _dtypes(cell: str) -> Values:
    """Read a dtype, or a scheme of quantisation such as W8A8."""
    scheme = {"w8a8": {"dtype": "int8"}, "w4a8": {"dtype": "int8", "b_dtype": "int4"}}
    return scheme.get(cell.lower().removesuffix("_dynamic"), {"dtype": cell})


def _operand(operand: str, cell: str) -> Values:
    """Read an operand as msTuner and CATLASS write it: `bf16:row`."""
    dtype, _, layout = cell.partition(":")
    return {_DTYPE_FIELDS[operand]: dtype} | (_layout(operand, layout) if operand != "out" else {})


_RESPELT: dict[str, Meaning] = {
    "a_layout": partial(_layout, "a"),
    "b_layout": partial(_layout, "b"),
    "dtype": _dtypes,
    "bias": partial(_flag, "bias"),
}
"""Our own columns whose cells people spell in other ways."""


def _time(field: str, unit: str, mark: str | None, cell: str) -> Values:
    if not (match := _TIME.fullmatch(cell)):
        return {field: cell}
    number = with_point(match[1], mark)
    if not (unit := min(concepts(match[2])) if match[2] else unit):
        return {field: f"{cell}, with no unit"}
    try:
        return {field: number if unit == "us" else f"{float(number) * _MICROSECONDS[unit]:.12g}"}
    except ValueError:
        return {field: cell}


def _looks(cells: Collection[str]) -> str:
    """Return the kind of value that most of the cells hold, if it is one that changes a problem."""
    texts = [cell.lower() for cell in cells]
    fitting = (
        kind for kind, form in _LOOKS.items() if 2 * sum(map(bool, map(form.fullmatch, texts))) > len(texts)
    )
    return next(fitting, "")


def _load_meaning(found: set[str], cells: Collection[str]) -> Meaning | None:
    """Return the meaning of a column that gives calls, a rate or a time; None if it is no such column."""
    units, mark = found & _MICROSECONDS.keys(), decimal_mark(cell.rstrip("nums\u03bc ") for cell in cells)
    if "rate" in found and found <= {"rate", "calls", "count"}:
        return partial(_number, "calls_per_second", mark)
    if found & {"calls", "count"} and found <= {"calls", "count", "total"}:
        return partial(_same, "calls")
    # `a` is the "in" of "time in us".
    is_time = _names_time(found) and found - units <= {"time", "total", "a", "calls", "device"}
    if is_time and (len(units) == 1 or _looks(cells) == "time"):
        return partial(_time, "total_us" if "total" in found else "task_us", min(units, default=""), mark)
    return None


def _names_time(found: set[str]) -> bool:
    return not found.isdisjoint(("time", "ns", "us", "ms"))


def _field_meaning(found: set[str], cells: Collection[str]) -> tuple[str, Meaning] | None:
    """Return a field that the operator needs for this column to have a meaning, and that meaning."""
    looks, sides = _looks(cells), found & {"a", "b", "out"}
    kinds = found - sides - _WEAK
    if not kinds and looks and (sides or found & _WEAK):
        kinds = {looks}
    elif found == {"device"} and all(re.fullmatch("(?i)a[23]", cell) for cell in cells):
        kinds = {"chip"}
    side = min(sides, default="")
    match (*sorted(kinds), side) if len(sides) < 2 else ():
        case ("chip" | "batch" | "groups" as field, ""):
            return field, partial(_same, field)
        case ("bias", ""):
            return "bias", partial(_flag, "bias")
        case ("dtype", "" | "a"):
            return "dtype", _dtypes
        case ("dtype", _):
            return _DTYPE_FIELDS[side], partial(_same, _DTYPE_FIELDS[side])
        case ("operand", "a" | "b" | "out"):
            return "b_layout", partial(_operand, side)
        case ("trans", "a" | "b"):
            return "b_layout", partial(_transpose, side)
        case ("layout", "a" | "b"):
            return "b_layout", partial(_layout, side)
        case ("layout", "out") if all(re.match("(?i)nd|row", cell) for cell in cells):
            return "b_layout", lambda cell: {}
        case ("layout" | "trans", "") if looks == "layout" and not re.search("(?i)row|col", " ".join(cells)):
            return "b_layout", _layouts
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
            return partial(_number, name, decimal_mark(cells))
        if "".join(words(name)) in self._own:
            respelt = None if self._operator.declaration else _RESPELT.get(name)
            return respelt or partial(_same, name)
        title = self._titles.get(name, name)
        is_batch = words(title) == ["b"] and all(each[0].isdigit() for each in cells)
        found = {"batch"} if is_batch else concepts(title)
        if meaning := _load_meaning(found, cells):
            return meaning
        if (known := _field_meaning(found, cells)) and known[0] in self._fields:
            return known[1]
        if cells and "aside" not in found:
            self._refuse_lookalike(title, found, cells)
        return partial(_same, name)

    def _refuse_lookalike(self, title: str, found: set[str], cells: list[str]) -> None:
        kinds = (found | {_looks(cells)} | ({"time"} if _names_time(found) else set())) & _ADVICE.keys()
        if self._has_time or not all(map(_TIME.fullmatch, cells)):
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

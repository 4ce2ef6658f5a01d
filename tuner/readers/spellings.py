"""The ways in which people spell a flag, a layout, a dtype or a time in a cell."""

import re
from collections.abc import Callable, Collection
from functools import partial

from tilewright.analytical.dtypes import ALIASES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import flag
from tilewright.tuner.readers.columns import words
from tilewright.tuner.readers.loads import with_point
from tilewright.tuner.readers.titles import concepts

Values = dict[str, str]
Meaning = Callable[[str], Values]
"""A function from a cell to the fields that it gives. What it cannot read is left for them to refuse."""

MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
TIME = re.compile(r"(\d[\d., ']*?(?:e[-+]?\d+)?) ?([nu\u03bcm]?s|[纳微毫]?秒)?", re.IGNORECASE)
_YES_NO = {"t": "1", "是": "1", "有": "1", "f": "0", "否": "0", "无": "0"}
_PLAIN = {"a": "mk", "b": "kn"}
_TRANSPOSED = {"a": "km", "b": "nk"}
DTYPE_FIELDS = {"a": "dtype", "b": "b_dtype", "out": "out_dtype"}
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


def read_as(field: str, cell: str) -> Values:
    return {field: cell}


def read_number(field: str, mark: str | None, cell: str) -> Values:
    return {field: with_point(cell, mark)}


def read_flag(field: str, cell: str) -> Values:
    return {field: _YES_NO.get(cell.lower(), cell)}


def read_transpose(operand: str, cell: str) -> Values:
    try:
        is_transposed = flag("", "").parse(_YES_NO.get(cell.lower(), cell))
    except InputError:
        return {f"{operand}_layout": cell}
    return {f"{operand}_layout": (_TRANSPOSED if is_transposed else _PLAIN)[operand]}


def read_layout(operand: str, cell: str) -> Values:
    text = "".join(words(cell))
    if re.fullmatch(r"[nt]|(row|col|column)(major)?|[行列](优先|主序)", text):
        return read_transpose(operand, str(text[0] in "tc列"))
    # ND says only that the operand is not NZ.
    return {} if text == "nd" else {f"{operand}_layout": "nz" if text in ("nz", "fractalnz", "zn") else cell}


def read_layouts(cell: str) -> Values:
    """Read both operands' layouts, such as `NT` or `mk/nk`, or else B's alone."""
    if pair := re.fullmatch(r"([nt]|mk|km)\W?([nt]|nk|kn|nz)", cell.lower()):
        return read_layout("a", pair[1]) | read_layout("b", pair[2])
    return read_layout("a" if cell.lower() in ("mk", "km") else "b", cell)


def read_dtypes(cell: str) -> Values:
    """Read a dtype, or a scheme of quantisation such as W8A8."""
    scheme = {"w8a8": {"dtype": "int8"}, "w4a8": {"dtype": "int8", "b_dtype": "int4"}}
    return scheme.get(cell.lower().removesuffix("_dynamic"), {"dtype": cell})


def read_operand(operand: str, cell: str) -> Values:
    """Read an operand as msTuner and CATLASS write it: `bf16:row`."""
    dtype, _, layout = cell.partition(":")
    return {DTYPE_FIELDS[operand]: dtype} | (read_layout(operand, layout) if operand != "out" else {})


RESPELT: dict[str, Meaning] = {
    "a_layout": partial(read_layout, "a"),
    "b_layout": partial(read_layout, "b"),
    "dtype": read_dtypes,
    "bias": partial(read_flag, "bias"),
}
"""Our own columns whose cells people spell in other ways."""


def read_time(field: str, unit: str, mark: str | None, cell: str) -> Values:
    if not (match := TIME.fullmatch(cell)):
        return {field: cell}
    number = with_point(match[1], mark)
    if not (unit := min(concepts(match[2])) if match[2] else unit):
        return {field: f"{cell}, with no unit"}
    try:
        return {field: number if unit == "us" else f"{float(number) * MICROSECONDS[unit]:.12g}"}
    except ValueError:
        return {field: cell}


def kind_of_values(cells: Collection[str]) -> str:
    """Return the kind of value that most of the cells hold, if it is one that changes a problem."""
    texts = [cell.lower() for cell in cells]
    fitting = (
        kind for kind, form in _LOOKS.items() if 2 * sum(map(bool, map(form.fullmatch, texts))) > len(texts)
    )
    return next(fitting, "")

"""Rows of shapes, tilings and times, from a file as people save or type it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from functools import cache, partial
from itertools import chain, islice, pairwise, starmap, zip_longest
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.analytical.operator import Operator
from tilewright.analytical.operators import OPERATORS
from tilewright.tuner.readers.cells import (
    HEADER_WINDOW,
    Line,
    Table,
    decoded,
    is_comment,
    text_lines,
    text_table,
)
from tilewright.tuner.readers.columns import Columns
from tilewright.tuner.readers.documents import MAX_JSON_CHARS, is_json, json_rows
from tilewright.tuner.readers.meanings import Meanings
from tilewright.tuner.readers.profile import RAN_AS, Remarks, is_profile, profile_rows
from tilewright.tuner.readers.titles import concepts
from tilewright.tuner.readers.tunableop import is_tunableop, tunableop_rows
from tilewright.tuner.readers.workbook import is_workbook, workbook_table

_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
TOTAL = re.compile(r"((grand |sub)?totals?|\u5408\u8ba1|\u603b\u8ba1):?", re.IGNORECASE)
_SIZE = re.compile(r"[-+]?\d[\d.,^e]*[a-zA-Z]{0,2}")
"""A size, or a try at one such as `8k`, which should fail as a row rather than pass for a title."""
_PRODUCT = re.compile(r"\d[a-zA-Z]?\s?[xX\u00d7*]\s?[-+?]?[\dxX]")
_SYMBOLIC = re.compile(r"\S+x\d+x\S+|\d+x\S+x\S+|\S+x\S+x\d+")
_TIMES = re.compile(r"\s*[xX\u00d7*]\s*")


class Row(NamedTuple):
    line: int
    """Counted from 1. In JSON, the item's place in its list."""
    values: dict[str, str]
    """By column name, as text that is not yet validated. Blank cells are left out."""


def read_rows(
    source: Path | BinaryIO,
    name: str,
    remarks: Remarks | None = None,
    operators: Collection[Operator] = OPERATORS.values(),
    operator_of: Callable[[Mapping[str, str]], Operator] | None = None,
) -> Iterator[Row]:
    """Stream the rows of delimited text, a plain list, xlsx or JSON. `name` is for messages.

    Sizes that come without column names are given as a `shape`, such as `128x7168x2048`.
    A profile gives one row for each distinct kernel, and counts the rest in `remarks`.
    `operator_of` returns a row's operator, which decides what its columns mean.
    Raises `InputError`, perhaps after some rows, if the file is unreadable, ambiguous or empty.
    """
    row, columns, remarks = None, Columns(operators), remarks or Remarks()
    operator_of = operator_of or Catalogue(operators=operators).operator_of
    try:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
            for row in _understood(_rows(stream, name, remarks, columns), name, columns, operator_of):
                remarks.titles = columns.titles
                yield row
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    if row is None:
        raise InputError(f"{name} holds no shapes; {columns.expected}")


def _understood(
    rows: Iterator[Row], name: str, columns: Columns, operator_of: Callable[[Mapping[str, str]], Operator]
) -> Iterator[Row]:
    """Yield the rows under our names and spellings. The first rows show what each column holds."""
    head = list(islice(rows, HEADER_WINDOW))
    samples: dict[str, list[str]] = {}
    for key, cell in chain.from_iterable(row.values.items() for row in head):
        samples.setdefault(key, []).append(cell)
    meanings = cache(lambda operator: Meanings(operator, samples, columns.titles))
    for row in chain(head, rows):
        operator = None
        # A row that names an unknown operator fails alone, later.
        with suppress(InputError):
            operator = None if RAN_AS in row.values else operator_of(row.values)
        try:
            yield Row(row.line, meanings(operator).read(row.values)) if operator else row
        except InputError as error:
            raise InputError(f"{name}, line {row.line}: {error}") from None


def _rows(stream: BinaryIO, name: str, remarks: Remarks, columns: Columns) -> Iterator[Row]:
    header_score = partial(_header_score, columns)
    if is_workbook(stream):
        yield from _table_rows(workbook_table(stream, name, header_score), name, remarks, columns, grid=True)
        return
    with decoded(stream) as text:
        start = text.read(4096)
        if is_json(start):
            for number, values in enumerate(json_rows(start + text.read(MAX_JSON_CHARS), name, columns), 1):
                yield Row(number, {key: value for key, value in values.items() if value})
        elif is_tunableop(start):
            yield from starmap(Row, tunableop_rows(text_lines(text, name, start)))
        else:
            table = text_table(text_lines(text, name, start), name, header_score)
            yield from _table_rows(table, name, remarks, columns, grid=False)


def _header_score(columns: Columns, cells: list[str]) -> int:
    names = columns.known.intersection(map(columns.name, cells))
    return len(cells) * is_profile(cells) if columns.missing(names) else len(names)


def _table_rows(table: Table, name: str, remarks: Remarks, columns: Columns, grid: bool) -> Iterator[Row]:
    if table.header is None:
        yield from _listed_rows(table.lines, name, remarks, columns)
        return
    if columns.missing([columns.name(cell) for cell in table.header.cells]):
        yield from starmap(Row, profile_rows(table.header, table.lines, name, remarks))
        return
    for line in table.above:
        if _is_shape(_sizes(line)):
            raise InputError(
                f"{name}, line {line.number}: a shape above the header on line {table.header.number}; "
                "move it below"
            )
    upper = table.above[-1].cells if table.above else []
    names = columns.names(_stacked(upper, table.header.cells), f"{name}, line {table.header.number}")
    head = list(islice(table.lines, HEADER_WINDOW))
    numeric = columns.numeric.union(
        key for line in head for key, cell in zip(names, line.cells, strict=False) if _NUMBER.fullmatch(cell)
    )
    for line in chain(head, table.lines):
        if not any(map(str.isdigit, line.cells)) and _header_score(columns, line.cells):
            # The header's second row, or tables that were joined end to end.
            titles = _stacked(table.header.cells, line.cells) if line is head[0] else line.cells
            names = columns.names(titles, f"{name}, line {line.number}")
            continue
        if (
            len(line.cells) != len(names)
            and not grid
            and _may_be_shifted(line.cells, names, numeric, columns.sizes)
        ):
            raise InputError(
                f"{name}, line {line.number}: {len(line.cells)} cells under a header of {len(names)}; "
                "give every column a cell, and quote values that hold the separator, such as 8,192"
            )
        values = {key: cell for key, cell in zip(names, line.cells, strict=False) if cell}
        if values and not TOTAL.fullmatch(next(filter(None, line.cells))):
            yield Row(line.number, values)
        elif values:
            table.passed.append(line.number)
    remarks.passed_lines += table.passed


def _stacked(upper: list[str], lower: list[str]) -> list[str]:
    """Return the titles of a header of two rows, such as `dtype` over `A`. A mere heading adds nothing."""
    if len(set(upper) - {""}) < 2:
        return lower

    def title(top: str, own: str) -> str:
        parts = concepts(top), concepts(own)
        belong = top != own and all(each and "unknown" not in each for each in parts)
        return f"{top} {own}" if belong else own or top

    return list(starmap(title, zip_longest(upper, lower, fillvalue="")))


def _may_be_shifted(cells: list[str], names: list[str], numeric: set[str], sizes: set[str]) -> bool:
    """Return whether a row of the wrong length could pass for a valid one with its values shifted."""
    if len(cells) < len(names):
        absent = names[len(cells) :]
        return sizes.isdisjoint(absent) and not numeric.isdisjoint(absent)
    if any(cells[len(names) :]):
        return True
    # Empty cells at the end are harmless, unless an unquoted 8,192 pushed a blank last column there.
    last = cells[len(names) - 1]
    could_be_blank = names[-1] not in sizes and _NUMBER.fullmatch(last) is not None
    return could_be_blank and any(re.fullmatch(r"\d{1,3},\d{3}", f"{a},{b}") for a, b in pairwise(cells))


def _listed_rows(lines: Iterable[Line], name: str, remarks: Remarks, columns: Columns) -> Iterator[Row]:
    """Yield the rows of a list with no header.

    Every line from the first shape on is one, so no typo is lost.
    """
    titles: list[Line] = []
    started = False
    for line in lines:
        sizes = _sizes(line)
        if not started and (_is_shape(sizes) or _SYMBOLIC.fullmatch(line.cells[0])):
            _refuse_unknown_header(titles, name, columns, 0 if _PRODUCT.search(line.cells[0]) else len(sizes))
            remarks.passed_lines += [each.number for each in titles if _sizes(each)]
            started = True
        if started and sizes:
            yield Row(line.number, {"shape": "x".join(sizes)})
        elif not started and len(titles) < 100:
            titles.append(line)
    if not started:
        _refuse_unknown_header(titles, name, columns, 0)


def _refuse_unknown_header(titles: list[Line], name: str, columns: Columns, width: int) -> None:
    """Raise `InputError` if a line above the sizes suggests another order than their positions.

    `width` is the number of cells in the first row, or 0 if that is no row of cells.
    """
    for line in titles:
        text = "\t".join(line.cells).strip()
        names = [columns.name(word) for word in re.split(r"[\W_]+|(?<=\b\w)[xX](?=\w)|[xX](?=\w\b)", text)]
        sizes = tuple(each for each in names if each in columns.sizes)
        cells = _sizes(line)
        is_header = line is titles[-1] and 0 < width == len(cells)
        if sizes not in columns.shapes and (len(sizes) > 1 or is_header):
            missing = columns.missing(sizes)
            cause = f"has no column {', '.join(missing)}" if missing else "does not match the rows below it"
            raise InputError(
                f"{name}, line {line.number}: the header {quote(text)} {cause}; {columns.expected}"
            )


def _sizes(line: Line) -> list[str]:
    """Return the parts of `1x2x3`, `1 2 3` or `(1, 2, 3)`, less any comment."""
    text = "\t".join(line.cells)
    if is_comment(text):
        return []
    text = re.split(r"\s#", text)[0].replace('"', "").strip().lstrip("([").rstrip(")],; \t")
    if _PRODUCT.search(text):
        return _TIMES.split(text)
    for separator in (r"\t+", ";", r"\|", r",\s+", r"(?<=\d) +(?=[-+]?\d)"):
        if len(parts := re.split(separator, text)) > 2:
            return [part.strip() for part in parts]
    return [part.strip() for part in re.split(r"[,;|\t]" if re.search(r"[,;|\t]", text) else r"\s+", text)]


def _is_shape(sizes: list[str]) -> bool:
    """Return whether these parts of a line are sizes, or a try at them, rather than the words of a title."""
    numbers = sum(_NUMBER.fullmatch(each) is not None for each in sizes)
    return numbers >= max(2, len(sizes) / 2) or (len(sizes) > 1 and all(map(_SIZE.fullmatch, sizes)))

"""The cells of an xlsx workbook."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, BinaryIO
from xml.parsers import expat

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.tuner.readers.cells import Line, Score, Table, grid_table, plain

MAX_UNPACKED_BYTES = 256 << 20
_MAX_ROWS = 1 << 20  # Excel's own limit
_MAX_COLUMNS = 1024
_MAX_HELD_ELEMENTS = 200_000
"""openpyxl holds a row, a shared string or any other part in memory whole."""
_LOADED_PART = re.compile(r"(?!.*(calcChain|pivot|drawing|comments|externalLink)).*\.(xml|rels)")


def is_workbook(stream: BinaryIO) -> bool:
    if not stream.seekable():
        return False
    start = stream.tell()
    magic = stream.read(4)
    stream.seek(start)
    return magic == b"PK\x03\x04"


class _Survey:
    """What openpyxl does not tell of a part that it streams: merged ranges, and formulas with no result."""

    def __init__(self, part: IO[bytes], name: str) -> None:
        self.merged: list[str] = []
        self.uncomputed: set[str] = set()
        self._name, self._cell, self._held, self._rows = name, "", 0, 0
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.ParseFile(part)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._held += 1
        if tag == "c":
            # The result of a formula of type `str` may be the empty text.
            self._cell = "" if attributes.get("t") == "str" else attributes.get("r", "")
            self._parser.CharacterDataHandler = None
        elif tag == "f" and self._cell:
            self.uncomputed.add(self._cell)
        elif tag == "v" and self._cell in self.uncomputed:
            self._parser.CharacterDataHandler = lambda _: self.uncomputed.discard(self._cell)
        elif tag in ("row", "si"):
            self._cell, self._held, self._rows = "", 0, self._rows + 1
        elif tag == "mergeCell":
            self.merged.append(attributes["ref"])
        if self._held + len(self.uncomputed) > _MAX_HELD_ELEMENTS or self._rows > _MAX_ROWS:
            raise InputError(f"{self._name} has too many cells or styles to be read; save its table as CSV")


def workbook_table(stream: BinaryIO, name: str, score: Score) -> Table:
    """Return the one visible sheet that has a header, else the first."""
    import openpyxl

    with _reading(name), warnings.catch_warnings(action="ignore"):
        archive = zipfile.ZipFile(stream)
        # zipfile never unpacks more than a member declares, so this sum is a true bound.
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB; save its table as CSV")
        parts = filter(_LOADED_PART.fullmatch, archive.namelist())
        surveys = {part: _Survey(archive.open(part), name) for part in parts}
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        tables = {
            sheet.title: grid_table(_lines(sheet, surveys[sheet._worksheet_path], name), score)
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
    headed = [title for title, table in tables.items() if table.header]
    if len(headed) > 1:
        first, second = map(quote, headed[:2])
        raise InputError(f"{name}: sheets {first} and {second} both hold a table; hide or remove all but one")
    return tables[headed[0]] if headed else next(iter(tables.values()), Table([], None, iter(()), []))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip, XML and number parsers raise
        raise InputError(
            f"{name} is damaged, or a zip archive but no xlsx workbook; save it as CSV"
        ) from error


def _lines(sheet: Any, survey: _Survey, name: str) -> Iterator[Line]:
    """Yield the sheet's rows, with a merged range's value in each of its cells."""
    from openpyxl.utils import get_column_letter, range_boundaries

    with _reading(name):
        starting = defaultdict(list)
        for left, top, right, bottom in map(range_boundaries, survey.merged):
            starting[top].append((range(left - 1, min(right, _MAX_COLUMNS)), bottom))
        carried: dict[int, tuple[str, int]] = {}
        # Some writers declare a wrong size, which would hide rows.
        sheet.reset_dimensions()
        for number, row in enumerate(islice(sheet.iter_rows(values_only=True), _MAX_ROWS), 1):
            cells = {at: _text(value) for at, value in enumerate(row[:_MAX_COLUMNS]) if value is not None}
            for at in range(min(len(row), _MAX_COLUMNS)) if survey.uncomputed else ():
                if (cell := f"{get_column_letter(at + 1)}{number}") in survey.uncomputed:
                    # No field accepts this text, so the row fails only if it needs the cell.
                    cells[at] = f"cell {cell}, a formula that was saved with no result"
            for columns, bottom in starting.pop(number, ()):
                carried |= dict.fromkeys(columns, (cells.get(columns.start, ""), bottom))
            if any(cells.values()):
                cells |= {at: text for at, (text, bottom) in carried.items() if number <= bottom}
                yield Line(number, [cells.get(at, "") for at in range(max(cells) + 1)])


def _text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else plain(str(value))

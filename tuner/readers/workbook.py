"""The cells of an xlsx workbook."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.tuner.readers.cells import Line, Score, Table, grid_table

MAX_UNPACKED_BYTES = 256 << 20
_MAX_ROWS = 1 << 20  # Excel's own limit
_MAX_COLUMNS = 1024


def is_workbook(stream: BinaryIO) -> bool:
    if not stream.seekable():
        return False
    start = stream.tell()
    magic = stream.read(4)
    stream.seek(start)
    return magic == b"PK\x03\x04"


def workbook_table(stream: BinaryIO, name: str, score: Score) -> Table:
    """Return the one visible sheet that has a header, else the first."""
    import openpyxl

    with _reading(name), warnings.catch_warnings(action="ignore"):
        # zipfile never unpacks more than a member declares, so this sum is a true bound.
        if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB; save its table as CSV")
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        tables = {sheet.title: grid_table(_lines(sheet, name), score) for sheet in sheets}
    headed = [title for title, table in tables.items() if table.header]
    if len(headed) > 1:
        first, second = map(quote, headed[:2])
        raise InputError(f"{name}: sheets {first} and {second} both hold a table; hide or remove all but one")
    return tables[headed[0]] if headed else next(iter(tables.values()), Table([], None, iter(())))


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


def _lines(sheet: Any, name: str) -> Iterator[Line]:
    with _reading(name):
        # Some writers declare a wrong size, which would hide rows.
        sheet.reset_dimensions()
        for number, row in enumerate(islice(sheet.iter_rows(values_only=True), _MAX_ROWS), 1):
            yield Line(number, [_text(value) for value in row[:_MAX_COLUMNS]])


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()

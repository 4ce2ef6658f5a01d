"""The cells of delimited text and of workbooks. What the columns mean is the caller's business."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, product
from typing import BinaryIO, NamedTuple

from tilewright.analytical.errors import InputError

HEADER_WINDOW = 100
"""A header is looked for in this many lines that are not blank."""
MAX_LINE_CHARS = 1 << 20

_SAMPLE_BYTES = 1 << 16
_CODECS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "gb18030": "gb18030", "cp1252": "cp1252"}
_SPACES = " "
_SEPARATORS = ("\t", ",", ";", "|", _SPACES)
# Separators alone, as a spreadsheet saves an empty row; the rule under a header; a Markdown fence.
_BLANK = re.compile(r"[\s,;|\"=+:\x1a-]*|```\w*\s*")
# A spreadsheet's `#N/A` and `#REF!` are values.
_COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?])|//)+")
_WORD = re.compile(r'"([^"]*)"|([^ \t\r\n]+)')

Score = Callable[[list[str]], int]
"""How much some cells look like the header that the caller wants; 0 if not at all."""


class Line(NamedTuple):
    number: int
    cells: list[str]


class Table(NamedTuple):
    above: list[Line]
    """Titles and whatever else comes before the header."""
    header: Line | None
    lines: Iterator[Line]
    """Neither blank lines nor comments. Text with no header is not split, and keeps its comments."""
    passed: list[int]
    """The comments among the lines read so far that might have been rows, such as `#1,128,512,512`."""


def is_comment(text: str) -> bool:
    return _COMMENT.match(text) is not None


def plain(cell: str) -> str:
    """Return a cell without the space around it, and with full-width digits, letters and marks as ASCII."""
    return unicodedata.normalize("NFKC", cell).strip()


@contextmanager
def decoded(stream: BinaryIO) -> Iterator[io.TextIOWrapper]:
    """Open the stream as text in the encoding that its start shows, and leave it open."""
    from charset_normalizer import from_bytes

    start = b""
    if stream.seekable():
        start = stream.read(_SAMPLE_BYTES)
        stream.seek(-len(start), io.SEEK_CUR)
    whole_lines = start if len(start) < _SAMPLE_BYTES else start.rpartition(b"\n")[0]
    # A table has too few words for the library's own ranking, which takes a UTF-8 times sign for Chinese.
    matches = from_bytes(whole_lines, cp_isolation=list(_CODECS), threshold=10, preemptive_behaviour=False)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    codec = next((codec for name, codec in _CODECS.items() if name in fitting), "utf-8-sig")
    text = io.TextIOWrapper(stream, encoding=codec, errors="backslashreplace")
    try:
        yield text
    finally:
        if not text.closed:
            text.detach()


def text_lines(text: io.TextIOWrapper, name: str, start: str = "") -> Iterator[tuple[int, str]]:
    """Yield numbered lines. `start` is what the caller has already read of `text`."""
    lines = chain(
        io.StringIO(start + text.readline(MAX_LINE_CHARS)), iter(lambda: text.readline(MAX_LINE_CHARS), "")
    )
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(f"{name} is binary, not text; save it as CSV or xlsx")
        if len(line) >= MAX_LINE_CHARS:
            raise InputError(f"{name}, line {number}: over {MAX_LINE_CHARS} characters; write one row a line")
        yield number, line


def text_table(lines: Iterator[tuple[int, str]], name: str, score: Score) -> Table:
    """Find the line and the separator that give the best header, and split the rest likewise."""
    head: list[tuple[int, str]] = []
    filled: list[tuple[int, str]] = []
    for number, line in lines:
        if not _BLANK.fullmatch(line):
            filled.append((number, line))
        elif not head or not head[-1][1].strip():
            continue
        head.append((number, line))
        if len(filled) == HEADER_WINDOW:
            break
    found = max(_headers(filled, score), default=None, key=lambda each: each[0])
    if found is None:
        rest = ((number, line) for number, line in chain(filled, lines) if not _BLANK.fullmatch(line))
        return Table([], None, (Line(number, [plain(line)]) for number, line in rest), [])
    _, header, separator = found
    above = [
        Line(number, _split(line, separator, strict=False))
        for number, line in filled
        if number < header.number
    ]
    below = chain((each for each in head if each[0] > header.number), lines)
    passed: list[int] = []
    return Table(above, header, _records(below, separator, len(header.cells), name, passed), passed)


def grid_table(lines: Iterable[Line], score: Score) -> Table:
    """Find the best header among cells that need no splitting, and return the table under it."""
    filled = (line for line in lines if any(line.cells))
    head = list(islice(filled, HEADER_WINDOW))
    header = max(head, key=lambda line: score(line.cells), default=None)
    if header is None or not score(header.cells):
        return Table([], None, chain(head, filled), [])
    at = head.index(header)
    passed: list[int] = []

    def records() -> Iterator[Line]:
        for line in chain(head[at + 1 :], filled):
            if not is_comment(line.cells[0]):
                yield line
            elif any(line.cells[1:]):
                passed.append(line.number)

    return Table(head[:at], header, records(), passed)


def _headers(lines: list[tuple[int, str]], score: Score) -> Iterator[tuple[tuple[int, ...], Line, str]]:
    """Yield each reading of a line as a header, with its rank."""
    for at, (number, line) in enumerate(lines):
        following = next((text for _, text in lines[at + 1 :] if not is_comment(text)), "")
        over_data = any(map(str.isdigit, following))
        commented = _COMMENT.match(line)
        titles = line[commented.end() :] if commented else line
        for text, separator in product(
            dict.fromkeys((titles, unicodedata.normalize("NFKC", titles))), _SEPARATORS
        ):
            try:
                cells = _split(text, separator)
            except csv.Error:
                continue
            if not (points := score(cells)):
                continue
            fits = not following or any(
                len(_split(each, separator, strict=False)) == len(cells)
                for each in (following, plain(following))
            )
            # Prose can name columns too; only the line below tells it from a header.
            if fits or not (commented or separator == _SPACES):
                is_prose = separator == _SPACES and not over_data
                rank = (not is_prose, points, not commented, over_data, fits, len(cells) > 1)
                yield rank, Line(number, cells), separator


def _records(
    lines: Iterator[tuple[int, str]], separator: str, width: int, name: str, passed: list[int]
) -> Iterator[Line]:
    for number, line in lines:
        if _BLANK.fullmatch(line) or is_comment(line):
            if is_comment(line) and len(_split(line, separator, strict=False)) == width > 1:
                passed.append(number)
            continue
        try:
            cells = _split(line, separator, more=(text for _, text in lines))
            # A full-width comma is a separator only in a row that needs one; a remark may hold some too.
            yield Line(
                number, cells if len(cells) >= width or '"' in line else _split(plain(line), separator)
            )
        except csv.Error as error:
            raise InputError(
                f"{name}, line {number}: a quoted cell is not closed properly ({error})"
            ) from None


def _split(line: str, separator: str, more: Iterable[str] = (), strict: bool = True) -> list[str]:
    """Split a line into cells. `more` gives the further lines that a quoted cell may span."""
    if separator == _SPACES:
        return [plain(quoted or bare) for quoted, bare in _WORD.findall(line)]
    if '"' in line:
        source = chain([line.rstrip(" \n") + "\n"], more)
        cells = next(csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict))
    else:
        cells = line.split(separator)
    return list(map(str.strip if line.isascii() else plain, cells))

"""Printing for a terminal. Text is wrapped to the terminal's width, and never cut."""

import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import click

from tilewright.service.views.tables import Document, Table

T = TypeVar("T")


def width() -> int:
    return max(40, shutil.get_terminal_size((100, 24)).columns)


def printable(text: str) -> str:
    """Return the text with control characters escaped, so that it cannot move the cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(text: str = "", first: str = "", rest: str = "", *, bold: bool = False) -> None:
    """Print a paragraph, with `first` before its first line and `rest` before the others."""
    text = printable(text)
    lines = textwrap.wrap(text, width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
    paragraph = "\n".join(lines)
    click.echo(click.style(paragraph, bold=True) if bold else paragraph)


def tell(text: str) -> None:
    """Print one line on standard error, where it stays out of any JSON or code that is piped on."""
    click.echo(printable(text), err=True)


def say_entry(name: str, text: str) -> None:
    say(text, f"  {name:<10} ", " " * 13)


def aligned(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Return the rows as lines of equal length. `align` has `<` or `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(f"{cell:{side}{size}}" for cell, side, size in zip(row, align, widths, strict=True))
        for row in cells
    ]


def say_table(rows: Sequence[Sequence[str]], align: str, notes: Iterable[str] = ()) -> None:
    """Print a header and rows. A row's note stands beside it if all the notes fit, and else under it."""
    header, *lines = aligned(rows, align)
    remarks = list(notes) or [""] * len(lines)
    beside = len(header) + 2 + max(map(len, remarks), default=0) <= width()
    click.secho(header.rstrip(), bold=True)
    for line, note in zip(lines, remarks, strict=True):
        click.echo((f"{line}  {printable(note)}" if beside else line).rstrip())
        if note and not beside:
            say(note, "    ", "    ")


def show_table(table: Table, empty: str = "") -> None:
    """Print a view's table, or the sentence `empty` if it has no rows."""
    if not table.rows:
        say(empty)
        return
    notes = (row.note for row in table.rows)
    say_table([table.header, *(row.cells for row in table.rows)], table.align, notes)
    if table.more:
        say(table.more)


def say_json_list(documents: Iterable[Document]) -> None:
    """Print a JSON list with one document on each line, which suits both jq and grep."""
    sys.stdout.write("[")
    for position, document in enumerate(documents):
        sys.stdout.write(f"{',' if position else ''}\n{json.dumps(document)}")
    sys.stdout.write("\n]\n")


def show(document: T, as_json: bool, as_text: Callable[[T], None], indent: int | None = 2) -> None:
    """Print a command's answer: as JSON if that was asked for, and else with `as_text`."""
    if not as_json:
        as_text(document)
    elif isinstance(document, list):
        say_json_list(document)
    else:
        click.echo(json.dumps(document, indent=indent))

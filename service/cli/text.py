"""Plain text for a terminal: wrapped to its width, and never cut."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

Document = Mapping[str, Any]


def width() -> int:
    return max(40, shutil.get_terminal_size((100, 24)).columns)


def printable(text: str) -> str:
    """A user's text cannot move the cursor or break the line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(text: str = "", first: str = "", rest: str = "", *, bold: bool = False) -> None:
    """Print a paragraph, with `first` before its first line and `rest` before the others."""
    text = printable(text)
    lines = textwrap.wrap(text, width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
    paragraph = "\n".join(lines)
    click.echo(click.style(paragraph, bold=True) if bold else paragraph)


def say_entry(name: str, text: str) -> None:
    say(text, f"  {name:<10} ", " " * 13)


def aligned(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Rows as lines of equal length. `align` has `<` or `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(f"{cell:{side}{size}}" for cell, side, size in zip(row, align, widths, strict=True))
        for row in cells
    ]


def say_table(rows: Sequence[Sequence[str]], align: str, notes: Iterable[str] = ()) -> None:
    """A header and rows. Each row's note follows it on the same line if all fit, else on the next."""
    header, *lines = aligned(rows, align)
    remarks = list(notes) or [""] * len(lines)
    beside = len(header) + 2 + max(map(len, remarks), default=0) <= width()
    click.secho(header.rstrip(), bold=True)
    for line, note in zip(lines, remarks, strict=True):
        click.echo((f"{line}  {printable(note)}" if beside else line).rstrip())
        if note and not beside:
            say(note, "    ", "    ")


def say_json_list(documents: Iterable[Document]) -> None:
    """One document a line, which suits both jq and grep."""
    sys.stdout.write("[")
    for position, document in enumerate(documents):
        sys.stdout.write(f"{',' if position else ''}\n{json.dumps(document)}")
    sys.stdout.write("\n]\n")


def microseconds(time_us: float) -> str:
    return f"{time_us:,.2f}" if time_us < 100 else f"{time_us:,.1f}"


def byte_size(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:,.3f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{count:.0f} B"

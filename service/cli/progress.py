"""Progress on standard error: a bar on a terminal, and a few plain lines in a log."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

import click

T = TypeVar("T")

_LOG_LINES = 10


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    if sys.stderr.isatty():
        with click.progressbar(items, label=label, show_pos=True, file=sys.stderr) as bar:
            yield from bar
        return
    total = len(items)
    for done, item in enumerate(items, 1):
        yield item
        filled = done * _LOG_LINES // total
        if total > 1 and filled > (done - 1) * _LOG_LINES // total:
            click.echo(f"{label}  [{'#' * filled:-<{_LOG_LINES}}]  {done}/{total}", err=True)

"""`tilewright dump`."""

import os
import sys
from pathlib import Path

import click

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.service.views.units import counts_text
from tilewright.service.workspace import Workspace


@click.command("dump")
@click.argument("file")
@click.pass_obj
def command(workspace: Workspace, file: str) -> None:
    """Write the whole store to FILE, or with - to standard output.

    It is safe while servers and workers run. `tilewright load` reads it into an empty store of either kind.
    """
    counts: dict[str, int] = {}
    lines = (f"{line}\n" for line in workspace.store.dump(counts))
    if file == "-":
        sys.stdout.writelines(lines)
        return
    path = Path(file)
    try:
        output = path.open("x", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot create {quote(file)}: {error.strerror}") from None
    try:
        with output:
            output.writelines(lines)
            output.flush()
            os.fsync(output.fileno())
    except BaseException:
        path.unlink()
        raise
    # A mistyped path opens a new store, whose dump must not pass for a backup.
    click.echo(f"Wrote {workspace.store.name} to {file}: {counts_text(counts)}", err=True)

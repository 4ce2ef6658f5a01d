"""`tilewright load`."""

from typing import BinaryIO

import click

from tilewright.service.views.units import counts_text
from tilewright.service.workspace import Workspace


@click.command("load")
@click.argument("file", type=click.File("rb"))
@click.pass_obj
def command(workspace: Workspace, file: BinaryIO) -> None:
    """Fill an empty store from a dump in FILE, or with - on standard input."""
    click.echo(f"Loaded into {workspace.store.name}: {counts_text(workspace.store.load(file))}")

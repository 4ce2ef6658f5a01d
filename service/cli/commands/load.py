"""`tilewright load`."""

from typing import BinaryIO

import click

from tilewright.service.workspace import Workspace


@click.command("load")
@click.argument("file", type=click.File("rb"))
@click.pass_obj
def command(workspace: Workspace, file: BinaryIO) -> None:
    """Fill an empty store from a dump in FILE, or with - on standard input."""
    from tilewright.storage.dump import counts_text, load

    database = workspace.store.database
    click.echo(f"Loaded into {database.name}: {counts_text(load(database, file))}")

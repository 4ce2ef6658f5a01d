"""`tilewright chips`."""

from pathlib import Path

import click

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import DEFAULT_CHIP
from tilewright.service.cli.options import json_option
from tilewright.service.cli.text import say, say_json_list, say_table
from tilewright.service.request import parse_pins
from tilewright.service.workspace import Workspace


@click.group("chips", invoke_without_command=True, subcommand_metavar="[add FILE]")
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the chips that --chip can name."""
    if context.invoked_subcommand is not None:
        return
    workspace: Workspace = context.obj
    if as_json:
        say_json_list(chip.to_json() for chip in workspace.catalogue)
        return
    rows = [["chip", "Cube", "vector", "MHz", "L2 MiB", "HBM GiB", "HBM TB/s"]]
    for chip in workspace.catalogue:
        figures = (chip.cube_cores, chip.vector_cores, chip.mhz, chip.l2_mib, chip.hbm_gib, chip.hbm_tb_per_s)
        rows.append([chip.name, *(f"{each:g}" for each in figures)])
    say_table(rows, "<>>>>>>")
    say()
    say(f"The default is {DEFAULT_CHIP}. `Ascend` may be left out. --json adds buffers, dtypes and sources.")


@command.command("add")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--name", help="What --chip will call it. Default: the name in the file, or of the file.")
@click.option("--set", "figures", multiple=True, metavar="KEY=X", help="Wins over the file, as in mhz=1500.")
@click.pass_obj
def add(workspace: Workspace, file: Path, name: str | None, figures: tuple[str, ...]) -> None:
    """Register a CANN platform .ini, or your own TOML file, as a chip."""
    from tilewright.tuner.readers.chip_file import read_chip

    chip = read_chip(file, workspace.catalogue, parse_pins(figures) | ({"name": name} if name else {}))
    known = list(workspace.catalogue)
    replaces = len(list(Catalogue([*known, chip]))) == len(known)
    workspace.store.add_chip(chip)
    say(
        f"{'Replaced' if replaces else 'Added'} {chip.name}: {chip.cube_cores} Cube and {chip.vector_cores} "
        f"vector cores at {chip.mhz} MHz, {chip.l2_mib:g} MiB of L2, {chip.hbm_gib:g} GiB of HBM at "
        f"{chip.hbm_tb_per_s:g} TB/s. Use it with --chip {chip.name}."
    )

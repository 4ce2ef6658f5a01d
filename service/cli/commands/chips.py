"""`tilewright chips`."""

import click

from analytical.chips import DEFAULT_CHIP
from service.cli.options import json_option
from service.cli.text import say, say_json_list, say_table
from service.workspace import Workspace


@click.group("chips", invoke_without_command=True, subcommand_metavar="")
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the chips that --chip can name."""
    if context.invoked_subcommand is not None:
        return
    workspace: Workspace = context.obj
    if as_json:
        say_json_list(chip.to_json() for chip in workspace.chips)
        return
    rows = [["chip", "Cube", "vector", "MHz", "L2 MiB", "HBM GiB", "HBM TB/s"]]
    for chip in workspace.chips:
        figures = (chip.cube_cores, chip.vector_cores, chip.mhz, chip.l2_mib, chip.hbm_gib, chip.hbm_tb_per_s)
        rows.append([chip.name, *(f"{each:g}" for each in figures)])
    say_table(rows, "<>>>>>>")
    say()
    say(f"The default is {DEFAULT_CHIP}. `Ascend` may be left out. --json adds buffers, dtypes and sources.")

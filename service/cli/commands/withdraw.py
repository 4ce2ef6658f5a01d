"""`tilewright withdraw`."""

import click

from tilewright.analytical.errors import InputError
from tilewright.service.cli.options import json_option, single_task, task_options
from tilewright.service.cli.report import show_history
from tilewright.service.cli.text import show
from tilewright.service.request import Options
from tilewright.service.workspace import Workspace


@click.command("withdraw")
@click.argument("shape", required=False)
@task_options
@click.option(
    "--result", "result_id", type=int, metavar="ID", help="An id from `history`, in place of SHAPE."
)
@click.option("--reason", default="", help="Why it must not be served. It stays in the history.")
@click.option("--undo", is_flag=True, help="Serve it again. With SHAPE, undo the latest withdrawal.")
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    shape: str | None,
    options: Options,
    result_id: int | None,
    reason: str,
    undo: bool,
    as_json: bool,
) -> int:
    """Stop serving a bad result, without deleting it.

    Withdraws the tiling that `best` gives for SHAPE, in every result of that problem. Lookups then get the
    next best.
    """
    from tilewright.service.history import find_result_id, restore, withdraw

    if result_id is None:
        result_id = find_result_id(workspace, single_task(shape, options), withdrawn=undo)
    elif shape or options.values:
        raise InputError("give a problem or --result, not both")
    after = restore(workspace, result_id) if undo else withdraw(workspace, result_id, reason)
    show(after, as_json, show_history)
    return 0

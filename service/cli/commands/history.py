"""`tilewright history`."""

import click

from tilewright.service.cli.options import json_option, single_task, task_options
from tilewright.service.cli.output import write_output
from tilewright.service.cli.report import show_history
from tilewright.service.cli.text import show, show_table, tell
from tilewright.service.request import Options
from tilewright.service.views.history import trials_table
from tilewright.service.workspace import Workspace


@click.command("history")
@click.argument("shape", required=False)
@task_options
@click.option("--trials", "of_trials", is_flag=True, help="List every run instead, failed ones included.")
@click.option(
    "--study", metavar="FILE", help="Write the runs for optuna-dashboard instead, as a journal file."
)
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    shape: str | None,
    options: Options,
    of_trials: bool,
    study: str | None,
    as_json: bool,
) -> int:
    """List a shape's results and withdrawals, newest first."""
    from tilewright.service.history import MAX_ID, history, optuna_study, trials

    task = single_task(shape, options)
    if study:
        write_output(optuna_study(workspace, task).encode(), study)
        tell(f"Wrote the runs of {task.shape}; `optuna-dashboard FILE` opens them.")
    elif of_trials:
        runs = trials(workspace, task, 0, MAX_ID)["trials"]
        show(runs, as_json, lambda runs: show_table(trials_table(runs), empty="No run is stored."))
    else:
        show(history(workspace, task), as_json, show_history)
    return 0

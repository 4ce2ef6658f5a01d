"""`tilewright history`."""

import json

import click

from tilewright.service.cli.history_report import show_history, show_trials
from tilewright.service.cli.options import json_option, single_task, task_options
from tilewright.service.cli.output import write_output
from tilewright.service.cli.text import say_json_list
from tilewright.service.request import Options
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
        click.echo(f"Wrote the runs of {task.shape}; `optuna-dashboard FILE` opens them.", err=True)
    elif of_trials:
        (say_json_list if as_json else show_trials)(trials(workspace, task, 0, MAX_ID)["trials"])
    elif as_json:
        click.echo(json.dumps(history(workspace, task), indent=2))
    else:
        show_history(history(workspace, task))
    return 0

"""`tilewright worker`."""

from pathlib import Path
from typing import Any

import click

from tilewright.service.cli.options import option_type
from tilewright.service.cli.runner_options import runner_options
from tilewright.service.cli.text import tell
from tilewright.service.runners import seconds
from tilewright.service.workspace import Workspace


@click.command("worker")
@runner_options
@click.option("--name", metavar="NAME", help="What a job's --recipe calls this runner. Default: its kind.")
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Several named runners, in TOML."
)
@click.option("--chip", metavar="NAME", help="This host's chip. Every runner but the simulator needs it.")
@click.option("--devices", metavar="LIST", help="Run a worker for each of these, such as 0-3,6.")
@click.option(
    "--lease",
    type=option_type(seconds),
    default="10",
    metavar="SECONDS",
    help="The silence after which other workers take over its work. Default: 10.",
)
@click.option(
    "--until-idle",
    is_flag=True,
    help="Exit when no job has work left for it; with 1 if its host has a fault.",
)
@click.option("--child", hidden=True, help="The id that a supervising parent gives it.")
@click.option("--child-device", type=int, hidden=True, help="The one of --devices that this child serves.")
@click.pass_obj
def command(workspace: Workspace, /, **options: Any) -> int:
    """Run the batch jobs in the store, until Ctrl-C.

    With no options it serves the simulator. A job only gives a runner's name: what that runs is set here.
    """
    from tilewright.service.launch.worker import WorkerOptions, run_worker

    return run_worker(workspace, WorkerOptions(**options), tell)

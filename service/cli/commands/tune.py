"""`tilewright tune`."""

from functools import partial

import click

from service.cli.options import exit_status, json_option, read_sources, sources_argument, task_options
from service.cli.progress import progress
from service.cli.report import show_results
from service.request import LABEL_FIELD, Options, attempt
from service.workspace import Workspace


@click.command("tune")
@sources_argument
@task_options
@click.option(
    "--runner",
    type=click.Choice(["simulator"]),
    default="simulator",
    expose_value=False,
    help="What times the candidates.",
)
@click.option("--trials", type=click.IntRange(min=1), metavar="N", help="The most runs per problem.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="The same seed gives the same result.",
)
@click.option("--label", default="", help="Names the kernel's version. Times compete only under one label.")
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    sources: tuple[str, ...],
    options: Options,
    trials: int | None,
    seed: int,
    label: str,
    as_json: bool,
) -> int:
    """Search for the fastest tiling, and store it.

    SHAPE is MxNxK, such as 8192x8192x8192. FILE is a table with a problem in each row; a column wins over an
    option. Each result is stored as soon as it is found.
    """
    label = str(LABEL_FIELD.parse(label))
    wanted = read_sources(sources, options)

    from service.tuning import tune
    from tuner.runners.simulator import SimulatorRunner
    from tuner.search import Budget

    run = partial(tune, workspace, runner=SimulatorRunner(), budget=Budget(trials), seed=seed, label=label)
    documents = [attempt(run, item) for item in progress(wanted, "Tuning")]
    show_results(documents, as_json)
    return exit_status(documents)

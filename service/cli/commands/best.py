"""`tilewright best`."""

import click

from tilewright.analytical.interpreting import FEW_ESTIMATES, interpreting
from tilewright.analytical.operator import Task
from tilewright.service.cli.options import (
    exit_status,
    filter_options,
    json_option,
    read_sources,
    sources_argument,
    task_options,
)
from tilewright.service.cli.report import show_results
from tilewright.service.lookup import lookup
from tilewright.service.request import Options, attempt
from tilewright.service.results import Result, with_library
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters


@click.command("best")
@sources_argument
@task_options
@filter_options
@json_option
@click.pass_obj
def command(
    workspace: Workspace, sources: tuple[str, ...], options: Options, filters: Filters, as_json: bool
) -> int:
    """Show the stored best tiling, or else an instant estimate.

    SHAPE is MxNxK, and FILE a table with a problem in each row. --set and --allow narrow the results that
    may answer. An untuned shape gets the model's pick or a tuned neighbour's tiling, whichever is predicted
    to be faster, and joins the list that `tilewright misses` shows.
    """
    items = list(read_sources(sources, options))

    def find(task: Task) -> Result:
        found = lookup(workspace, task, filters, counted=True)
        return found if as_json or len(items) > 1 else with_library(task, found)

    with interpreting(len(items) <= FEW_ESTIMATES):
        documents = [attempt(find, item) for item in items]
    show_results(documents, as_json)
    return exit_status(documents)

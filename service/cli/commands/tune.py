"""`tilewright tune`."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import click

from tilewright.analytical.evidence import Measurement
from tilewright.analytical.operator import Task
from tilewright.service.cli.options import (
    exit_status,
    json_option,
    option_type,
    read_sources,
    sources_argument,
    task_options,
)
from tilewright.service.cli.progress import progress
from tilewright.service.cli.report import show_results
from tilewright.service.cli.runner_options import runner_options
from tilewright.service.cli.text import printable
from tilewright.service.request import LABEL_FIELD, Options, Wanted, attempt
from tilewright.service.results import Failure, Result
from tilewright.service.runners import RunnerOptions, open_runner, seconds
from tilewright.service.views.units import microseconds
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import HostFault
from tilewright.tuner.sampling import SAMPLERS


@click.command("tune")
@sources_argument
@task_options
@runner_options
@click.option("--trials", type=click.IntRange(min=1), metavar="N", help="The most runs per problem.")
@click.option(
    "--time-limit",
    type=option_type(seconds),
    metavar="SECONDS",
    help="Seconds per problem. A run that has begun is finished.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="The same seed gives the same result.",
)
@click.option(
    "--sampler",
    type=click.Choice(SAMPLERS, case_sensitive=False),
    default="default",
    help="What chooses the candidates: our own search, Optuna's TPE, or chance.",
)
@click.option("--label", default="", help="Names the kernel's version. Times compete only under one label.")
@click.option(
    "--retry-failed",
    is_flag=True,
    help="First run the tilings that failed before. A checked pass clears one.",
)
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    sources: tuple[str, ...],
    options: Options,
    runner: RunnerOptions,
    trials: int | None,
    time_limit: float | None,
    seed: int,
    sampler: str,
    label: str,
    retry_failed: bool,
    as_json: bool,
) -> int:
    """Search for the fastest tiling, and store it.

    SHAPE is MxNxK, such as 8192x8192x8192. FILE is a table with a problem in each row; a column wins over an
    option. Each result is stored as soon as it is found.
    """
    label = str(LABEL_FIELD.parse(label))
    runner.check_placeholders(workspace.catalogue)
    wanted = read_sources(sources, options)

    from tilewright.service.study_store import StudyStore
    from tilewright.service.tuning import StoredStudy, finished_part
    from tilewright.tuner.search import drive
    from tilewright.tuner.study import Budget, Plan

    store, plan = StudyStore(workspace), Plan(Budget(trials, time_limit), sampler, seed, retry_failed)
    tasks = [each.task for each in wanted if isinstance(each, Wanted)]
    # A bar that counts problems would stand still for all the minutes of a lone device search.
    on_run = partial(_say_run, count(1)) if len(wanted) == 1 else lambda run: None
    documents: list[Result | Failure] = []
    try:
        with open_runner(runner) as opened:
            # Device runs are dear, and simulated ones are simply made again.
            resumable = [] if retry_failed or runner.kind == "simulator" else tasks
            if kept := finished_part(store, resumable, opened, trials, label):
                click.echo(f"Kept {len(kept)} of {len(wanted)}: already tuned in this setting.", err=True)
            tasks = [each for each in tasks if each not in kept]
            study = StoredStudy(store, tasks, plan, opened, label, on_run)

            def tuned(task: Task) -> Result:
                drive(study, opened, until=task)
                return study.document(task)

            for item in progress(wanted, "Tuning"):
                documents.append(attempt(lambda task: kept.get(task) or tuned(task), item))
    except HostFault as fault:
        left = wanted[len(documents) :]
        if as_json:
            documents += [_unfinished(item, fault) for item in left]
        show_results(documents, as_json)
        stop = f"Not tuned: {len(left)} of {len(wanted)}. The same command goes on from the stored runs"
        click.echo(f"error: {printable(str(fault))}. {stop}", err=True)
        return 1
    show_results(documents, as_json)
    return exit_status(documents)


def _say_run(numbers: Iterator[int], run: Measurement) -> None:
    ending = f"{microseconds(run.time_us)} us" if run.time_us else f"{run.outcome}: {run.reason}"
    ending += ", not checked" if run.time_us and not run.checked else ""
    click.echo(f"run {next(numbers)}: {printable(ending)}", err=True)


def _unfinished(item: Wanted | Failure, fault: HostFault) -> Failure:
    if not isinstance(item, Wanted):
        return item
    document: Failure = {"status": "error", "reason": f"host fault: {fault}", "problem": item.task.fields()}
    if item.line is not None:
        document["line"] = item.line
    return document

"""`tilewright tune`."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import click

from tilewright.analytical.evidence import Measurement
from tilewright.analytical.operator import Task
from tilewright.service.cli.options import (
    exit_status,
    field_options,
    json_option,
    read_workload,
    show_remarks,
    sources_argument,
    task_options,
)
from tilewright.service.cli.progress import progress
from tilewright.service.cli.report import show_results
from tilewright.service.cli.runner_options import runner_options
from tilewright.service.cli.text import tell
from tilewright.service.jobs.settings import TUNING_FIELDS, parse_submission
from tilewright.service.request import Options, Wanted, attempt
from tilewright.service.results import Failure, Result
from tilewright.service.runners import KINDS, RunnerOptions, open_runner
from tilewright.service.views.units import microseconds
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import HostFault
from tilewright.tuner.sampling import SAMPLERS


@click.command("tune")
@sources_argument
@task_options
@runner_options
@field_options(TUNING_FIELDS)
@click.option(
    "--sampler",
    type=click.Choice(SAMPLERS, case_sensitive=False),
    default="default",
    help="What chooses the candidates: our own search, Optuna's TPE, or chance.",
)
@click.option(
    "--retry-failed",
    is_flag=True,
    help="First run the tilings that failed before. A checked pass clears one.",
)
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    /,
    sources: tuple[str, ...],
    options: Options,
    runner: RunnerOptions,
    sampler: str,
    retry_failed: bool,
    as_json: bool,
    **given: object,
) -> int:
    """Search for the fastest tiling, and store it.

    SHAPE is MxNxK, such as 8192x8192x8192. FILE is a table with a problem in each row; a column wins over an
    option. Each result is stored as soon as it is found.
    """
    settings = parse_submission(given).settings
    trials, label = settings["trials"], settings["label"]
    runner.check_placeholders(workspace.catalogue)
    workload = read_workload(sources, options.with_default_kernel(KINDS[runner.kind].kernel))
    workload.require_chip()
    show_remarks(workload)
    wanted = workload.items

    from tilewright.service.study_store import StudyStore
    from tilewright.service.tuning import StoredStudy, finished_part
    from tilewright.tuner.search import drive
    from tilewright.tuner.study import Budget, Plan

    store = StudyStore(workspace)
    plan = Plan(Budget(trials, settings["time_limit"]), sampler, settings["seed"], retry_failed)
    tasks = [each.task for each in wanted if isinstance(each, Wanted)]
    # A bar that counts problems would stand still for all the minutes of a lone device search.
    on_run = partial(_say_run, count(1)) if len(wanted) == 1 else lambda run: None
    documents: list[Result | Failure] = []
    try:
        with open_runner(runner) as opened:
            # Device runs are dear, and simulated ones are simply made again.
            resumable = [] if retry_failed or runner.kind == "simulator" else tasks
            if kept := finished_part(store, resumable, opened, trials, label):
                tell(f"Kept {len(kept)} of {len(wanted)}: already tuned in this setting.")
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
        tell(f"error: {fault}. {stop}")
        return 1
    show_results(documents, as_json)
    return exit_status(documents)


def _say_run(numbers: Iterator[int], run: Measurement) -> None:
    ending = f"{microseconds(run.time_us)} us" if run.time_us else f"{run.outcome}: {run.reason}"
    ending += ", not checked" if run.time_us and not run.checked else ""
    tell(f"run {next(numbers)}: {ending}")


def _unfinished(item: Wanted | Failure, fault: HostFault) -> Failure:
    if not isinstance(item, Wanted):
        return item
    document: Failure = {"status": "error", "reason": f"host fault: {fault}", "problem": item.task.fields()}
    if item.line is not None:
        document["line"] = item.line
    return document

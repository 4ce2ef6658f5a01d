"""`tilewright tune`."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import click

from tilewright.analytical.evidence import Measurement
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
from tilewright.service.request import Options, Wanted
from tilewright.service.results import Failure, Result
from tilewright.service.runners import KINDS, RunnerOptions, open_runner
from tilewright.service.views.units import microseconds
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import HostFault


@click.command("tune")
@sources_argument
@task_options
@runner_options
@field_options(TUNING_FIELDS)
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
    retry_failed: bool,
    as_json: bool,
    **given: object,
) -> int:
    """Search for the fastest tiling, and store it.

    SHAPE is MxNxK, such as 8192x8192x8192. FILE is a table with a problem in each row; a column wins over an
    option. Each run is stored at once, so the same command resumes after an interruption.
    """
    settings = parse_submission(given).settings
    runner.check_placeholders(workspace.catalogue)
    workload = read_workload(sources, options.with_default_kernel(KINDS[runner.kind].kernel))
    workload.require_chip()
    show_remarks(workload)
    wanted = workload.items

    from tilewright.service.study_store import StudyStore
    from tilewright.service.tuning import tune_batch
    from tilewright.tuner.study import Budget, Plan

    budget = Budget(settings["trials"], settings["time_limit"])
    plan = Plan(budget, settings.get("sampler", "default"), settings["seed"], retry_failed)
    # A bar that counts problems would stand still for all the minutes of a lone device search.
    on_run = partial(_say_run, count(1)) if len(wanted) == 1 else lambda run: None

    def say_kept(kept: int) -> None:
        tell(f"Kept {kept} of {len(wanted)}: already tuned in this setting.")

    documents: list[Result | Failure] = []
    try:
        with open_runner(runner) as opened:
            tuned = tune_batch(
                StudyStore(workspace), wanted, opened, plan, settings["label"], on_run, say_kept
            )
            for _ in progress(wanted, "Tuning"):
                documents.append(next(tuned))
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

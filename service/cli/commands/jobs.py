"""`tilewright jobs`. The use cases are imported in each command, because they load SQLAlchemy."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import click

from tilewright.service.cli.job_report import progress_text, show_job, show_jobs, show_workers
from tilewright.service.cli.options import (
    json_option,
    read_workload,
    show_remarks,
    sources_argument,
    task_options,
)
from tilewright.service.cli.report import show_results
from tilewright.service.cli.text import Document, printable, say, say_json_list
from tilewright.service.jobs.documents import OPEN_STATES, STATES, Job
from tilewright.service.jobs.settings import SUBMISSION_FIELDS, parse_submission
from tilewright.service.request import Options
from tilewright.service.workspace import Workspace

_POLL_S = 0.2
_LOG_LINES = 10

_id_argument = click.argument("job_id", metavar="ID")


@click.group("jobs", invoke_without_command=True, subcommand_metavar="[COMMAND]")
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> Any:
    """Submit and follow batch jobs. `tilewright serve` or `tilewright worker` runs them."""
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)
    elif as_json:
        raise click.UsageError(f"--json goes after `{context.invoked_subcommand}`")


def _submission_options(callback: Callable[..., int]) -> Callable[..., int]:
    for field in reversed(SUBMISSION_FIELDS):
        metavar = {"integer": "N", "number": "SECONDS"}.get(field.kind, "NAME")
        name = f"--{field.name.replace('_', '-')}"
        option = click.option(name, is_flag=field.kind == "boolean", metavar=metavar, help=field.help)
        callback = option(callback)
    return callback


@command.command("submit")
@sources_argument
@task_options
@_submission_options
@click.option("--wait", is_flag=True, help="Follow the job to its end, and print its results.")
@json_option
@click.pass_obj
def submit(
    workspace: Workspace,
    /,
    sources: tuple[str, ...],
    options: Options,
    wait: bool,
    as_json: bool,
    **given: object,
) -> int:
    """Queue shapes and files, as `tune` takes them, and print the job's id."""
    from tilewright.service.jobs.submitting import submit_workload

    name = given["name"] or " ".join(PurePath(each).name for each in sources[:3]) + " ..." * (
        len(sources) > 3
    )
    submission = parse_submission({**given, "name": name})
    workload = read_workload(sources, options)
    show_remarks(workload)
    job = submit_workload(workspace, workload, submission)
    _tell(
        f"{'Joined the identical open' if job['merged'] else 'Queued'} job {job['id']}: {progress_text(job)}"
    )
    if wait:
        status = _exit_status(_follow(workspace, job["id"]))
        return _show_results(workspace, job["id"], False, as_json) or status
    for each in workload.failures[:3]:
        _tell(f"  {each['reason']}")
    if job["blocked"]:
        _tell(f"Waiting: {job['blocked']}")
    click.echo(json.dumps(job) if as_json else job["id"])
    return int(bool(workload.failures))


@command.command("list")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only jobs in this state.")
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, metavar="N", help="Default: 20.")
@json_option
@click.pass_obj
def list_(workspace: Workspace, state: str | None, limit: int, as_json: bool) -> None:
    """List the jobs, newest first."""
    from tilewright.service.jobs.status import list_jobs

    (say_json_list if as_json else show_jobs)(list_jobs(workspace, state, limit=limit))


@command.command("show")
@_id_argument
@json_option
@click.pass_obj
def show(workspace: Workspace, job_id: str, as_json: bool) -> None:
    """A job's state, progress and settings."""
    from tilewright.service.jobs.status import job_status

    show_job(job_status(workspace, job_id), as_json)


@command.command("wait")
@_id_argument
@json_option
@click.pass_obj
def wait_(workspace: Workspace, job_id: str, as_json: bool) -> int:
    """Follow a job to its end. The status is 1 unless every row succeeded."""
    job = _follow(workspace, job_id)
    show_job(job, as_json)
    return _exit_status(job)


@command.command("results")
@_id_argument
@click.option("--failed", is_flag=True, help="Only the rows that did not succeed.")
@json_option
@click.pass_obj
def results(workspace: Workspace, job_id: str, failed: bool, as_json: bool) -> int:
    """The results so far, in the submission's order."""
    from tilewright.service.jobs.status import job_status

    job = job_status(workspace, job_id)
    status = _show_results(workspace, job_id, failed, as_json)
    if job["state"] != "done":
        _tell(f"Job {job['id']} is {job['state']}: {progress_text(job)}")
    return status or _exit_status(job)


@command.command("cancel")
@_id_argument
@json_option
@click.pass_obj
def cancel(workspace: Workspace, job_id: str, as_json: bool) -> None:
    """Stop a job, running trials included. Its results are kept."""
    from tilewright.service.jobs.status import cancel_job

    show_job(cancel_job(workspace, job_id), as_json)


@command.command("retry")
@_id_argument
@json_option
@click.pass_obj
def retry(workspace: Workspace, job_id: str, as_json: bool) -> None:
    """Queue a job's failed and cancelled rows again."""
    from tilewright.service.jobs.status import retry_job

    show_job(retry_job(workspace, job_id), as_json)


# So that a negative number is not taken for an option.
@command.command("priority", context_settings={"ignore_unknown_options": True})
@_id_argument
@click.argument("number", metavar="N")
@json_option
@click.pass_obj
def priority(workspace: Workspace, job_id: str, number: str, as_json: bool) -> None:
    """Set a job's priority, from -100 to 100. Higher goes first."""
    from tilewright.service.jobs.status import set_priority

    show_job(set_priority(workspace, job_id, number), as_json)


@command.command("workers")
@json_option
@click.pass_obj
def workers(workspace: Workspace, as_json: bool) -> None:
    """List the live workers, and what each can do."""
    from tilewright.service.jobs.status import list_workers

    (say_json_list if as_json else show_workers)(list_workers(workspace))


def _tell(text: str) -> None:
    click.echo(printable(text), err=True)


def _exit_status(job: Job) -> int:
    return int(bool(job["failed"]) or job["state"] == "cancelled")


def _follow(workspace: Workspace, job_id: str) -> Job:
    """A bar on a terminal, and a few plain lines in a log."""
    from tilewright.service.jobs.status import job_status
    from tilewright.service.retry import retry_on_outage

    job = job_status(workspace, job_id)
    terminal, blocked, shown = sys.stderr.isatty(), None, 0
    with click.progressbar(length=job["total"], show_pos=True, file=sys.stderr, hidden=not terminal) as bar:
        while True:
            bar.update(job["done"] - bar.pos)
            if job["blocked"] not in (None, blocked):
                _tell(f"Waiting: {job['blocked']}")
            blocked, filled = job["blocked"], job["done"] * _LOG_LINES // job["total"]
            if filled > shown and not terminal:
                _tell(f"Job {job_id}: {progress_text(job)}")
                shown = filled
            if job["state"] not in OPEN_STATES:
                return job
            try:
                time.sleep(_POLL_S)
                job = retry_on_outage(lambda: job_status(workspace, job_id))
            except KeyboardInterrupt:
                _tell(f"The job goes on; `tilewright jobs cancel {job_id}` stops it")
                raise


def _show_results(workspace: Workspace, job_id: str, failed_only: bool, as_json: bool) -> int:
    """Print the rows, and return 1 if one has no tiling, as when a tiling was withdrawn after the job."""
    from tilewright.service.jobs.status import result_pages

    statuses: set[str] = set()

    def documents() -> Iterator[Document]:
        for page in result_pages(workspace, job_id, failed_only=failed_only):
            for document in map(json.loads, page):
                statuses.add(document["status"])
                yield document

    if as_json:
        say_json_list(documents())
    elif ended := [each for each in documents() if each["status"] != "cancelled"]:
        show_results(ended, as_json)
    else:
        say("No row has failed." if failed_only else "No row has a result.")
    return int(bool(statuses - {"ok"}))

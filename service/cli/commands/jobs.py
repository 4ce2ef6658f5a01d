"""`tilewright jobs`."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any

import click

from tilewright.service.cli.options import (
    field_options,
    json_option,
    read_workload,
    show_remarks,
    sources_argument,
    task_options,
)
from tilewright.service.cli.report import show_results
from tilewright.service.cli.text import say, say_entry, say_json_list, show, show_table, tell
from tilewright.service.jobs.deleting import delete_jobs
from tilewright.service.jobs.documents import OPEN_STATES, STATES, Job
from tilewright.service.jobs.settings import SUBMISSION_FIELDS, parse_submission
from tilewright.service.jobs.status import (
    cancel_job,
    job_status,
    list_jobs,
    list_workers,
    result_pages,
    retry_job,
    set_priority,
)
from tilewright.service.request import Options
from tilewright.service.retry import retry_on_outage
from tilewright.service.views.jobs import progress_text, settings_text, workers_table
from tilewright.service.views.tables import Document, Row, Table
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


@command.command("submit")
@sources_argument
@task_options
@field_options(SUBMISSION_FIELDS)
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

    name = " ".join(PurePath(each).name for each in sources[:3]) + " ..." * (len(sources) > 3)
    submission = parse_submission({**given, "name": given["name"] or name})
    workload = read_workload(sources, options)
    show_remarks(workload)
    job = submit_workload(workspace, workload, submission)
    verb = "Joined the identical open" if job["merged"] else "Queued"
    tell(f"{verb} job {job['id']}: {progress_text(job)}")
    if wait:
        status = _exit_status(_follow(workspace, job["id"]))
        return _show_results(workspace, job["id"], False, as_json) or status
    for each in workload.failures[:3]:
        tell(f"  {each['reason']}")
    if job["blocked"]:
        tell(f"Waiting: {job['blocked']}")
    click.echo(json.dumps(job) if as_json else job["id"])
    return int(bool(workload.failures))


@command.command("list")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only jobs in this state.")
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, metavar="N", help="Default: 20.")
@json_option
@click.pass_obj
def list_(workspace: Workspace, state: str | None, limit: int, as_json: bool) -> None:
    """List the jobs, newest first."""
    show(list_jobs(workspace, state, limit=limit), as_json, _show_jobs)


def _add_job_command(name: str, use_case: Callable[[Workspace, str], Job], help: str) -> None:
    """Add a command that takes a job's id, calls the use case and prints the job."""

    @command.command(name, help=help)
    @_id_argument
    @json_option
    @click.pass_obj
    def run(workspace: Workspace, job_id: str, as_json: bool) -> None:
        show(use_case(workspace, job_id), as_json, _show_job, indent=None)


_add_job_command("show", job_status, "Show a job's state, progress and settings.")
_add_job_command("cancel", cancel_job, "Stop a job, running trials included. Its results are kept.")
_add_job_command("retry", retry_job, "Queue a job's failed and cancelled rows again.")


@command.command("wait")
@_id_argument
@json_option
@click.pass_obj
def wait_(workspace: Workspace, job_id: str, as_json: bool) -> int:
    """Follow a job to its end. The status is 1 unless every row succeeded."""
    job = _follow(workspace, job_id)
    show(job, as_json, _show_job, indent=None)
    return _exit_status(job)


@command.command("results")
@_id_argument
@click.option("--failed", is_flag=True, help="Only the rows that did not succeed.")
@json_option
@click.pass_obj
def results(workspace: Workspace, job_id: str, failed: bool, as_json: bool) -> int:
    """Show the results so far, in the submission's order."""
    job = job_status(workspace, job_id)
    status = _show_results(workspace, job_id, failed, as_json)
    if job["state"] != "done":
        tell(f"Job {job['id']} is {job['state']}: {progress_text(job)}")
    return status or _exit_status(job)


# So that a negative number is not taken for an option.
@command.command("priority", context_settings={"ignore_unknown_options": True})
@_id_argument
@click.argument("number", metavar="N")
@json_option
@click.pass_obj
def priority(workspace: Workspace, job_id: str, number: str, as_json: bool) -> None:
    """Set a job's priority, from -100 to 100. Higher goes first."""
    show(set_priority(workspace, job_id, number), as_json, _show_job, indent=None)


@command.command("delete")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--older-than", metavar="DAYS", help="In place of IDs: all that ended over so many days ago.")
@json_option
@click.pass_obj
def delete(workspace: Workspace, ids: tuple[str, ...], older_than: str | None, as_json: bool) -> None:
    """Delete jobs that have ended. Their tuned results stay in the store."""
    gone = delete_jobs(workspace, ids, older_than)
    count = len(gone["deleted"])
    show(gone, as_json, lambda _: say(f"Deleted {count:,} job{'s' * (count != 1)}."), indent=None)


@command.command("workers")
@json_option
@click.pass_obj
def workers(workspace: Workspace, as_json: bool) -> None:
    """List the live workers, and what each can do."""
    nobody = "No live workers. `tilewright serve` or `tilewright worker` starts one."
    show(list_workers(workspace), as_json, lambda live: show_table(workers_table(live), empty=nobody))


def _exit_status(job: Job) -> int:
    return int(bool(job["failed"]) or job["state"] == "cancelled")


def _follow(workspace: Workspace, job_id: str) -> Job:
    """Wait for the job to end, and return it. A terminal gets a progress bar, and a log a few lines."""
    job = job_status(workspace, job_id)
    terminal, blocked, shown = sys.stderr.isatty(), None, 0
    with click.progressbar(length=job["total"], show_pos=True, file=sys.stderr, hidden=not terminal) as bar:
        while True:
            bar.update(job["done"] - bar.pos)
            if job["blocked"] not in (None, blocked):
                tell(f"Waiting: {job['blocked']}")
            blocked, filled = job["blocked"], job["done"] * _LOG_LINES // job["total"]
            if filled > shown and not terminal:
                tell(f"Job {job_id}: {progress_text(job)}")
                shown = filled
            if job["state"] not in OPEN_STATES:
                return job
            try:
                time.sleep(_POLL_S)
                job = retry_on_outage(lambda: job_status(workspace, job_id))
            except KeyboardInterrupt:
                tell(f"The job goes on; `tilewright jobs cancel {job_id}` stops it")
                raise


def _show_results(workspace: Workspace, job_id: str, failed_only: bool, as_json: bool) -> int:
    """Print the rows, and return 1 if one has no tiling, as when a tiling was withdrawn after the job."""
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


def _show_job(job: Job) -> None:
    say(f"Job {job['id']}" + (f": {job['name']}" if job["name"] else ""), bold=True)
    say_entry("state", f"{job['state']}; {progress_text(job)}")
    if job["blocked"]:
        say_entry("waiting", job["blocked"])
    say_entry("settings", settings_text(job))
    moments = {"submitted": job["created_at"], "started": job["started_at"], "ended": job["finished_at"]}
    for name, moment in moments.items():
        if moment:
            say_entry(name, _local_time(moment))
    if job["failed"]:
        say_entry("failures", f"`tilewright jobs results {job['id']} --failed` lists them")


def _show_jobs(jobs: Sequence[Job]) -> None:
    rows = []
    for job in jobs:
        counts = (f"{job['done']:,}/{job['total']:,}", f"{job['failed']:,}", str(job["priority"]))
        cells = [job["id"], job["state"], *counts, job["settings"]["recipe"], _local_time(job["created_at"])]
        rows.append(Row(cells, note="; ".join(filter(None, (job["name"], job["blocked"])))))
    header = ["id", "state", "done", "failed", "priority", "runner", "submitted"]
    show_table(Table(header, "<<>>><<", rows), "No jobs. `tilewright jobs submit SHAPE...|FILE` queues one.")


def _local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"

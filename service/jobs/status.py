"""Use cases: follow and steer jobs. Those that take an id raise `NotFoundError`."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, cast

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice, quote
from tilewright.service.jobs.documents import OPEN_STATES, STATES, Job, JobSettings, State, Worker
from tilewright.service.jobs.missed import restore_misses
from tilewright.service.jobs.rows import row_texts
from tilewright.service.jobs.settings import MAX_SHAPES, PRIORITY_FIELD, SIMULATOR
from tilewright.service.results import NotFoundError
from tilewright.service.workspace import Workspace

if TYPE_CHECKING:
    from tilewright.storage.jobs.jobs import StoredJob
    from tilewright.storage.jobs.workers import LiveWorker

PAGE_ROWS = 1000


def job_status(workspace: Workspace, job_id: str) -> Job:
    return _describe(workspace, [_find(workspace, job_id)])[0]


def list_jobs(workspace: Workspace, state: str | None = None, offset: int = 0, limit: int = 50) -> list[Job]:
    """Return one page of the jobs, newest first."""
    state = state and str(choice("state", "", STATES).parse(state))
    return _describe(workspace, workspace.store.jobs.newest(state, offset, limit))


def count_jobs(workspace: Workspace) -> dict[str, int]:
    """Return the number of jobs in each state."""
    return dict.fromkeys(STATES, 0) | workspace.store.jobs.count_by_state()


def result_pages(
    workspace: Workspace, job_id: str, offset: int = 0, limit: int = MAX_SHAPES, failed_only: bool = False
) -> Iterator[list[str]]:
    """Yield up to `limit` of the rows that have ended, in the submission's order, from row `offset` on.

    Each is a `Result` or a `Failure` in JSON, with its `row`: its place in the job, from 0. There is at least
    one page, and each is read when it is needed.
    """
    job_id = _find(workspace, job_id).id
    while True:
        rows = workspace.store.jobs.finished_rows(
            job_id, offset, PAGE_ROWS if failed_only else min(limit, PAGE_ROWS)
        )
        texts = row_texts(workspace, rows)
        # A row that ended well has failed too, once its tiling is no longer served.
        texts = (
            [each for each in texts if json.loads(each)["status"] != "ok"][:limit] if failed_only else texts
        )
        yield texts
        if len(rows) < PAGE_ROWS or not (limit := limit - len(texts)):
            return
        offset = rows[-1].position + 1


def cancel_job(workspace: Workspace, job_id: str) -> Job:
    """Stop a job, keeping its results and measurements. A job that has ended stays as it is.

    Problems that it took off the list of misses, and has not tuned, go back there.
    """
    workspace.store.jobs.cancel(_find(workspace, job_id).id)
    restore_misses(workspace, job_id)
    return job_status(workspace, job_id)


def retry_job(workspace: Workspace, job_id: str) -> Job:
    """Queue again a job's failed and cancelled rows, and those whose tiling is no longer served.

    Raises `InputError` if none can be tried again.
    """
    job = _find(workspace, job_id)
    pages = result_pages(workspace, job.id, failed_only=True)
    if not workspace.store.jobs.retry(job.id, [json.loads(each)["row"] for page in pages for each in page]):
        cause = (
            "its failed rows could not be read; correct and submit them" if job.failed else "no row failed"
        )
        raise InputError(f"job {job.id} has nothing to retry: {cause}")
    return job_status(workspace, job_id)


def set_priority(workspace: Workspace, job_id: str, priority: object) -> Job:
    """Set a job's priority from its next search on. A search that is running is not interrupted."""
    workspace.store.jobs.set_priority(_find(workspace, job_id).id, cast(int, PRIORITY_FIELD.parse(priority)))
    return job_status(workspace, job_id)


def list_workers(workspace: Workspace) -> list[Worker]:
    return [
        cast(
            Worker,
            {
                "id": each.id,
                **each.announcement,
                "job": each.job_id,
                "faults": each.faults,
                "started_at": _moment(each.started_at),
            },
        )
        for each in workspace.store.workers.live()
    ]


def _find(workspace: Workspace, job_id: str) -> "StoredJob":
    # PostgreSQL refuses to even compare some text.
    job = workspace.store.jobs.get(job_id) if re.fullmatch(r"\w{1,64}", job_id, re.ASCII) else None
    if job is None:
        raise NotFoundError(f"no job has the id {quote(job_id)}")
    return job


def _describe(workspace: Workspace, jobs: Sequence["StoredJob"]) -> list[Job]:
    any_open = any(each.state in OPEN_STATES for each in jobs)
    workers = workspace.store.workers.live() if any_open else []
    return [
        Job(
            id=job.id,
            name=job.name,
            state=cast(State, job.state),
            done=job.done,
            total=job.total,
            failed=job.failed,
            skipped=job.skipped,
            priority=job.priority,
            settings=cast(JobSettings, job.settings),
            blocked=_blocked(workspace, job, workers) if job.state in OPEN_STATES else None,
            created_at=_moment(job.created_at),
            started_at=None if job.started_at is None else _moment(job.started_at),
            finished_at=None if job.finished_at is None else _moment(job.finished_at),
            notes=job.notes,
        )
        for job in jobs
    ]


def _blocked(workspace: Workspace, job: "StoredJob", workers: Sequence["LiveWorker"]) -> str | None:
    for queue in job.queues:
        faults = [each.faults.get(queue) for each in workers if queue in each.queues]
        if not all(faults) or not workspace.store.jobs.has_work(job.id, queue):
            continue
        if faults:
            return f"every worker with the runner {queue} has a fault: {faults[0]}"
        if queue == SIMULATOR:
            return "no live worker runs the simulator; `tilewright serve` or `tilewright worker` starts one"
        offered = ", ".join(sorted({name for each in workers for name in each.queues})) or "nothing"
        return f"no live worker has the runner {queue}; the live ones offer: {offered}"
    return None


def _moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")

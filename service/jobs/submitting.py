"""Use case: submit problems as a job. It only writes to the store; workers find the job there."""

import json
from collections.abc import Iterable, Iterator

from analytical.errors import InputError
from analytical.operator import Task
from service.jobs.documents import Submitted
from service.jobs.following import job_status
from service.jobs.settings import MAX_SHAPES, Submission, queue_name
from service.request import Options, Wanted
from service.results import Failure, failure
from service.workspace import Workspace
from storage.jobs.ledger import Jobs, NewRow
from storage.jobs.tables import RowStatus
from storage.rows import definition

_DEFAULTS = Submission()
_TOO_MANY = f"a job holds at most {MAX_SHAPES:,} shapes; split them among several jobs"


def submit(
    workspace: Workspace, items: Iterable[Task | Wanted | Failure], submission: Submission = _DEFAULTS
) -> Submitted:
    """A row for each distinct task and each failure, in order. The job is durable once this returns.

    Raises `InputError` if there are too many, or if nothing can be tuned.
    """
    rows: dict[object, NewRow] = {}
    for item in items:
        if isinstance(item, dict):
            rows[len(rows)] = NewRow(item["status"], document=json.dumps(item))
        else:
            task, line = item if isinstance(item, Wanted) else Wanted(item)
            if (key := task.key) not in rows:
                queue = queue_name(submission.settings["recipe"], task.problem.chip.name)
                rows[key] = NewRow(RowStatus.WAITING, queue, json.dumps(definition(task)), line=line)
        if len(rows) > MAX_SHAPES:
            raise InputError(_TOO_MANY)
    ordered = list(rows.values())
    if not any(each.task for each in ordered):
        cause = json.loads(str(ordered[0].document))["reason"] if ordered else "no shape was given"
        raise InputError(f"nothing to tune: {cause}")
    jobs = Jobs(workspace.store.database)
    job_id, merged = jobs.add(submission.name, submission.settings, submission.priority, ordered)
    return {**job_status(workspace, job_id), "merged": merged}


def shape_items(shapes: list[str | dict[str, object]], options: Options) -> Iterator[Task | Failure]:
    """Each a SHAPE, or a problem's fields. One that cannot be read fails alone."""
    if len(shapes) > MAX_SHAPES:
        raise InputError(_TOO_MANY)
    for shape in shapes:
        try:
            yield options.shape_task(shape) if isinstance(shape, str) else options.task(shape)
        except InputError as error:
            yield failure(error)

"""Use case: submit problems as a job. It only writes to the store; workers find the job there."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

from analytical.errors import InputError
from analytical.fields import is_blank, quote
from analytical.operator import Task
from service.jobs.documents import Submitted
from service.jobs.following import job_status
from service.jobs.settings import MAX_SHAPES, SUBMISSION_FIELDS, Submission, parse_submission, queue_name
from service.request import Options, Wanted, parse_pins, problem_fields
from service.results import Failure, failure
from service.sources import Workload, read_source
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
    return {**job_status(workspace, job_id), "merged": merged, "left_out": {}}


def submit_workload(workspace: Workspace, workload: Workload, submission: Submission) -> Submitted:
    left_out = {reason: each.rows for reason, each in workload.remarks.skipped.items()}
    return {**submit(workspace, workload.items, submission), "left_out": left_out}


def submit_shapes(workspace: Workspace, shapes: Sequence[object], values: Mapping[str, object]) -> Submitted:
    """Each shape is a SHAPE, a list of sizes or a problem's fields. One that cannot be read fails alone.

    `values` are as a request gives them: problem fields, `set`, `allow` and the `SUBMISSION_FIELDS`.
    """
    options, submission = _parse_values(workspace, values)
    if len(shapes) > MAX_SHAPES:
        raise InputError(_TOO_MANY)
    return submit(workspace, _shape_items(shapes, options), submission)


def submit_file(workspace: Workspace, file: BinaryIO, name: str, values: Mapping[str, object]) -> Submitted:
    """Any file that `tune` reads. `name` is only ever shown; `values` are as for `submit_shapes`."""
    options, submission = _parse_values(workspace, values)
    name = parse_submission({"name": name}).name or "the file"
    workload = read_source(file, name, options, limit=MAX_SHAPES)
    return submit_workload(workspace, workload, submission._replace(name=submission.name or name))


def _parse_values(workspace: Workspace, values: Mapping[str, object]) -> tuple[Options, Submission]:
    fields = problem_fields()
    _refuse_unknown(values, [*(each.name for each in SUBMISSION_FIELDS), *fields, "set", "allow"])
    given = {name: raw for name, raw in values.items() if name in fields and not is_blank(raw)}
    options = Options(
        workspace.chips, given, parse_pins(_texts(values.get("set"))), _texts(values.get("allow"))
    )
    options.check()
    return options, parse_submission(values)


def _texts(raw: object) -> tuple[str, ...]:
    if isinstance(raw, dict):
        return tuple(f"{name}={value}" for name, value in raw.items())
    return tuple(str(each) for each in (raw if isinstance(raw, list) else [raw]) if each is not None)


def _refuse_unknown(names: Iterable[str], known: Sequence[str]) -> None:
    """A misspelt field would quietly tune another problem."""
    for name in names:
        if name not in known:
            raise InputError(f"unknown field {quote(name)}; allowed: {', '.join(known)}")


def _shape_items(shapes: Iterable[object], options: Options) -> Iterator[Task | Failure]:
    known = list(problem_fields())
    for shape in shapes:
        try:
            if isinstance(shape, dict):
                _refuse_unknown(shape, known)
                yield options.task(shape)
            else:
                yield options.shape_task("x".join(_texts(shape)))
        except InputError as error:
            yield failure(error)

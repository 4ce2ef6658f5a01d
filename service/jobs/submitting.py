"""Use case: submit problems as a job. It only writes to the store; workers find the job there."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.service.jobs.documents import Submitted
from tilewright.service.jobs.settings import (
    MAX_SHAPES,
    SUBMISSION_FIELDS,
    Submission,
    parse_submission,
    queue_name,
)
from tilewright.service.jobs.status import job_status
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import Options, Wanted, parse_options, refuse_unknown
from tilewright.service.results import Failure
from tilewright.service.sources import Workload, read_config, read_source
from tilewright.service.workspace import Workspace
from tilewright.storage.documents import definition
from tilewright.storage.jobs.jobs import NewRow
from tilewright.storage.jobs.tables import RowStatus

_DEFAULTS = Submission()
_TOO_MANY = f"a job holds at most {MAX_SHAPES:,} shapes; split them among several jobs"


def submit(
    workspace: Workspace,
    items: Iterable[Task | Wanted | Failure],
    submission: Submission = _DEFAULTS,
    notes: Sequence[str] = (),
    extras: Mapping[Task, Mapping[str, object]] | None = None,
) -> Submitted:
    """Store a job with a row for each distinct task and each failure. It is durable once this returns.

    `extras` are further members of a task's stored JSON: its own `label`, or the `miss` that it came from.
    Raises `InputError` if there are too many, or if nothing can be tuned.
    """
    rows: dict[object, NewRow] = {}
    for item in items:
        if isinstance(item, dict):
            rows[len(rows)] = NewRow(item["status"], document=json.dumps(item))
        else:
            task, line = item if isinstance(item, Wanted) else Wanted(item)
            if (key := task.key) not in rows:
                queue = queue_name(submission.settings["recipe"], task.problem.chip.one_spelling)
                stored = {**definition(task), **(extras.get(task, {}) if extras else {})}
                rows[key] = NewRow(RowStatus.WAITING, queue, json.dumps(stored), line=line)
        if len(rows) > MAX_SHAPES:
            raise InputError(_TOO_MANY)
    ordered = list(rows.values())
    if not any(each.task for each in ordered):
        cause = json.loads(str(ordered[0].document))["reason"] if ordered else "no shape was given"
        raise InputError(f"nothing to tune: {cause}")
    job_id, merged = workspace.store.jobs.add(
        submission.name, submission.settings, submission.priority, ordered, notes
    )
    return {**job_status(workspace, job_id), "merged": merged, "notes": list(notes)}


def submit_workload(workspace: Workspace, workload: Workload, submission: Submission) -> Submitted:
    workload.require_chip()
    return submit(workspace, workload.items, submission, workload.notes())


def submit_shapes(workspace: Workspace, shapes: Sequence[object], values: Mapping[str, object]) -> Submitted:
    """Submit SHAPEs, lists of sizes or problems' fields. A shape that cannot be read fails alone.

    `values` are as a request gives them: problem fields, `set`, `allow` and the `SUBMISSION_FIELDS`.
    """
    options, submission = _parse_values(workspace, values)
    if len(shapes) > MAX_SHAPES:
        raise InputError(_TOO_MANY)
    return submit(workspace, options.listed_tasks(shapes), submission)


def submit_file(
    workspace: Workspace, file: BinaryIO | Path, name: str, values: Mapping[str, object]
) -> Submitted:
    """Submit any file that `tune` reads. `name` is only shown, and `values` are as for `submit_shapes`."""
    options, submission = _parse_values(workspace, values)
    name = parse_submission({"name": name}).name or "the file"
    workload = read_source(file, name, options, limit=MAX_SHAPES)
    return submit_workload(workspace, workload, submission._replace(name=submission.name or name))


def submit_config(
    workspace: Workspace, config: Mapping[str, object], values: Mapping[str, object]
) -> Submitted:
    """Submit the shapes of a model's config.json. `values` may also hold `CONFIG_FIELDS`."""
    options, submission = _parse_values(workspace, values)
    return submit_workload(workspace, read_config(config, options), submission)


def _parse_values(workspace: Workspace, values: Mapping[str, object]) -> tuple[Options, Submission]:
    workspace.refresh_catalogue()  # Another process may have declared its kernel a moment ago.
    fields = (each.name for each in (*SUBMISSION_FIELDS, *CONFIG_FIELDS))
    refuse_unknown(values, [*fields, *workspace.catalogue.problem_fields, "set", "allow"], "field")
    return parse_options(values, workspace.catalogue), parse_submission(values)

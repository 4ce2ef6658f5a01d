"""Use cases: see which untuned problems lookups ask for most, and tune them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.service.history import moment
from tilewright.service.jobs.documents import Submitted
from tilewright.service.jobs.settings import SUBMISSION_FIELDS, parse_submission
from tilewright.service.jobs.submitting import submit
from tilewright.service.request import DEFAULT_MISSES, MISS_FIELDS, parse_values, refuse_unknown
from tilewright.service.results import Subject, subject
from tilewright.service.workspace import Workspace
from tilewright.storage.misses import StoredMiss


class Miss(Subject):
    """A problem for which lookups got an estimate or a stale result."""

    lookups: int
    last_at: str


def most_wanted(workspace: Workspace, values: Mapping[str, object]) -> list[Miss]:
    """Return the problems that lookups missed most. `values` hold `MISS_FIELDS`. Raises `InputError`."""
    refuse_unknown(values, [each.name for each in MISS_FIELDS], "parameter")
    return [
        {**subject(task), "lookups": miss.lookups, "last_at": moment(miss.last_at)}
        for task, miss in _misses(workspace, values)
    ]


def tune_most_wanted(workspace: Workspace, values: Mapping[str, object]) -> Submitted:
    """Submit the most wanted as one job, and take them off the list. `values` may set the job's fields."""
    refuse_unknown(values, [each.name for each in (*MISS_FIELDS, *SUBMISSION_FIELDS)], "field")
    submission = parse_submission({"name": "most-wanted misses", **values})
    wanted = list(_misses(workspace, values))
    if not wanted:
        raise InputError("nothing to tune: no lookup has missed such a problem")
    job = submit(workspace, [task for task, _ in wanted], submission)
    # Otherwise those that the job cannot help would hold the top of the list for ever.
    workspace.store.misses.forget([miss.task_key for _, miss in wanted])
    return job


def _misses(workspace: Workspace, values: Mapping[str, object]) -> Iterator[tuple[Task, StoredMiss]]:
    fields = parse_values(workspace.catalogue.widened(MISS_FIELDS), values)
    limit = fields.pop("limit", DEFAULT_MISSES)
    if "chip" in fields:
        fields["chip"] = (
            workspace.catalogue.operator(fields.get("op")).find_chip(fields["chip"], workspace.catalogue).name
        )
    for miss in workspace.store.misses.most_wanted(limit, fields):
        # Its chip may have been redefined since, without this dtype.
        with suppress(InputError):
            yield workspace.task(miss.definition), miss

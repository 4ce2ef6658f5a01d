"""Use cases: see which untuned problems lookups ask for most, and tune them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NotRequired, cast

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.operator import Task
from tilewright.service.history import moment
from tilewright.service.jobs.documents import Submitted
from tilewright.service.jobs.missed import filters_of, row_extras
from tilewright.service.jobs.settings import SIMULATOR, SUBMISSION_FIELDS, parse_submission
from tilewright.service.jobs.submitting import submit
from tilewright.service.lookup import stored_best
from tilewright.service.request import DEFAULT_MISSES, MISS_FIELDS, parse_values, refuse_unknown
from tilewright.service.results import Subject, subject
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Filters
from tilewright.storage.misses import StoredMiss
from tilewright.tuner.runners.base import cache_state

_MOST_PASSED_OVER = 1000


class Miss(Subject):
    """A problem for which lookups got an estimate or a stale result."""

    lookups: int
    last_at: str
    filters: NotRequired[dict[str, str]]
    """The `evidence`, `toolchain`, `label` or `cache` that the latest of those lookups asked for."""


def most_wanted(workspace: Workspace, values: Mapping[str, object], offset: int = 0) -> list[Miss]:
    """Return the problems that lookups missed most. `values` hold `MISS_FIELDS`. Raises `InputError`."""
    refuse_unknown(values, [each.name for each in MISS_FIELDS], "parameter")
    found = []
    for task, miss in _misses(workspace, *_choice(workspace, values), offset):
        document = {**subject(task), "lookups": miss.lookups, "last_at": moment(miss.last_at)}
        if filters := miss.definition.get("filters"):
            document["filters"] = filters
        found.append(cast(Miss, document))
    return found


def tune_most_wanted(workspace: Workspace, values: Mapping[str, object], offset: int = 0) -> Submitted:
    """Submit the most wanted as one job, and take them off the list. `values` may set the job's fields.

    A job for the simulator passes over those for which it could do nothing more.
    """
    refuse_unknown(values, [each.name for each in (*MISS_FIELDS, *SUBMISSION_FIELDS)], "field")
    submission = parse_submission({"name": "most-wanted misses", **values})
    simulated, (limit, fields) = submission.settings["recipe"] == SIMULATOR, _choice(workspace, values)
    notes = []

    def can_help(task: Task, miss: StoredMiss) -> bool:
        reason = simulated and why_simulation_fails(workspace, task, filters_of(miss))
        if reason and (task.cost() is None or workspace.store.best(task)):
            notes.append(f"{task.shape} stays on the list: {reason}")
            return False
        return True

    candidates = _misses(workspace, limit + _MOST_PASSED_OVER, fields, offset)
    wanted = dict(islice((each for each in candidates if can_help(*each)), limit))
    if not wanted:
        raise InputError(f"nothing to tune: {notes[0] if notes else 'no lookup has missed such a problem'}")
    notes[5:] = [f"So do {len(notes) - 5:,} more."] * (len(notes) > 5)
    extras = {task: row_extras(miss, simulated) for task, miss in wanted.items()}
    job = submit(workspace, wanted, submission, notes, extras)
    # Otherwise those that the job cannot help would hold the top of the list for ever.
    workspace.store.misses.forget([miss.task_key for miss in wanted.values()])
    return job


def why_simulation_fails(workspace: Workspace, task: Task, filters: Filters) -> str | None:
    """Return why a lookup with these filters would still miss after a simulated search under their label."""
    if task.cost() is None:
        return f"{task.operator.name} has no cost model, so only a device can tune it"
    if filters == ANY:
        return None
    if filters.evidence not in (None, Evidence.SIMULATED):
        return f"evidence {filters.evidence} is asked for, and the simulator's is simulated"
    if filters.cache not in (None, cache_state(task)):
        return (
            f"cache {filters.cache} is asked for, and the simulator times this problem {cache_state(task)}; "
            f"ask for l2 {filters.cache} instead"
        )
    best = stored_best(task, workspace.record(task), filters)
    on_device = best and best.evidence != Evidence.SIMULATED and filters.label in (None, best.identity)
    if best and on_device and filters.toolchain not in (None, best.toolchain):
        return (
            f"toolchain {filters.toolchain} is asked for, and only a device run can renew a device's result"
        )
    return None


def _choice(workspace: Workspace, values: Mapping[str, object]) -> tuple[int, dict[str, str]]:
    """Return how many misses are asked for, and the fields that their problems must have."""
    fields = parse_values(workspace.catalogue.widened(MISS_FIELDS), values)
    limit = fields.pop("limit", DEFAULT_MISSES)
    if "chip" in fields:
        fields["chip"] = workspace.catalogue.named_chip(fields).name
    return limit, fields


def _misses(
    workspace: Workspace, limit: int, fields: Mapping[str, str], offset: int
) -> Iterator[tuple[Task, StoredMiss]]:
    for miss in workspace.store.misses.most_wanted(limit, fields, offset):
        # Its chip may have been redefined since, without this dtype.
        with suppress(InputError):
            yield workspace.task(miss.definition), miss

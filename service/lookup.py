"""Use case: the best known tiling of a task, at once. A lookup never measures and never writes."""

import json

from analytical.evidence import Evidence
from analytical.operator import Task
from service.results import Result, result
from service.workspace import Workspace
from storage.ladder import ANY, Filters


def lookup_json(workspace: Workspace, task: Task, filters: Filters = ANY) -> str:
    """The stored best, else an estimate, as a `Result` in JSON. Raises `NoTilingError`."""
    return stored_json(workspace, task, filters) or json.dumps(estimate(task), separators=(",", ":"))


def lookup(workspace: Workspace, task: Task, filters: Filters = ANY) -> Result:
    document: Result = json.loads(lookup_json(workspace, task, filters))
    return document


def stored_json(workspace: Workspace, task: Task, filters: Filters = ANY) -> str | None:
    best = workspace.store.best(task, filters)
    if best is None:
        return None
    if best.is_stale(task.model_version):
        return json.dumps({**json.loads(best.document), "stale": True}, separators=(",", ":"))
    return best.document


def estimate(task: Task) -> Result:
    model = task.model()
    return result(task, model, model.estimate(), Evidence.ESTIMATED)

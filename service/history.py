"""Use cases: read all that is known of one task, and withdraw a bad result without deleting it."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from typing_extensions import TypedDict

from analytical.errors import InputError
from analytical.evidence import Evidence, Outcome
from analytical.operator import Task
from service.lookup import stored_answer
from service.request import text_field
from service.results import NotFoundError, Result, Subject, subject
from service.workspace import Workspace
from storage.history import History
from storage.ladder import Stored, best_of
from storage.rows import in_utc

REASON_FIELD = text_field("reason", "Why the result must not be served.")
MAX_ID = 2**63 - 1

State = Literal["best", "standing", "superseded", "withdrawn", "wrong"]
_Row = Mapping[Any, Any]


class PastResult(TypedDict):
    """A stored result, and whether it still counts."""

    id: int
    created_at: str
    state: State
    """`best`: what a lookup without filters serves. `superseded`: a later search in its setting judged it
    again. `wrong`: its tiling has since given a wrong output."""
    result: Result


class Withdrawal(TypedDict):
    """It covers every result of the problem that has this tiling, present or future."""

    tiling: dict[str, int]
    reason: str
    created_at: str
    restored_at: str | None


class TaskHistory(Subject):
    """Every result and withdrawal of one problem, newest first."""

    results: list[PastResult]
    withdrawals: list[Withdrawal]
    trials: int
    """How many runs are stored."""


class Trial(TypedDict):
    """One run of one tiling."""

    id: int
    created_at: str
    tiling: dict[str, int]
    outcome: Outcome
    time_us: float | None
    checked: bool
    reason: str
    pipes_us: dict[str, float]
    evidence: Evidence
    toolchain: str
    label: str
    cache: str


class TrialPage(TypedDict):
    """Some of a problem's runs, oldest first."""

    total: int
    trials: list[Trial]


def history(workspace: Workspace, task: Task) -> TaskHistory:
    records = _records(workspace)
    rows = records.results(task)
    standing = [_stored(row) for row in rows if not row["withdrawn"] and not row["refuted"]]
    best = best_of(standing, task.model_version)

    def state(row: _Row) -> State:
        if row["withdrawn"] or row["refuted"]:
            return "withdrawn" if row["withdrawn"] else "wrong"
        setting = _stored(row).setting
        if any(each.supersedes >= row["id"] and each.setting == setting for each in standing):
            return "superseded"
        return "best" if best and best.id == row["id"] else "standing"

    def past(row: _Row) -> PastResult:
        answer = stored_answer(task, [_stored(row)])
        assert answer
        created_at, result = moment(row["created_at"]), json.loads(answer.text)
        return PastResult(id=row["id"], created_at=created_at, state=state(row), result=result)

    return {
        **subject(task),
        "results": [past(row) for row in rows],
        "withdrawals": [_withdrawal(task, row) for row in records.withdrawals(task)],
        "trials": records.count_trials(task),
    }


def trials(workspace: Workspace, task: Task, offset: int, limit: int) -> TrialPage:
    records = _records(workspace)
    page = [_trial(row) for row in records.trials(task, offset, limit)]
    return {"total": records.count_trials(task), "trials": page}


def by_setting(runs: Iterable[Trial]) -> dict[str, list[Trial]]:
    """The runs whose times compete, under a name for their setting."""
    searches: dict[str, list[Trial]] = {}
    for run in runs:
        tool = "model" if run["evidence"] == Evidence.SIMULATED else "toolchain"
        parts = {tool: run["toolchain"], "label": run["label"], "L2": run["cache"]}
        name = ", ".join([run["evidence"], *(f"{part} {text}" for part, text in parts.items() if text)])
        searches.setdefault(name, []).append(run)
    return searches


def optuna_study(workspace: Workspace, task: Task) -> str:
    """Every run, as the text of an Optuna journal file. Raises `NotFoundError` if there is none."""
    from tuner.exporters.study import journal

    if not (runs := trials(workspace, task, 0, MAX_ID)["trials"]):
        raise NotFoundError(f"no run of {task.shape} is stored with these fields; tune it first")
    return journal(task, by_setting(runs))


def withdraw(workspace: Workspace, result_id: int, reason: object) -> TaskHistory:
    """Lookups stop serving the result's tiling for its problem at once. Raises `NotFoundError`."""
    if not (text := str(REASON_FIELD.parse(reason))):
        raise InputError("give a reason, for whoever reads the history later")
    task, row = _find(workspace, result_id)
    workspace.store.withdraw(task, row["tiling"], text)
    return history(workspace, task)


def restore(workspace: Workspace, result_id: int) -> TaskHistory:
    """Undo `withdraw`. Raises `NotFoundError`."""
    task, row = _find(workspace, result_id)
    workspace.store.restore(task, row["tiling"])
    return history(workspace, task)


def moment(time: datetime) -> str:
    return in_utc(time).isoformat(timespec="seconds")


def _records(workspace: Workspace) -> History:
    return History(workspace.store.database)


def _find(workspace: Workspace, result_id: int) -> tuple[Task, _Row]:
    row = _records(workspace).result(result_id) if 0 < result_id <= MAX_ID else None
    if row is None:
        raise NotFoundError(f"no result has the id {result_id}")
    task = workspace.task(row["definition"])
    if task.key != row["task_key"]:
        raise NotFoundError(f"result {result_id} is of a chip that has been redefined; no lookup serves it")
    return task, row


def _stored(row: _Row) -> Stored:
    return Stored._make(row[name] for name in Stored._fields)


def _withdrawal(task: Task, row: _Row) -> Withdrawal:
    tiling = json.loads(row["tiling_key"])
    return {
        "tiling": {name: tiling[name] for name in task.operator.tiling_names},
        "reason": row["reason"],
        "created_at": moment(row["created_at"]),
        "restored_at": row["restored_at"] and moment(row["restored_at"]),
    }


def _trial(row: _Row) -> Trial:
    return {
        "id": row["id"],
        "created_at": moment(row["created_at"]),
        "tiling": row["tiling"],
        "outcome": Outcome(row["outcome"]),
        "time_us": row["time_us"],
        "checked": row["checked"],
        "reason": row["reason"],
        "pipes_us": row["pipes_us"],
        "evidence": Evidence(row["evidence"]),
        "toolchain": row["toolchain"],
        "label": row["identity"],
        "cache": row["cache"],
    }

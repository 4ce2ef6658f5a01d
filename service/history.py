"""Use cases: read all that is known of one problem, and withdraw a bad result without deleting it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NotRequired, cast

from typing_extensions import TypedDict

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Outcome
from tilewright.analytical.operator import Task
from tilewright.service.lookup import as_answer, full_answer, stored_answer
from tilewright.service.request import text_field
from tilewright.service.results import NotFoundError, Result, Subject, subject
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Stored, is_superseded
from tilewright.storage.documents import in_utc
from tilewright.storage.serving import Record, refusal

REASON_FIELD = text_field("reason", "Why the result must not be served.")
MAX_ID = 2**63 - 1

State = Literal["best", "standing", "superseded", "withdrawn", "wrong", "failed", "illegal", "implausible"]
_Row = Mapping[Any, Any]


class PastResult(TypedDict):
    """A stored result, and whether it still counts."""

    id: int
    created_at: str
    state: State
    """`best`: what a lookup without filters serves. `superseded`: a later search in its setting judged it
    again. `wrong`: its tiling has given a wrong output. `failed`: it has crashed, hung or failed to build.
    `illegal`: today's rules forbid it. `implausible`: its time is under the physical bound."""
    reason: NotRequired[str]
    """Why it is not served, in the states from `withdrawn` on."""
    result: Result


class Withdrawal(TypedDict):
    """A withdrawal covers every result of the problem that has its tiling, present or future."""

    tiling: dict[str, int | bool | str]
    reason: str
    created_at: str
    restored_at: str | None


class TaskHistory(Subject):
    """Every result and withdrawal of one problem, newest first."""

    results: list[PastResult]
    withdrawals: list[Withdrawal]
    refused: list[dict[str, int | bool | str]]
    """The tilings that no estimate may offer, because they have failed or were withdrawn."""
    trials: int
    """How many runs are stored."""


class Trial(TypedDict):
    """One run of one tiling."""

    id: int
    created_at: str
    tiling: dict[str, int | bool | str]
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
    """Return all that is stored of the task's problem, under any pins, allowances and chip profile."""
    records, record = workspace.store.history, workspace.record(task)
    times, best_id = records.result_times(task), _served_id(workspace, task, record)
    refusals = {each.id: refusal(record.marks.get(each.tiling_key, ()), ANY, each) for each in record.results}
    standing = [each for each in record.results if not refusals[each.id]]

    def past(stored: Stored) -> PastResult:
        # Worded as it was tuned, with its own pins and allowances.
        result = json.loads(as_answer(task, stored._replace(task_key=task.key)).text)
        entry = PastResult(id=stored.id, created_at=moment(times[stored.id]), state="standing", result=result)
        if why := refusals[stored.id]:
            entry["state"], entry["reason"] = cast(State, why.state), why.reason
        elif stored.id == best_id:
            entry["state"] = "best"
        elif is_superseded(stored, standing):
            entry["state"] = "superseded"
        return entry

    return {
        **subject(task),
        "results": [past(each) for each in sorted(record.results, reverse=True)],
        "withdrawals": [_withdrawal(task, row) for row in records.withdrawals(task)],
        "refused": workspace.store.suspect_tilings(task),
        "trials": records.count_trials(task),
    }


def _served_id(workspace: Workspace, task: Task, record: Record) -> int | None:
    if any(each.task_key != task.key for each in record.results):
        # What another request found may have to beat an estimate first.
        with suppress(NoTilingError):
            return full_answer(workspace, task, record).result_id
    answer = stored_answer(task, record)
    return answer.result_id if answer else None


def trials(workspace: Workspace, task: Task, offset: int, limit: int) -> TrialPage:
    records = workspace.store.history
    page = [_trial(task, row) for row in records.trials(task, offset, limit)]
    return {"total": records.count_trials(task), "trials": page}


def by_setting(runs: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Group the runs whose times compete, under a name for their setting."""
    searches: dict[str, list[Trial]] = {}
    for run in runs:
        tool = "model" if run["evidence"] == Evidence.SIMULATED else "toolchain"
        parts = {tool: run["toolchain"], "label": run["label"], "L2": run["cache"]}
        name = ", ".join([run["evidence"], *(f"{part} {text}" for part, text in parts.items() if text)])
        searches.setdefault(name, []).append(run)
    return searches


def optuna_study(workspace: Workspace, task: Task) -> str:
    """Return every run as an Optuna journal file. Raises `NotFoundError` if there is none."""
    from tilewright.tuner.exporters.study import journal

    if not (runs := trials(workspace, task, 0, MAX_ID)["trials"]):
        raise NotFoundError(f"no run of {task.shape} is stored with these fields; tune it first")
    return journal(task, by_setting(runs))


def find_result_id(workspace: Workspace, task: Task, withdrawn: bool = False) -> int:
    """Return the id of the result that lookups serve, or of the last withdrawn one. Raises `InputError`."""
    past = history(workspace, task)
    latest = next((each["tiling"] for each in past["withdrawals"] if not each["restored_at"]), None)
    for each in past["results"]:
        if each["result"]["tiling"] == latest if withdrawn else each["state"] == "best":
            return each["id"]
    raise InputError(f"this problem has no {'withdrawn' if withdrawn else 'stored'} result")


def withdraw(workspace: Workspace, result_id: int, reason: object) -> TaskHistory:
    """Stop serving the result's tiling for its problem, and return the history. Raises `NotFoundError`."""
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


def _find(workspace: Workspace, result_id: int) -> tuple[Task, _Row]:
    row = workspace.store.history.result(result_id) if 0 < result_id <= MAX_ID else None
    if row is None:
        raise NotFoundError(f"no result has the id {result_id}")
    task = workspace.task(row["definition"])
    if task.problem_key != row["problem_key"]:
        raise NotFoundError(f"result {result_id} is of a chip that has been redefined; no lookup serves it")
    return task, row


def _withdrawal(task: Task, row: _Row) -> Withdrawal:
    return {
        "tiling": task.parameters.whole(json.loads(row["tiling_key"])),
        "reason": row["reason"],
        "created_at": moment(row["created_at"]),
        "restored_at": row["restored_at"] and moment(row["restored_at"]),
    }


def _trial(task: Task, row: _Row) -> Trial:
    return {
        "id": row["id"],
        "created_at": moment(row["created_at"]),
        "tiling": task.parameters.whole(row["tiling"]),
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

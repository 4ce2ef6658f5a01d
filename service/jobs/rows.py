"""A job's finished rows as they are handed out: a tiling is checked again each time that it is read."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.operator import Task
from tilewright.service.lookup import as_answer, stored_answer
from tilewright.service.results import failure
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY
from tilewright.storage.documents import compact
from tilewright.storage.serving import Record, refusal

if TYPE_CHECKING:
    from tilewright.storage.jobs.jobs import FinishedRow

_IDENTIFYING = ("evidence", "toolchain", "label", "time_us")


def row_texts(workspace: Workspace, rows: Sequence["FinishedRow"]) -> list[str]:
    """Return each row as a `Result` or a `Failure` in JSON, with its number as `row`."""
    documents = {row.position: json.loads(row.document) for row in rows if row.document}
    tasks: dict[int, Task] = {}
    for row in rows:
        if row.task and "tiling" in documents.get(row.position, ()):
            # Its chip may have been redefined since.
            with suppress(InputError):
                tasks[row.position] = workspace.task(json.loads(row.task))
    records = dict(zip(tasks, workspace.store.records_of(list(tasks.values())), strict=True))

    def text(row: "FinishedRow") -> str:
        if row.document is None:
            reason, problem = (
                "the job was cancelled before this row ended",
                json.loads(str(row.task))["problem"],
            )
            return compact({"status": "cancelled", "reason": reason, "problem": problem})
        document = documents[row.position]
        if "tiling" not in document:
            return row.document
        if row.position not in tasks:
            return _withheld(document, "its chip has been redefined, or its kernel edited or removed")
        return _served(tasks[row.position], records[row.position], document)

    return [f'{{"row":{row.position},{text(row)[1:]}' for row in rows]


def _served(task: Task, record: Record, document: Mapping[str, Any]) -> str:
    """Return the row's own result if it may still be served, else the stored best, else a failure."""
    key, reason = (
        task.parameters.key(document["tiling"]),
        "its chip has been redefined, or its kernel edited or removed",
    )
    wanted = (key, *(document.get(name) for name in _IDENTIFYING))
    for each in sorted(record.results, key=lambda each: (each.task_key == task.key, each.id), reverse=True):
        if (each.tiling_key, each.evidence, each.toolchain, each.identity, each.time_us) == wanted:
            if not (why := refusal(record.marks.get(key, ()), ANY, each)):
                return as_answer(task, each).text
            reason = why.reason
            break
    answer = stored_answer(task, record)
    return answer.text if answer else _withheld(document, reason)


def _withheld(document: Mapping[str, Any], reason: str) -> str:
    error = NoTilingError(f"the tiling that this job found is no longer served, as {reason}; tune it again")
    return compact(failure(error, document["problem"]))

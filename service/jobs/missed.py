"""The misses that a job takes off their list. Its rows remember them, so that cancelling loses none."""

from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from tilewright.analytical.errors import InputError
from tilewright.service.lookup import stored_answer
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.storage.documents import definition, in_utc

if TYPE_CHECKING:
    from tilewright.storage.misses import StoredMiss


def filters_of(miss: "StoredMiss") -> Filters:
    """Return the filters of the latest lookup that missed."""
    return Filters(**miss.definition.get("filters", {}))


def row_extras(miss: "StoredMiss", simulated: bool) -> dict[str, object]:
    """Return what a job's row keeps of a miss.

    The simulator tunes it under the label that was asked for. A device must not: its kernel may be another.
    """
    filters = miss.definition.get("filters", {})
    kept = {"lookups": miss.lookups, "last_at": in_utc(miss.last_at).isoformat(), "filters": filters}
    return {"miss": kept, "label": filters.get("label", "") if simulated else ""}


def restore_misses(workspace: Workspace, job_id: str) -> None:
    """Put the misses of a job's cancelled rows back on the list, unless they have been tuned since."""
    from tilewright.storage.misses import StoredMiss

    forgotten = []
    for row in workspace.store.jobs.cancelled_tasks(job_id, "miss"):
        # Its chip may have been redefined since.
        with suppress(InputError):
            task, kept = workspace.task(row), row["miss"]
            stored = definition(task) | {"filters": kept["filters"]}
            miss = StoredMiss(task.key, stored, kept["lookups"], datetime.fromisoformat(kept["last_at"]))
            answer = stored_answer(task, workspace.record(task), filters_of(miss))
            if not answer or answer.source != "stored":
                forgotten.append(miss)
    workspace.store.misses.restore(forgotten)

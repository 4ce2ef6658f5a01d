"""Use case: the withdrawals of all problems, for whoever keeps answers of their own."""

import json
from typing import Any

from typing_extensions import TypedDict

from tilewright.service.workspace import Workspace


class Withdrawn(TypedDict):
    """A tiling that may not be served for its problem. It leaves out the fields at their defaults."""

    id: int
    problem: dict[str, Any]
    tiling: dict[str, Any]


def withdrawn_after(workspace: Workspace, withdrawal_id: int) -> list[Withdrawn]:
    """Return the withdrawals in force that have a higher id, oldest first."""
    return [
        Withdrawn(id=row["id"], problem=row["definition"]["problem"], tiling=json.loads(row["tiling_key"]))
        for row in workspace.store.history.withdrawals_after(withdrawal_id)
    ]

"""How values are written into stored JSON. This module is apart so that `--help` need not load SQLAlchemy."""

import json
from datetime import UTC, datetime
from typing import Any

from tilewright.analytical.operator import Task


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def in_utc(time: datetime) -> datetime:
    """Return the time in UTC. SQLite gives times in UTC, but with no zone."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def definition(task: Task) -> dict[str, Any]:
    """Return the JSON from which `Workspace.task` makes the task again."""
    return {"problem": task.fields(), "pins": dict(task.pins), "allow": task.allow}

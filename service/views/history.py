"""A problem's stored results and runs as tables."""

from collections.abc import Sequence

from tilewright.service.views.results import requires_text, tiling_text
from tilewright.service.views.tables import Document, Row, Table
from tilewright.service.views.units import microseconds, short_time

_RUN_HEADER = ["time us", "evidence", "checked", "toolchain", "label", "L2"]


def results_table(history: Document) -> Table:
    rows = []
    for each in history["results"]:
        result = each["result"]
        state = each["state"] + ", stale" * result["stale"]
        cells = [str(each["id"]), short_time(each["created_at"]), state, *_run_cells(result)]
        rows.append(Row(cells, note=_note(result, each.get("reason")), source=each))
    return Table(["id", "stored (UTC)", "state", *_RUN_HEADER], "><<><<<<<", rows)


def trials_table(trials: Sequence[Document], offset: int = 0) -> Table:
    """Return a row for each run, numbered as if `offset` runs came before the first."""
    rows = []
    for number, each in enumerate(trials, offset + 1):
        cells = [str(number), short_time(each["created_at"]), each["outcome"], *_run_cells(each)]
        rows.append(Row(cells, note=_note(each, each["reason"]), source=each))
    return Table(["run", "when (UTC)", "outcome", *_RUN_HEADER], "><<><<<<<", rows)


def withdrawal_text(withdrawal: Document) -> str:
    undone = f" (restored {short_time(withdrawal['restored_at'])})" if withdrawal["restored_at"] else ""
    return f"Withdrawn {short_time(withdrawal['created_at'])}{undone}: {withdrawal['reason']}"


def _run_cells(run: Document) -> list[str]:
    time_us = "" if run["time_us"] is None else microseconds(run["time_us"])
    checked = "yes" if run["checked"] else "no"
    return [time_us, run["evidence"], checked, run["toolchain"], run["label"], run["cache"]]


def _note(run: Document, reason: str | None) -> str:
    return tiling_text(run["tiling"]) + requires_text(run) + (f"; {reason}" if reason else "")

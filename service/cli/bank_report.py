"""Writing a knowledge bank from the command line, and saying what it now holds."""

import shlex
from pathlib import Path
from typing import Any

from tilewright.analytical.errors import NoTilingError
from tilewright.service.cli.text import say, say_table, tell
from tilewright.service.views.results import shape_text
from tilewright.service.views.tables import Document
from tilewright.service.views.units import microseconds
from tilewright.tuner.bank.folder import hidden_by, merge
from tilewright.tuner.bank.format import PATH_VARIABLE
from tilewright.tuner.exporters.entry import failure_text


def write_bank(report: Document, folder: Path) -> int:
    """Merge an export into a folder, and return the exit status. A shape that gains nothing is no error."""
    merged = merge(folder, report)
    for each in merged["left_out"]:
        tell(f"left out: {failure_text(each) if each['status'] == 'invalid' else _reason(each)}")
    for each in merged["removed"]:
        tell(f"removed: {_reason(each)}")
    if not (entries := merged["entries"]) and not merged["removed"]:
        hint = "" if merged["left_out"] else ": no result of --kernel stock matches"
        raise NoTilingError(f"nothing to export{hint}")
    if entries:
        _show_entries(entries)
    for each in entries:
        if caution := each.get("caution"):
            tell(f"caution: {shape_text(each)} {_name(each)}: {caution}")
    say(f"Entries written: {len(entries):,}. Other entries kept: {merged['kept']:,}.")
    say(f"export {PATH_VARIABLE}={shlex.quote(str(folder.absolute()))}", "Use it with: ")
    for path in hidden_by(folder, sorted({each["file"] for each in entries})):
        tell(f"warning: that hides the entries in {path}; to keep both, export into {path.parents[2]}")
    return int(any(each["status"] == "invalid" for each in merged["left_out"]))


def _name(document: Document) -> str:
    problem = document["problem"]
    words = (problem["chip"], problem["dtype"], problem["a_layout"], problem["b_layout"])
    return " ".join(words) + (" bias" if problem["bias"] else "")


def _reason(document: Document) -> str:
    return f"{shape_text(document)} {_name(document)}: {document['reason']}"


def _show_entries(entries: list[dict[str, Any]]) -> None:
    rows = [["shape", "library us", "entry us", "gain", ""]]
    for each in entries:
        library = each["library"]
        times = (microseconds(library["time_us"]), microseconds(each["time_us"]))
        evidence = "measured" if each["evidence"] == "measured" else "predicted, never run on a chip"
        rows.append([shape_text(each), *times, f"{library['speedup']:.3f}x", evidence])
    say_table(rows, "<>>><", list(map(_name, entries)))

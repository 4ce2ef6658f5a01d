"""Many tilings as CSV or JSON. A problem that has none keeps its place, with the reason."""

import csv
import io
import json
from collections.abc import Iterable, Sequence

from analytical.operators import OPERATORS
from tuner.exporters import matmul, swiglu
from tuner.exporters.entry import Document, Entry, pins_text
from tuner.exporters.text import cell

_DERIVED = {"matmul": matmul.derived, "swiglu": swiglu.derived}
_RESULT = ("time_us", "evidence", "error_band", "checked", "stale", "toolchain", "label", "cache")


def derived(entry: Entry) -> dict[str, int]:
    """What kernels take besides the tiling's own fields. The names are the same for all of an operator."""
    return _DERIVED[entry.task.operator.name](entry.task, entry.tiling)


def json_table(items: Iterable[Entry | Document]) -> str:
    """What `best --json` prints, and `derived`."""
    documents = (
        {**each.result, "derived": derived(each)} if isinstance(each, Entry) else each for each in items
    )
    return "[\n" + ",\n".join(map(json.dumps, documents)) + "\n]\n"


def csv_table(items: Sequence[Entry | Document]) -> str:
    samples = {each.task.operator.name: each for each in items if isinstance(each, Entry)}
    entries = [samples[name] for name in OPERATORS if name in samples]
    names = ["op", "chip", *(field.name for each in entries for field in each.task.operator.fields)]
    names += [
        "kernel",
        "set",
        "allow",
        *(name for each in entries for name in (*each.tiling, *derived(each))),
    ]
    columns = list(dict.fromkeys([*names, *_RESULT, "status", "reason"]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for item in items:
        values = _row(item) if isinstance(item, Entry) else {**item.get("problem", {}), **item}
        writer.writerow([_cell(values.get(name)) for name in columns])
    return text.getvalue()


def _row(entry: Entry) -> Document:
    task, result = entry
    asked = {
        "kernel": task.problem.kernel_name,
        "set": pins_text(result["pins"]),
        "allow": ",".join(task.allow),
    }
    return {**result, **result["problem"], **asked, **entry.tiling, **derived(entry)}


def _cell(value: object) -> object:
    if isinstance(value, str):
        return cell(value)
    return int(value) if isinstance(value, bool) else value

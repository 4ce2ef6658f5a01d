"""Many tilings as CSV or JSON. A problem that has none keeps its place, with the reason."""

import csv
import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from types import SimpleNamespace

from tilewright.analytical.operator import Operator
from tilewright.tuner.exporters.entry import Document, Entry, pins_text
from tilewright.tuner.exporters.text import cell
from tilewright.tuner.operators import modules

_RESULT = ("time_us", "evidence", "error_band", "checked", "stale", "toolchain", "label", "cache")
_GAIN = {"library_time_us": "time_us", "library_evidence": "evidence", "library_speedup": "speedup"}
"""The columns that hold a result's `library`, with its names for them."""


def derived(entry: Entry) -> dict[str, int]:
    """Return what kernels take besides the tiling's own fields.

    The names are the same for all of an operator.
    """
    module = modules("export").get(entry.task.operator.name)
    values: dict[str, int] = module.derived(entry.task, entry.tiling) if module else {}
    if module and hasattr(module, "shape_constants"):
        values |= module.shape_constants(entry.task, entry.tiling)
    return values


def json_table(items: Iterable[Entry | Document]) -> Iterator[str]:
    """Yield, in pieces, what `best --json` prints, and `derived`."""
    documents = (
        {**each.result, "requires": each.requires, "derived": derived(each)}
        if isinstance(each, Entry)
        else each
        for each in items
    )
    yield "[\n"
    yield from (",\n" * bool(place) + json.dumps(each) for place, each in enumerate(documents))
    yield "\n]\n"


def csv_table(
    items: Iterable[Entry | Document], operators: Callable[[], Sequence[Operator]]
) -> Iterator[str]:
    """Yield the items as lines of CSV. `operators` decides the columns, and is asked after the last item."""
    with SpooledTemporaryFile(1 << 20) as rows:
        count = 0
        for item in items:
            pickle.dump(_row(item) if isinstance(item, Entry) else {**item.get("problem", {}), **item}, rows)
            count += 1
        rows.seek(0)
        # A writer returns what its file's `write` does, which here is the line itself.
        line = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow
        yield line(columns := _columns(operators()))
        for _ in range(count):
            yield line(map(_cell, map(pickle.load(rows).get, columns)))


def _columns(operators: Sequence[Operator]) -> list[str]:
    names = [
        "op",
        "chip",
        *(field.name for each in operators for field in each.fields),
        "kernel",
        "set",
        "allow",
    ]
    for each in operators:
        module = modules("export").get(each.name)
        names += [*each.all_parameters.names, *getattr(module, "DERIVED", ())]
        names += getattr(module, "SHAPE_CONSTANTS", ())
    return list(dict.fromkeys([*names, *_RESULT, "status", "reason", "requires", "held", *_GAIN]))


def _row(entry: Entry) -> Document:
    task, result = entry
    asked = {
        "kernel": task.problem.kernel_name,
        "set": pins_text(result["pins"]),
        "allow": ",".join(task.allow),
        "requires": ",".join(entry.requires),
        "held": ",".join(entry.result.get("held", ())),
        **{column: result.get("library", {}).get(name) for column, name in _GAIN.items()},
    }
    own = {name: result.get(name) for name in (*_RESULT, "status")}
    return {**own, **result["problem"], **asked, **entry.tiling, **derived(entry)}


def _cell(value: object) -> object:
    if isinstance(value, str):
        return cell(value)
    return int(value) if isinstance(value, bool) else value

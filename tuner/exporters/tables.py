"""Many tilings as CSV or JSON. A problem that has none keeps its place, with the reason."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile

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
    return module.derived(entry.task, entry.tiling) if module else {}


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
    with SpooledTemporaryFile(1 << 20, "w+") as rows:
        for item in items:
            values = _row(item) if isinstance(item, Entry) else {**item.get("problem", {}), **item}
            rows.write(json.dumps(values) + "\n")
        rows.seek(0)
        yield _line(columns := _columns(operators()))
        for values in map(json.loads, rows):
            yield _line(_cell(values.get(name)) for name in columns)


def _line(cells: Iterable[object]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
    return text.getvalue()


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
        names += [*each.all_parameters.names, *(module.DERIVED if module else ())]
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
    return {**result, **result["problem"], **asked, **entry.tiling, **derived(entry)}


def _cell(value: object) -> object:
    if isinstance(value, str):
        return cell(value)
    return int(value) if isinstance(value, bool) else value

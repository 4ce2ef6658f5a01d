"""Many tilings as a Python module that imports nothing."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from tilewright.tuner.exporters.entry import Document, Entry, failure_text, kind_text
from tilewright.tuner.exporters.spool import SortedRows
from tilewright.tuner.exporters.tables import derived
from tilewright.tuner.exporters.text import comments

_PREAMBLE = '''\
"""Tilings exported by Tilewright. Do not edit: export again.

A tiling is never lent to a shape that it was not checked for. A time is a prediction unless its evidence
is `measured`.
"""
'''
_FUNCTIONS = '''

def entry(*shape, **fields):
    """Return the tiling of exactly this problem with its time, its evidence and `derived`, or None.

    Sizes go by position or by name. Name any field in which the tables differ, such as `dtype` or `op`.
    """
    matches = []
    for table in TABLES:
        problem, names = table["problem"], table["shape"][len(shape):]
        given = {name: value for name, value in fields.items() if name not in names}
        is_whole = len(shape) + len(fields) - len(given) == len(table["shape"])
        if is_whole and all(name in problem and problem[name] == value for name, value in given.items()):
            matches.append((table, shape + tuple(fields[name] for name in names)))
    if len(matches) > 1:
        first, *others = (table["problem"] for table, _ in matches)
        names = [name for name in first if any(each.get(name) != first[name] for each in others)]
        raise ValueError("several tables match; choose one with " + ", ".join(names))
    return matches[0][0]["entries"].get(matches[0][1]) if matches else None


def find(*shape, fixes=(), **fields):
    """Return the tiling of `entry` as a new dict, or None. `fixes` names those that your kernel has."""
    found = entry(*shape, **fields)
    if found is None:
        return None
    missing = [name for name in found["requires"] if name not in fixes]
    if missing:
        raise ValueError("this tiling is wrong unless the kernel has these fixes: " + ", ".join(missing))
    return dict(found["tiling"])
'''


def python_module(items: Iterable[Entry | Document]) -> Iterator[str]:
    """Yield the module in pieces. The entries' order does not change it, so exports differ readably."""
    with closing(SortedRows()) as rows:
        yield from (f"{line}\n" for line in _lines(items, rows))
    yield _FUNCTIONS


def _lines(items: Iterable[Entry | Document], rows: SortedRows) -> Iterator[str]:
    samples: dict[str, Entry] = {}
    yield _PREAMBLE
    for item in items:
        if isinstance(item, Entry):
            samples.setdefault(item.task.kind, item)
            rows.add(item.task.kind, item.task.sizes, f"            {item.task.sizes}: {_row(item)},")
        else:
            yield from comments([f"Left out: {failure_text(item)}"], "#")
    yield "TABLES = ["
    for kind, sample in sorted(samples.items()):
        task, names = sample.task, sample.task.operator.shape_fields
        problem = {name: value for name, value in task.fields().items() if name not in names}
        narrowing = {"pins": dict(task.pins), "allow": list(task.allow)}
        yield from comments([kind_text(task)], "    #")
        yield "    {"
        yield f'        "problem": {problem | narrowing!a},'
        yield f'        "shape": {names!a},'
        yield '        "entries": {'
        yield from rows.of(kind)
        yield "        },\n    },"
    yield "]"


def _row(entry: Entry) -> str:
    result = {name: entry.result[name] for name in ("tiling", "time_us", "evidence", "checked", "stale")}
    held = {"held": list(entry.result["held"])} if entry.result.get("held") else {}
    return ascii({**result, "requires": list(entry.requires), "derived": derived(entry), **held})

"""Many tilings as a header-only C++17 lookup table, which needs neither Tilewright nor CANN."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import closing

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.operator import Task
from tilewright.tuner.exporters.entry import Document, Entry, failure_text, gain_text, kind_text, setting_text
from tilewright.tuner.exporters.spool import SortedRows
from tilewright.tuner.exporters.tables import derived
from tilewright.tuner.exporters.text import comment, comments, identifier, literal
from tilewright.tuner.runners.declarations import guard

_MAX_NAME = 150
_PLAIN_SIZE = 1024
_EVIDENCE = {each.value: each.value.replace("-", "_") for each in Evidence}
_TYPES = {"integer": "std::int32_t", "boolean": "bool", "string": "const char*"}
_OWN_NAMES = ("shape", "time_us", "evidence", "checked", "stale", "Evidence", "entries", "detail", "find")
_PREAMBLE = [
    "Tilings exported by Tilewright. Do not edit: export again.",
    "Each namespace holds one chip, dtype and kernel. Its find() returns the entry of exactly that shape, or "
    "nullptr: a tiling is never lent to a shape that it was not checked for. A time is a prediction unless "
    "its evidence is `measured`.",
]
_SEARCH = """\
namespace detail {
template <class Entry, std::size_t Count, std::size_t Rank>
constexpr const Entry* search(const Entry (&entries)[Count], const std::int64_t (&shape)[Rank])
{
    std::size_t low = 0, high = Count;
    while (low < high) {
        const std::size_t middle = low + (high - low) / 2;
        std::size_t axis = 0;
        while (axis < Rank && entries[middle].shape[axis] == shape[axis]) {
            ++axis;
        }
        if (axis == Rank) {
            return &entries[middle];
        }
        if (entries[middle].shape[axis] < shape[axis]) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return nullptr;
}
}  // namespace detail
"""


def header(items: Iterable[Entry | Document], namespace: str) -> Iterator[str]:
    """Yield the header in pieces. The entries' order does not change it, so exports differ readably."""
    with closing(SortedRows()) as rows:
        yield from (f"{line}\n" for line in _lines(items, namespace, rows))


def _lines(items: Iterable[Entry | Document], namespace: str, rows: SortedRows) -> Iterator[str]:
    samples: dict[str, Entry] = {}
    needy: dict[str, tuple[tuple[int, ...], int]] = {}
    yield from comments(_PREAMBLE)
    for item in items:
        if isinstance(item, Entry):
            for fix in item.requires:
                first, count = needy.get(fix, (item.task.sizes, 0))
                needy[fix] = min(first, item.task.sizes), count + 1
            samples.setdefault(item.task.kind, item)
            rows.add(item.task.kind, item.task.sizes, _row(item))
        else:
            yield from comments([f"Left out: {failure_text(item)}"])
    tables: dict[str, Entry] = {}
    for kind, sample in sorted(samples.items()):
        name = _table_name(sample.task)
        if name in tables or len(name) > _MAX_NAME:
            name = f"{name[:_MAX_NAME].rstrip('_')}_{hashlib.sha256(kind.encode()).hexdigest()[:8]}"
        tables[name] = sample
    yield "#pragma once\n"
    yield from (_guard(fix, first, count) for fix, (first, count) in sorted(needy.items()))
    yield "#include <cstddef>\n#include <cstdint>\n"
    yield f"namespace {namespace} {{\n"
    yield f"enum class Evidence : std::uint8_t {{ {', '.join(_EVIDENCE.values())} }};\n"
    for sample in {_struct_name(each.task): each for each in tables.values()}.values():
        yield from _struct(sample)
    yield _SEARCH
    for name, sample in tables.items():
        yield from _table(name, sample.task, rows.of(sample.task.kind))
    if len(tables) == 1:
        yield f"using {next(iter(tables))}::find;\n"
    yield f"}}  // namespace {namespace}"


def _guard(fix: str, first: tuple[int, ...], count: int) -> str:
    subject = f"The tiling of {'x'.join(map(str, first))}"
    if count > 1:
        subject += f", like {count - 1:,} more in this table,"
    return "\n".join([*guard(fix, subject), ""])


def _table_name(task: Task) -> str:
    """Return the operator, chip, dtype and kernel, then whatever is not the default for those."""
    fields, operator = task.fields(), task.operator
    named = {name: fields[name] for name in ("dtype", "kernel") if name in fields}
    defaults = named | dict.fromkeys(operator.shape_fields, _PLAIN_SIZE)
    declared = {each.name: each.default for each in operator.setting_fields if operator.declaration}
    plain = operator.make_problem(task.problem.chip, declared | defaults)
    words = [operator.name, task.problem.chip.name, *map(str, named.values())]
    for name, value in ((each.name, fields[each.name]) for each in operator.fields):
        if name not in defaults and value not in (None, plain.value(name)):
            words.append(name if value is True else f"no_{name}" if value is False else f"{name}_{value}")
    words += [*(f"{name}_{value}" for name, value in task.pins), *task.allow]
    name = "_".join(re.findall(r"[A-Za-z0-9]+", "_".join(words).replace("_-", "_minus")))
    return name if name[:1].isalpha() else f"kernel_{name}"


def _struct_name(task: Task) -> str:
    kernel = task.problem.kernel_name if task.parameters is not task.operator.parameters else ""
    name = re.sub(r"[\W_]", "", f"{task.operator.name} {kernel}".title())
    # Two declared kernels, such as `a-b` and `a_b`, must not share a struct.
    is_plain = task.operator.name.isalpha() or not task.operator.declaration
    return f"{name}Entry" if is_plain else f"Entry_{task.operator.name.replace('-', '_HYPHEN_')}"


def _struct(sample: Entry) -> Iterator[str]:
    operator = sample.task.operator
    yield f"struct {_struct_name(sample.task)} {{"
    size_type = "std::int64_t" if operator.declaration else "std::int32_t"
    yield f"    {size_type} shape[{len(operator.shape_fields)}];  // {', '.join(operator.shape_fields)}"
    for field in sample.task.parameters.fields:
        yield f"    {_TYPES[field.kind]} {identifier(field.name, _OWN_NAMES)};  {comment(field.help)}"
    for name in derived(sample):
        yield f"    std::int32_t {name};  // Derived; 0 where the kernel has no such field."
    yield "    float time_us;  // 0 if nothing has timed or predicted it."
    yield "    Evidence evidence;"
    yield "    bool checked;  // Whether anything compared the kernel's output with a reference."
    yield "    bool stale;  // Tuned under another model, toolchain or label."
    yield "};\n"


def _table(name: str, task: Task, rows: Iterable[str]) -> Iterator[str]:
    struct, axes = (
        _struct_name(task),
        [identifier(each.lower(), _OWN_NAMES) for each in task.operator.shape_fields],
    )
    yield from comments([kind_text(task)])
    yield f"namespace {name} {{"
    yield f"inline constexpr {struct} entries[] = {{"
    yield from rows
    yield "};"
    yield f"constexpr const {struct}* find({', '.join(f'std::int64_t {each}' for each in axes)})"
    yield f"{{\n    return detail::search(entries, {{{', '.join(axes)}}});\n}}"
    yield f"}}  // namespace {name}\n"


def _row(entry: Entry) -> str:
    result = entry.result
    values = [*(entry.tiling[name] for name in entry.task.parameters.names), *derived(entry).values()]
    cells = (
        f"{{{', '.join(map(str, entry.task.sizes))}}}",
        *map(literal, values),
        f"{result['time_us'] or 0:.3f}f",
        f"Evidence::{_EVIDENCE[result['evidence']]}",
        *("true" if result[name] else "false" for name in ("checked", "stale")),
    )
    requires = f"requires {', '.join(entry.requires)}" if entry.requires else ""
    held = ", ".join(result.get("held", ()))
    remark = "; ".join(
        filter(None, (gain_text(result), requires, held and f"not measured: {held}", setting_text(result)))
    )
    return f"    {{{', '.join(cells)}}},{f'  {comment(remark)}' if remark else ''}"

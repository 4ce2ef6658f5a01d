"""Dispatch tables as a C++17 header and as a Python module, which need neither Tilewright nor CANN."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.tuner.exporters.text import comments, identifier, literal

Document = Mapping[str, Any]

REFERENCES = {
    "search": "each shape's own best",
    "runs": "the best of the tilings that have run",
    "cost": "the best of some drawn tilings, by the kernel's rough cost",
}
"""What a table's losses are measured against, by its `loss_against`."""

_PREAMBLE = "Dispatch tables exported by Tilewright. Do not edit: run `tilewright dispatch` again."
_TYPES = {bool: "bool", int: "std::int64_t", str: "const char*"}

_CPP_SEARCH = """\
namespace detail {
// A row holds its first value of each key, and then its last value of the last key.
template <std::size_t Count, std::size_t Width, std::size_t Rank>
constexpr std::size_t find_row(
    const std::int64_t (&rows)[Count][Width], const std::int64_t (&key)[Rank], std::int64_t step)
{
    std::size_t low = 0, high = Count;
    while (low < high) {
        const std::size_t middle = low + (high - low) / 2;
        std::size_t axis = 0;
        while (axis + 1 < Rank && rows[middle][axis] == key[axis]) {
            ++axis;
        }
        if (key[axis] < rows[middle][axis]) {
            high = middle;
        } else if (axis + 1 < Rank || key[axis] > rows[middle][Rank]) {
            low = middle + 1;
        } else {
            return (key[axis] - rows[middle][axis]) % step == 0 ? middle : Count;
        }
    }
    return Count;
}

template <class Launch, class Function, std::size_t... Index>
constexpr bool call_variant(const Launch& launch, Function& function, std::index_sequence<Index...>)
{
    return ((launch.variant == static_cast<int>(Index) &&
             (static_cast<void>(function(std::integral_constant<std::size_t, Index>{}, launch)), true)) ||
            ...);
}
}  // namespace detail
"""

_PYTHON_SEARCH = '''\
def _find_row(rows, key, step):
    """A row holds its first value of each key, and then its last value of the last key."""
    rank, low, high = len(key), 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        if rows[middle][:rank] <= key:
            low = middle + 1
        else:
            high = middle
    row = rows[low - 1]
    if low and row[: rank - 1] == key[:-1] and key[-1] <= row[rank] and (key[-1] - row[rank - 1]) % step == 0:
        return row
    raise ValueError("the shape %r is outside this table's ranges" % (key,))
'''


def header(tables: Sequence[Document], namespace: str) -> str:
    """Return the header. Several tables get a namespace each."""
    lines = [
        *comments([_PREAMBLE]),
        "#pragma once\n",
        *(f"#include <{each}>" for each in ("cstddef", "cstdint", "type_traits", "utility")),
        f"\nnamespace {namespace} {{\n",
        _CPP_SEARCH,
    ]
    for name, table in zip(table_names(tables), tables, strict=True):
        body = [*comments(_description(table)), "", *_cpp_variants(table), *_cpp_selector(table)]
        lines += [f"namespace {name} {{", *body, f"}}  // namespace {name}\n"] if name else body
    return "\n".join([*lines, f"}}  // namespace {namespace}\n"])


def python_module(tables: Sequence[Document]) -> str:
    """Return the module. With several tables, each name ends in its table's."""
    parts = [f'"""{_PREAMBLE}"""', _PYTHON_SEARCH.rstrip()]
    for name, table in zip(table_names(tables), tables, strict=True):
        parts += _python_table(table, f"_{name}" if name else "")
    return "\n\n\n".join(parts) + "\n"


def table_names(tables: Sequence[Document]) -> list[str]:
    """Return an identifier for each table, from the fields in which they differ. A lone table's is empty."""
    if len(tables) == 1:
        return [""]
    names: list[str] = []
    for problem in (each["problem"] for each in tables):
        words = [problem["op"]]
        for name, value in problem.items():
            others = (each["problem"] for each in tables if each["problem"]["op"] == problem["op"])
            if value and any(each.get(name) != value for each in others):
                words.append(value if isinstance(value, str) else name if value is True else f"{name}{value}")
        name = "_".join(re.findall(r"[A-Za-z0-9]+", "_".join(words)))[:100].lower() + "_table" * (
            len(words) == 1
        )
        names.append(f"{name}_{len(names)}" if name in names else name)
    return names


def _description(table: Document) -> list[str]:
    problem = {name: value for name, value in table["problem"].items() if value not in (None, False)}
    fields = " ".join(f"{name}={value}" for name, value in (problem | table["pins"]).items())
    lines = [f"{table['shapes']:,} shapes within {table['shape']}, each checked against the rules: {fields}"]
    if table["mean_loss"] is not None:
        lines.append(
            f"Loss against {REFERENCES[table['loss_against']]} ({table['evidence']}): "
            f"{table['mean_loss']:.2%} on average and {table['worst_loss']:.2%} at worst."
        )
    if table["allow"]:
        lines.append(f"The kernel must have: {', '.join(table['allow'])}.")
    return [*lines, table["caution"]] if "caution" in table else lines


def _whole_variants(table: Document) -> list[dict[str, Any]]:
    return [variant | derived for variant, derived in zip(table["variants"], table["derived"], strict=True)]


def _arguments(names: Sequence[str], prefix: str = "") -> str:
    return ", ".join(f"{prefix}size_{each}" for each in names)


def _launch_values(table: Document, choose: str) -> dict[str, str]:
    """Return an expression for each field and setting of a launch. `choose` picks a cell or a whole size."""
    launches = table["launches"]
    names, whole = [*launches["fields"], *launches["settings"]], launches["whole"]
    cells = {name: f"row[{at}]" for at, name in enumerate(names, len(launches["keys"]) + 2)}
    return {
        name: choose.format(cell, f"size_{whole[name]}") if name in whole else cell
        for name, cell in cells.items()
    }


def _cpp_variants(table: Document) -> Iterator[str]:
    variants = _whole_variants(table)
    types = {name: _TYPES[type(value)] for each in variants for name, value in each.items()}
    yield "// What is fixed at compile time. A field is 0 in a variant that leaves it to the launch."
    yield "struct Variant {"
    yield from (f"    {kind} {identifier(name, ['Variant'])};" for name, kind in types.items())
    yield f"}};\n\ninline constexpr std::size_t variant_count = {len(variants)};"
    yield "inline constexpr Variant variants[variant_count] = {"
    yield from (f"    {{{', '.join(literal(each.get(name, 0)) for name in types)}}}," for each in variants)
    yield "};\n"


def _cpp_selector(table: Document) -> Iterator[str]:
    launches, declared = table["launches"], _arguments(table["sizes"], "std::int64_t ")
    rows, rank = launches["rows"], len(launches["keys"])
    cells = _launch_values(table, "{0} ? {0} : {1}")
    yield "// What is worked out for the exact shape."
    yield "struct Launch {\n    int variant;  // Its index in `variants`, or -1 outside the ranges."
    yield from (f"    std::int64_t {name};" for name in cells)
    yield "    constexpr explicit operator bool() const { return variant >= 0; }\n};\n"
    yield f"inline constexpr std::int64_t launch_rows[{len(rows)}][{len(rows[0])}] = {{"
    yield from (f"    {{{', '.join(map(str, row))}}}," for row in rows)
    yield "};\n"
    values = ", ".join([f"static_cast<int>(row[{rank + 1}])", *cells.values()])
    yield f"""\
// Returns the launch of a shape. Outside the ranges it is false: no variant was checked for such a shape.
constexpr Launch select({declared})
{{
    const std::int64_t key[] = {{{_arguments(launches["keys"])}}};
    const std::size_t at = detail::find_row(launch_rows, key, {launches["step"]});
    if (at == {len(rows)}) {{
        return {{{", ".join(["-1", *("0" for _ in cells)])}}};
    }}
    const auto& row = launch_rows[at];
    return {{{values}}};
}}

// Calls function(index, launch), where decltype(index)::value is a constant that can instantiate a template
// with its entry of `variants`. Outside the ranges it calls nothing, and returns false.
template <class Function>
[[nodiscard]] constexpr bool dispatch({declared}, Function&& function)
{{
    const Launch launch = select({_arguments(table["sizes"])});
    return detail::call_variant(launch, function, std::make_index_sequence<variant_count>{{}});
}}
"""


def _python_table(table: Document, suffix: str) -> list[str]:
    launches, arguments = table["launches"], _arguments(table["sizes"])
    variants, rows, rank = f"VARIANTS{suffix.upper()}", f"_ROWS{suffix.upper()}", len(launches["keys"])
    cells = {
        name: f"{json.dumps(name)}: {each}" for name, each in _launch_values(table, "{0} or {1}").items()
    }
    worked_out = "".join(f", {cells[name]}" for name in launches["fields"])
    find = f"row = _find_row({rows}, ({_arguments(launches['keys'])},), {launches['step']})"
    data = [
        *comments(_description(table), "#"),
        f"{variants} = (",
        *(f"    {each!a}," for each in table["variants"]),
        f")\nDERIVED{suffix.upper()} = {tuple(table['derived'])!a}\n{rows} = (",
        *(f"    {tuple(row)}," for row in launches["rows"]),
        ")",
    ]
    selector = f'''\
def select{suffix}({arguments}):
    """Return the index of a shape's variant and its whole tiling. Raises ValueError outside the ranges."""
    {find}
    return row[{rank + 1}], {{**{variants}[row[{rank + 1}]]{worked_out}}}'''
    settings = f'''\
def settings{suffix}({arguments}):
    """Return what else the kernel takes at run time for a shape. Raises ValueError outside the ranges."""
    {find}
    return {{{", ".join(cells[name] for name in launches["settings"])}}}'''
    return ["\n".join(data), selector, *([settings] if launches["settings"] else [])]

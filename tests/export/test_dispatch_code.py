"""The exported selectors give the model's own tiling for every shape in the ranges, and none outside."""

import ast
import re
import runpy
from itertools import product

import pytest

import tilewright
from tests.support.dispatch import ROWSUM, served
from tests.support.model_configs import MIXTRAL, saved
from tilewright.tuner.operators.matmul import export

PROGRAM = """
#include <iostream>
#include "table.h"
namespace tw = my::tables;

template <std::int64_t Value>
std::int64_t kernel() {{ return Value; }}

static_assert(tw::select({inside}) && !tw::select({outside}));

int main()
{{
    for (std::int64_t a = 0, b = 0; std::cin >> a >> b;) {{
        const bool found = tw::dispatch({arguments}, [](auto index, const tw::Launch& launch) {{
            constexpr tw::Variant variant = tw::variants[decltype(index)::value];
            std::cout << launch.variant << ' ' << kernel<variant.{compiled}>() {printed} << '\\n';
        }});
        if (!found) {{
            std::cout << "outside\\n";
        }}
    }}
}}
"""


@pytest.mark.parametrize(
    ("op", "shapes", "options", "compiled"),
    [
        ("matmul", "1..8192x7168x2048", {"kernel": "tiles"}, "baseM"),
        ("matmul", "1..600x2880x1024", {"kernel": "api", "chip": "910B4"}, "baseM"),
        (
            "matmul",
            "8..64:8x100..140x4096",
            {"kernel": "tiles", "dtype": "fp16", "allow": "split-k"},
            "baseN",
        ),
        ("swiglu", "3..300x2048", {}, "UbFactorDimx"),
        ("swiglu", "1..20x2048..14336:2048", {"variants": 2}, "UbFactorDimx"),
        ("rowsum", ["1..40x64", "16..90x128"], {}, "TALL"),
    ],
)
def test_both_exports_give_our_answer_for_every_shape(run_cpp, tmp_path, op, shapes, options, compiled):
    with tilewright.connect() as tw:
        parameters = ROWSUM["parameters"] | {"mode": ['a"b\\', "é"], "fused": [True, False]}
        tw.add_kernel(ROWSUM | {"cost": "1 + rows / TALL", "parameters": parameters})
        table = tw.dispatch(op, shapes, **options)
        variants, expected = served(table.to_dict()), {}
        for shape, number in variants.items():
            fields = {**table.problem, **dict(zip(table.sizes, shape, strict=True))}
            task = tw.task(fields.pop("op"), fields)
            expected[shape] = number, task.space().complete(table.variants[number])
    sides = [
        sorted({size + step for size in each for step in (-1, 0, 1)}) for each in zip(*variants, strict=True)
    ]
    asked = [*product(*sides), (-5,) * len(sides), (1 << 40,) * len(sides)]

    (tmp_path / "table.py").write_text(table.module())
    assert not any(
        isinstance(each, ast.Import | ast.ImportFrom) for each in ast.walk(ast.parse(table.module()))
    )
    select = runpy.run_path(tmp_path / "table.py")["select"]
    for shape in asked:
        if shape in expected:
            assert select(*shape) == expected[shape]
        else:
            with pytest.raises(ValueError, match="outside"):
                select(*shape)

    (tmp_path / "table.h").write_text(table.header("my::tables"))
    fields = table.launches["fields"]
    program = PROGRAM.format(
        inside=", ".join(map(str, next(iter(expected)))),
        outside=", ".join("0" * len(sides)),
        arguments=", ".join("ab"[: len(sides)]),
        compiled=compiled,
        printed="".join(f"<< ' ' << launch.{name} " for name in fields),
    )
    lines = run_cpp(program, "".join(f"{shape[0]} {shape[-1]}\n" for shape in asked)).splitlines()
    for shape, line in zip(asked, lines, strict=True):
        number, tiling = expected.get(shape, ("outside", None))
        assert line.split() == [str(number), *(str(tiling[name]) for name in [compiled, *fields] if tiling)]


def snippet_values(tw, table, m, tiling):
    """Return the constants of the snippet that `export` gives for one shape with its whole tiling."""
    fields = {**table.problem, "M": m}
    task = tw.task(fields.pop("op"), fields)
    text = "\n".join(export.snippet(task, tiling))
    values = re.findall(r"(\w+)(?: = |\()(\d+|true|false)\)?;", text)
    return {name.removeprefix("set_"): int({"true": 1, "false": 0}.get(each, each)) for name, each in values}


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "tiles", "dtype": "bf16", "N": 4096, "K": 256},
        {"kernel": "tiles", "chip": "910B4", "N": 128, "K": 16384, "allow": "split-k"},
        {"kernel": "api", "N": 2048, "K": 1024},
    ],
)
def test_the_exports_hold_the_settings_of_each_shapes_own_snippet(run_cpp, tmp_path, options):
    with tilewright.connect() as tw:
        table = tw.dispatch("matmul", M=range(7, 3000, 23), variants=3, **options)
        (tmp_path / "table.py").write_text(table.module())
        module, names, lines = runpy.run_path(tmp_path / "table.py"), table.launches["settings"], []
        for m in range(7, 3000, 23):
            number, tiling = module["select"](m)
            snippet, derived = (
                {"splitkFactor": 1} | snippet_values(tw, table, m, tiling),
                module["DERIVED"][number],
            )
            lines.append([str(snippet[name]) for name in names])
            if options["kernel"] == "api":
                assert all(derived[f"maxSingleCore{axis}"] >= tiling[f"singleCore{axis}"] for axis in "MNK")
                assert all(derived[name] == snippet[name] for name in ("shareL1Size", "depthA1"))
            else:
                assert module["settings"](m) == {name: snippet[name] for name in names}
                assert derived["enableL1Resident"] >= snippet["enableL1Resident"]
                assert derived["preloads"] == ("preloadStages" in snippet)
    (tmp_path / "table.h").write_text(table.header())
    printed = "".join(f"<< tilewright::select(m).{name} << ' ' " for name in names)
    loop = f"for (int m = 7; m < 3000; m += 23) std::cout {printed} << '\\n';"
    output = run_cpp(f'#include <iostream>\n#include "table.h"\nint main() {{ {loop} }}')
    assert [each.split() for each in output.splitlines()] == lines


def test_a_model_gives_one_file_with_a_table_for_each_kind(cli, run_cpp, tmp_path):
    common = ("dispatch", saved(tmp_path, MIXTRAL), "--prompt", 16, "--batch-sizes", 1, "--variants", 2)
    assert (
        cli(*common, "-o", tmp_path / "table.h").status
        == cli(*common, "-o", tmp_path / "table.py").status
        == 0
    )
    names = re.findall(r"^namespace (\w+) \{", (tmp_path / "table.h").read_text(), re.MULTILINE)[2:]
    assert len(names) > 1
    counts = " + ".join(f"tilewright::{name}::variant_count" for name in names)
    printed = run_cpp(f'#include <iostream>\n#include "table.h"\nint main() {{ std::cout << {counts}; }}')
    module = runpy.run_path(tmp_path / "table.py")
    assert int(printed) == sum(len(module[f"VARIANTS_{name.upper()}"]) for name in names)

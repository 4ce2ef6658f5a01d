"""A tiling that needs a fix in the kernel's source cannot be compiled without it."""

import csv
import io
import shutil
import subprocess

import pytest

ONE_ROW = ("1x7168x2048", "--set", "baseN=128,baseK=128")
CASES = [
    (ONE_ROW, {"DISABLE_GEMV": "disableGemv = true", "MMAD_BARRIER": "PipeBarrier<PIPE_M>"}),
    ((*ONE_ROW, "--chip", "910B4"), {"PAD_SINGLE_ROW": "m to 16", "MMAD_BARRIER": "PipeBarrier<PIPE_M>"}),
    (("32x512x2048", "--set", "baseM=32,baseN=64,baseK=128"), {"MMAD_BARRIER": "PipeBarrier<PIPE_M>"}),
    (("8192x8192x8192", "--set", "baseM=256,baseN=256"), {}),
    ((*ONE_ROW, "--kernel", "api"), {}),
]
NAMES = "M K N baseM baseK baseN singleCoreM singleCoreK singleCoreN stepKa stepKb scaleFactorKa"
CONSTANTS = "".join(
    f"constexpr uint32_t {name} = 8;\n" for name in (*NAMES.split(), "scaleFactorKb", "numBlocks")
)
# It prints what the Cube would be told for three blocks.
KERNEL = f"""/* A licence,
 * of two lines. */
#include <cstdio>
#include <stdint.h>
#include "table.h"
{CONSTANTS}
constexpr uint32_t CUBE_BLOCK = 16, PIPE_M = 0;
struct Params {{ uint32_t m, n; bool disableGemv; }};
namespace AscendC {{
void Mmad(int, const Params& p) {{ printf(p.m == 1 && !p.disableGemv ? "gemv " : "mmad "); }}
template <uint32_t> void PipeBarrier() {{ printf("barrier "); }}
}}
void Compute(uint32_t curM, uint32_t curN)
{{
    Params mmadParams{{}};
\tmmadParams.m = curM;  // rows
    mmadParams.n = curN;
    AscendC::Mmad(
        0, mmadParams);  // accumulate
}}
int main() {{ Compute(1, 128); Compute(48, 48); Compute(32, 80); }}
"""


@pytest.fixture
def apply_patch(cli, tmp_path):
    """Gives a kernel's text after the export's patch."""
    if not shutil.which("git"):
        pytest.skip("needs git")

    def apply(text, *problem):
        path = tmp_path / "kernel.asc"
        path.write_bytes(text.encode())
        run = cli("export", *problem, "--source", path)
        assert run.status == 0, run.err
        if run.out:
            subprocess.run(["git", "apply"], input=run.out.encode(), cwd=tmp_path, check=True)
        return path.read_bytes().decode()

    return apply


@pytest.mark.parametrize("form", ["snippet", "header"])
@pytest.mark.parametrize(("problem", "fixes"), CASES)
def test_code_compiles_only_with_every_fix_declared(cli, build_cpp, tmp_path, problem, fixes, form):
    assert cli("export", *problem, "--format", form, "-o", tmp_path / "tuned.h").status == 0
    program = '#include <stdint.h>\n#include "tuned.h"\nint main() {}'
    for missing, change in fixes.items():
        errors = build_cpp(program, fixes.keys() - {missing})
        assert change in errors and f"#define TILEWRIGHT_HAS_{missing}" in errors
    assert not build_cpp(program, fixes)


@pytest.mark.parametrize(("problem", "fixes"), CASES)
def test_json_and_csv_list_the_fixes(cli, problem, fixes):
    names = [each.lower().replace("_", "-") for each in fixes]
    (row,) = csv.DictReader(io.StringIO(cli("export", *problem, "--format", "csv").out))
    assert cli("export", *problem, "--json").json[0]["requires"] == names
    assert row["requires"] == ",".join(names)


def test_one_needy_entry_among_many_stops_a_header_and_is_named(cli, build_cpp, tmp_path):
    cli("export", "8192x8192x8192", "1x7168x2048", "4096x4096x4096", "-o", tmp_path / "table.h")
    assert "1x7168x2048 requires the fix disable-gemv" in build_cpp('#include "table.h"\nint main() {}')


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("options", [(), ("--dtype", "fp16"), ("--chip", "910B4")])
def test_a_patched_kernel_has_the_fixes_and_takes_the_header(
    cli, apply_patch, run_cpp, tmp_path, options, newline
):
    cli("export", *ONE_ROW, *options, "-o", tmp_path / "table.h")
    patched = apply_patch(KERNEL.replace("\n", newline), *ONE_ROW, *options)
    assert run_cpp(patched, fixes=()) == "mmad barrier mmad barrier mmad "
    assert patched.startswith("/* A licence") and apply_patch(patched, *ONE_ROW, *options) == patched


def test_a_fix_that_the_patch_cannot_make_is_demanded_and_not_declared(apply_patch, build_cpp, tmp_path):
    (tmp_path / "table.h").touch()
    patched = apply_patch(KERNEL.replace("mmadParams", "params"), *ONE_ROW)
    errors = build_cpp(patched)
    assert "disableGemv = true" in errors and "mmad-barrier" not in errors
    assert not build_cpp(patched, ["DISABLE_GEMV"]) and apply_patch(patched, *ONE_ROW) == patched


def test_a_fix_that_the_user_has_declared_is_left_to_them(apply_patch):
    patched = apply_patch(f"#define TILEWRIGHT_HAS_MMAD_BARRIER 1\n{KERNEL}", *ONE_ROW)
    assert "PipeBarrier<PIPE_M>" not in patched and "disableGemv = true" in patched


def test_a_users_recipe_does_not_get_round_a_fix(cli, apply_patch, build_cpp, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text('run = ["x"]\n[[patch]]\nfile = "k.h"\nconstants = { TILE_M = "{baseM}" }\n')
    problem = (*ONE_ROW, "--recipe", recipe)
    assert "disable-gemv" in build_cpp(f"#include <stdint.h>\n{cli('export', *problem).out}int main() {{}}")
    assert "disable-gemv" in build_cpp(apply_patch("#define TILE_M 1\nint main() {}", *problem))

    recipe.write_text(recipe.read_text().replace("k.h", "k.py"))
    (tmp_path / "k.py").write_text("#define TILE_M 1\n")
    run = cli("export", *problem, "--source", tmp_path)
    assert (run.status, run.out) == (1, "") and "patches no C++ file" in run.err

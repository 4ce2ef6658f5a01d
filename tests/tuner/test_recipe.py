"""Recipes, and their patches. TILEWRIGHT_DEVKIT may name a checkout of asc-devkit to try them on."""

import os
import re
from pathlib import Path

import pytest

from tests.support.cann import HERE
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError
from tilewright.tuner.runners.kernel import Kernel
from tilewright.tuner.runners.placeholders import values_of
from tilewright.tuner.runners.recipe import Recipe, load_recipe, patch_source, recipe_for, without_constants

SOURCES = [HERE / "sample", *map(Path, filter(None, [os.environ.get("TILEWRIGHT_DEVKIT")]))]
TASK = matmul(1, 2048, 1024)


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
@pytest.mark.parametrize(
    ("chip", "dtype"), [("950PR", "mxfp4"), ("950PR", "mxfp4_e2m1"), ("950PR", "fp16"), ("910B3", "fp16")]
)
def test_a_shipped_recipe_sets_every_constant_and_makes_every_fix(source, chip, dtype):
    task = matmul(1, 2048, 1024, chip=chip, dtype=dtype, kernel="basic", l2="warm")
    recipe, tiling = recipe_for(task), task.model().baseline()
    (file,) = recipe.files
    original = (recipe.locate(source) / file).read_text()
    values = values_of(task, tiling, device=3)
    patched = patch_source(recipe, file, original, values, harness=True)
    for name, value in {**recipe.constants(values), "deviceId": "3"}.items():
        assert set(re.findall(rf"^ +(?:constexpr u)?int32_t {name} = (.*);", patched, re.MULTILINE)) == {
            value
        }
    assert ("disableGemv = true" in patched, "(curM == 1)" in patched) == (chip == "950PR", chip == "910B3")
    assert len(re.findall(r"Mmad(?:Mx)?\(.*\);\n.*PipeBarrier<PIPE_M>", patched)) == 1
    gemv = "DISABLE_GEMV" if chip == "950PR" else "PAD_SINGLE_ROW"
    opening = patched.partition("#include")[0]
    assert sorted(re.findall("^#define TILEWRIGHT_HAS_(.*)", opening, re.M)) == sorted([gemv, "MMAD_BARRIER"])
    assert all(
        each in patched for each in ("aclrtMemset(", "fwrite(", "failed with error", "TILEWRIGHT_LAUNCHES")
    )
    exported = patch_source(recipe, file, original, values)
    assert "LAUNCHES" not in exported and patch_source(recipe, file, exported, values) == exported
    # A source that has the fixes, but does not declare them, gets each only once.
    assert patch_source(recipe, file, re.sub("#define TILEWRIGHT.*\n", "", exported), values) == exported
    assert without_constants(recipe, file, exported).replace("2m1", "1m2") == without_constants(
        recipe, file, original
    )


@pytest.mark.parametrize(
    ("line", "missing"),
    [
        ("if (first) AscendC::MmadMx(c, a, b, mmadParams);", ["mmad-barrier"]),
        ("AscendC::MmadMx<float>(c, a, b, mmadParams);", ["mmad-barrier"]),
        ("tailParams.m = tailM;", ["disable-gemv"]),
        ("AscendC::MmadMx(c, a, b, mmadParams);", []),
        ("// tailParams.m = tailM; AscendC::MmadMx<float>(c, a, b, tailParams);", []),
    ],
)
def test_a_fix_that_is_made_in_only_some_places_is_not_declared(tmp_path, line, missing):
    task = matmul(1, 16, 8192)
    recipe = recipe_for(task)
    (file,) = recipe.files
    (tmp_path / file).write_text(f"{(recipe.locate(SOURCES[0]) / file).read_text()}{line}\n")
    assert Kernel(recipe, tmp_path, "npu", 0).missing_fixes(task, task.model().baseline()) == missing


def patched(text, **patch):
    recipe = Recipe.model_validate({"name": "r", "run": ["x"], "patch": [{"file": "k", **patch}]})
    return patch_source(recipe, "k", text, values_of(TASK))


def test_patches_and_their_conditions_see_the_runs_mode_and_tiling(tmp_path):
    (tmp_path / "k").write_text("auto MODE = 0; int DEEP = 0; int REAL = 0;")
    patches = [
        {"file": "k", "constants": {"MODE": '"{mode}"'}},
        {"file": "k", "constants": {"DEEP": 1}, "when": {"mode": "sim", "stepKa": [4, 8]}},
        {"file": "k", "constants": {"REAL": 1}, "when": {"mode": "npu"}},
    ]
    kernel = Kernel(Recipe.model_validate({"name": "r", "run": ["x"], "patch": patches}), tmp_path, "sim", 0)
    copy = kernel.copy(tmp_path, TASK, {"stepKa": 4})
    assert (copy / "k").read_text() == 'auto MODE = "sim"; int DEEP = 1; int REAL = 0;'


def test_a_misspelt_condition_is_an_error():
    with pytest.raises(InputError, match="`when` has no dtyp; allowed"):
        patched("int N = 1;", constants={"N": "{N}"}, when={"dtyp": "mxfp4"})


@pytest.mark.parametrize(
    "text",
    [
        "constexpr uint32_t N = @;",
        "static const int N=@;",
        "#define N @ // columns\r\n#define NN 5\r\n",
        "template <int M, int N> f(); int N = @; N = 5; if (x) g(); else N = 6; bool same = N == 5;",
        "// int N = 5;\n/* int N = 5;\n*/ int baseN = 5; int N =\n    @;",
        'puts("http://x int N = 5;"); int N = @; // é',
        "void f(int N = 5);\nvoid g(\n    int N = 5);\nfor (int N = 0; x; y) { std::size_t N = @; }",
        "template <int N = 16> using X = Y<N>; int N = @;",
    ],
)
def test_only_declarations_change(text):
    assert patched(text.replace("@", "max(1, 2)"), constants={"N": "{N}"}) == text.replace("@", "2048")


@pytest.mark.parametrize("text", ["int M = 1;", "int N = 1, K = 2;", "// int N = 1;"])
def test_a_constant_that_cannot_be_set_is_an_error(text):
    with pytest.raises(InputError, match="declares no N"):
        patched(text, constants={"N": "{N}"})


def test_a_value_stays_text():
    assert patched("int N = 1;", constants={"N": r"\1 \g<0> {N}"}) == r"int N = \1 \g<0> 2048;"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("run = [", "is not TOML"),
        ("build = []", "run: Field required"),
        ('run = "./demo"', "run: .*list"),
        ('run = ["x"]\nbiuld = []', "biuld"),
        ('run = ["x"]\ndirectory = "../up"', "inside the source"),
        ('run = ["x"]\n[[patch]]\nfile = "k"\nfind = "("', "patch.1.find: is no regular expression"),
        ('run = ["x"]\n[[patch]]\nfile = "k"\nfind = "x"\nfix = "gemv"', "fix: must be one of disable-gemv"),
        ('run = ["x"]\n[check]\noutputs = { c = "c.bin" }', "`inputs`"),
    ],
)
def test_a_faulty_recipe_is_refused_with_its_place(tmp_path, text, words):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        load_recipe(str(tmp_path / "r.toml"))


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "r.toml").write_bytes(b'\xef\xbb\xbfrun = ["x", 3]\r\n')
    assert load_recipe(str(tmp_path / "r.toml")).run == ["x", "3"]

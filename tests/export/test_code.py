import re
import shutil
import subprocess

import pytest

from tilewright.analytical.catalogue import Catalogue
from tilewright.service.exporting import snippets
from tilewright.tuner.runners.placeholders import values_of
from tilewright.tuner.runners.recipe import patch_source, recipe_for

REFERENCE = "8192x8192x8192"
SAMPLE = ("--set", "baseM=256,baseN=256,baseK=256,stepKa=2,stepKb=2,scaleFactorKa=4,scaleFactorKb=4")
TCUBE_FIELDS = (
    *(
        "usedCoreNum",
        "depthA1",
        "depthB1",
        "stepM",
        "stepN",
        "stepKa",
        "stepKb",
        "iterateOrder",
        "mxTypePara",
    ),
    *(family + axis for family in ("singleCore", "base") for axis in "MNK"),
    *("dbL0A", "dbL0B", "dbL0C", "shareL1Size", "shareL0CSize"),
)
# Stand-ins with the names and the argument order of CANN 9.1 and catlass.
SETTERS = "".join(f'void set_{name}(int32_t v) {{ printf("{name}=%d ", v); }}' for name in TCUBE_FIELDS)
HOST_API = f"""
#include <cstdint>
#include <cstdio>
struct TCubeTiling {{ {SETTERS} }};
struct MultiCoreMatmulTiling {{
    void SetDim(int32_t) {{}}
    void SetOrgShape(int32_t, int32_t, int32_t) {{}}
    void SetShape(int32_t, int32_t, int32_t) {{}}
    void EnableBias(bool) {{}}
    int64_t GetTiling(TCubeTiling&) {{ return 0; }}
}};
"""
KERNEL_API = f"""
#include <stdint.h>
#define __aicore__
struct MatmulShapeParams {{ uint32_t singleCoreM, singleCoreN, singleCoreK, basicM, basicN, basicK; }};
struct MatmulConfig {{ MatmulShapeParams shape; bool enUnitFlag, intrinsicsCheck, enableSetBias; }};
struct MatmulApiStaticTiling {{
    MatmulConfig cfg;
    int32_t {", ".join(f"{name} = -1" for name in TCUBE_FIELDS)};
}};
enum class MatmulConfigMode {{ CONFIG_NORM, CONFIG_MDL }};
template <MatmulConfigMode> constexpr MatmulConfig GetMMConfig(MatmulShapeParams shape) {{
    return {{shape, false, false, true}};
}}
namespace AscendC {{
template <class, class, class, class> constexpr MatmulApiStaticTiling GetMatmulApiTiling(MatmulConfig cfg) {{
    return {{cfg}};
}}
}}
"""
CATLASS = """
#include <stdint.h>
#include <type_traits>
namespace Arch { struct AtlasA2; struct Ascend950; }
template <int> struct Int;
template <class...> struct Shape;
namespace Gemm {
template <class, bool, uint32_t, uint32_t, bool, uint32_t, uint32_t, uint32_t, uint32_t> struct MmadMx;
template <class, bool, bool, uint32_t, bool, uint32_t, uint32_t, uint32_t, uint32_t> struct MmadPingpong;
template <class, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, bool, bool, bool, bool>
struct MmadPreloadAsyncWithCallback;
}
"""
NAMES = (
    "M K N baseM baseK baseN singleCoreM singleCoreK singleCoreN stepKa stepKb scaleFactorKa scaleFactorKb"
)
KERNEL = "".join(
    [
        "template <uint32_t baseM> void kernel() {}\nint main()\n{\n",
        *(f"    constexpr uint32_t {name} = 8;\n" for name in NAMES.split()),
        "    mmadParams.m = curM;\n    AscendC::MmadMx(c, a, b, mmadParams);\n",
        "    int32_t deviceId = 0;\n    constexpr uint32_t numBlocks = 32;\n}",
    ]
)


def best_tiling(cli, *arguments):
    return cli("best", *arguments, "--json").json[0]["tiling"]


def asserts(*conditions):
    return "".join(f"static_assert({each});\n" for each in conditions) + "int main() {}"


@pytest.mark.parametrize("dtype", ["mxfp4", "mxfp4_e2m1", "mxfp8", "fp16", "bf16"])
def test_the_basic_block_declares_the_stored_tiling_under_the_samples_names(cli, run_cpp, dtype):
    problem = ("128x7168x2048", "--dtype", dtype, "--kernel", "basic")
    tiling = cli("tune", *problem, "--json").json[0]["tiling"]
    block = cli("export", *problem).out
    values = {"M": 128, "N": 7168, "K": 2048, "numBlocks": tiling["cores"], **tiling}
    names = [name for name in (*NAMES.split(), "numBlocks") if "mx" in dtype or "scale" not in name]
    run_cpp(f"#include <stdint.h>\n{block}" + asserts(*(f"{name} == {values[name]}" for name in names)))
    assert ("bfloat16_t" in block, "scale_step" in block) == (dtype == "bf16", dtype == "mxfp8")
    for words in (
        "Ascend950PR_9589 (32 Cube",
        f"dtype={dtype}",
        "kernel basic",
        "simulated",
        "never run on a chip",
    ):
        assert words in block


def test_the_reference_tiling_gives_the_samples_tcubetiling(cli, run_cpp):
    block = cli("export", REFERENCE, "--kernel", "api", *SAMPLE).out
    main = (
        "int main() { MultiCoreMatmulTiling api; TCubeTiling tiling; return !GetTunedTiling(api, tiling); }"
    )
    fields = {
        name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", run_cpp(HOST_API + block + main))
    }
    expected = {
        "usedCoreNum": 32,
        "depthA1": 4,
        "depthB1": 4,
        "stepM": 1,
        "dbL0A": 2,
        "mxTypePara": 0x01010404,
        "shareL0CSize": 256 << 10,
    }
    assert expected.items() <= fields.items() and fields.keys() == set(TCUBE_FIELDS)
    assert "0x01010404" in block
    # The sample's page gives 160 KiB for each side.
    assert 320 << 10 <= fields["shareL1Size"] <= 324 << 10


@pytest.mark.parametrize("form", ["snippet", "static"])
@pytest.mark.parametrize(("dtype", "size"), [("bf16", 2), ("int8", 1), ("fp32", 4)])
def test_the_shared_sizes_hold_the_exported_buffers_and_fit_the_chip(cli, form, dtype, size):
    for shape in ("1x2112x7168", "200x7168x2048", REFERENCE):
        problem = (shape, "--dtype", dtype, "--chip", "910B4", "--bias")
        t, block = best_tiling(cli, *problem), cli("export", *problem, "--format", form).out
        f = {name: int(value) for name, value in re.findall(r"tiling\.(?:set_)?(\w+)\W+(\d+)", block)}
        data = (f["depthA1"] * t["baseM"] + f["depthB1"] * t["baseN"]) * t["baseK"] * size
        assert data + 4 * t["baseN"] <= f["shareL1Size"] <= 512 << 10
        assert f["dbL0C"] * 4 * t["baseM"] * t["baseN"] == f["shareL0CSize"] <= 128 << 10


def test_a_and_b_keep_their_own_steps_and_scale_factors(cli):
    pins = "baseM=128,baseN=128,baseK=256,stepKa=4,stepKb=2,scaleFactorKa=2,scaleFactorKb=3"
    (result,) = cli("export", REFERENCE, "--kernel", "api", "--set", pins, "--json").json
    assert (
        result["derived"].items() >= {"depthA1": 8, "depthB1": 4, "mxTypePara": 0x01010302, "kL1": 0}.items()
    )


def test_the_static_tiling_is_a_compile_time_constant_and_checks_long_rows(cli, run_cpp):
    problem = ("100x1000x81920", "--dtype", "bf16", "--chip", "910B4")
    tiling, block = best_tiling(cli, *problem), cli("export", *problem, "--format", "static").out
    checks = asserts(
        f"t.cfg.shape.singleCoreN == {tiling['singleCoreN']} && t.cfg.shape.basicK == {tiling['baseK']}",
        f"t.depthB1 == 2 * {tiling['stepKb']} && t.dbL0C == {tiling['l0cBuffers']} && t.mxTypePara == -1",
        f"t.cfg.enUnitFlag == {tiling['unitFlag']} && t.cfg.intrinsicsCheck && !t.cfg.enableSetBias",
    )
    run_cpp(f"{KERNEL_API}{block}constexpr auto t = GetTunedTiling<int, int, int, int>();\n{checks}")
    assert "SetTail" in block


@pytest.mark.parametrize(
    ("options", "policy", "l1", "l0"),
    [
        (SAMPLE, "MmadMx<Arch::Ascend950, true, 4, 1, false, 2, 2, 2, 2>", (256, 256, 512), (256, 256, 256)),
        (
            ("--chip", "910B4", "--set", "baseM=128,baseN=256,baseK=64,stepKa=4"),
            "MmadPreloadAsyncWithCallback<Arch::AtlasA2, 1, 2, 2, 2, 2, 1, true, true, false, false>",
            (128, 256, 256),
            (128, 256, 64),
        ),
        (
            ("--chip", "910B4", "--batch", "2", "--set", "baseM=128,baseN=256,baseK=64,stepKa=4"),
            "MmadPingpong<Arch::AtlasA2, true, false, 1, false, 2, 2, 2, 2>",
            (128, 256, 256),
            (128, 256, 64),
        ),
    ],
)
def test_catlass_gets_its_own_examples_tiles_back(cli, run_cpp, options, policy, l1, l0):
    block = cli("export", REFERENCE, "--kernel", "tiles", "--set", "unitFlag=1", *options).out
    shapes = [f"Shape<{', '.join(f'Int<{side}>' for side in each)}>" for each in (l1, l0)]
    pairs = zip(("DispatchPolicy", "L1TileShape", "L0TileShape"), (f"Gemm::{policy}", *shapes), strict=True)
    run_cpp(CATLASS + block + asserts(*(f"std::is_same_v<{alias}, {value}>" for alias, value in pairs)))


def test_a_catlass_example_launches_the_tuned_block_count_or_does_not_compile(cli, build_cpp, run_cpp):
    block = cli("export", REFERENCE, "--kernel", "tiles", "--set", "cores=20").out
    uses = "[[maybe_unused]] Shape<DispatchPolicy, L1TileShape, L0TileShape>* used;"
    start, end = f"#include <cstdio>{CATLASS}int main() {{\n", f'{block}{uses} printf("%u", aicCoreNum); }}'
    assert "Delete the example's own" in build_cpp(f"{start}auto aicCoreNum = 32u;\n{end}")
    assert run_cpp(start + end) == "20"


@pytest.mark.parametrize(
    "options",
    [
        "--allow split-k --set singleCoreK=4096",
        "--set l1Buffers=1",
        "--bias --allow deep-l1 --set l1Buffers=3",
    ],
)
def test_a_tiling_that_would_hang_or_not_compile_with_preloading_is_exported_without(cli, options):
    block = cli("export", "16x256x16384", "--kernel", "tiles", "--chip", "910B4", *options.split()).out
    assert "Gemm::MmadPingpong<" in block and "does not stagger K" in block


def test_a_tiling_that_needs_more_than_a_plain_kernel_says_so(cli):
    options = ("--kernel", "tiles", "--allow", "split-k", "--set", "singleCoreK=4096")
    block = cli("export", "16x256x16384", *options).out
    assert "needs a split-K kernel" in block and "splitkFactor = 4;" in block


@pytest.mark.parametrize("shape", ["16x4096x4096", "200x7168x2048"])
def test_int8_tiles_on_a2_have_the_32_byte_sides_and_no_unit_flag_as_catlass_demands(cli, shape):
    block = cli("export", shape, "--kernel", "tiles", "--chip", "910B4", "--dtype", "int8").out
    assert [int(side) % 32 for side in re.findall(r"Int<(\d+)>", block)] == [0] * 6
    assert "enableUnitFlag = false;" in block


def swiglu_fields(cli, *problem):
    block = cli("export", *problem, "--op", "swiglu").out
    fields = {name: int(value) for name, value in re.findall(r"set_(\w+)\((\d+)\)", block)}
    return fields, best_tiling(cli, *problem, "--op", "swiglu"), block


def test_swiglu_gets_the_fields_of_its_own_kernels_tiling_data(cli, run_cpp):
    fields, tiling, block = swiglu_fields(cli, "512x4096")
    cores = tiling.pop("cores")
    assert fields == {"usedCoreNum": cores, "maxCoreNum": cores, **tiling}
    setters = "".join(f"void set_{name}(int64_t) {{}}" for name in fields)
    main = f"int main() {{ Data data; return SetTunedTiling(data) != {cores}; }}"
    run_cpp(f"#include <stdint.h>\nstruct Data {{ {setters} }};\n{block}{main}")

    fields, tiling, _ = swiglu_fields(cli, "512x4096", "--chip", "910B4")
    assert list(fields) == ["baseRowLen", "baseColLen", "usedCoreNum"]
    assert fields["baseColLen"] == tiling["UbFactorDimy"]


def test_the_loops_of_a_swiglu_cover_its_input_exactly(cli):
    f, _, _ = swiglu_fields(cli, "64x28000")
    assert (f["loopTimesPerRow"] - 1) * f["UbFactorDimy"] + f["tailPerRow"] == 14000

    f, tiling, _ = swiglu_fields(cli, "7070x2048", "--row-shape", "7x1010", "--activate-dim", 1)
    assert f["blockNum0"] * f["blockNum1"] == tiling["cores"]
    assert f["ubFormer0"] * f["ubFormer1"] <= tiling["UbFactorDimx"]
    for axis, size in enumerate((7, 505)):
        former, tail = (
            (f[f"ubLoopOf{block}Block{axis}"] - 1) * f[f"ubFormer{axis}"] + f[f"ubTailOf{block}Block{axis}"]
            for block in ("Former", "Tail")
        )
        assert former == f[f"blockFormer{axis}"] and (f[f"blockNum{axis}"] - 1) * former + tail == size


def test_pages_get_each_block_that_suits_the_kernel(cli, workspace):
    task = workspace.catalogue.task({"M": 64, "N": 512, "K": 512, "kernel": "api"})
    exports = {
        name: cli("export", task.shape, "--kernel", "api", "--format", name).out
        for name in ("snippet", "static")
    }
    assert snippets(workspace, task) == exports


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_patch_applies_and_leaves_what_the_runner_builds_less_its_harness(cli, tmp_path, newline):
    if not shutil.which("git"):
        pytest.skip("needs git")
    folder = tmp_path / "my kernel"
    folder.mkdir()
    original = ("// \u77e9\u9635\x0c\n" + KERNEL).replace("\n", newline).encode("gbk")
    (folder / "mmad_mx.asc").write_bytes(original)
    assert cli("export", "128x7168x2048", "--source", folder, "-o", tmp_path / "tuned.patch").status == 0
    assert (folder / "mmad_mx.asc").read_bytes() == original
    subprocess.run(["git", "apply", tmp_path / "tuned.patch"], cwd=folder, check=True, capture_output=True)

    task = Catalogue().task({"M": 128, "N": 7168, "K": 2048})
    text, tiling = original.decode("latin-1"), best_tiling(cli, task.shape)
    expected = patch_source(recipe_for(task), "mmad_mx.asc", text, values_of(task, tiling))
    assert (folder / "mmad_mx.asc").read_bytes() == expected.encode("latin-1") != original
    again = cli("export", task.shape, "--source", folder / "mmad_mx.asc")
    assert (again.status, again.out) == (0, "") and "already" in again.err


def test_a_users_recipe_names_the_constants_of_a_block_and_of_a_patch(cli, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text('run = ["x"]\n[[patch]]\nfile = "k.h"\nconstants = { TILE_M = "{baseM}" }\n')
    (tmp_path / "k.h").write_text("#define TILE_M 1\n")
    options = ("64x512x512", "--kernel", "tiles", "--set", "baseM=32", "--recipe", recipe)
    assert cli("export", *options).out.endswith("constexpr uint32_t TILE_M = 32;\n")
    assert cli("export", *options, "--source", tmp_path).out.endswith(
        "-#define TILE_M 1\n+#define TILE_M 32\n"
    )


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [(KERNEL.replace("baseK", "tileK"), (), "declares no baseK"), (KERNEL, ("--kernel", "api"), "--recipe")],
)
def test_a_source_that_does_not_fit_gets_no_patch(cli, tmp_path, text, options, words):
    (tmp_path / "mmad_mx.asc").write_text(text)
    run = cli("export", "64x512x512", "--source", tmp_path, *options)
    assert (run.status, run.out) == (1, "") and words in run.err

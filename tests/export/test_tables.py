import csv
import io
import json
import random
import re
import runpy
from pathlib import Path

import pytest

from tilewright.analytical.operators import OPERATORS

NAMES = OPERATORS["matmul"].parameters.names
HOSTILE_LABELS = [
    "ends in a backslash \\",
    "trigraph ??/",
    "*/ #error /*",
    '"; int x; //',
    "=1+1",
    "@SUM(A1)",
    "-2+3",
    "a;=1+1",
    "\u65b0\u5185\u6838",
    "two\nlines\r#error \u202e",
]


def lookup_program(find, fields=NAMES):
    """Reads shapes, and prints each one's entry or `none`."""
    cells = ' << " " << '.join(f"entry->{name}" for name in fields)
    return f"""
        #include "table.h"
        #include <iostream>
        int main() {{
            for (long long m, n, k; std::cin >> m >> n >> k;) {{
                if (const auto* entry = {find}(m, n, k)) std::cout << {cells} << "\\n";
                else std::cout << "none\\n";
            }}
        }}"""


def answers(results):
    return [" ".join(str(each["tiling"][name]) for name in NAMES) for each in results]


def as_input(shapes):
    return "\n".join(shapes).replace("x", " ")


def test_a_compiled_header_gives_the_stores_answers_with_the_store_gone(
    cli, run_cpp, tmp_path, sqlite_url, monkeypatch
):
    draw = random.Random(1)
    sizes = ((1, 17, 128, 1000), (512, 2880, 7168), (512, 2880, 4096))
    grid = [f"{m}x{n}x{k}" for m in sizes[0] for n in sizes[1] for k in sizes[2]]
    draw.shuffle(grid)
    exported, others = grid[:20], [*grid[20:], "0x0x0", f"{2**32 + 1}x512x512", "-1x512x512"]
    cli("tune", *exported[:4])
    stored = cli("best", *exported, "--json").json
    run = cli("export", *exported, "-o", tmp_path / "table.h")
    assert (run.status, run.out, run.err) == (0, "", "Exported 4 simulated, 16 estimated.\n")
    monkeypatch.delenv("TILEWRIGHT_DATABASE_URL")
    Path(sqlite_url.removeprefix("sqlite:///")).unlink()
    found = run_cpp(lookup_program("tilewright::find"), as_input(exported + others)).splitlines()
    assert found == answers(stored) + ["none"] * len(others)


def test_each_kind_has_a_table_of_its_own_that_can_be_read_at_compile_time(cli, run_cpp, tmp_path):
    shape = "128x512x1024"
    kinds = {
        "Ascend950PR_9589_mxfp4_basic": (),
        "Ascend950PR_9589_mxfp4_basic_baseM_32": ("--set", "baseM=32"),
        "Ascend950PR_9589_bf16_api_b_layout_kn_bias": ("--dtype", "bf16", "--b-layout", "kn", "--bias"),
        "Ascend910B4_1_fp16_tiles_split_k": ("--chip", "910B4-1", "--kernel", "tiles", "--allow", "split-k"),
    }
    checks = []
    for name, options in kinds.items():
        (tuned,) = cli("tune", shape, *options, "--json").json
        entry = f"my::tilings::matmul_{name}::find(128, 512, 1024)"
        checks += [f"static_assert({entry}->{field} == {value});" for field, value in tuned["tiling"].items()]
        checks.append(f"static_assert({entry}->evidence == my::tilings::Evidence::simulated);")
    swiglu = ("--op", "swiglu", "--swiglu-mode", 1, "--glu-bias", -1.5, "--no-activation-scale")
    (tuned,) = cli("tune", "64x4096", *swiglu, "--json").json
    name = "swiglu_Ascend950PR_9589_int32_no_activation_scale_activate_left_swiglu_mode_1"
    entry = f"my::tilings::{name}_clamp_limit_7_0_glu_alpha_1_702_glu_bias_minus1_5::find(64, 4096)"
    checks.append(f"static_assert({entry}->UbFactorDimx == {tuned['tiling']['UbFactorDimx']});")
    assert cli("export", "--all", "--namespace", "my::tilings", "-o", tmp_path / "table.h").status == 0
    run_cpp("\n".join(['#include "table.h"', '#include "table.h"', *checks, "int main() {}"]))
    assert "using " not in (tmp_path / "table.h").read_text()


def test_a_header_does_not_depend_on_the_order_of_its_shapes(cli):
    assert cli("export", "1x512x512", "64x512x512").out == cli("export", "64x512x512", "1x512x512").out


def test_labels_stay_comments_in_cpp_and_text_in_a_spreadsheet(cli, run_cpp, add_measured, tmp_path):
    shapes = [f"{16 * m}x512x512" for m in range(1, len(HOSTILE_LABELS) + 1)]
    for shape, label in zip(shapes, HOSTILE_LABELS, strict=True):
        add_measured(shape, label)
    bad = tmp_path / "bad.csv"
    with bad.open("w", newline="") as file:
        csv.writer(file).writerows([("M", "N", "K"), *((1, 1, each) for each in HOSTILE_LABELS)])
    assert cli("export", *shapes, bad, "-o", tmp_path / "table.h").status == 1
    found = run_cpp(lookup_program("tilewright::find"), as_input(shapes)).splitlines()
    assert found == answers(cli("best", *shapes, "--json").json)

    blocks = [f"namespace n{at} {{\n{cli('export', each).out}}}" for at, each in enumerate(shapes)]
    disabled = f"/*\n{''.join(blocks)}*/"
    run_cpp("\n".join(["#include <stdint.h>", *blocks, disabled, "int main() {}"]))

    text = cli("export", *shapes, bad, "--format", "csv").out
    assert "\u65b0\u5185\u6838" in text
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if re.match(r"\s*[=+\-@]", cell)]


@pytest.mark.parametrize("name", ["table.csv", "table.json"])
def test_an_exported_table_reads_back_as_the_same_problems_and_tilings(cli, tmp_path, name):
    (tmp_path / "in.csv").write_text("M,N,K,dtype,groups,bias\n128,512,512,bf16,,1\n96,512,512,int8,4,\n")
    tuned = cli("tune", tmp_path / "in.csv", "--json").json
    assert cli("export", tmp_path / "in.csv", "-o", tmp_path / name).status == 0
    assert cli("best", tmp_path / name, "--json").json == tuned
    again = cli("predict", tmp_path / name, "--json").json
    assert [(each["tiling"], each["violations"]) for each in again] == [
        (each["tiling"], []) for each in tuned
    ]


def test_csv_has_every_value_of_the_json_for_both_operators(cli, tmp_path):
    (tmp_path / "in.csv").write_text("op,shape,kernel\nmatmul,128x512x512,api\nswiglu,64x4096,\n")
    rows = csv.DictReader(io.StringIO(cli("export", tmp_path / "in.csv", "--format", "csv").out))
    for row, result in zip(rows, cli("export", tmp_path / "in.csv", "--json").json, strict=True):
        numbers = result["tiling"] | result["derived"] | {"time_us": result["time_us"]}
        assert {name: float(row[name]) for name in numbers} == numbers
        assert (row["chip"], row["evidence"]) == (result["problem"]["chip"], "estimated") and row["kernel"]


@pytest.mark.parametrize(
    ("shape", "options", "name"),
    [
        ("8192x8192x256", "--kernel tiles", "enableL1Resident"),
        ("2048x7168x4096", "--kernel tiles", "swizzleDirection"),
        ("16x64x1024", "--kernel tiles --set singleCoreK=64,baseK=128,stepKa=2", "splitkFactor"),
        ("512x512x65536", "--kernel api", "shareL1Size"),
    ],
)
def test_every_table_has_the_settings_of_the_snippet(cli, run_cpp, tmp_path, shape, options, name):
    export = ("export", shape, "--chip", "910B4", *options.split())
    snippet = cli(*export).out.replace("true", "1").replace("false", "0")
    wanted = {key: int(value) for key, value in re.findall(r"([^\W_]+)(?: = |\()(\d+)", snippet)}
    wanted["preloads"] = int("PreloadAsync" in snippet)
    (derived,) = (each["derived"] for each in cli(*export, "--json").json)
    assert derived[name] > 0
    assert all(derived[each] == wanted[each] for each in {name, *(derived.keys() & wanted.keys())})

    for file in ("table.h", "table.csv", "table.py"):
        cli(*export, "-o", tmp_path / file)
    found = run_cpp(lookup_program("tilewright::find", derived), as_input([shape]))
    assert found.split() == list(map(str, derived.values()))
    (row,) = csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text()))
    assert {each: int(row[each]) for each in derived} == derived
    entry = runpy.run_path(str(tmp_path / "table.py"))["entry"]
    assert entry(*map(int, shape.split("x")))["derived"] == derived


def test_a_shape_with_no_tiling_is_named_in_every_table_and_fails_the_command(cli):
    runs = {
        name: cli("export", "1x512x512", "1x512x100", "--format", name) for name in ("header", "csv", "json")
    }
    for run in runs.values():
        assert run.status == 1 and "pad K to 128" in run.err
    assert "// Left out: op=matmul M=1 N=512 K=100" in runs["header"].out
    for rows in (runs["json"].json, list(csv.DictReader(io.StringIO(runs["csv"].out)))):
        assert [each["status"] for each in rows] == ["ok", "no-tiling"]


@pytest.mark.parametrize("form", ["snippet", "header", "csv", "json"])
def test_a_stored_tiling_that_is_not_legal_is_never_exported(cli, add_measured, form):
    add_measured("4096x4096x4096", baseM=512, baseN=512)
    run = cli("export", "4096x4096x4096", "--format", form)
    assert "estimated" in run.out and "not served" in run.err and "L0C" in run.err
    assert cli("export", "4096x4096x4096", "--format", form, "--evidence", "measured")[:2] == (1, "")


def test_asking_for_measured_tilings_never_gives_an_estimate(cli, add_measured):
    add_measured("16x512x512")
    cli("tune", "32x512x512")
    run = cli("export", "16x512x512", "32x512x512", "48x512x512", "--evidence", "measured", "--json")
    assert [each["status"] for each in run.json] == ["ok", "no-tiling", "no-tiling"]
    everything = cli("export", "--all", "--evidence", "measured", "--json")
    assert (everything.status, [each["problem"]["M"] for each in everything.json]) == (0, [16])


def test_a_result_for_another_label_is_exported_as_stale(cli, add_measured):
    add_measured("16x512x512", "v1")
    assert "STALE" in cli("export", "16x512x512", "--label", "v2").out
    assert "STALE" not in cli("export", "16x512x512", "--label", "v1").out


def test_all_means_the_stored_results_that_the_options_admit(cli, database_url):
    cli("tune", "16x512x512", "32x512x512")
    cli("tune", "16x512x512", "--chip", "910B4", "--bias")
    cli("tune", "16x512x512", "--set", "baseN=64")

    def count(*options):
        return len(json.loads(cli("export", "--all", "--json", *options).out or "[]"))

    assert [count(), count("--chip", "950pr"), count("--dtype", "torch.float16"), count("--M", 16)] == [
        4,
        3,
        1,
        3,
    ]
    assert [count("--no-bias"), count("--set", "basen=64"), count("--kernel", "tiles")] == [3, 1, 0]


def test_a_failed_export_leaves_the_old_file_and_the_input_alone(cli, tmp_path):
    old = tmp_path / "shapes.csv"
    old.write_text("M,N,K\n1,512,512\n")
    assert cli("export", "1x512x100", "-o", old).status == 1
    assert "would overwrite" in cli("export", old, "-o", old).err
    assert [each.name for each in tmp_path.iterdir()] == ["shapes.csv"]
    assert old.read_text() == "M,N,K\n1,512,512\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "give a SHAPE"),
        (("1x512x512", "--all"), "not both"),
        (("1x512x512", "--format", "xml"), "allowed: snippet"),
        (("1x512x512", "--format", "patch"), "needs the source"),
        (("1x512x512", "--format", "csv", "--namespace", "a"), "namespace is for format header"),
        (("1x512x512", "--namespace", "a {} int b; namespace c"), "must be a C++ name"),
        (("1x512x512", "--namespace", "my::class"), "must be a C++ name"),
        (("1x512x512", "2x512x512", "--source", "."), "one shape"),
        (("1x512x512", "-o", "no/such/folder/a.h"), "cannot write"),
    ],
)
def test_bad_usage_gets_a_reason(cli, arguments, words):
    run = cli("export", *arguments)
    assert (run.status, run.out) == (2, "") and words in run.err

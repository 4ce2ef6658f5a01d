"""The operator from the outside: commands, files and REST."""

import random
import sys

import pytest
from fastapi.testclient import TestClient

from tests.support.shared import ROOT, SHARED, needs_shared
from tests.support.swiglu_tasks import swiglu
from tilewright.service.launch.server import create_app

OP = ("--op", "swiglu")
# The stand-in for msprof times whatever kernel.json describes.
RECIPE = """
build = [["sh", "-c", "sed s/MODE/{mode}/ kernel.in > kernel.json"]]
run = ["./demo"]
[check]
inputs = { x = "x.bin", weight_scale = "weight_scale.bin", activation_scale = "activation_scale.bin" }
outputs = { y = "y.out", scale = "scale.out" }
[[patch]]
file = "kernel.in"
find = "TILING"
replace = '"cores": {cores}, "mode": "MODE"'
"""


def test_tune_shows_the_vendors_default_as_the_baseline_and_best_serves_the_result(cli):
    problem = ("128x4096", *OP, "--groups", 32, "--smooth", "--json")
    assert cli("best", *problem).json[0]["evidence"] == "estimated"
    (tuned,) = cli("tune", *problem).json
    default = {"cores": 26, "UbFactorDimx": 5, "UbFactorDimy": 2048, "isSpecialCoreCut": 0}
    assert tuned["baseline"]["tiling"] == default and tuned["baseline"]["speedup"] > 1.5
    assert cli("best", *problem).json == [tuned]


def test_thousands_of_group_sizes_are_stored_and_told_apart(cli, database_url):
    rng = random.Random(0)
    counts = [rng.randrange(200) for _ in range(4096)]
    one, other = (("1000000x2048", *OP, "--group-index", each, "--json") for each in (counts, counts[::-1]))
    assert cli("tune", *one).status == 0
    assert [cli("best", *each).json[0]["evidence"] for each in (one, other)] == ["simulated", "estimated"]


def test_a_command_times_the_default_and_its_times_decide(cli):
    script = "import sys; print(10 + int(sys.argv[2]) / int(sys.argv[1]))"
    command = f"{sys.executable} -S -c '{script}' {{cores}} {{rows}}"
    (tuned,) = cli(
        "tune", "60x718", *OP, "--runner", "command", "--command", command, "--trials", 6, "--json"
    ).json
    assert tuned["evidence"] == tuned["baseline"]["evidence"] == "measured"
    assert tuned["baseline"]["tiling"]["cores"] == 2 < tuned["tiling"]["cores"]


@pytest.mark.parametrize(("runner", "evidence"), [("npu", "measured"), ("cann-sim", "cann-sim")])
def test_a_users_source_is_built_checked_and_timed(cli, host, tmp_path, runner, evidence):
    sizes = "".join(f'"{name}": 1, ' for name in ("M", "N", "K", "baseM", "baseN", "baseK", "stepKa"))
    (tmp_path / "kernel.in").write_text(f"{{{sizes}TILING}}")
    program = f"PYTHONPATH='{ROOT}' '{sys.executable}' -m tests.support.swiglu_kernel rows=60 cols=718"
    (tmp_path / "demo").write_text(f"#!/bin/sh\n{program}\n")
    (tmp_path / "demo").chmod(0o755)
    options = (
        f"--runner={runner}",
        f"--source={tmp_path}",
        f"--recipe={tmp_path}/r.toml",
        "--trials=2",
        "--json",
    )
    (tmp_path / "r.toml").write_text(RECIPE)
    (tuned,) = cli("tune", "60x718", *OP, *options).json
    assert (tuned["evidence"], tuned["baseline"]["evidence"], tuned["checked"]) == (evidence, evidence, True)
    (failed,) = cli("tune", "60x718", *OP, "--activate-left", *options).json
    assert "elements of y are wrong" in failed["reason"]


def test_explain_fills_in_a_tiling_or_names_the_overflow(cli):
    run = cli("explain", "512x2048", *OP, "--set", "UbFactorDimx=8")
    assert run.status == 0 and "cores=64 UbFactorDimx=8" in run.out and "full-row, tiling key 100" in run.out
    run = cli("explain", "512x2048", *OP, "--set", "UbFactorDimx=80")
    assert run.status == 1 and "253,952 available" in run.out


def test_a_table_may_mix_operators_and_a_blank_tiling_is_the_vendors(cli, tmp_path):
    (tmp_path / "t.csv").write_text(
        "M,N,K,Rows,Cols,cores\n64,64,64,,,\n,,,60,718,\n,,,60,718,20\n,,,60,717,\n"
    )
    matmul, default, given, odd = cli("predict", tmp_path / "t.csv", "--json").json
    assert (matmul["problem"]["op"], matmul["tiling"]) == ("matmul", None)
    assert default["tiling"] == swiglu("60x718").model().library_tiling()
    assert given["tiling"]["cores"] == 20 and given["time_us"] < default["time_us"]
    assert odd["status"] == "invalid" and "line 5" in odd["reason"]


@needs_shared
def test_the_published_timings_are_read_as_they_are(cli):
    run = cli("predict", SHARED / "measurements/swiglu.csv", "--json")
    assert run.status == 0 and len(run.json) == 26
    assert all(abs(each["error"]) < each["error_band"] for each in run.json)


@pytest.mark.parametrize(
    ("query", "status", "text"),
    [
        ("rows=128&cols=4096&group_index=100,0,28&dst_type=36", 200, '"dst_type":"fp8_e4m3"'),
        ("rows=128&cols=7296&groups=8&chip=910B2", 422, "7232"),
        ("rows=128&cols=4096&set=UbFactorDimx=99", 422, "Unified Buffer"),
    ],
)
def test_rest_answers_or_names_the_constraint(workspace, query, status, text):
    with TestClient(create_app(workspace)) as client:
        response = client.get(f"/v1/tilings/swiglu?{query}")
    assert response.status_code == status and text in response.text

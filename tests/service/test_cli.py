import os
import pty
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.server import TILEWRIGHT
from tests.support.shared import ROOT, SHARED, needs_shared
from tilewright.service.cli import tilewright
from tilewright.storage.database import URL_VARIABLE

SHAPE = "128x7168x2048"


def table(tmp_path, text):
    (path := tmp_path / "shapes.csv").write_text(text)
    return path


def test_best_estimates_until_a_shape_is_tuned_and_then_gives_that_result(cli, database_url):
    (estimate,) = cli("best", SHAPE, "--json").json
    tuned = cli("tune", SHAPE, "--json")
    (result,) = tuned.json
    assert (tuned.status, estimate["evidence"], result["evidence"]) == (0, "estimated", "simulated")
    assert result["bound_us"] <= result["time_us"] <= result["baseline"]["time_us"]
    assert cli("best", SHAPE, "--json").json == [result]


def test_the_same_seed_gives_the_same_result(cli):
    first, second = (cli("tune", SHAPE, "--seed", 7, "--json").json for _ in range(2))
    assert first == second


def test_a_person_is_told_the_chip_the_evidence_and_that_the_gain_is_predicted(cli):
    for shapes in ([SHAPE], [SHAPE, "1x512x4096"]):
        out = cli("tune", *shapes).out
        for words in ("Ascend950PR_9589 (32 Cube", "not run on a chip", "predicted gain", "bound", *shapes):
            assert words in out


def test_pins_are_honoured_and_stored_apart(cli):
    (pinned,) = cli("tune", SHAPE, "--set", "basem=32", "--json").json
    assert pinned["tiling"]["baseM"] == 32
    assert cli("best", SHAPE, "--set", "baseM=32", "--json").json == [pinned]
    assert cli("best", SHAPE, "--json").json[0]["evidence"] == "estimated"


def test_a_file_gives_distinct_problems_in_order_and_a_column_wins_over_an_option(cli, tmp_path):
    path = table(tmp_path, "M,N,K,dtype\n64,512,512,\n1,512,512,fp16\n64,512,512,mxfp8\n")
    problems = [each["problem"] for each in cli("best", path, "--dtype", "mxfp8", "--json").json]
    assert [(each["M"], each["dtype"]) for each in problems] == [(64, "mxfp8"), (1, "fp16")]


def test_bad_rows_get_reasons_and_the_others_are_tuned(cli, tmp_path):
    run = cli("tune", table(tmp_path, "M,N,K\n64,512,1000\n0,512,512\n64,512,512\n"), "--json")
    unrunnable, invalid, good = run.json
    assert (run.status, unrunnable["status"], invalid["status"]) == (1, "no-tiling", "invalid")
    assert "pad K to 1024" in unrunnable["reason"]
    assert invalid["reason"].startswith("line 3: M must be")
    assert cli("best", "64x512x512", "--json").json == [good]


@pytest.mark.parametrize("command", ["tune", "best", "explain"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(([f"{m}x512x512"], "from 1 to 16777216") for m in ("0", "-1", "many", "1.5", 2**24 + 1)),
        (["512x512"], "MxNxK"),
        ([], "give a SHAPE"),
        ([SHAPE, "--M", "7"], "already gives M"),
        ([SHAPE, "--chip", "H100"], "allowed: 950PR"),
        ([SHAPE, "--dtype", "fp5"], "allowed: mxfp4"),
        ([SHAPE, "--chip", "910B4", "--dtype", "mxfp4"], "has no mxfp4; allowed"),
        ([SHAPE, "--set", "tile=1"], "allowed: cores"),
        ([SHAPE, "--set", "baseM"], "FIELD=VALUE"),
        ([SHAPE, "--allow", "all"], "allowed: split-k"),
    ],
)
def test_bad_usage_gets_one_line_that_says_what_is_allowed(cli, command, arguments, words):
    run = cli(command, *arguments)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert words in run.err


def test_an_unreadable_file_or_store_is_status_2(cli, tmp_path, monkeypatch):
    assert cli("tune", tmp_path / "absent.csv").status == 2
    assert cli("tune", table(tmp_path, "M,N\n1,2\n")).status == 2
    monkeypatch.setenv(URL_VARIABLE, f"sqlite:///{tmp_path}")
    run = cli("best", SHAPE)
    assert (run.status, URL_VARIABLE in run.err) == (2, True)


def test_explain_shows_the_stored_tiling_with_its_pipes_and_buffers(cli):
    (tuned,) = cli("tune", SHAPE, "--json").json
    explained = cli("explain", SHAPE, "--json").json
    assert (explained["origin"], explained["tiling"]) == ("stored", tuned["tiling"])
    assert explained["explanation"]["simulated"]["task_us"] == pytest.approx(tuned["time_us"])
    out = cli("explain", SHAPE).out
    assert all(word in out for word in ("bottleneck", "traffic", "mte2", "L0C"))


def test_explain_names_the_rules_that_a_tiling_breaks(cli):
    run = cli("explain", "8192x8192x8192", "--set", "baseM=512,baseN=256,baseK=128")
    assert run.status == 1
    assert "524,288 bytes needed, 262,144 available" in run.out


def test_predict_gives_every_row_a_time_and_its_error(cli, tmp_path):
    path = table(
        tmp_path, "M,N,K,baseM,baseN,baseK,task_us\n" + "512,512,512,64,64,64,10\n" * 2 + "1,64,64,,,,"
    )
    first, repeat, library = cli("predict", path, "--json").json
    assert first["error"] == repeat["error"] == pytest.approx(first["time_us"] / 10 - 1)
    assert (first["evidence"], library["evidence"], library["tiling"]) == ("simulated", "estimated", None)
    assert "Absolute error of the rows with task_us (2)" in cli("predict", path).out


def test_a_stored_chip_is_listed_and_tuned_for(cli, workspace):
    workspace.store.add_chip(replace(workspace.catalogue.find("950PR"), name="Lab", cube_cores=3))
    assert {"Lab", "Ascend910B4"} <= {each["name"] for each in cli("chips", "--json").json}
    assert "Lab" in cli("chips").out
    assert cli("tune", SHAPE, "--chip", "lab", "--json").json[0]["tiling"]["cores"] <= 3


def test_a_result_for_a_chip_whose_rates_changed_is_called_stale(cli, workspace):
    cli("tune", SHAPE)
    workspace.store.add_chip(replace(workspace.catalogue.find("950PR"), mhz=1000))
    assert "stale" in cli("best", SHAPE).out
    cli("tune", SHAPE)
    assert cli("best", SHAPE, "--json").json[0]["stale"] is False


def test_no_help_opens_the_store(cli, sqlite_url):
    for command in ([], *([name] for name in tilewright.commands)):
        assert cli(*command, "--help").out.startswith("Usage: tilewright")
    assert not Path(sqlite_url.removeprefix("sqlite:///")).exists()


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(["--help"], {"sqlalchemy"}), (["best", SHAPE], {"alembic"})]
)
def test_quick_commands_import_nothing_heavy(cli, arguments, unwanted):
    cli("tune", SHAPE)
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*TILEWRIGHT, *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported) == (0, True)
    assert not imported & {"numpy", "numba", "optuna", "fastapi", "pydantic", *unwanted}


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    command = [*TILEWRIGHT, "tune", SHAPE, "1x512x512"]
    subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as stream, suppress(OSError):
        while chunk := stream.read(4096):
            shown += chunk
    assert b"\rTuning" in shown.replace(b"\x1b[?25l", b"")
    assert b"2/2" in shown


@needs_shared
def test_the_real_shapes_are_all_tuned_and_stored(cli):
    path = SHARED / "samples/shapes/fp4_gemm.csv"
    run = cli("tune", path, "--json")
    assert (run.status, len(run.json)) == (0, 194)
    assert (run.err.count("\n"), run.err.split()[-1]) == (10, "194/194")
    assert cli("best", path, "--json").json == run.json


def test_a_block_of_one_row_comes_with_the_fix_that_the_sample_needs(cli):
    one_row, two_rows = cli("best", "1x7168x2048", "2x7168x2048", "--json").json
    assert "disableGemv" in one_row["caution"]
    assert one_row["requires"] == ["disable-gemv", "mmad-barrier"]
    assert two_rows["requires"] == ["mmad-barrier"]
    assert "caution" not in cli("best", "1x7168x2048", "--kernel", "api", "--json").json[0]
    assert "pad its m" in cli("tune", "1x7168x2048", "--chip", "910B2", "--json").json[0]["caution"]

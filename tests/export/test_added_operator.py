"""An operator with five sizes and a space alone works everywhere, though no source file names it."""

import csv
import io
import json
import subprocess
import sys

import pytest

from tests.support import toy
from tests.support.fleet import finished
from tests.support.shared import ROOT
from tilewright.service.workspace import Workspace

SHAPE = "2x16x16x3x8"
SIZES = dict(zip(toy.SIZES, map(int, SHAPE.split("x")), strict=True))
OP = ("--op", "conv")


@pytest.fixture(autouse=True)
def with_toy(monkeypatch):
    monkeypatch.setattr(Workspace, "added_operators", toy.added_operators)


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def command(tmp_path):
    (tmp_path / "bench.sh").write_text(toy.BENCHMARK)
    return f"sh {tmp_path / 'bench.sh'} {{tile}} {{order}} {{prefetch}} " + " ".join(
        f"{{{each}}}" for each in toy.SIZES
    )


@pytest.fixture
def tune(cli, command):
    def run(*arguments):
        done = cli("tune", *arguments, *OP, "--runner", "command", "--command", command, "--trials", 30)
        assert done.status == 0, done
        return done

    return run


def test_it_is_tuned_looked_up_and_has_a_history(cli, tune):
    assert "tile=4 order=cols prefetch=True" in tune(SHAPE).out
    (best,) = cli("best", SHAPE, *OP, "--json").json
    assert (best["tiling"], best["time_us"], best["evidence"]) == (toy.FASTEST, 15, "measured")
    assert (best["bound_us"], best["error_band"]) == (None, None)
    assert SHAPE in cli("best", *(f"--{name}={value}" for name, value in SIZES.items())).out
    assert "order=cols" in cli("history", SHAPE, *OP, "--trials").out


def test_an_untuned_shape_gets_a_neighbours_tiling_or_the_baseline_or_a_refusal(cli, tune):
    (first,) = cli("best", SHAPE, *OP, "--json").json
    assert (first["tiling"], first["time_us"], first["evidence"]) == (toy.BASELINE, None, "estimated")
    assert "unknown" in cli("best", SHAPE, "1x8x8x3x8", *OP).out
    refused = cli("best", SHAPE, *OP, "--dilated")
    assert (refused.status, "tune it first" in refused.out) == (1, True)
    tune(SHAPE)
    # Only the fifth size differs, and then the height forbids the neighbour's tile.
    near, odd = cli("best", "2x16x16x3x9", "2x15x16x3x8", *OP, "--json").json
    assert (near["origin"], near["tiling"]) == ("neighbour", toy.FASTEST)
    assert odd["tiling"] == toy.FASTEST | {"tile": 1}


def test_its_columns_pins_and_devices_are_understood(cli, tune, tmp_path):
    (tmp_path / "shapes.csv").write_text("Filters;Images;Height;Width;Channels\n8;2;16;16;3\n")
    tune(tmp_path / "shapes.csv", "--chip", "RTX 4090", "--set", "order=rows")
    (best,) = cli("best", SHAPE, *OP, "--chip", "RTX 4090", "--json").json
    assert (best["tiling"], best["evidence"]) == (toy.FASTEST | {"order": "rows"}, "measured")
    assert cli("best", SHAPE, *OP, "--json").json[0]["evidence"] == "estimated"


def test_what_needs_a_model_says_so(cli, tmp_path):
    spelt_out = ("--set", "order=cols,prefetch=yes")
    assert "tile must divide 16" in cli("explain", SHAPE, *OP, *spelt_out, "--set", "tile=3").out
    assert "it breaks none" in cli("explain", SHAPE, *OP, *spelt_out, "--set", "tile=2").out
    (tmp_path / "rows.csv").write_text(f"op,shape,tile,order,prefetch\nconv,{SHAPE},2,rows,0\n")
    for arguments in (
        ("tune", SHAPE, *OP),
        ("shapes", SHAPE, *OP),
        ("explain", SHAPE, *OP, "--trace", "-"),
        ("predict", tmp_path / "rows.csv"),
    ):
        run = cli(*arguments)
        assert (run.status > 0, "conv has no" in run.out + run.err) == (True, True), run


def test_it_is_exported(cli, tune, run_cpp, tmp_path):
    tune(SHAPE)

    def exported(form):
        return cli("export", SHAPE, "1x3x3x3x3", *OP, "--format", form).out

    tuned, untuned = csv.DictReader(io.StringIO(exported("csv")))
    assert (tuned["filters"], tuned["order"], tuned["prefetch"], untuned["time_us"]) == ("8", "cols", "1", "")
    assert json.loads(exported("json"))[0]["tiling"] == toy.FASTEST
    assert 'constexpr auto order = "cols";' in exported("snippet")
    assert "cols" in cli("export", "--all", "--format", "csv").out
    (tmp_path / "tilings.h").write_text(exported("header"))
    program = """
        #include "tilings.h"
        #include <iostream>
        auto e = tilewright::find(2, 16, 16, 3, 8);
        int main() { std::cout << e->tile << e->order << e->prefetch; }
    """
    assert "4cols1" in run_cpp(program)


def test_it_is_served_over_rest_and_on_the_pages(client, tune):
    page = client.get("/", params=SIZES)
    assert (page.status_code, "unknown" in page.text) == (200, True)
    tune(SHAPE)
    assert client.get("/v1/tilings/conv", params=SIZES).json()["tiling"] == toy.FASTEST
    many = client.post("/v1/tilings/conv", json={"shapes": [SHAPE, "1x2"]}).json()
    assert [each["status"] for each in many] == ["ok", "invalid"]
    assert "cols" in client.get("/v1/history/conv", params=SIZES).text
    assert client.get("/v1/trials/conv", params=SIZES).json()["trials"]
    assert client.get("/v1/results", params={"op": "conv"}).json()["total"] == 1
    assert "cols" in client.get("/v1/export", params=SIZES).text
    assert client.get("/v1/tilings/deconv").status_code == 404
    client.get("/v1/tilings/conv", params=SIZES | {"images": 77})
    for path, parameters, text in (
        ("/", SIZES, "constexpr auto tile = 4"),
        ("/", SIZES | {"tile": 3}, "tile must divide 16"),
        ("/", SIZES | {"order": "rows"}, "Yours is legal"),
        ("/results", {"filters": "4..8"}, SHAPE),
        ("/results/history", SIZES, "cols"),
        ("/results/study", SIZES, "cols"),
        ("/results/misses", {"op": "conv"}, "77x16x16x3x8"),
    ):
        response = client.get(path, params=parameters)
        assert (response.status_code, text in response.text) == (200, True), (path, parameters)


def test_a_worker_tunes_it_in_a_job(client, workspace, command, tmp_path):
    (tmp_path / "worker.toml").write_text(f"[bench]\nrunner = 'command'\ncommand = {json.dumps(command)}\n")
    arguments = ["worker", "--config", tmp_path / "worker.toml", "--chip", "950PR"]
    with subprocess.Popen([sys.executable, "-m", toy.__name__, *arguments], cwd=ROOT) as worker:
        try:
            body = {"op": "conv", "shapes": [SHAPE], "dilated": True, "recipe": "bench", "trials": 30}
            job = client.post("/v1/jobs", json=body).json()
            assert finished(workspace, job, 60)["failed"] == 0
        finally:
            worker.terminate()
    assert client.get(f"/v1/jobs/{job['id']}/results").json()[0]["tiling"] == toy.FASTEST
    assert SHAPE in client.get(f"/jobs/{job['id']}").text

"""Gains are quoted over the library, and never between a model and a device."""

from dataclasses import replace

import pytest

from tests.support.devices import Device
from tests.support.matmul_tasks import matmul
from tests.support.profiles import linear, profile_text
from tilewright.service.tuning import tune
from tilewright.tuner.study import Budget

PROBLEM = ("64x2112x7168", "--chip", "910B4", "--dtype", "bf16")
TASK = matmul(64, 2112, 7168, chip="910B4", dtype="bf16")


@pytest.mark.parametrize("settings", [("--chip", "950PR"), ("--chip", "910B3", "--kernel", "stock")])
def test_best_shows_an_estimate_beside_the_library(cli, settings):
    shown = cli("best", "64x2112x7168", *settings).out
    assert "library" in shown and "predicted gain" in shown


def test_a_stock_estimate_always_says_how_it_compares_with_the_library(client):
    asked = "/v1/tilings/matmul?M=1537&N=2305&chip=910B3&kernel=stock&K="
    aligned, unaligned = (client.get(f"{asked}{k}").json()["library"]["speedup"] for k in (4096, 4099))
    assert unaligned < 1 <= aligned


def test_the_library_comes_before_the_baseline(cli, client):
    (result,) = cli("tune", *PROBLEM, "--json").json
    library = result["library"]
    assert library["speedup"] == pytest.approx(TASK.model().library_us() / result["time_us"])
    assert library["speedup"] < result["baseline"]["speedup"]
    text = cli("best", *PROBLEM).out
    assert text.index(f"predicted gain {library['speedup']:.3f}x") < text.index("baseline")
    for page in ("/results", "/?M=64&N=2112&K=7168&chip=910B4&dtype=bf16"):
        assert f"{library['speedup']:.2f}\N{MULTIPLICATION SIGN}" in client.get(page).text


def test_a_device_is_compared_only_with_a_device(workspace):
    assert tune(workspace, TASK, Device(), Budget(4))["library"]["speedup"] is None
    device = Device(lambda run: replace(run, library_us=run.time_us / 2), roughness=0)
    library = tune(workspace, matmul(32, 512, 512), device, Budget(4))["library"]
    assert library["evidence"] == "measured" and library["speedup"] <= 0.5


def test_a_slow_profile_is_no_saving_until_a_device_shows_one(cli, workspace, tmp_path):
    def ranked(time_us):
        (tmp_path / "p.csv").write_text(profile_text([linear(64, 2112, 7168, time_us)]))
        return cli("shapes", tmp_path / "p.csv", "--json").json[0]

    assert ranked(1000)["saving_us"] == ranked(5000)["saving_us"] < TASK.model().library_us()
    tuned = tune(workspace, TASK, Device(), Budget(4))
    assert ranked(1000)["saving_us"] == pytest.approx(1000 - tuned["time_us"])
    (unprofiled,) = cli("shapes", *PROBLEM, "--json").json
    assert (unprofiled["library_evidence"], unprofiled["best_evidence"]) == ("estimated", "simulated")


@pytest.mark.parametrize("command", ["tune", "explain"])
def test_a_layout_that_gains_more_than_tuning_is_named(cli, command):
    assert "with b_layout=nz it takes" in cli(command, "4096x5120x3200", "--chip=910B2", "--dtype=int8").out


def test_a_shape_that_no_bank_is_likely_to_reach_ranks_last_unless_a_profile_shows_otherwise(cli, tmp_path):
    stock = ("--chip", "910B4", "--kernel", "stock")
    (tmp_path / "t.csv").write_text("M,N,K,calls\n233,4608,7168,9000\n4096,4096,4096,1\n16,10240,10240,1\n")
    ranked = cli("shapes", tmp_path / "t.csv", *stock, "--json").json
    assert [each["likely_out_of_reach"] for each in ranked] == [False, False, True]
    assert ranked[-1]["problem"]["M"] == 233
    assert "MatMulV2" in cli("shapes", tmp_path / "t.csv", *stock).out
    assert all("MatMulV2" in cli(each, "233x4608x7168", *stock).out for each in ("best", "export"))
    bank = ("--format", "bank", "--evidence", "simulated", "-o", tmp_path / "bank")
    cli("tune", "128x128x16384", *stock)
    assert "MatMulV2" in cli("export", "128x128x16384", *stock, *bank).err
    assert "MatMulV2" not in cli("best", "233x4608x7168", *stock, "--out-dtype", "fp32").out
    (tmp_path / "p.csv").write_text(profile_text([linear(233, 4608, 7168, 100)]))
    assert not cli("shapes", tmp_path / "p.csv", *stock, "--json").json[0]["likely_out_of_reach"]

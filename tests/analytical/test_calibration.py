import csv
import random
from statistics import fmean

import pytest

from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.matmul.operator import MATMUL

SLOWER = {"launch_us": 2.5, "hbm_efficiency": 0.82, "core_l2_bytes_per_cycle": 88, "row_cycles": 2.2}


def write_timings(path, constants, shapes=8, **columns):
    """What a 950PR with these constants would time, with 1% noise."""
    rng, rows = random.Random(0), []
    for _ in range(shapes):
        shape = {
            "M": rng.choice((16, 128, 2048)),
            "N": 256 * rng.randint(2, 40),
            "K": 512 * rng.randint(1, 12),
        }
        model = MATMUL.task({**shape, "kernel": "api"}, Catalogue()).with_constants(constants).model()
        for tiling in (model.baseline(), model.estimate().tiling):
            time_us = model.simulate(tiling).task_us
            rows.append(
                {**shape, "kernel": "api", **tiling, "task_us": time_us * rng.gauss(1, 0.01), **columns}
            )
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def mean_error(run):
    return sum(abs(each["error"]) for each in run.json) / len(run.json)


def test_a_fit_learns_a_slower_chip_and_saves_it_under_a_name(cli, tmp_path):
    table = write_timings(tmp_path / "t.csv", SLOWER)
    run = cli("calibrate", table, "--name", "lab", "--folds", 3, "--json")
    (fit,) = run.json["fits"]
    assert (run.status, run.json["saved"]) == (0, ["lab"])
    assert fit["left_out"]["mean"] < 0.03 < 0.08 < fit["before"]["mean"]
    bounds = MATMUL.constants["950"]
    assert all(bounds[name].low <= value <= bounds[name].high for name, value in fit["constants"].items())
    assert mean_error(cli("predict", table, "--chip", "lab", "--json")) < 0.02
    assert mean_error(cli("predict", table, "--json")) > 0.08


def test_a_fit_that_is_no_better_is_not_saved(cli, tmp_path):
    run = cli("calibrate", write_timings(tmp_path / "t.csv", {}, shapes=4), "--name", "lab")
    assert run.status == 0 and "Nothing was saved" in run.out
    assert "lab" not in [each["name"] for each in cli("chips", "--json").json]


def test_results_under_the_old_constants_are_stale_and_kept(cli, tmp_path):
    tuned = cli("tune", "128x4096x4096", "--json").json[0]
    table = write_timings(tmp_path / "t.csv", SLOWER)
    assert cli("calibrate", table, "--name", "Ascend950PR_9589", "--folds", 2).status == 0
    (stale,) = cli("best", "128x4096x4096", "--json").json
    assert (stale["stale"], stale["tiling"], stale["time_us"]) == (True, tuned["tiling"], tuned["time_us"])


def test_a_dtype_with_no_timings_gets_a_wider_band():
    bands = {
        dtype: MATMUL.task({"M": 64, "N": 64, "K": 64, "dtype": dtype}, Catalogue()).error_band
        for dtype in ("mxfp4", "fp16", "hif8")
    }
    assert bands["hif8"] > max(bands["mxfp4"], bands["fp16"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("M,N,K\n64,64,64\n", "line 2: task_us is missing"),
        ("M,N,task_us\n64,64,3\n", "K"),
        ("M,N,K,task_us\n64,64,64,3\n128,64,64,4\n", "too few rows"),
        ("M,N,K,task_us\n64,64,64,-3\n", "line 2: task_us must be a positive time"),
        ("M,N,K,baseM,task_us\n64,64,64,64,3\n", "line 2: a tiling needs baseN, baseK"),
        ("M,N,K,chip,dtype,task_us\n64,64,64,910B2,mxfp4,3\n", "has no mxfp4"),
    ],
)
def test_a_table_that_cannot_be_fitted_names_the_cause_and_changes_nothing(cli, tmp_path, text, cause):
    before = cli("chips", "--json").out
    (tmp_path / "t.csv").write_text(text)
    run = cli("calibrate", tmp_path / "t.csv")
    assert run.status == 2 and cause in run.err
    assert cli("chips", "--json").out == before


def test_with_no_file_and_no_measurements_there_is_a_remedy(cli):
    run = cli("calibrate")
    assert run.status == 2 and "give a FILE" in run.err


def test_a_run_that_failed_is_left_out_of_a_fit(cli, tmp_path):
    table = write_timings(tmp_path / "t.csv", {}, shapes=3, outcome="ok")
    *lines, last = table.read_text().splitlines()
    table.write_text("\n".join([*lines, last, last.rsplit(",", 2)[0] + ",,Failed"]))
    assert cli("calibrate", table, "--json").json["fits"][0]["rows"] == 6


@needs_shared
@pytest.mark.parametrize(
    ("name", "most"), [("matmul", 0.05), ("library_matmul", 0.13), ("library_910", 0.11)]
)
def test_the_shipped_constants_predict_the_runs_that_they_were_fitted_to(cli, name, most):
    rows = cli("predict", SHARED / f"measurements/{name}.csv", "--json").json
    scored = [each for each in rows if not each["group"].startswith("sweep")]
    assert fmean(abs(each["error"]) for each in scored) < most
    assert fmean(abs(each["error"]) <= each["error_band"] for each in scored) >= 0.9

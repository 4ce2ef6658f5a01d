"""`--runner torch`, against a stand-in for torch_npu."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.matmul_tasks import matmul
from tests.support.profiles import launch, linear, profile_text
from tests.support.shared import ROOT
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Outcome
from tilewright.tuner.runners.base import HostFault, Interrupted

TUNE = ("--chip", "910B3", "--runner", "torch", "--trials", 4, "--json")


def stock(m=48, n=96, k=512, **fields):
    return matmul(m, n, k, **{"chip": "910B3", "kernel": "stock", **fields})


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "bf16", "bias": True, "m": 7},
        {"dtype": "fp32", "a_layout": "km", "b_layout": "kn", "k": 520, "n": 90, "l2": "warm"},
        {"b_layout": "nz"},
        {"dtype": "bf16", "out_dtype": "fp32"},
        {"out_dtype": "fp32", "bias": True},
    ],
    ids=str,
)
def test_an_entry_is_read_checked_and_timed_beside_the_library(npu, fields, monkeypatch, tmp_path):
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "users"))
    monkeypatch.setenv("ASCEND_MODULE_LOG_LEVEL", "OP=3")
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    task = stock(**fields)
    run = npu.run(task, "torch")
    assert (run.outcome, run.time_us, run.library_us, run.checked) == (Outcome.OK, 80, 100, True)
    library, candidate = npu.events("matmul")
    assert (library["entry"], candidate["entry"]) == (None, run.tiling)
    assert library["pid"] != candidate["pid"] and candidate["bank"].startswith(str(npu.scratch))
    assert {each["number"] for each in npu.events("device")} == {1}
    flushes = [each["size"] > task.problem.chip.l2_mib * 2**20 for each in npu.events("flush")]
    assert flushes == ([] if "l2" in fields else [True, True])
    assert not list(npu.scratch.iterdir()) and not (tmp_path / "users").exists()


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("wrong", Outcome.WRONG),
        ("unwritten", Outcome.WRONG),
        ("race", Outcome.WRONG),
        ("crash", Outcome.CRASHED),
        ("deadlock", Outcome.TIMEOUT),
    ],
)
def test_a_bad_entry_is_an_outcome_with_a_reason_and_no_time(npu, fault, outcome):
    npu.fail(fault)
    run = npu.run(stock(), "torch")
    assert (run.outcome, run.time_us) == (outcome, None) and run.reason


def test_a_stop_ends_a_hung_entry_and_leaves_nothing(npu):
    npu.fail("hang")
    with pytest.raises(Interrupted):
        npu.run(stock(), "torch", should_stop=lambda: len(npu.events("matmul")) == 2)
    assert not Path(f"/proc/{npu.events('matmul')[1]['pid']}").exists() and not list(npu.scratch.iterdir())


def test_no_tiling_is_blamed_for_the_library_or_the_host(npu, monkeypatch):
    npu.set(library_fault="wrong")
    with pytest.raises(NoTilingError, match="the library itself"):
        npu.run(stock(), "torch")
    npu.set(library_fault="no-memory")
    with pytest.raises(HostFault, match="out of memory"):
        npu.run(stock(), "torch")
    npu.set(library_fault=None, silent=True)
    with pytest.raises(HostFault, match="printed no log"):
        npu.run(stock(), "torch")
    (npu.root / "torch.py").write_text("import nothing_of_this_name")
    monkeypatch.setenv("PYTHONPATH", str(npu.root))
    with pytest.raises(HostFault, match="TILEWRIGHT_TORCH_PYTHON"):
        npu.run(stock(), "torch")


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"built_in": True}, ""),
        ({"built_in": True, "loader": "broken"}, "built-in entry"),
        ({"loader": "broken"}, "did not find the entry"),
    ],
)
def test_only_a_hit_on_our_own_entry_counts(npu, state, reason):
    npu.set(**state)
    run = npu.run(stock(), "torch")
    assert reason in run.reason and run.out_of_reach == bool(reason) == (run.time_us is None)


def test_other_kernels_and_chips_are_refused_before_any_run(npu):
    with npu.runner("torch") as runner:
        assert runner.setting(stock()).evidence is Evidence.MEASURED
        for fields in ({"kernel": "api"}, {"chip": "910B4"}):
            with pytest.raises(InputError, match=r"--kernel stock|--chip Ascend910B3"):
                runner.setting(stock(**fields))
    assert not npu.events("matmul")


def test_a_torch_that_cannot_widen_the_output_is_named(npu):
    npu.set(before_2_9=True)
    with pytest.raises(NoTilingError, match=r"torch_npu 2\.9 or later"):
        npu.run(stock(out_dtype="fp32"), "torch")


def test_a_shape_out_of_reach_costs_one_run_for_ever(npu, cli, database_url, tmp_path):
    npu.set(v2_below_k=1024)
    (first,) = cli("tune", "48x96x512", *TUNE).json
    assert first["status"] == "no-tiling" and "MatMulV2" in first["reason"]
    for more in ((), ("--set", "baseM=16")):
        assert "out of reach" in cli("tune", "48x96x512", *TUNE, *more).json[0]["reason"]
    assert len(npu.events("matmul")) == 2
    problem = ("48x96x512", "--chip", "910B3", "--kernel", "stock")
    (ranked,) = cli("shapes", *problem, "--json").json
    assert ranked["out_of_reach"] and ranked["saving_us"] == 0
    assert cli("tune", *problem).status == 0
    assert "MatMulV2" in cli("export", "--format=bank", "--evidence=simulated", "-o", tmp_path / "b").err
    npu.install("9.2.0")
    npu.set(v2_below_k=0)
    assert cli("tune", "48x96x512", *TUNE, "--trials", 1).json[0]["evidence"] == "measured"


def test_doctor_proves_that_an_entry_is_read(npu, cli):
    run = cli("doctor", "48x96x512", "--runner", "torch")
    assert run.status == 0 and "torch_npu 2.7.1" in run.out and "100.00 us with no entry" in run.out
    npu.set(v2_below_k=1024)
    run = cli("doctor", "48x96x512", "--runner", "torch")
    assert run.status == 1 and "MatMulV2" in run.out


def test_a_worker_gives_a_job_its_gain_over_the_library(npu, cli):
    npu.set(v2_below_k=512)
    problems = ("48x96x512", "48x96x256", "--chip", "910B3", "--kernel", "stock")
    job = cli("jobs", "submit", *problems, "--recipe", "torch", "--trials", 2, "--json").json
    worker = ("worker", "--runner", "torch", "--chip", "910B3", "--until-idle")
    subprocess.run([sys.executable, "-m", "tilewright", *worker], check=True, timeout=300)
    tuned, unreached = cli("jobs", "results", job["id"], "--json").json
    assert tuned["library"]["speedup"] == 1.25 and "out of reach" in unreached["reason"]


def test_the_guide_leads_from_a_profile_to_a_bank_that_cann_reads(npu, tmp_path):
    rows = [linear(16, 512, 2048, 100), launch("MatMulV2", "8,64;64,64", "8,64"), launch("Add", "8;8", "8")]
    (tmp_path / "kernel_details.csv").write_text(profile_text(rows))
    guide = re.search(r"```console\n(.*?)```", (ROOT / "docs/stock.md").read_text(), re.DOTALL)[1]
    commands = re.findall(r"^\$ (.*)", guide, re.MULTILINE)
    assert len(commands) == 3
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = re.sub(r"--trials \d+", "--trials 4", "\n".join(commands))
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "1.250x" in done.stdout and "MatMulV2" in done.stderr, done.stderr
    assert [each["problem"]["K"] for each in json.loads((tmp_path / "top.json").read_text())] == [2048]

    # Another type than was tuned, as an application would call it.
    application = (
        "import torch, torch_npu; new = lambda *shape: torch.empty(shape, torch.float16, 'npu');"
        "torch.matmul(new(16, 2048), new(512, 2048).t(), new(16, 512))"
    )
    env["TUNE_BANK_PATH"] = str(tmp_path / "bank")
    subprocess.run([sys.executable, "-c", application], env=env, check=True, timeout=60)
    *tuning, used = npu.events("matmul")
    assert used["entry"] and used["entry"] in [each["entry"] for each in tuning]

"""What every client promises, on a local store and on a real server."""

import json
import multiprocessing
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import numpy as np
import optuna
import pytest

import tilewright
from tilewright import Evidence, Failure, InputError, NotFoundError, NoTilingError, Result
from tilewright.service.workspace import Workspace
from tilewright.storage.database import URL_VARIABLE

MODEL = {
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "vocab_size": 32000,
}


def time_it(problem, tiling):
    return 500 + tiling["baseN"] + tiling["baseK"] / 16


def test_a_result_is_the_command_lines_with_types(tw, cli, site, monkeypatch):
    result = tw.best("matmul", M=128, N=7168, K=2048, chip="910B4", dtype="bf16")
    monkeypatch.setenv(URL_VARIABLE, site.store)
    assert [result.to_dict()] == cli("best", "128x7168x2048", "--chip=910B4", "--dtype=bf16", "--json").json
    assert result.evidence is Evidence.ESTIMATED
    assert (result.ok, result.cached, result.baseline, result.withheld) == (True, False, None, [])
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(AttributeError):
        result.time_us = 1


@pytest.mark.parametrize(
    "problem", ["8x512x256", (8, 512, 256), np.array([8, 512, 256]), {"M": np.int64(8), "N": 512, "K": "256"}]
)
def test_a_problem_has_several_spellings(tw, problem):
    assert tw.best("matmul", problem) == tw.best("matmul", M=8, N=512, K=256)


def test_a_bad_problem_among_many_fails_alone(tw):
    results = tw.best("matmul", iter(["8x512x256", "8x0x1", (16, 512, 256)]), pins={"baseK": 64})
    assert list(map(type, results)) == [Result, Failure, Result]
    assert (results[1].status, results[2].tiling["baseK"]) == ("invalid", 64)
    assert tw.best("matmul", []) == []


@pytest.mark.parametrize("call", ["best", "tune", "explain", "export", "history"])
@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        ("matmul", {"dtpye": "bf16"}, "dtpye"),
        ("matmul", {"dtype": "fp7"}, "fp7"),
        ("matmul", {"chip": "911"}, "911"),
        ("matmul", {"M": 4}, "give each size once"),
        ("conv", {}, "conv"),
    ],
)
def test_bad_input_is_an_error_that_names_it(tw, call, op, options, cause):
    with pytest.raises(InputError, match=cause):
        getattr(tw, call)(op, "8x512x256", **options)


def test_a_problem_with_no_tiling_raises(tw):
    with pytest.raises(NoTilingError):
        tw.best("matmul", "4096x4096x4096", pins={"baseM": 1024, "baseN": 1024})


@pytest.mark.parametrize(("op", "problem"), [("matmul", "72x1024x768"), ("swiglu", "64x1024")])
def test_a_simulated_search_is_stored_and_served(tw, op, problem):
    tuned = tw.tune(op, problem)
    assert (tuned.evidence, tuned.origin) == (Evidence.SIMULATED, "stored")
    assert tw.best(op, problem).tiling == tuned.tiling


@pytest.mark.parametrize("sampler", ["default", "random", optuna.samplers.TPESampler(seed=1)])
def test_a_function_is_the_device(tw, shape, sampler):
    times = []

    def run(problem, tiling):
        assert problem["N"] == 1024
        times.append(time_it(problem, tiling))
        return np.float32(times[-1])

    (tuned,) = tw.tune("matmul", [shape], run=run, trials=6, sampler=sampler, label="v1")
    assert (tuned.evidence, tuned.label, tuned.search.runs) == (Evidence.MEASURED, "v1", len(times))
    assert tuned.time_us == time_it({}, tuned.tiling)
    assert tw.best("matmul", shape) == tuned
    assert tw.history("matmul", shape).trials == len(times) <= 6


def test_an_exception_is_a_failed_run_whose_tiling_is_not_served(tw, shape):
    tried = []

    def run(problem, tiling):
        tried.append(tiling)
        raise RuntimeError("aicore exception")

    with pytest.raises(NoTilingError, match="aicore exception"):
        tw.tune("matmul", shape, run=run, trials=2)
    assert tw.best("matmul", shape).tiling not in tried


def test_a_broken_benchmark_bars_no_tiling(tw, shape):
    def misspelt(problem, tiling):
        return time_itt(problem, tiling)  # noqa: F821

    with pytest.raises(tilewright.HostFault, match="time_itt"):
        tw.tune("matmul", shape, run=misspelt)
    for run in (lambda tiling: 1.0, "bench.py"):
        with pytest.raises(InputError, match="a problem and a tiling"):
            tw.tune("matmul", shape, run=run)
    assert tw.history("matmul", shape).trials == 0


def test_an_interrupted_search_goes_on(tw, shape):
    calls = []

    def run(problem, tiling):
        calls.append(tiling)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return time_it(problem, tiling)

    with pytest.raises(KeyboardInterrupt):
        tw.tune("matmul", shape, run=run, trials=6)
    assert tw.tune("matmul", shape, run=run, trials=6).search.runs == len(calls) - 1 <= 6


def test_a_study_stores_what_it_is_told(tw, shape):
    study = tw.study("matmul", shape, trials=4)
    assert isinstance(study, tilewright.Study)
    while trial := study.ask():
        study.tell(trial, {"time_us": time_it({}, trial.tiling), "correct": True})
    served = tw.best("matmul", shape)
    assert (served.tiling, served.checked) == (study.result(tw.task("matmul", shape)).tiling, True)


def test_a_notebook_shows_progress_and_a_log_does_not(tw, shape, capsys, monkeypatch):
    tw.tune("matmul", shape)
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    tw.tune("matmul", shape)
    assert "1/1" in capsys.readouterr().err


def test_a_withdrawn_tiling_is_not_served_until_it_is_restored(tw, shape):
    tuned = tw.tune("matmul", shape, run=time_it, trials=3)
    (past,) = tw.history("matmul", shape).results
    assert isinstance(past.created_at, datetime)
    assert tw.withdraw(past.id, "hangs").withdrawals[0].reason == "hangs"
    assert tw.best("matmul", shape).withheld[0].tiling == tuned.tiling != tw.best("matmul", shape).tiling
    assert tw.restore(past.id).results[0].state == "best"
    with pytest.raises(NotFoundError):
        tw.withdraw(10**9, "no such result")


def test_explain_gives_the_time_or_the_broken_rules(tw):
    assert tw.explain("swiglu", "64x1024", evidence="estimated").explanation.buffers[0].used_bytes > 0
    illegal = tw.explain("matmul", "4096x4096x4096", pins={"baseM": 1024, "baseN": 1024, "baseK": 64})
    assert not illegal.ok
    assert any((each.needed_bytes or 0) > (each.available_bytes or 0) for each in illegal.violations)


def test_export_names_what_it_leaves_out(tw):
    made = tw.export("matmul", ["8x512x256", "8x0x1"], format="json")
    assert made.left_out == 1
    assert json.loads(made.text)[0]["tiling"] == tw.best("matmul", "8x512x256").tiling
    assert "namespace" in tw.export("matmul", ["8x512x256"]).text
    assert tw.export("matmul", "8x512x256") == tw.export("matmul", M=8, N=512, K=256)


def test_plans_take_a_config_a_file_or_rows(tw, tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps(MODEL))
    plan = tw.plan(MODEL, chip="910B4")
    assert plan.ok and plan.tpot_ms > 0 and plan.decode.lines[0].time_us > 0
    assert tw.plan(path, chip="910B4").tpot_ms == plan.tpot_ms
    assert len(tw.plan(MODEL, chip=["910B4", "950PR"]).plans) == 2
    assert (
        tw.plan({**MODEL, "num_hidden_layers": 900, "hidden_size": 8192}, chip="910B4", tp=1).kind
        == "refusal"
    )
    assert tw.plan([{"shape": "128x7168x2048", "calls_per_second": 9e5}]).chips_needed > 1
    with pytest.raises(InputError, match="colour"):
        tw.plan(MODEL, colour="red")


def test_a_job_is_tuned_by_a_worker(tw, shape):
    job = tw.jobs.wait(tw.jobs.submit("matmul", [shape, "0x1x1"], name="two"), timeout=120)
    assert (job.state, job.done, job.failed) == ("done", 2, 1)
    assert list(map(type, tw.jobs.results(job))) == [Result, Failure]
    assert tw.jobs.list(limit=1)[0].id == job.id


def test_a_job_that_no_worker_can_take_times_out_and_can_be_cancelled(tw, shape):
    job = tw.jobs.submit("matmul", shape, recipe="absent")
    with pytest.raises(TimeoutError, match="absent"):
        tw.jobs.wait(job.id, timeout=0)
    assert tw.jobs.cancel(job).state == "cancelled"
    assert tw.jobs.retry(job).state == "queued"
    with pytest.raises(NotFoundError):
        tw.jobs.get("../workers")


def test_a_file_is_the_same_job_as_its_problems(tw, shape, tmp_path):
    path = tmp_path / "层.csv"
    path.write_text(f"layer,shape,batch_size\nq_proj,{shape},2\n")
    options = {"dtype": "bf16", "pins": {"baseK": 64}, "recipe": "absent", "force": True}
    job = tw.jobs.submit("matmul", path, **options)
    assert (job.name, job.total) == (path.name, 1)
    assert "layer" in job.notes[0]
    assert tw.jobs.submit("matmul", str(path), **options).id == job.id
    assert tw.jobs.submit("matmul", shape, batch=2, **options).id == job.id
    tw.jobs.delete(tw.jobs.cancel(job))
    with pytest.raises(InputError, match=r"absent\.csv"):
        tw.jobs.submit("matmul", tmp_path / "absent.csv")


def test_only_jobs_that_have_ended_are_deleted(tw, shape):
    first, second, third = (tw.jobs.submit("matmul", shape, recipe=name) for name in "abc")
    tw.jobs.cancel(first)
    with pytest.raises(InputError, match="cancel it first"):
        tw.jobs.delete(first, second)
    with pytest.raises(InputError, match="either"):
        tw.jobs.delete()
    tw.jobs.cancel(second)
    assert tw.jobs.delete(older_than_days=1) == []
    assert tw.jobs.delete(first, second.id) == [first.id, second.id]
    with pytest.raises(NotFoundError):
        tw.jobs.get(first.id)
    assert third.id not in tw.jobs.delete(older_than_days=0)
    tw.jobs.cancel(third)
    assert tw.jobs.delete(older_than_days=0) == [third.id]


def test_threads_and_a_forked_process_share_a_client(tw):
    def sizes(start):
        return [tw.best("matmul", (size, 256, 256)).problem["M"] for size in range(start, start + 8)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(sizes, (1, 9, 17))) == [list(range(each, each + 8)) for each in (1, 9, 17)]
    child = multiprocessing.get_context("fork").Process(target=sizes, args=(1,))
    child.start()
    assert sizes(9) == list(range(9, 17))
    child.join(60)
    assert child.exitcode == 0


def test_a_chip_that_was_added_to_the_store_can_be_tuned(tw, site, shape):
    with closing(Workspace(site.store)) as workspace:
        workspace.store.add_chip(replace(workspace.catalogue.find("910B4"), name="ours", hbm_tb_per_s=1))
    deadline = time.monotonic() + 30
    while "ours" not in [each["name"] for each in site.get("/v1/chips").json()]:
        assert time.monotonic() < deadline
    tuned = tw.tune("matmul", shape, chip="ours", pins={"baseK": 64})
    assert tw.best("matmul", shape, chip="ours", pins={"baseK": 64}) == tuned
    assert not tuned.stale

"""What a real worker does with jobs. One worker per backend serves all of these tests."""

import json
from contextlib import ExitStack, closing
from itertools import count

import pytest

from tests.support.fleet import CHIP, Fleet, finished, is_alive, wait_for
from tilewright.analytical.evidence import Evidence, Outcome
from tilewright.analytical.operators import OPERATORS
from tilewright.service.jobs.status import (
    cancel_job,
    job_status,
    list_workers,
    result_pages,
    retry_job,
    set_priority,
)
from tilewright.service.jobs.submitting import submit_shapes
from tilewright.service.workspace import Workspace
from tilewright.storage.database import URL_VARIABLE

_NEW_M = count(16, 16)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def shared_fleet(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with ExitStack() as stack:
        url = f"sqlite:///{folder / 'store.db'}"
        if request.param == "postgres":
            url = stack.enter_context(request.getfixturevalue("postgres").database())
        fleet = stack.enter_context(closing(Fleet(url, folder)))
        device = f"runner = 'command'\ncommand = {json.dumps(fleet.command)}\n"
        recipes = f"[simulator]\nrunner = 'simulator'\n[bench]\n{device}[hasty]\n{device}timeout = 1.5\n"
        (folder / "recipes.toml").write_text(recipes)
        fleet.start("worker", "--config", folder / "recipes.toml", "--chip", CHIP)
        yield fleet
    assert "Traceback" not in fleet.log, fleet.log


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.reset()
    return shared_fleet


@pytest.fixture
def workspace(fleet, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, fleet.url)
    with closing(Workspace(fleet.url)) as workspace:
        wait_for(lambda: list_workers(workspace))
        yield workspace


def new_shapes(number=1):
    return [[next(_NEW_M), 2048, 2048] for _ in range(number)]


def on_device(workspace, shapes, **values):
    return submit_shapes(workspace, shapes, {"recipe": "bench", "trials": 2, **values})


def results(workspace, job):
    return [json.loads(each) for page in result_pages(workspace, job["id"]) for each in page]


def outcomes(workspace, shape):
    return [run.outcome for run in workspace.store.device_runs.all() if run.problem["M"] == shape[0]]


def test_every_row_ends_with_a_status_and_the_exit_status_shows_partial_failure(workspace, cli, tmp_path):
    file = tmp_path / "shapes.csv"
    file.write_text("M,N,K\n7,2048,2048\n7,2048,2900\n7,many,512\n")
    run = cli("jobs", "submit", file, "--wait", "--json")
    assert (run.status, [each["status"] for each in run.json]) == (1, ["ok", "no-tiling", "invalid"])
    assert "pad K" in run.json[1]["reason"]
    assert run.json == [{"row": row, **each} for row, each in enumerate(cli("tune", file, "--json").json)]

    job = cli("jobs", "--json").json[0]
    assert (job["name"], job["state"], job["done"], job["failed"]) == ("shapes.csv", "done", 3, 2)
    assert "2 of 2 failed" in cli("jobs", "results", job["id"], "--failed").out
    assert cli("jobs", "retry", job["id"], "--json").json["failed"] == 1
    again = cli("jobs", "wait", job["id"])
    assert (again.status, "3 of 3 done, 2 failed" in again.out) == (1, True)


def test_one_job_serves_every_operator_and_chip_with_pins(workspace):
    shapes = [{"op": name, **dict.fromkeys(each.shape_fields, 1024)} for name, each in OPERATORS.items()]
    job = finished(workspace, submit_shapes(workspace, shapes, {}))
    assert [(each["status"], each["problem"]["op"]) for each in results(workspace, job)] == [
        ("ok", name) for name in OPERATORS
    ]
    values = {"chip": "910B4", "kernel": "tiles", "set": "baseM=32", "allow": "split-k"}
    (row,) = results(workspace, finished(workspace, submit_shapes(workspace, ["64x512x512"], values)))
    assert (row["problem"]["chip"], row["tiling"]["baseM"], row["allow"]) == ("Ascend910B4", 32, ["split-k"])


def test_tuned_shapes_are_skipped_unless_forced_or_asked_for_in_another_setting(workspace, fleet):
    shapes = new_shapes()
    assert finished(workspace, submit_shapes(workspace, shapes, {}))["skipped"] == 0
    assert finished(workspace, submit_shapes(workspace, shapes + new_shapes(), {}))["skipped"] == 1
    for values, skipped in (({}, 0), ({}, 1), ({"force": True}, 0), ({"label": "v2"}, 0), ({"trials": 3}, 0)):
        fleet.reset()
        assert finished(workspace, on_device(workspace, shapes, **values))["skipped"] == skipped, values
        assert bool(fleet.runs()) != skipped, values


def test_a_kernel_that_was_edited_under_a_live_worker_is_tuned_anew(workspace, fleet):
    shapes = new_shapes()
    (before,) = results(workspace, finished(workspace, on_device(workspace, shapes)))
    with (fleet.folder / "bench.sh").open("a") as script:
        script.write("# Edited.\n")
    (after,) = results(workspace, finished(workspace, on_device(workspace, shapes)))
    assert (len(fleet.runs()), before["label"] != after["label"]) == (4, True)


def test_only_the_submitted_shapes_run_and_each_keeps_to_its_trials(workspace, fleet):
    shapes = new_shapes(2)
    job = finished(workspace, on_device(workspace, shapes, trials=3))
    assert sorted(m for _, m in fleet.runs()) == sorted([m for m, _, _ in shapes] * 3)
    for row in results(workspace, job):
        assert (row["evidence"], row["search"]["runs"]) == (Evidence.MEASURED, 3)
        assert row["search"]["cut_short"]


def test_a_time_limit_holds_to_within_one_trial(workspace, fleet):
    fleet.reset(pause_s=0.3)
    job = finished(workspace, on_device(workspace, new_shapes(), trials=100, time_limit=0.7))
    assert 1 <= len(fleet.runs()) <= 3
    assert results(workspace, job)[0]["search"]["cut_short"]


def test_a_hung_kernel_times_out_and_the_job_goes_on(workspace, fleet):
    fleet.hang(1)
    (shape,) = new_shapes()
    job = on_device(workspace, [shape], recipe="hasty", trials=3)
    sleeper = fleet.sleeper()
    assert finished(workspace, job)["state"] == "done"
    assert outcomes(workspace, shape) == [Outcome.TIMEOUT, Outcome.OK, Outcome.OK]
    assert not is_alive(sleeper)


def test_cancel_kills_the_running_trial_at_once_and_retry_resumes(workspace, fleet):
    fleet.hang(4)
    shapes = new_shapes(3)
    job = on_device(workspace, shapes)
    sleeper = fleet.sleeper()
    (worker,) = list_workers(workspace)
    assert (worker["job"], worker["chip"], worker["device"]) == (job["id"], CHIP, 0)
    assert len(results(workspace, job)) == 1

    cancel_job(workspace, job["id"])
    wait_for(lambda: not is_alive(sleeper), timeout_s=10)
    assert sorted(each["status"] for each in results(workspace, job)) == ["cancelled", "cancelled", "ok"]
    retry_job(workspace, job["id"])
    assert finished(workspace, job)["failed"] == 0
    assert len(fleet.runs()) == 3 * 2 + 1


def test_the_highest_priority_goes_first(workspace, fleet):
    fleet.hang(1)
    blocker = on_device(workspace, new_shapes(), priority=50)
    shapes = new_shapes(3)
    jobs = [
        on_device(workspace, [each], priority=n, trials=1) for each, n in zip(shapes, (0, 5, -1), strict=True)
    ]
    fleet.sleeper()
    wait_for(lambda: len(workspace.store.batches("").open([f"bench on {CHIP}"])) == 4)
    set_priority(workspace, jobs[2]["id"], 9)
    cancel_job(workspace, blocker["id"])
    for job in jobs:
        finished(workspace, job)
    assert [m for _, m in fleet.runs()[1:]] == [m for m, _, _ in reversed(shapes)]


def test_a_worker_leaves_the_rows_of_other_chips(workspace, fleet):
    (shape,) = new_shapes()
    job = on_device(workspace, [{"M": 1, "N": 512, "K": 512, "chip": "910B4"}, shape])
    status = wait_for(lambda: (now := job_status(workspace, job["id"]))["done"] and now)
    assert (status["state"], status["done"]) == ("running", 1)
    assert "no live worker has the runner bench on Ascend910B4" in status["blocked"]
    assert {m for _, m in fleet.runs()} == {shape[0]}


def test_a_broken_host_fails_no_row_and_says_why(workspace, fleet):
    fleet.fault(0).touch()
    job = on_device(workspace, new_shapes())
    assert "the device cannot be opened" in wait_for(lambda: job_status(workspace, job["id"])["blocked"])
    fleet.fault(0).unlink()
    assert finished(workspace, job)["failed"] == 0
    wait_for(lambda: not list_workers(workspace)[0]["faults"])

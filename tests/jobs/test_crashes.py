"""Jobs outlive their workers and their database's server."""

import os
import signal
from contextlib import closing

import pytest

from tests.support.fleet import Fleet, finished, is_alive, wait_for
from tilewright.service.jobs.status import job_status, list_workers
from tilewright.service.jobs.submitting import submit_shapes
from tilewright.service.worker.child import child_worker
from tilewright.service.workspace import Workspace

SHAPES = ["256x2048x2048", "512x2048x2048"]
TRIALS = 3


@pytest.fixture
def fleet(database_url, tmp_path):
    with closing(Fleet(database_url, tmp_path)) as fleet:
        yield fleet


def submitted(workspace, **values):
    return submit_shapes(workspace, SHAPES, {"recipe": "command", "trials": TRIALS, **values})


def assert_only_interrupted_runs_were_repeated(workspace, fleet, job, interrupted):
    status = finished(workspace, job)
    assert (status["state"], status["failed"]) == ("done", 0)
    assert len(list(workspace.store.device_runs.all())) == len(SHAPES) * TRIALS
    assert len(fleet.runs()) == len(SHAPES) * TRIALS + interrupted


def test_a_killed_and_then_a_stopped_worker_lose_only_their_running_trials(workspace, fleet):
    fleet.hang(3)
    fleet.hang(6)
    job = submitted(workspace, force=True)
    killed = fleet.device_worker("--lease=2")
    sleeper = fleet.sleeper()
    killed.kill()
    wait_for(lambda: not is_alive(sleeper))

    # With this lease, only handing its work back lets the job end in time.
    stopped = fleet.device_worker("--lease=600")
    sleeper = fleet.sleeper()
    stopped.terminate()
    assert stopped.wait(30) == 0
    assert not is_alive(sleeper)

    assert fleet.device_worker("--until-idle").wait(60) == 0
    assert_only_interrupted_runs_were_repeated(workspace, fleet, job, 2)


def test_a_job_outlives_a_crash_of_postgres_and_no_log_or_benchmark_gets_the_password(
    postgres, postgres_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    url = postgres_url.replace(f":{postgres.password}", "")
    with closing(Fleet(url, tmp_path)) as fleet, closing(Workspace(url)) as workspace:
        bench = tmp_path / "bench.sh"
        bench.write_text(f'env > "${{0%/*}}/environment"{bench.read_text()}')
        fleet.hang(2)
        job = submitted(workspace)
        worker = fleet.device_worker("--lease=2")
        sleeper = fleet.sleeper()
        postgres.stop()
        wait_for(lambda: "trying again" in fleet.log)
        # The trial ends while its time cannot be stored.
        os.kill(sleeper, signal.SIGKILL)
        wait_for(lambda: fleet.log.count("trying again") > 1)
        postgres.start()
        assert_only_interrupted_runs_were_repeated(workspace, fleet, job, 1)
        assert worker.poll() is None
    assert postgres.password not in fleet.log + (tmp_path / "environment").read_text()
    assert "Traceback" not in fleet.log, fleet.log


def test_a_child_worker_counts_at_once_is_restarted_and_ends_with_its_block(sqlite_url):
    with closing(Workspace(sqlite_url)) as workspace:
        with child_worker(workspace):
            (first,) = list_workers(workspace)
            os.kill(first["pid"], signal.SIGKILL)
            job = submit_shapes(workspace, SHAPES, {})
            assert job["blocked"] is None
            assert finished(workspace, job)["state"] == "done"
            (second,) = list_workers(workspace)
        assert (first["id"], first["pid"] != second["pid"]) == (second["id"], True)
        assert not is_alive(second["pid"])
        assert list_workers(workspace) == []


def test_healthy_devices_take_over_from_a_broken_one_and_all_end_with_their_parent(sqlite_url, tmp_path):
    with closing(Fleet(sqlite_url, tmp_path)) as fleet, closing(Workspace(sqlite_url)) as workspace:
        fleet.fault(2).touch()
        parent = fleet.device_worker("--devices=2-3")
        workers = wait_for(lambda: len(found := list_workers(workspace)) == 2 and found)
        assert sorted(each["device"] for each in workers) == [2, 3]
        job = submitted(workspace)
        assert job_status(workspace, job["id"])["blocked"] is None
        assert_only_interrupted_runs_were_repeated(workspace, fleet, job, 0)
        assert {device for device, _ in fleet.runs()} == {3}
        parent.kill()
        wait_for(lambda: not any(is_alive(each["pid"]) for each in workers))

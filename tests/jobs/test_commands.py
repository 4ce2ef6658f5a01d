"""`tilewright jobs` with no worker, and the options of `tilewright worker`."""

import subprocess
import sys

import pytest

from tests.support.shared import ROOT
from tilewright.analytical.errors import InputError
from tilewright.service.runners import RunnerOptions
from tilewright.service.worker.config import device_numbers, worker_config

RUNNERS = "[Fast]\nrunner = 'command'\ncommand = 'bench {M}'\ntimeout = 5\n"


def test_submit_prints_only_the_id_and_the_other_commands_take_it(cli):
    run = cli("jobs", "submit", "1x512x512", "2x512x512", "--recipe", "mine", "--time-limit", 90)
    job_id = run.out.strip()
    assert (run.status, "no live worker has the runner mine" in run.err) == (0, True)
    assert cli("jobs", "priority", job_id, "-7", "--json").json["priority"] == -7
    assert "recipe=mine time_limit=90.0 priority=-7" in cli("jobs", "show", job_id).out
    assert f"{job_id}  queued" in cli("jobs").out
    assert "cancelled; 0 of 2 done" in cli("jobs", "cancel", job_id).out
    assert cli("jobs", "wait", job_id).status == 1
    assert cli("jobs", "list", "--state", "queued", "--json").json == []
    assert "No live workers" in cli("jobs", "workers").out
    assert cli("jobs", "delete", "--older-than", 30).out == "Deleted 0 jobs.\n"
    assert cli("jobs", "delete", job_id, "--json").json == {"deleted": [job_id]}
    assert cli("jobs", "list", "--json").json == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("jobs show nope", "no job has the id 'nope'"),
        ("jobs delete", "give either"),
        ("jobs delete --older-than -1", "0 or more"),
        ("jobs submit missing.csv", "no such file"),
        ("jobs submit 1x512x512 --trials 0", "trials"),
        ("worker --runner command --command true", "give --chip"),
        ("worker --chip 910B4", "the simulator serves every chip"),
        ("worker --devices 0-3", "--devices needs"),
        ("worker --runner command --command true --chip 910B4 --name simulator", "no other may be"),
        ("worker --runner command --command true --chip 910B4 --devices 3-1", "backwards"),
        ("worker --config missing.toml", "cannot read"),
        ("worker --lease 0.1", "at least"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    run = cli(*arguments.split())
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert cause in run.err


def test_devices_are_lists_and_ranges():
    assert device_numbers("6, 0-2,1") == [0, 1, 2, 6]


def test_a_file_of_runners_may_come_from_windows(tmp_path):
    file = tmp_path / "runners.toml"
    file.write_text(RUNNERS, encoding="utf-8-sig", newline="\r\n")
    config = worker_config(RunnerOptions(), None, file, "Ascend910B4").on_device(3)
    assert config.runners == {"fast": RunnerOptions("command", "bench {M}", device=3, timeout=5)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no runner"),
        ("[a", "cannot read"),
        ("runner = 'command'", "must be a table"),
        (RUNNERS.replace("timeout", "timout"), "timeout"),
        (RUNNERS.replace("5", "-5"), "positive"),
        (RUNNERS + RUNNERS.lower(), "twice"),
        ("[a]\nrunner = 'command'", "needs --command"),
    ],
)
def test_a_mistake_in_a_file_of_runners_is_named(tmp_path, text, cause):
    (tmp_path / "runners.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        worker_config(RunnerOptions(), None, tmp_path / "runners.toml", "Ascend910B4")


def test_a_worker_starts_no_thread_before_the_orm_is_imported():
    """A query that another thread builds during that import fails inside SQLAlchemy."""
    program = (
        "import os, sys, threading; from tilewright.service.cli import main\n"
        "threading.Thread.start = lambda _: os._exit(0 if 'sqlalchemy.orm' in sys.modules else 3)\n"
        "main(['worker', '--until-idle']); sys.exit(4)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, timeout=120).returncode == 0

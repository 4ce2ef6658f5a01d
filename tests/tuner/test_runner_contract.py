"""What every runner promises the search."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.matmul_tasks import matmul
from tests.support.shared import ROOT
from tilewright.analytical.evidence import Evidence, Outcome
from tilewright.service.runners import KINDS
from tilewright.tuner.runners.base import HostFault, Interrupted

TASK = matmul(64, 64, 256)
# A runner that has a kernel of its own keeps the same promises in tests/bank.
ANY_KERNEL = [name for name, kind in KINDS.items() if not kind.kernel]
every_runner = pytest.mark.parametrize("kind", ANY_KERNEL)
every_program_runner = pytest.mark.parametrize("kind", [each for each in ANY_KERNEL if each != "simulator"])


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def survivors(host):
    return [each["pid"] for each in host.events("hang") if Path(f"/proc/{each['pid']}").exists()]


@every_runner
def test_a_run_gives_a_time_in_a_setting_that_lasts(host, kind):
    tiling = TASK.model().baseline()
    with host.runner(kind) as runner:
        setting = runner.setting(TASK)
        assert not host.events("start")
        run = runner.run(TASK, dict(tiling))
    assert (run.tiling, run.outcome, run.reason) == (tiling, Outcome.OK, "")
    assert run.time_us > 0 and run.checked == (kind != "simulator")
    evidence = {"simulator": Evidence.SIMULATED, "cann-sim": Evidence.CANN_SIM}.get(kind, Evidence.MEASURED)
    assert (setting.evidence, setting.cache) == (evidence, "cold")
    assert kind == "simulator" or (setting.toolchain == "9.1.0" and setting.identity)
    with host.runner(kind) as runner:
        assert runner.setting(matmul(32, 64, 256)) == setting
    assert not list(host.scratch.iterdir())


@every_program_runner
@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("wrong", Outcome.WRONG),
        ("crash", Outcome.CRASHED),
        ("segfault", Outcome.CRASHED),
        ("deadlock", Outcome.TIMEOUT),
    ],
)
def test_a_bad_candidate_is_an_outcome_with_a_reason_and_no_time(host, kind, fault, outcome):
    host.fail(fault)
    run = host.run(TASK, kind)
    assert (run.outcome, run.time_us) == (outcome, None)
    assert run.reason and run.reason.isprintable()


@every_program_runner
def test_a_hung_run_dies_with_its_children_and_the_next_one_works(host, kind):
    task = matmul(16, 16, 64, chip="910B3")
    host.set(soc="Ascend910B3")
    host.fail("hang")
    tiling = task.model().baseline()
    with host.runner(kind, timeout=3) as runner:
        assert runner.run(task, tiling).outcome is Outcome.TIMEOUT
        assert len(host.events("hang")) == 3 and not survivors(host)
        host.set(faults=[])
        assert runner.run(task, tiling).outcome is Outcome.OK


@every_program_runner
def test_a_stop_ends_a_hung_run_without_waiting_for_its_timeout(host, kind):
    host.fail("hang")
    with pytest.raises(Interrupted):
        host.run(TASK, kind, should_stop=lambda: len(host.events("hang")) == 3)
    assert not survivors(host) and not list(host.scratch.iterdir())


@every_program_runner
@pytest.mark.parametrize(("fault", "remedy"), [("no-memory", "out of memory"), ("driver", "npu-smi info")])
def test_the_hosts_fault_is_not_the_tilings(host, kind, fault, remedy):
    host.fail(fault)
    with pytest.raises(HostFault, match=remedy):
        host.run(TASK, kind)


@pytest.mark.parametrize(("devices", "overlap"), [((0, 0), False), ((0, 1), True)])
def test_two_runners_never_share_a_device(host, devices, overlap):
    host.set(run_s=1.5 if overlap else 0.3)
    TASK.model().baseline()
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(host.run, TASK, kind, device=device)
            for kind, device in zip(("command", "command" if overlap else "npu"), devices, strict=True)
            for _ in range(1 if overlap else 2)
        ]
    assert all(each.result().outcome is Outcome.OK for each in runs)
    events = sorted(host.events("start") + host.events("end"), key=lambda each: each["at"])
    assert any(a["event"] == b["event"] for a, b in pairwise(events)) == overlap


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_killed_tuner_leaves_no_process_lock_or_files(host, number, status):
    host.fail("hang")
    command = [sys.executable, "-m", "tilewright", "tune", "64x64x256", *host.arguments("npu")]
    with subprocess.Popen(command, cwd=ROOT) as tuner:
        try:
            wait_for(lambda: len(host.events("hang")) == 3)
        finally:
            os.kill(tuner.pid, number)
    assert tuner.returncode == status
    wait_for(lambda: not survivors(host))
    host.set(faults=[])
    assert host.run(TASK).outcome is Outcome.OK
    assert not list(host.scratch.iterdir())

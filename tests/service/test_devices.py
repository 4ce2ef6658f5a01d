"""`tune`, `best`, `doctor` and `calibrate` on a host with a stand-in device."""

import shutil
from contextlib import closing

import pytest

from tests.support.matmul_tasks import matmul
from tilewright.analytical.evidence import Evidence, Outcome, Setting
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.npu import NpuRunner

SHAPE = "128x256x512"
TASK = matmul(128, 256, 512)


@pytest.fixture
def runs():
    workspace = Workspace()
    yield lambda: list(workspace.store.device_runs.all())
    workspace.close()


def tune(cli, host, kind, *arguments, trials=3):
    return cli("tune", *(arguments or [SHAPE]), *host.arguments(kind), "--trials", trials, "--json")


def baseline_constants():
    tiling = TASK.model().baseline()
    return {name: tiling[name] for name in ("cores", "baseM", "baseN", "baseK", "stepKa")}


@pytest.mark.parametrize("kind", ["npu", "command"])
def test_a_fast_but_wrong_tiling_is_stored_as_such_and_never_served_or_run_again(cli, host, runs, kind):
    for fault in ("fast", "wrong"):
        host.fail(fault, **baseline_constants())
    for _ in "12":
        (tuned,) = tune(cli, host, kind).json
    wrong = [tuple(each.tiling.values()) for each in runs() if each.outcome is Outcome.WRONG]
    assert wrong and len(wrong) == len(set(wrong))
    (served,) = cli("best", SHAPE, "--json").json
    assert served["tiling"] == tuned["tiling"] and tuple(served["tiling"].values()) not in wrong
    assert (served["evidence"], served["checked"], served["toolchain"]) == ("measured", True, "9.1.0")
    assert not any(each["kernel"]["device"] for each in host.events("start"))


def test_a_result_that_nothing_checked_says_so(cli):
    assert "NOT checked" in cli("tune", SHAPE, "--runner=command", "--command=echo 9", "--trials=1").out
    assert cli("best", SHAPE, "--json").json[0]["checked"] is False


def test_a_lone_search_shows_each_run_and_refuses_a_time_that_no_chip_can_reach(cli):
    run = cli("tune", "4096x4096x4096", "--runner=command", "--command=echo 0.09", "--trials=2")
    assert [line[:15] for line in run.err.splitlines()] == ["run 1: rejected", "run 2: rejected"]
    assert run.status == 1 and "faster than this chip can be" in " ".join(run.out.split())


def test_warm_and_cold_times_never_compete(cli, host, runs):
    host.set(time_us=10)
    for l2 in ("cold", "warm"):
        tune(cli, host, "npu", SHAPE, "--l2", l2, trials=1)
    assert [(each.cache, each.time_us) for each in runs()] == [("cold", 10), ("warm", 6)]
    served = [cli("best", SHAPE, "--l2", l2, "--json").json[0] for l2 in ("cold", "warm")]
    assert [(each["cache"], each["time_us"]) for each in served] == [("cold", 10), ("warm", 6)]


def test_a_search_goes_on_after_a_hung_kernel(cli, host, runs):
    host.fail("hang", **baseline_constants())
    run = tune(cli, host, "command", SHAPE, "--timeout", 2)
    assert run.status == 0
    assert {each.outcome for each in runs()} == {Outcome.OK, Outcome.TIMEOUT}


def test_a_timeout_too_short_for_any_tiling_loses_none_of_them(cli, runs, tmp_path):
    (script := tmp_path / "slow.sh").write_text("""sleep 0.1; echo '{"time_us": 9, "correct": true}'""")
    fields = " ".join(f"{{{name}}}" for name in TASK.parameters.names)

    def tune_within(seconds):
        options = ("--runner=command", f"--command=sh {script} {fields}", "--trials=1")
        return cli("tune", SHAPE, *options, "--timeout", seconds).status

    assert [tune_within(each) for each in (0.01, 0.01, 60)] == [1, 1, 0]
    first, second, third = (each.tiling for each in runs())
    assert first != second and first == third == cli("best", SHAPE, "--json").json[0]["tiling"]


def test_a_tiling_that_does_not_build_is_remembered_and_none_overflows(cli, host, runs):
    host.fail("no-build", **baseline_constants())
    for _ in "12":
        assert tune(cli, host, "npu").status == 0
    failed = [tuple(each.tiling.values()) for each in runs() if each.outcome is Outcome.BUILD_FAILED]
    assert failed and len(failed) == len(set(failed))
    assert not any(TASK.model().violations(each.tiling) for each in runs())


def test_a_time_limit_ends_the_search_within_a_run(cli, host):
    host.set(run_s=0.3)
    (tuned,) = tune(cli, host, "command", SHAPE, "--time-limit", 0.2, trials=50).json
    assert (tuned["search"]["runs"], tuned["search"]["cut_short"]) == (1, True)


def test_a_host_fault_stops_the_batch_keeps_what_is_done_and_blames_no_tiling(cli, host, runs):
    host.fail("no-memory", M=32)
    run = tune(cli, host, "command", "16x64x64", "32x64x64", "48x64x64", trials=1)
    assert (run.status, [each["status"] for each in run.json]) == (1, ["ok", "error", "error"])
    assert "--device" in run.err and "Not tuned: 2 of 3" in run.err
    assert [each.outcome for each in runs()] == [Outcome.OK]


def test_a_resumed_batch_spends_no_run_on_what_had_finished(cli, runs, tmp_path):
    (busy := tmp_path / "busy32").touch()
    script = f"test -e {tmp_path}/busy{{M}} && echo error 207001 && exit 1; echo 9"
    shapes = ("16x64x64", "32x64x64", "48x64x1000")
    command = ("tune", *shapes, "--runner=command", f"--command=sh -c '{script}'", "--trials=2", "--json")
    first = cli(*command).json
    busy.unlink()
    resumed = cli(*command)
    assert resumed.json[0] == first[0] and "Kept 1 of 3" in resumed.err
    assert [each.problem["M"] for each in runs()] == [16, 16, 32, 32]
    cli(*command)
    assert [each.problem["M"] for each in runs()][4:] == [16, 32]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--runner=npu"], "needs --source"),
        (["--set=baseM=0"], "not '0'\n"),
        (["--command=echo 1"], "needs --runner command"),
        (["--runner=npu", "--source=/no/such"], "no directory"),
        (["--runner=npu", "--source=.", "--recipe=nope"], "mxfp4-basic"),
        (["--runner=command", "--command=echo {basem}"], "unknown placeholder {basem}"),
        (["--runner=command", "--command=echo 1", "--timeout=0"], "positive"),
    ],
)
def test_bad_runner_options_are_bad_usage(cli, arguments, words):
    run = cli("tune", SHAPE, *arguments)
    assert run.status == 2 and words in run.err


def test_calibrate_learns_the_chip_from_stored_runs(cli, host, monkeypatch):
    slower, run = {"launch_us": 2.5, "row_cycles": 2.2}, NpuRunner.run

    def on_slower_chip(runner, task, tiling):
        host.set(time_us=task.with_constants(slower).model().simulate(tiling).task_us)
        return run(runner, task, tiling)

    monkeypatch.setattr(NpuRunner, "run", on_slower_chip)
    assert (
        tune(cli, host, "npu", "16x512x512", "128x256x1024", "256x512x256", "64x1024x512", trials=2).status
        == 0
    )
    report = cli("calibrate", "--name", "lab", "--folds", 2, "--json").json
    assert report["saved"] == ["lab"]
    assert report["fits"][0]["left_out"]["mean"] < report["fits"][0]["before"]["mean"] / 2
    assert tune(cli, host, "npu", SHAPE, "--chip", "lab", trials=1).status == 0


def test_doctor_names_the_chip_and_tries_a_whole_run(cli, host, runs):
    host.set(soc="Ascend950PR_9579")
    run = cli("doctor", "--source", host.source)
    assert run.status == 0 and not runs()
    assert "28 Cube cores; tune with --chip Ascend950PR_9579" in run.out and "output checked" in run.out


def test_doctor_lists_every_fault_with_its_remedy(cli, host):
    shutil.rmtree(host.home)
    host.set(health="Alarm")
    run = cli("doctor", "--json")
    failed = {each["check"]: each["detail"] for each in run.json["checks"] if not each["ok"]}
    assert (run.status, list(failed)) == (1, ["CANN", "compiler", "device"])
    assert "set_env.sh" in failed["CANN"] and "reset it" in failed["device"]


def test_doctor_lists_the_simulators_models_and_demands_no_edit_of_them(cli, host):
    (host.home / "tools/simulator/dav_3510/lib/config.json").write_text('{"flush_level": 3}')
    run = cli("doctor", "--runner", "cann-sim")
    assert run.status == 0 and "Ascend910B3" in run.out and "other 950 variants" in run.out


def test_every_view_of_a_result_names_the_fields_that_the_command_was_not_given(cli):
    cli("tune", SHAPE, "--runner=command", "--command=sh -c 'echo 9' {baseM} {baseN}", "--trials=2")
    for view in (["best"], ["export"], ["export", "--format=header"]):
        assert "not measured" in " ".join(cli(*view, SHAPE).out.lower().split())
    assert "baseK,stepKa" in cli("export", SHAPE, "--format=csv").out


def test_the_timeout_of_a_run_that_hung_is_stored_as_a_number(cli):
    cli("tune", SHAPE, "--runner=command", "--command=sleep 9", "--timeout=0.05", "--trials=1", "--label=a")
    with closing(Workspace()) as workspace:
        (run,) = workspace.store.measurements(TASK, Setting(Evidence.MEASURED, "", "a", "cold"))
    assert (run.outcome, run.timeout_s) == (Outcome.TIMEOUT, 0.05)

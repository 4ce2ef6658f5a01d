"""`--runner npu` and `--runner cann-sim`, on stand-ins for CANN."""

import shutil
import time
from types import SimpleNamespace

import pytest

from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Outcome
from tilewright.tuner.runners.base import HostFault
from tilewright.tuner.runners.source import read_source

TASK = matmul(64, 64, 256)


def tilings(count):
    names = TASK.parameters.names
    rows = TASK.model().neighbours(TASK.model().baseline())[:count].tolist()
    return [dict(zip(names, row, strict=True)) for row in rows]


def setting(host, task=TASK, kind="npu", **options):
    with host.runner(kind, **options) as runner:
        return runner.setting(task)


@pytest.mark.parametrize(
    ("soc", "dtype", "arch"),
    [
        ("Ascend950PR_9579", "mxfp4", "dav-3510"),
        ("Ascend950PR_9589", "mxfp4_e2m1", "dav-3510"),
        ("Ascend950DT_9581", "fp16", "dav-3510"),
        ("Ascend910B3", "fp16", "dav-2201"),
        ("Ascend910_9392", "fp16", "dav-2201"),
    ],
)
def test_a_single_row_runs_right_in_a_private_copy(host, soc, dtype, arch):
    host.set(soc=soc, time_us=8)
    before = read_source(host.source)
    run = host.run(matmul(1, 512, 256, chip=soc, dtype=dtype, kernel="basic"), device=1)
    assert (run.outcome, run.time_us, run.checked) == (Outcome.OK, 8, True)
    assert run.pipes_us == {"aicore": 8, "mac": 2, "mte2": 4}
    built = host.events("build")[0]["kernel"]
    wanted = {"M": 1, "N": 512, "K": 256, "device": 1, "dtype": dtype, "arch": arch}
    assert wanted.items() <= built.items()
    assert all(built[name] == run.tiling[name] for name in ("cores", "baseM", "singleCoreM", "singleCoreN"))
    assert read_source(host.source) == before and not list(host.source.rglob("build"))


def test_a_renumbered_device_is_given_by_the_hosts_number(host, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    assert host.run(TASK).outcome is Outcome.OK
    assert host.events("build")[0]["kernel"]["device"] == 1


def test_another_chip_than_the_devices_is_refused(host):
    host.set(soc="Ascend950PR_9579")
    with pytest.raises(InputError, match="give --chip Ascend950PR_9579"):
        setting(host)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("slow-clock", "800 of 1650 MHz"),
        ("no-profile", "No profiling data"),
        ("silence", "missing"),
        ("no-flush", "L2cache"),
        ("no-duration", "no positive duration"),
        ("lost-block", "partial"),
        ("truncated", "cut short"),
    ],
)
def test_an_untrustworthy_profile_is_rejected_though_msprof_exits_with_0(host, fault, words):
    host.fail(fault)
    run = host.run(TASK)
    assert (run.outcome, run.time_us) == (Outcome.REJECTED, None)
    assert words in run.reason


def test_an_idle_clock_gets_a_longer_warm_up_and_no_second_build(host):
    host.fail("idle-clock")
    with host.runner() as runner:
        assert [runner.run(TASK, *tilings(1)).outcome for _ in "12"] == [Outcome.REJECTED, Outcome.OK]
    assert len(host.events("build")) == 1


def test_a_profiler_that_never_works_is_the_hosts_fault(host):
    host.fail("silence")
    with host.runner() as runner, pytest.raises(HostFault, match="5 profiles in a row"):
        for _ in range(5):
            runner.run(TASK, *tilings(1))


def test_warm_runs_use_the_other_profiler_and_drop_the_first_launch(host):
    host.set(time_us=10)
    warm = matmul(64, 64, 256, l2="warm")
    assert (setting(host, warm).cache, host.run(warm).time_us) == ("warm", 6)
    assert host.events("profile")[0]["arguments"][0] != "op"
    host.fail("slow-clock")
    assert "under-clocked" in host.run(warm).reason


def test_a_kernel_that_works_in_place_gets_fresh_files_each_time(host):
    host.fail("in-place")
    with host.runner() as runner:
        assert [runner.run(TASK, *tilings(1)).outcome for _ in "12"] == [Outcome.OK] * 2
        host.set(faults=[["no-output", {}]])
        assert "wrote no output/output.bin" in runner.run(TASK, *tilings(1)).reason


def test_inputs_are_made_once_per_problem_and_builds_run_ahead(host):
    first, second = tilings(2)
    with host.runner() as runner:
        runner.prepare(TASK, [second])
        runner.run(TASK, first)
        (data,) = host.scratch.glob("*/data/a.bin")
        made = data.with_name("witness")
        made.touch()
        while len(host.events("build")) < 2:
            time.sleep(0.02)
        assert runner.run(TASK, second).outcome is Outcome.OK
        assert made.exists() and len(host.events("build")) == 2


def test_a_failed_build_is_the_tilings_only_if_another_builds(host):
    baseline = TASK.model().baseline()
    host.fail("no-build", baseM=baseline["baseM"])
    run = host.run(TASK)
    assert run.outcome is Outcome.BUILD_FAILED and "static assertion failed" in run.reason
    host.fail("no-build")
    with pytest.raises(NoTilingError, match=r"static assertion failed.*by hand"):
        host.run(TASK)


HOST_FAULTS = {
    "set_env.sh": lambda host: shutil.rmtree(host.home),
    "ASC compiler not found": lambda host: shutil.rmtree(host.home / "x86_64-linux/ccec_compiler"),
    "msprof is not on PATH": lambda host: (host.bin / "msprof").unlink(),
    "Cannot find msopprof": lambda host: host.fail("no-msopprof"),
    "needs CANN 9.1": lambda host: host.install("8.5.0"),
    "shows no device": lambda host: host.set(devices=0),
    "no device": lambda host: host.fail("lose-device"),
    "health Alarm": lambda host: host.set(health="Alarm"),
    "is lost": lambda host: host.set(health="Critical"),
    "busy with process 4242": lambda host: host.set(busy=True),
    "is busy": lambda host: host.fail("intruder"),
    "disk is full": lambda host: host.fail("disk-full"),
}


@pytest.mark.parametrize("words", HOST_FAULTS)
def test_a_host_fault_names_its_cause(host, words, monkeypatch):
    monkeypatch.setattr("tilewright.tuner.runners.device._BUSY_LOOKS", 0)
    HOST_FAULTS[words](host)
    with pytest.raises(HostFault, match=words):
        host.run(TASK)


def test_an_output_lost_to_a_full_disk_is_not_wrong(host, monkeypatch):
    host.fail("no-output")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(HostFault, match="is full"):
        host.run(TASK)


def test_a_program_on_the_cards_other_chip_does_not_matter(host):
    host.set(soc="Ascend910_9392", busy="last")
    assert host.run(matmul(64, 64, 256, chip="910_9392")).outcome is Outcome.OK


def test_the_kernels_identity_ignores_pasted_tilings_but_not_code(host):
    before = setting(host).identity
    host.kernel.write_text(host.kernel.read_text().replace("baseN = 64", "baseN = 128"))
    (host.kernel.parent / "build").mkdir()
    (host.kernel.parent / "build/demo").write_text("built by hand")
    assert setting(host, source=str(host.kernel.parent)).identity == before
    host.kernel.write_text(host.kernel.read_text() + "void faster();\n")
    assert setting(host).identity != before


OWN_RECIPE = """
build = [["cmake", "-DCMAKE_ASC_RUN_MODE={mode}", "-DCMAKE_ASC_ARCHITECTURES={arch}"], ["cmake", "--build"]]
directory = "build"
run = ["sh", "-c", "test ! -e got && echo {M} > got"]

[[patch]]
file = "mmad_mx.asc"
constants = { baseM = "{baseM}" }
"""


@pytest.mark.parametrize(
    ("check", "outcome", "checked"),
    [
        ("", Outcome.OK, False),
        ('setup = [["sh", "-c", "echo {M} > want"]]\nverify = [["cmp", "got", "want"]]', Outcome.OK, True),
        ('setup = [["sh", "-c", "echo {K} > want"]]\nverify = [["cmp", "got", "want"]]', Outcome.WRONG, True),
    ],
)
def test_a_users_recipe_brings_its_own_check_or_none(host, tmp_path, check, outcome, checked):
    (tmp_path / "own.toml").write_text(f"{OWN_RECIPE}[check]\n{check}")
    options = {"recipe": str(tmp_path / "own.toml"), "source": str(host.kernel.parent)}
    with host.runner(**options) as runner:
        runs = [runner.run(TASK, *tilings(1)) for _ in "12"]
    assert [(run.outcome, run.checked) for run in runs] == [(outcome, checked)] * 2
    with pytest.raises(InputError, match="cannot choose device 1"):
        setting(host, device=1, **options)


def test_data_that_a_setup_links_to_is_left_as_it_was(host, tmp_path):
    golden = tmp_path / "golden/want"
    golden.parent.mkdir()
    golden.write_text("64\n")
    before = golden.stat().st_mtime_ns
    check = f'setup = [["ln", "-s", "{golden.parent}"]]\nverify = [["cmp", "got", "golden/want"]]'
    (tmp_path / "own.toml").write_text(f"{OWN_RECIPE}[check]\n{check}")
    run = host.run(TASK, recipe=str(tmp_path / "own.toml"), source=str(host.kernel.parent))
    assert (run.outcome, golden.stat().st_mtime_ns) == (Outcome.OK, before)


@pytest.mark.parametrize("chip", ["950PR_9589", "950PR_9599"])
def test_a_simulated_time_is_the_slowest_cores_and_needs_no_device(host, chip):
    host.set(devices=0, time_us=3)
    assert host.run(matmul(64, 64, 256, chip=chip), "cann-sim").time_us == 3
    assert len(host.events("start")) == 1


def test_a_950_with_no_model_of_its_own_runs_on_the_shared_one_unless_msprof_is_old(host):
    task = matmul(64, 64, 256, chip="950PR_9579")
    assert host.run(task, "cann-sim").outcome is Outcome.OK
    assert "--soc-version=Ascend950PR_9579" in host.events("profile")[0]["arguments"]
    host.fail("old-msprof")
    with pytest.raises(HostFault, match="install a newer CANN"):
        host.run(task, "cann-sim")


def test_flush_level_is_named_only_when_a_simulation_gives_no_times(host):
    (host.home / "tools/simulator/Ascend950PR_9589/lib/config.json").write_text('{"flush_level": 3}')
    assert host.run(TASK, "cann-sim").outcome is Outcome.OK
    host.fail("silence")
    assert "flush_level set to 2" in host.run(TASK, "cann-sim").reason


@pytest.mark.parametrize(
    ("soc", "too_old", "oldest"), [("Ascend910B3", "8.5.0", "9.0"), ("Ascend950PR_9589", "9.0.0", "9.1")]
)
def test_the_fp16_sample_needs_the_cann_that_its_page_gives_for_the_chip(host, soc, too_old, oldest):
    task = matmul(64, 64, 256, chip=soc, dtype="fp16")
    host.set(soc=soc)
    host.install(too_old)
    with pytest.raises(HostFault, match=f"needs CANN {oldest}"):
        setting(host, task)
    host.install(f"{oldest}.0")
    assert setting(host, task).toolchain == f"{oldest}.0"


def test_a_small_block_is_built_with_the_barrier_that_it_needs(host):
    small = TASK.model().baseline() | {"baseM": 16, "baseN": 16, "baseK": 64}
    with host.runner() as runner:
        assert runner.run(TASK, small).outcome is Outcome.OK


def test_a_simulation_that_was_cut_short_is_rejected(host):
    host.fail("cut-short")
    assert host.run(TASK, "cann-sim").outcome is Outcome.REJECTED


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (matmul(8192, 8192, 8192), r"about 5,\d\d\d s a run.*timeout is 3600 s"),
        (matmul(64, 64, 256, chip="910B4"), "cannot simulate Ascend910B4"),
        (matmul(64, 64, 256, l2="warm"), "empty L2"),
    ],
)
def test_the_simulator_refuses_up_front_what_it_cannot_do(host, task, words):
    with pytest.raises(InputError, match=words):
        setting(host, task, "cann-sim")


@pytest.mark.parametrize("kind", ["npu", "cann-sim"])
def test_a_tiling_is_not_built_until_a_rewritten_kernel_declares_the_fix_that_it_requires(host, kind):
    task = matmul(16, 16, 8192)
    assert task.problem.requires(task.model().baseline()) == ("mmad-barrier",)
    rewritten = host.kernel.read_text().replace("AscendC::MmadMx(", "Accumulate(")
    host.kernel.write_text(rewritten)
    run = host.run(task, kind)
    assert (run.outcome, run.time_us) == (Outcome.REJECTED, None)
    assert "#define TILEWRIGHT_HAS_MMAD_BARRIER" in run.reason and not host.events("build")
    assert host.run(matmul(1024, 1024, 256), kind).outcome is Outcome.OK
    host.kernel.write_text(f"#define TILEWRIGHT_HAS_MMAD_BARRIER\n{rewritten}\nPipeBarrier<PIPE_M>();\n")
    assert host.run(task, kind).outcome is Outcome.OK

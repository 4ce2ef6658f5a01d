"""`--runner command`."""

import json
import shlex

import pytest

from tests.support.matmul_tasks import matmul
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Outcome
from tilewright.tuner.runners.placeholders import every_name, values_of

TASK = matmul(64, 64, 256)


@pytest.mark.parametrize(
    ("output", "outcome", "time_us", "checked"),
    [
        ("noise\n 12.5 \n\n", Outcome.OK, 12.5, False),
        ("1e2\r\n", Outcome.OK, 100, False),
        ('{"time_us": 7}', Outcome.OK, 7, False),
        ('{"time_us": 7, "correct": true}', Outcome.OK, 7, True),
        ('{"correct": false}', Outcome.WRONG, None, True),
        ('{"time_us": 7, "correct": "false"}', Outcome.CRASHED, None, False),
        ('{"time_us": true}', Outcome.CRASHED, None, False),
        *(
            (line, Outcome.CRASHED, None, False)
            for line in ("", "12 ms", "nan", "inf", "0", "-1", "12,5", "{")
        ),
    ],
)
def test_the_last_line_is_the_result(host, tmp_path, output, outcome, time_us, checked):
    (tmp_path / "output").write_text(output)
    run = host.run(TASK, "command", command=f"cat {tmp_path / 'output'}")
    assert (run.outcome, run.time_us, run.checked) == (outcome, time_us, checked)


def test_a_time_does_not_count_after_a_failing_exit(host):
    run = host.run(TASK, "command", command="sh -c 'echo 5; echo bad error >&2; exit 3'")
    assert (run.outcome, run.reason) == (Outcome.CRASHED, "exit status 3: bad error")


def test_endless_output_is_bounded_and_timed_out(host):
    assert host.run(TASK, "command", command="yes", timeout=0.3).outcome is Outcome.TIMEOUT


def test_placeholders_are_filled_and_all_else_stays_text(host, tmp_path):
    script, seen = tmp_path / "my bench.sh", tmp_path / "seen"
    script.write_text(f"printf '%s\\n' \"$@\" > {seen}; echo 1")
    texts = ["$HOME", "${M}", "a;b|c", "*", json.dumps({"m": 1})]
    command = shlex.join(["sh", str(script), "{M}x{N}", "-b={baseK}", "{dtype} {bias}", "{{M}}", *texts])
    run = host.run(TASK, "command", command=command)
    assert seen.read_text().splitlines() == ["64x64", f"-b={run.tiling['baseK']}", "mxfp4 0", "{M}", *texts]


@pytest.mark.parametrize(
    ("command", "words"),
    [("echo {basem}", "allowed: .*baseM"), ("echo 'a", "cannot be split"), ("no-such {M}", "no executable")],
)
def test_a_bad_command_is_refused_before_any_run(host, command, words):
    with pytest.raises(InputError, match=words), host.runner("command", command=command) as runner:
        runner.setting(TASK)


def test_every_placeholder_passes_the_check_of_the_command():
    swiglu = Catalogue().task({"op": "swiglu", "rows": 8, "cols": 64})
    stock = Catalogue().task({"M": 8, "N": 64, "K": 64, "chip": "910B3", "kernel": "stock"})
    offered = {name for task in (TASK, stock, swiglu) for name in values_of(task)}
    assert offered == set(every_name([TASK.operator, swiglu.operator]))


def test_a_rebuilt_program_is_another_kernel(host):
    def identity():
        with host.runner("command") as runner:
            return runner.setting(TASK).identity

    before = identity()
    with (host.bin / "bench").open("a") as file:
        file.write("# faster\n")
    assert identity() != before


def test_no_password_or_token_reaches_the_command(host, monkeypatch, tmp_path):
    secrets = {
        "TILEWRIGHT_DATABASE_URL": "postgresql://tuner:hunter2@db/tilings",
        "DATABASE_URL": "postgres://tuner:hunter2@db/tilings",
        "PGPASSWORD": "hunter2-long",
        "POSTGRES_PASSWORD": "hunter2-long",
        "TILEWRIGHT_TOKEN": "hunter2-old-token,hunter2-new-token",
        "TILEWRIGHT_READ_TOKEN": "hunter2-read-token",
        "CI_SECRET": "hunter2-new-token",
    }
    for name, value in {**secrets, "MY_FLAGS": "-O2"}.items():
        monkeypatch.setenv(name, value)
    host.run(TASK, "command", command=f"sh -c 'env > {tmp_path}/seen'")
    seen = (tmp_path / "seen").read_text()
    assert "MY_FLAGS=-O2" in seen and "hunter2" not in seen


@pytest.mark.parametrize(("kind", "dtype"), [("npu", "mxfp4"), ("npu", "fp16"), ("command", "mxfp4")])
def test_a_runner_names_the_fields_that_reach_its_kernel(host, kind, dtype):
    with host.runner(kind) as runner:
        passed = set(runner.passed_fields(matmul(64, 64, 256, dtype=dtype)))
    assert {"baseM", "baseK", "stepKa", "cores"} <= passed and "tailSplit" not in passed

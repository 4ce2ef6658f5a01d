"""A benchmark's command that is given only part of the tiling, or only part of the shape."""

import subprocess
import sys

import pytest

SHAPE = ("1024x4096x7168", "--kernel", "api")
BLOCK = ("baseM", "baseN", "baseK")


def block_of(run):
    return [run.json[0]["tiling"][name] for name in BLOCK]


def tune(cli, command, *arguments):
    return cli("tune", *arguments, "--runner", "command", "--command", command, "--trials", 1, "--json")


@pytest.mark.parametrize("simulated_first", [False, True])
def test_a_block_that_failed_is_not_offered_again_with_other_held_values(cli, database_url, simulated_first):
    failed = block_of(cli("tune" if simulated_first else "best", *SHAPE, "--json"))
    pins = ",".join(f"{name}={value}" for name, value in zip(BLOCK, failed, strict=True))
    tune(cli, "false {M} {baseM} {baseN} {baseK}", *SHAPE, "--set", pins)
    assert block_of(cli("best", *SHAPE, "--json")) != failed
    assert block_of(cli("tune", *SHAPE, "--json")) != failed
    assert cli("best", *SHAPE, "--json").json[0]["origin"] == "stored"

    # A run of the whole tiling speaks for itself, even if nothing checks its output.
    names = " ".join(f"{{{name}}}" for name in cli("best", *SHAPE, "--json").json[0]["tiling"])
    assert tune(cli, f"sh -c 'echo 900' {names}", *SHAPE, "--set", pins + ",cores=7").status == 0
    assert block_of(cli("best", *SHAPE, "--json")) == failed


def test_shapes_that_a_command_cannot_tell_apart_are_refused_before_any_run(cli):
    command, shapes = "sh -c 'echo 900' {M} {baseM}", ("128x512x512", "256x512x512", "128x1024x512")
    refused = tune(cli, command, *shapes)
    assert refused.status == 2
    assert all(each in refused.out + refused.err for each in ("128x512x512", "128x1024x512", "{N}"))
    assert cli("history", shapes[0], "--json").json["trials"] == 0
    assert tune(cli, command, *shapes[:2]).status == 0
    assert tune(cli, "echo 900", shapes[2]).status == 0


def test_a_worker_fails_the_rows_of_a_job_whose_shapes_its_command_cannot_tell_apart(cli):
    shared = ("--chip", "910B4")
    jobs = [
        cli("jobs", "submit", *shapes, *shared, "--recipe", "command", "--trials", 1, "--json").json["id"]
        for shapes in (["64x512x512", "64x1024x512"], ["32x512x512", "48x512x512"])
    ]
    worker = ("worker", "--runner", "command", "--command", "sh -c 'echo 900' {M}", "--until-idle")
    subprocess.run([sys.executable, "-m", "tilewright", *worker, *shared], check=True, timeout=120)
    rows = [row for each in jobs for row in cli("jobs", "results", each, "--json").json]
    assert [row["status"] for row in rows] == ["invalid", "invalid", "ok", "ok"]

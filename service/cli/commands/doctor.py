"""`tilewright doctor`."""

import json
from functools import partial
from typing import Any

import click

from tilewright.analytical.operator import Task
from tilewright.service.cli.options import json_option, problem_options
from tilewright.service.cli.runner_options import source_options
from tilewright.service.cli.text import say
from tilewright.service.request import Options
from tilewright.service.runners import RunnerOptions, kinds_taking

_SIDE = "256"
_ROUTED_TO_V3 = "16x10240x10240"
"""aclnn's open source sends a small M with such an N and K to MatMulV3, whatever its closed selector says."""


@click.command("doctor")
@click.argument("shape", required=False)
@click.option(
    "--runner",
    "kind",
    type=click.Choice([*kinds_taking("recipe"), "torch"], case_sensitive=False),
    default="npu",
    help="The runner to check for. Default: npu.",
)
@source_options
@problem_options
@json_option
def command(shape: str | None, kind: str, options: Options, as_json: bool, **given: Any) -> int:
    """Check that this host can tune on a device.

    With --source it also builds, runs, checks and times one tiling of SHAPE, by default a small one. With
    --runner torch it runs one, and proves that MatMulV3 reads a knowledge bank. Nothing is stored.
    """
    from tilewright.service.doctor import diagnose

    runner = RunnerOptions(kind, **given)
    if runner.source or runner.recipe:
        runner.check()
    findings = []
    for each in diagnose(runner, options, partial(_task, shape, kind)):
        findings.append(each)
        if not as_json:
            say(each.detail, f"{'ok' if each.ok else 'FAILED':<7} {each.check:<10} ", " " * 19)
    ready = all(each.ok for each in findings)
    if as_json:
        click.echo(json.dumps({"ok": ready, "checks": [each._asdict() for each in findings]}, indent=2))
    elif ready:
        tried = findings[-1].check == "trial"
        say(f"Ready for --runner {kind}." + ("" if tried else " Add --source DIR to try a whole run."))
    else:
        say(f"Not ready for --runner {kind}. The simulator and command runners need none of this.")
    return int(not ready)


def _task(shape: str | None, kind: str, options: Options) -> Task:
    sizes = options.catalogue.operator(options.values.get("op")).shape_fields
    if shape is None and options.values.keys().isdisjoint(sizes):
        shape = _ROUTED_TO_V3 if kind == "torch" else "x".join(_SIDE for _ in sizes)
    return options.shape_task(shape)

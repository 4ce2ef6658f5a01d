"""The options that choose a runner, which `tune`, `worker` and `doctor` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from tilewright.service.cli.options import option_type
from tilewright.service.runners import KINDS, RunnerOptions, seconds

_SOURCE_OPTIONS = (
    click.option("--source", metavar="DIR", help="The kernel's source. It is never changed."),
    click.option(
        "--recipe",
        metavar="NAME|FILE",
        help="How to patch, build, run and check the source. Default: the shipped one for the problem.",
    ),
    click.option("--device", type=click.IntRange(0, 1023), metavar="N", help="The device. Default: 0."),
    click.option(
        "--timeout",
        type=option_type(seconds),
        metavar="SECONDS",
        help="Seconds for a run, and for each step around it. Default: 300, or 3600 for cann-sim.",
    ),
)


def source_options(callback: Callable[..., int]) -> Callable[..., int]:
    """Add `--source`, `--recipe`, `--device` and `--timeout`, each passed on by its name."""
    for option in reversed(_SOURCE_OPTIONS):
        callback = option(callback)
    return callback


def runner_options(callback: Callable[..., int]) -> Callable[..., int]:
    """Add all the options of a runner, and pass them on, checked, as `runner: RunnerOptions`."""

    @click.option(
        "--runner",
        type=click.Choice(list(KINDS), case_sensitive=False),
        default="simulator",
        help="What times the candidates.",
    )
    @click.option(
        "--command",
        metavar="TEXT",
        help="Your benchmark, such as 'bench {M} {baseM} {stepKa}'. Its last line is a time in microseconds.",
    )
    @source_options
    @wraps(callback)
    def run(**given: Any) -> int:
        names = ("runner", "command", "source", "recipe", "device", "timeout")
        return callback(runner=RunnerOptions.parse({name: given.pop(name) for name in names}), **given)

    return run

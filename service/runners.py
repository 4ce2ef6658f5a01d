"""From a user's runner options to a runner. `tune` and `worker` share both."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, real_number
from tilewright.tuner.runners.base import Runner

SOURCE_KINDS = ("npu", "cann-sim")
KINDS = ("simulator", "command", *SOURCE_KINDS)
DEFAULT_TIMEOUT_S = {"command": 300, "npu": 300, "cann-sim": 3600}
_TAKEN_BY = {
    "command": ("command",),
    "source": ("command", *SOURCE_KINDS),
    "recipe": SOURCE_KINDS,
    "device": ("command", "npu"),
}
_NEEDS = {"command": "command", "npu": "source", "cann-sim": "source"}


@dataclass(frozen=True)
class RunnerOptions:
    kind: str = "simulator"
    command: str | None = None
    source: str | None = None
    recipe: str | None = None
    device: int | None = None
    timeout: float | None = None

    def check(self) -> None:
        """An option that would be ignored is refused: its user expects a measurement that would not come."""
        for name, kinds in _TAKEN_BY.items():
            if getattr(self, name) is not None and self.kind not in kinds:
                raise InputError(f"--{name} needs --runner {' or '.join(kinds)}")
        if self.kind in _NEEDS and not getattr(self, _NEEDS[self.kind]):
            raise InputError(f"--runner {self.kind} needs --{_NEEDS[self.kind]}")


@contextmanager
def open_runner(options: RunnerOptions, should_stop: Callable[[], bool] = lambda: False) -> Iterator[Runner]:
    """Raises `InputError` for bad options and `HostFault` for a host that cannot serve them.

    While `should_stop()` is true (pass an Event's `is_set`), a run kills its processes and raises
    `Interrupted` within 0.1 s. Any exception in the calling thread, such as Ctrl-C, kills them too.
    """
    options.check()
    if options.kind == "simulator":
        from tilewright.tuner.runners.simulator import SimulatorRunner

        yield SimulatorRunner()
        return
    device, timeout_s = options.device or 0, options.timeout or DEFAULT_TIMEOUT_S[options.kind]
    source = Path(options.source) if options.source else None
    if options.command:
        from tilewright.tuner.runners.command import CommandRunner

        yield CommandRunner(options.command, source, device, timeout_s, should_stop)
        return
    from tilewright.tuner.runners.cann_sim import CannSimRunner
    from tilewright.tuner.runners.npu import NpuRunner
    from tilewright.tuner.runners.recipe import load_recipe

    assert source
    recipe = load_recipe(options.recipe) if options.recipe else None
    make = NpuRunner if options.kind == "npu" else CannSimRunner
    with closing(make(source, recipe, device, timeout_s, should_stop)) as runner:
        yield runner


def seconds(text: str) -> float:
    """A click type."""
    number = real_number("a number of seconds", text)
    if number <= 0:
        raise InputError(f"seconds must be positive, not {quote(text)}")
    return number


_CHOICE_OPTIONS = (
    click.option(
        "--runner",
        "kind",
        type=click.Choice(KINDS, case_sensitive=False),
        default="simulator",
        help="What times the candidates.",
    ),
    click.option(
        "--command",
        metavar="TEXT",
        help="Your benchmark, such as 'bench {M} {baseM} {stepKa}'. Its last line is a time in microseconds.",
    ),
)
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
        type=seconds,
        metavar="SECONDS",
        help="Seconds for a run, and for each step around it. Default: 300, or 3600 for cann-sim.",
    ),
)


def source_options(callback: Callable[..., int]) -> Callable[..., int]:
    """Adds `--source`, `--recipe`, `--device` and `--timeout`, each passed on by its name."""
    for option in reversed(_SOURCE_OPTIONS):
        callback = option(callback)
    return callback


def runner_options(callback: Callable[..., int]) -> Callable[..., int]:
    """Adds the click options, and passes them on, checked, as `runner: RunnerOptions`."""

    @wraps(callback)
    def run(**given: Any) -> int:
        options = RunnerOptions(**{each.name: given.pop(each.name) for each in fields(RunnerOptions)})
        options.check()
        return callback(runner=options, **given)

    decorated = source_options(run)
    for option in reversed(_CHOICE_OPTIONS):
        decorated = option(decorated)
    return decorated

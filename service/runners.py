"""The kinds of runner that users can name, and the way from a user's options to an open runner."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, fields
from typing import NamedTuple

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, real_number, whole_number
from tilewright.tuner import runners
from tilewright.tuner.runners.base import Runner, ShouldStop
from tilewright.tuner.runners.placeholders import every_name, require_known


class Kind(NamedTuple):
    maker: str
    """The runner's module and class. It is imported on first use, so that `--help` stays quick."""
    options: tuple[str, ...] = ()
    """The options that it takes, by keyword; the first is required, unless it is `device`. Such a runner also
    gets `timeout_s` and `should_stop`, and is closed after use if it has a `close`."""
    timeout_s: float = 300
    kernel: str | None = None
    """The one kernel that it times, which is then the default of `--kernel`."""


KINDS = {
    "simulator": Kind("simulator:SimulatorRunner"),
    "command": Kind("command:CommandRunner", ("command", "source", "device")),
    "npu": Kind("npu:NpuRunner", ("source", "recipe", "device")),
    "cann-sim": Kind("cann_sim:CannSimRunner", ("source", "recipe"), timeout_s=3600),
    "torch": Kind("torch_matmul.runner:TorchRunner", ("device",), kernel="stock"),
}


def kinds_taking(option: str) -> list[str]:
    return [name for name, kind in KINDS.items() if option in kind.options]


@dataclass(frozen=True)
class RunnerOptions:
    kind: str = "simulator"
    command: str | None = None
    source: str | None = None
    recipe: str | None = None
    device: int | None = None
    timeout: float | None = None

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "RunnerOptions":
        """Return checked options from a user's values, where `runner` is the kind. Raises `InputError`."""
        given = {name: str(value) for name, value in values.items() if value is not None}
        options = cls(
            given.get("runner", cls.kind).lower(),
            command=given.get("command"),
            source=given.get("source"),
            recipe=given.get("recipe"),
            device=whole_number("--device", given["device"], 0, 1023) if "device" in given else None,
            timeout=seconds(given["timeout"]) if "timeout" in given else None,
        )
        options.check()
        return options

    def check(self) -> None:
        """Refuse an option that would be ignored: its user expects a measurement that would not come."""
        if self.kind not in KINDS:
            raise InputError(f"unknown runner {quote(self.kind)}; allowed: {', '.join(KINDS)}")
        taken = KINDS[self.kind].options
        for name in (each.name for each in fields(self) if each.name not in taken):
            if getattr(self, name) is not None and (kinds := kinds_taking(name)):
                raise InputError(f"--{name} needs --runner {' or '.join(kinds)}")
        if taken and taken[0] != "device" and not getattr(self, taken[0]):
            raise InputError(f"--runner {self.kind} needs --{taken[0]}")

    def check_placeholders(self, catalogue: Catalogue) -> None:
        """Refuse a placeholder that no operator has, so that one slip does not fail each problem in turn."""
        require_known(self.command or "", every_name(catalogue.operators.values()))


@contextmanager
def open_runner(options: RunnerOptions, should_stop: ShouldStop = lambda: False) -> Iterator[Runner]:
    """Yield the runner. Raises `InputError` for bad options, and `HostFault` for an unfit host.

    While `should_stop()` is true (pass an Event's `is_set`), a run kills its processes and raises
    `Interrupted` within 0.1 s. Any exception in the calling thread, such as Ctrl-C, kills them too.
    """
    options.check()
    kind = KINDS[options.kind]
    given = {name: value for name in kind.options if (value := getattr(options, name))}
    if kind.options:
        given |= {"timeout_s": options.timeout or kind.timeout_s, "should_stop": should_stop}
    runner = pkgutil.resolve_name(f"{runners.__name__}.{kind.maker}")(**given)
    with closing(runner) if hasattr(runner, "close") else nullcontext():
        yield runner


def seconds(text: str) -> float:
    """Return the positive number of seconds that a user wrote. Raises `InputError`."""
    number = real_number("a number of seconds", text)
    if number <= 0:
        raise InputError(f"seconds must be positive, not {quote(text)}")
    return number

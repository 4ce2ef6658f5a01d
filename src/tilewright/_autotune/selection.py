"""The first launch of a key: look its config up, or tune it, and launch with the first that compiles."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from types import FunctionType
from typing import Any, NamedTuple

from tilewright._autotune import device
from tilewright._autotune.advice import Advice, Adviser
from tilewright._autotune.arguments import Arguments, defaults_of, source_digest
from tilewright._autotune.runner import Checks, Launch, LaunchRunner
from tilewright._autotune.spaces import Choice, Choices, LaunchSpace
from tilewright.client import Client
from tilewright.errors import InputError, NoTilingError

_SEARCHING = threading.RLock()
"""Two searches on one device would spoil each other's times."""

_log = logging.getLogger("tilewright")


class Selected(NamedTuple):
    choice: Choice
    is_tuned: bool
    problem: dict[str, Any]
    returned: Any
    """What the launch returned."""


class Selector:
    """Chooses the configs of one kernel."""

    def __init__(
        self,
        kernel: Any,
        function: FunctionType,
        space: LaunchSpace,
        key: Sequence[str],
        checks: Checks,
        store: Client | str | None,
        chip: str | None,
        trials: int | None,
    ) -> None:
        self._kernel, self._space, self._key, self._checks, self._trials = kernel, space, key, checks, trials
        self._defaults, self._label = defaults_of(function), source_digest(function)
        self._is_interpreted = device.is_interpreted(kernel)
        self._chip = chip or (space.interpreted_chip if self._is_interpreted else device.device_name())
        filters = {"label": self._label, "toolchain": device.toolchain(kernel)}
        self._adviser = Adviser(store, space.declaration, filters)

    def launch(self, args: tuple[Any, ...], kwargs: Arguments, tune: bool, again: bool) -> Selected:
        """Launch the kernel once, after tuning it if `tune` and it is a miss, or `again`."""
        given = dict(zip(self._defaults, args, strict=False)) | kwargs
        if twice := given.keys() & self._defaults.keys() & self._space.declaration.parameters.keys():
            raise InputError(f"{min(twice)} is tuned, so a launch cannot give it too")
        launch = Launch(self._kernel, args, kwargs, self._defaults | given)
        rest = {name: kwargs[name] for name in kwargs.keys() - self._defaults.keys() - {"grid", "warmup"}}
        if self._is_interpreted:  # Its times must never pass for those of a chip that `chip` names.
            rest["interpreted"] = True
        problem = self._space.problem(self._key, launch.arguments, rest) | {"chip": self._chip}
        choices = self._space.choices(problem, args, kwargs)
        advice = self._tuned(launch, problem, choices, again) if tune else self._adviser.advice(problem)
        errors = []
        for choice in self._in_order(advice, choices):
            try:
                returned = launch.run(choice)
            except Exception as error:
                if not device.is_build_failure(error):
                    raise
                _log.warning("%s does not compile with %s: %s", self._name, choice.meta, error)
                errors.append(error)
            else:
                return Selected(choice, advice.is_tuned and choice.tiling == advice.tiling, problem, returned)
        reason = "every config is illegal, has failed or was withdrawn; see its history, and tune it again"
        raise errors[0] if errors else NoTilingError(f"{self._name} cannot run {problem}: {reason}")

    @property
    def _name(self) -> str:
        return self._space.declaration.name

    def _in_order(self, advice: Advice, choices: Choices) -> Iterator[Choice]:
        """Yield the advised choice and then the fallbacks. Those that failed for other shapes come last."""
        advised = choices.find(advice.tiling) if advice.tiling else None
        seen, doubtful = list(advice.refused), []
        for choice in chain([advised] if advised else [], choices.fallbacks()):
            if choice.tiling in seen:
                continue
            seen.append(choice.tiling)
            if (choice is advised and advice.is_tuned) or choice.tiling not in self._adviser.suspects:
                yield choice
            else:
                doubtful.append(choice)
        yield from doubtful

    def _tuned(self, launch: Launch, problem: Mapping[str, Any], choices: Choices, again: bool) -> Advice:
        from tilewright.tuner.search import drive

        with _SEARCHING:
            client = self._adviser.source.connect()
            client.add_kernel(self._space.declaration.to_json())
            advice = self._adviser.fresh_advice(client, problem)
            if advice.is_tuned and advice.tiling and choices.find(advice.tiling) and not again:
                return advice
            study = client.study(
                self._name, problem, trials=self._trials, label=self._label, retry_failed=again
            )
            study.runner = runner = LaunchRunner(launch, choices, self._checks)
            try:
                with runner.checking(advice.refused):
                    drive(study, runner)
            finally:
                for run in runner.failures:
                    _log.warning("%s fails with %s: %s", self._name, run.tiling, run.reason)
            advice = self._adviser.fresh_advice(client, problem)
            study.result(client.task(self._name, problem))  # It raises if no candidate passed.
            return advice

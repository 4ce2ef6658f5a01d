"""One launch of a Triton kernel as the runner of a search: each candidate is checked, and then timed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from tilewright._autotune import device
from tilewright._autotune.arguments import Arguments
from tilewright._autotune.spaces import Choice, Choices
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.base import BuildFailed, HostFault, Report, cache_state, measurement

_MOST_BASELINES = 64


class Checks(NamedTuple):
    """The decorator's options that say how a candidate is run, checked and timed."""

    reset_to_zero: tuple[str, ...]
    restore_value: tuple[str, ...]
    pre_hook: Callable[..., object] | None
    post_hook: Callable[..., object] | None
    do_bench: Callable[..., Any] | None
    reference: Callable[[Arguments], Mapping[str, Any]] | None
    outputs: tuple[str, ...]
    rtol: float | None
    atol: float | None


@dataclass(frozen=True)
class Launch:
    """One call of a kernel, which can be made with any choice."""

    kernel: Any
    args: tuple[Any, ...]
    kwargs: Arguments
    """With `grid` and `warmup`."""
    arguments: Arguments

    def seen_by_hooks(self, choice: Choice) -> Arguments:
        return self.arguments | choice.meta | self.kwargs

    def run(self, choice: Choice) -> Any:
        """Launch the kernel once. As in Triton-Ascend, an option that the caller gives wins."""
        if choice.pre_hook:
            choice.pre_hook(self.seen_by_hooks(choice))
        return self.kernel.run(*self.args, **choice.meta | self.kwargs)


class LaunchRunner:
    """Runs candidates on the caller's own tensors. Use it inside `checking`, which restores them."""

    def __init__(self, launch: Launch, choices: Choices, checks: Checks) -> None:
        from tilewright._autotune.tensors import Snapshot

        self._launch, self._choices, self._checks = launch, choices, checks
        self._start = self._original = Snapshot(launch.arguments)
        self.failures: list[Measurement] = []

    @contextmanager
    def checking(self, refused: list[Tiling]) -> Iterator[None]:
        """Find the right output, from the reference or from a baseline that is not among `refused`."""
        from tilewright._autotune.tensors import Snapshot

        try:
            if self._checks.reset_to_zero:
                self._original.zero(self._checks.reset_to_zero)
                self._start = Snapshot(self._launch.arguments)
            self._expect(refused)
            if not self._expected.is_telling:
                # The outputs held the answer already, as they do when a buffer is used again.
                self._start.restore()
                self._start.scramble()
                self._start = Snapshot(self._launch.arguments)
                self._expect(refused)
            yield
            if self._checks.pre_hook:
                self._checks.pre_hook(self._launch.arguments | self._launch.kwargs, reset_only=True)
        finally:
            self._original.restore()

    def setting(self, task: Task) -> Setting:
        return Setting(Evidence.MEASURED, device.toolchain(self._launch.kernel), "", cache_state(task))

    def refusal(self, task: Task, tiling: Tiling) -> str | None:
        return None if self._choices.find(tiling) else "prune_configs_by leaves it out"

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        if not (choice := self._choices.find(tiling)):
            raise NoTilingError("the kernel was declared anew during the search; tune again")
        # After a fault that leaves the device unusable this raises, and so no other candidate is blamed.
        self._start.restore()
        run = measurement(tiling, self._report(choice))
        if run.time_us is None:
            self.failures.append(run)
        return run

    def _report(self, choice: Choice) -> Report:
        checks = self._checks
        try:
            mismatch = self._run_hooked(choice, self._expected.mismatch)
        except Exception as error:  # noqa: BLE001 - the user's kernel may fail in any way
            return _blamed(error)
        if mismatch:
            return {"correct": False, "reason": mismatch}
        in_kernel: list[Exception] = []

        def timed() -> None:
            self._start.restore(checks.reset_to_zero + checks.restore_value)
            try:
                self._run_hooked(choice)
            except Exception as error:
                in_kernel.append(error)
                raise

        try:
            time_us = device.time_us(timed, checks.do_bench, device.is_interpreted(self._launch.kernel))
        except Exception as error:
            if in_kernel:
                return _blamed(error)
            raise HostFault(f"the timer failed with {error!r}; pass a do_bench that works here") from error
        return {"time_us": time_us, "correct": self._expected.is_telling or None}

    def _run_hooked(self, choice: Choice, read: Callable[[], Any] = lambda: None) -> Any:
        """Launch between the decorator's hooks, and `read` the output before `post_hook` can undo it."""
        pre_hook, post_hook, failure = self._checks.pre_hook, self._checks.post_hook, None
        if pre_hook:
            pre_hook(self._launch.seen_by_hooks(choice))
        try:
            self._launch.run(choice)
            return read()
        except Exception as error:
            failure = error
            raise
        finally:
            if post_hook:
                post_hook(self._launch.seen_by_hooks(choice), exception=failure)

    def _expect(self, refused: list[Tiling]) -> None:
        from tilewright._autotune.tensors import Expected, write_outputs

        checks, arguments = self._checks, self._launch.arguments

        def read() -> Expected:
            return Expected(self._start, checks.outputs, checks.rtol, checks.atol)

        baselines = list(islice(self._choices.fallbacks(), _MOST_BASELINES))
        errors = []
        # It runs with a reference too: a launch that no config can make is the caller's fault, not theirs.
        for choice in sorted(baselines, key=lambda each: each.tiling in refused):
            self._start.restore()
            try:
                self._expected: Expected = self._run_hooked(choice, read)
                break
            except Exception as error:  # noqa: BLE001 - the search runs it again, and records its failure
                errors.append(error)
        else:
            raise errors[0] if errors else NoTilingError("no tiling of the space is legal for this launch")
        if checks.reference:
            self._start.restore()
            outputs = checks.reference(dict(arguments))
            if not (isinstance(outputs, Mapping) and outputs and outputs.keys() <= arguments.keys()):
                raise InputError("reference must return a mapping from the kernel's arguments to tensors")
            write_outputs(arguments, outputs)
            self._expected = Expected(self._start, checks.outputs or outputs, checks.rtol, checks.atol)
        self._prove_check([choice, *baselines] if checks.reference else [choice])

    def _prove_check(self, choices: list[Choice]) -> None:
        """Raise `InputError` unless one of these passes. A faulty check would condemn every config."""
        mismatches = []
        for choice in choices:
            self._start.restore()
            with suppress(Exception):  # The search runs it again, and records its failure.
                if not (mismatch := self._run_hooked(choice, self._expected.mismatch)):
                    return
                mismatches.append(f": {mismatch}")
        fault = (
            "no config matches the reference" if self._checks.reference else "two runs of one config differ"
        )
        raise InputError(f"{fault}{''.join(mismatches[:1])}. Nothing was stored; see outputs, rtol and atol")


def _blamed(error: Exception) -> Exception:
    """Return a candidate's error as the store should record it."""
    if type(error).__name__ == "OutOfMemoryError":
        raise HostFault("the device has too little memory to check this launch; free some") from error
    return BuildFailed(f"{type(error).__name__}: {error}") if device.is_build_failure(error) else error

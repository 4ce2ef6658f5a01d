"""The model's own pick for any shape of one kind of problem, as a plain function call."""

from collections.abc import Callable, Mapping
from typing import Any

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.model import Estimate, Shortcut
from tilewright.analytical.operator import Operator, Task
from tilewright.analytical.parameters import named_tiling

_PROBE_SIZES = (1024, 2048)


class Estimator:
    """Takes the sizes of a shape, and returns a tiling and its predicted time in microseconds.

    The tiling is a named tuple, whose attribute `requires` names the fixes that the kernel's source must
    have for it. A call does no I/O, and threads may share an estimator.
    It raises `InputError` for bad sizes, and `NoTilingError` if no tiling is legal.
    """

    def __init__(self, operator: Operator, make_task: Callable[[Mapping[str, object]], Task]) -> None:
        """`make_task` takes the sizes by name. Settings that no shape can have raise `InputError`."""
        self._names, self._make_task = operator.shape_fields, make_task
        self._shortcut: Shortcut = lambda *sizes: None
        self._has_asked = False
        # A first estimate loads the compiled code. An error that two shapes share is that of the settings.
        errors = []
        for size in _PROBE_SIZES:
            try:
                self._estimate((size,) * len(self._names), {})
            except InputError as error:
                errors.append(error)
            except NoTilingError:
                return
            else:
                return
        if str(errors[0]) == str(errors[1]):
            raise errors[0]

    def __call__(self, *sizes: int, **named_sizes: int) -> Estimate:
        if len(sizes) == len(self._names) and not named_sizes and (found := self._shortcut(*sizes)):
            return found
        return self._estimate(sizes, named_sizes)

    def _estimate(self, sizes: tuple[object, ...], named_sizes: Mapping[str, object]) -> tuple[Any, Any]:
        if (
            len(sizes) + len(named_sizes) != len(self._names)
            or named_sizes.keys() - self._names[len(sizes) :]
        ):
            raise InputError(f"an estimate takes the sizes {', '.join(self._names)}, each once")
        task = self._make_task(dict(zip(self._names, sizes, strict=False), **named_sizes))
        model = task.model()
        if not self._has_asked:
            self._shortcut, self._has_asked = model.shortcut() or self._shortcut, True
        tiling, time_us = model.estimate()
        names = task.parameters.names
        return named_tiling(names, task.problem.requires(tiling), (tiling[name] for name in names)), time_us

"""The tensors of a launch: putting their values back, and comparing them with the expected ones."""

from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from tilewright._autotune.arguments import Arguments, tensors_in

torch = import_module("torch")  # By name, so that type checks need no PyTorch.

_TOLERANCES = {1: 0.13, 2: 2e-2, 4: 2e-3, 8: 1e-7}
"""By the bytes of a floating-point number. They allow for another order of summation."""


class Snapshot:
    """A copy of every tensor among a launch's arguments, as they were when it was made."""

    def __init__(self, arguments: Arguments) -> None:
        self._live = {
            (name, at): _writable(tensor)
            for name, value in arguments.items()
            for at, tensor in enumerate(tensors_in(value))
        }
        self._saved = {place: tensor.clone() for place, tensor in self._live.items()}

    def restore(self, names: Collection[str] | None = None) -> None:
        """Put back the values of the named arguments, or of all."""
        for place, tensor in self._live.items():
            if names is None or place[0] in names:
                _write(tensor, self._saved[place])

    def zero(self, names: Collection[str]) -> None:
        for (name, _), tensor in self._live.items():
            if name in names:
                _write(tensor, torch.zeros(()))

    def scramble(self) -> None:
        """Scale each floating-point tensor by a factor of its own, so that no output is right by chance."""
        for at, tensor in enumerate(self._live.values()):
            if tensor.is_floating_point():
                _write(tensor, _wide(tensor) / (2 + at))


class Expected:
    """What the tensors hold after a right launch. Each must match: an input too, which must not change."""

    def __init__(
        self, before: Snapshot, names: Collection[str], rtol: float | None, atol: float | None
    ) -> None:
        """Take the tensors' present values as right, for the named arguments or, with no names, for all."""
        self._live = {place: each for place, each in before._live.items() if not names or place[0] in names}
        self._values, self._tolerances = {}, {}
        self.is_telling = False
        """Whether a launch that wrote nothing would be found wrong."""
        for place, tensor in self._live.items():
            old = before._saved[place]
            is_written = not _close(tensor, old, 0, 0).all()
            self._values[place] = tensor.clone() if is_written else old
            self._tolerances[place] = _tolerances(tensor, old, rtol, atol)
            self.is_telling |= is_written and not _close(old, tensor, *self._tolerances[place]).all()

    def mismatch(self) -> str | None:
        """Return how the tensors' present values differ from the expected ones, or None if they do not."""
        for place, tensor in self._live.items():
            expected = self._values[place]
            wrong = ~_close(tensor, expected, *self._tolerances[place])
            if count := int(wrong.sum()):
                found, wanted = (_wide(each)[wrong][0].item() for each in (tensor, expected))
                return (
                    f"{place[0]} differs in {count} of {tensor.numel()} values, as {found:g} for {wanted:g}"
                )
        return None


def write_outputs(arguments: Arguments, outputs: Mapping[str, Any]) -> None:
    """Copy a reference's results into the arguments that they name."""
    for name, value in outputs.items():
        target = arguments[name].data
        _write(target, torch.as_tensor(value).detach().reshape(target.shape))


def _write(tensor: Any, values: Any) -> None:
    with torch.inference_mode():  # Nothing else may change a tensor that was made in that mode.
        tensor.copy_(values)


def _writable(tensor: Any) -> Any:
    """Return a view that autograd does not watch, without the repeats of a broadcast."""
    view = tensor.data
    for dimension, stride in enumerate(view.stride()):
        if stride == 0 and view.shape[dimension] > 1:
            view = view.narrow(dimension, 0, 1)
    return view


def _wide(tensor: Any) -> Any:
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _close(found: Any, expected: Any, rtol: float, atol: float) -> Any:
    if not (expected.is_floating_point() or rtol or atol):
        return found == expected
    return torch.isclose(_wide(found), _wide(expected), rtol, atol, equal_nan=True)


def _tolerances(new: Any, old: Any, rtol: float | None, atol: float | None) -> tuple[float, float]:
    """Return `rtol` and `atol`. The default `atol` follows the typical size of the values written."""
    if not new.is_floating_point():
        return 0, atol or 0
    rtol = _TOLERANCES[new.element_size()] if rtol is None else rtol
    if atol is None:
        values = _wide(new)
        written = values[(values != _wide(old)) & values.isfinite() & (values != 0)]
        atol = rtol * float(written.abs().median()) if written.numel() else 0
    return rtol, atol

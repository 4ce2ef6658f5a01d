"""What `Client.dispatch` returns."""

from typing import Any

from tilewright._client.record import Record
from tilewright.analytical.evidence import Evidence


class Loss(Record):
    """What so many variants lose, on a sample of the shapes."""

    variants: int
    mean_loss: float
    worst_loss: float


class Dispatch(Record):
    """A few variants of one kind of problem, and the ranges of shapes that each serves."""

    variants: list[dict[str, Any]]
    """The fields that are fixed at compile time."""
    ranges: list[dict[str, Any]]
    """Each has `from`, `to` and `variant`. With several `sizes`, the first two are lists in their order."""
    mean_loss: float | None
    worst_loss: float | None
    """A time over that of the best tiling known for the shape, less 1. None if nothing predicts times."""
    loss_against: str | None
    """Where that tiling is from: `search`, `runs` or `cost`. Only a search covers all legal tilings."""
    caution: str | None
    """What the losses leave out, such as tilings that have never run."""
    sizes: list[str]
    """The sizes that vary."""
    problem: dict[str, Any]
    weights: str
    evidence: Evidence
    measured_shapes: int
    fragile_shapes: int
    """At how many shapes no variant stands up to skewed groups."""
    by_variants: list[Loss]

    def header(self, namespace: str = "tilewright") -> str:
        """Return the table as a C++17 header."""
        from tilewright.service.dispatch.exports import Output

        return Output("header", namespace).text([self._document])

    def module(self) -> str:
        """Return the table as the source of a Python module with no imports."""
        from tilewright.service.dispatch.exports import Output

        return Output("python").text([self._document])

"""The lines of a plan, and what their times rest on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

FITTED = "fitted"
"""Below the ladder of evidence: the time from the serving model's constants, for work that has no tiling."""
BOUNDED = "bounded"
"""The time at a rate that the user stated."""
BASES = (*(each.value for each in reversed(Evidence)), FITTED, BOUNDED)


class Price(NamedTuple):
    """One call's time."""

    time_us: float
    evidence: str
    band: float = 0.0
    task: Task | None = None
    tiling: Tiling | None = None
    limit: str = ""
    """The resource that limits the call, if it has no tiling."""


class Line(NamedTuple):
    name: str
    operator: str
    calls: float
    price: Price
    recorded_us: float | None = None
    """The time of one call in the user's own file."""

    @property
    def total_us(self) -> float:
        return self.calls * self.price.time_us


class Cost(NamedTuple):
    """Lines that run one after another."""

    lines: Sequence[Line]
    time_us: float

    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Cost":
        return cls(lines, sum([each.calls * each.price.time_us for each in lines]))


def times_by(field: str, lines: Iterable[Line]) -> dict[str, float]:
    """Return the microseconds by `operator` or by `evidence`, longest first."""
    times: dict[str, float] = {}
    for each in lines:
        key = each.operator if field == "operator" else each.price.evidence
        times[key] = times.get(key, 0.0) + each.total_us
    return dict(sorted(times.items(), key=lambda item: -item[1]))

"""The lines of a plan, and what their times rest on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

BOUNDED = "bounded"
"""Below the ladder of evidence: the time at stated rates, which a real kernel can only exceed."""
BASES = (*(each.value for each in reversed(Evidence)), BOUNDED)
BOUND_SLACK = 2.0
"""An assumption, for the slow end of a range: a bounded line runs at no less than half of its rate."""


class Price(NamedTuple):
    """One call's time."""

    time_us: float
    evidence: str
    band: float = 0.0
    task: Task | None = None
    tiling: Tiling | None = None
    limit: str = ""
    """Of a bounded call: the resource that bounds it."""

    @property
    def low_us(self) -> float:
        return self.time_us * (1 - self.band)

    @property
    def high_us(self) -> float:
        return self.time_us * (BOUND_SLACK if self.evidence == BOUNDED else 1 + self.band)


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
    """Lines that run one after another. Their errors are taken to add up, never to cancel."""

    lines: Sequence[Line]
    time_us: float
    low_us: float
    high_us: float

    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Cost":
        return cls(
            lines,
            sum(each.total_us for each in lines),
            sum(each.calls * each.price.low_us for each in lines),
            sum(each.calls * each.price.high_us for each in lines),
        )


def times_by(field: str, lines: Iterable[Line]) -> dict[str, float]:
    """Microseconds by `operator` or by `evidence`, longest first."""
    times: dict[str, float] = {}
    for each in lines:
        key = each.operator if field == "operator" else each.price.evidence
        times[key] = times.get(key, 0.0) + each.total_us
    return dict(sorted(times.items(), key=lambda item: -item[1]))

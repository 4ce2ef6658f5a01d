"""What search, storage and the service may ask of an operator's model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Tiling = dict[str, int]
"""Every one of `Operator.tiling_fields`, in that order. A row of a matrix of tilings has the same order."""


class Pick(NamedTuple):
    tiling: Tiling
    time_us: float


@dataclass(frozen=True)
class Timing:
    task_us: float
    pipes_us: dict[str, float]
    """Busy time per pipe as a mean over the cores, under msprof's names (`aicore`, `mac`, `mte2`, ...)."""


@dataclass(frozen=True)
class Violation:
    rule: str
    message: str
    """One line that names the rule and, where there is one, the remedy."""
    needed_bytes: int | None = None
    available_bytes: int | None = None
    """Both are set when the rule is a buffer's capacity."""


@dataclass(frozen=True)
class BufferUse:
    name: str
    used_bytes: int
    capacity_bytes: int


@dataclass(frozen=True)
class Explanation:
    estimated_us: float
    """The closed form."""
    simulated: Timing
    roofline_us: dict[str, float]
    """Times at the chip's peak rates, such as `cube`, `hbm`, `l2` and their sum `mte2`."""
    traffic_bytes: dict[str, int]
    buffers: list[BufferUse]
    operations: int
    limit: str
    """What limits the time, in one word, such as `HBM`, `Cube`, `MTE2` or `launch`."""
    bottleneck: str
    """The same in one sentence, with its share of the time."""
    details: dict[str, str] = field(default_factory=dict)
    """What else this operator has to say, by a one-word title."""


class Span(NamedTuple):
    """One instruction on the busiest core's timeline."""

    pipe: str
    name: str
    start_us: float
    end_us: float


@dataclass(frozen=True)
class Shortlist:
    rows: NDArray[np.int64]
    """Distinct legal tilings, best first: by `fixes.ranking_time`, which spares the kernel's source."""
    times_us: NDArray[np.float64]
    """Their simulated times."""
    stages: dict[str, int]
    """How many candidates each stage of the pruning kept, in order, from the whole legal space down."""


class Model(Protocol):
    """One task's tiling space and costs.

    Every method is deterministic. Every tiling that a method returns is legal for exactly this task and
    honours its pins and allowances. With none, `baseline`, `estimate` and `prune` raise `NoTilingError`.
    """

    def baseline(self) -> Pick:
        """The tiling that gains are quoted against, with its simulated time."""

    def estimate(self) -> Pick:
        """The instant answer."""

    def prune(self, margin: float, limit: int) -> Shortlist:
        """Up to `limit` tilings within `1 + margin` of the best, which never ranks below `baseline`."""

    def neighbours(self, tiling: Tiling) -> NDArray[np.int64]:
        """The distinct tilings one move away, as rows."""

    def refit(self, tiling: Tiling) -> Tiling | None:
        """The nearest tiling to one made for another shape, or None. A tiling of this space is unchanged."""

    def complete(self, partial: Tiling) -> Tiling:
        """Fill the fields that a table row leaves blank. May be illegal. Raises `InputError` if too few."""

    def violations(self, tiling: Tiling) -> list[Violation]:
        """The kernel's rules that a tiling breaks. Pins and allowances are not rules."""

    def simulate(self, tiling: Tiling) -> Timing:
        """Also takes a tiling that breaks rules; raises `InputError` only if it cannot be timed at all."""

    def simulate_rows(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """The task times of many legal tilings, in microseconds."""

    def bound_us(self) -> float:
        """The time that no tiling can beat, from the chip's peak rates."""

    def library_tiling(self) -> Tiling:
        """What the vendor's library is taken to run. It is for `library_us` alone: the kernel may differ."""

    def library_us(self, tiling: Tiling | None = None) -> float:
        """The time that the vendor's library would reach: what a table row with no tiling means.

        Passing `library_tiling()` saves finding it again.
        """

    def explain(self, tiling: Tiling) -> Explanation: ...

    def timeline(self, tiling: Tiling, limit: int) -> list[Span]:
        """The first `limit` instructions of the busiest core."""

"""The contracts between an operator and the rest of Tilewright.

An operator must bring a `Space`. It declares that it also has a `Cost`, an `Explainer` or a `Library` by
inheriting from them in the same class. An instance serves one task, and `Task` hands it out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Value
from tilewright.analytical.parameters import Tiling as Tiling

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tilewright.analytical.operator import Task


Estimate = tuple[Any, float]
"""A tiling as a named tuple of `parameters.tiling_type`, and its time in microseconds."""
Shortcut = Callable[..., Estimate | None]


FALLING_GROUPS = "the nth group has rows in proportion to 1/n"
"""The description of the usual skewed routing."""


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
    skewed_us: dict[str, float] = field(default_factory=dict)
    """If the groups' sizes are unknown: the simulated time under each uneven routing, by its description."""


class Span(NamedTuple):
    """One instruction on the busiest core's timeline."""

    pipe: str
    name: str
    start_us: float
    end_us: float


class Part(NamedTuple):
    """A rectangle of the output that one core computes."""

    rows: range
    cols: range
    group: int
    """Parts of one group, such as a round, share a colour."""
    description: str
    label: str = ""


class Coverage(NamedTuple):
    """How cores and blocks cover the output, as data for a picture."""

    caption: str
    rows_name: str
    cols_name: str
    parts: list[Part]
    block_rows: int
    block_cols: int
    is_bars: bool = False
    """Whether the parts are stacked upwards as bars, and not laid out as a matrix."""


def cuts(length: int, step: int) -> Iterator[range]:
    """Yield the pieces of `range(length)`, of which all but the last are `step` long."""
    return (range(each, min(length, each + step)) for each in range(0, length, step))


@dataclass(frozen=True)
class Shortlist:
    rows: NDArray[np.int64]
    """Distinct legal tilings, best first: by `fixes.ranking_time`, which spares the kernel's source."""
    times_us: NDArray[np.float64]
    """Their simulated times."""
    stages: dict[str, int]
    """How many candidates each stage of the pruning kept, in order, from the whole legal space down."""


class Advice(NamedTuple):
    """A change to the problem itself, such as padding K, that would make it faster."""

    kind: str
    changes: dict[str, Value]
    """The fields of the problem that change, with their new values."""
    time_us: float
    gain: float
    """The time of the problem as it is, divided by `time_us`."""


class Space(ABC):
    """The tilings of one task. Rows hold the codes that `Task.parameters` gives.

    Every method is deterministic. Every tiling that a method returns is legal for exactly this task, and
    honours its pins and allowances.
    """

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def violations(self, tiling: Tiling) -> list[Violation]:
        """Return the kernel's rules that a tiling breaks. Pins and allowances are not rules."""

    @abstractmethod
    def legal(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return, for each row, whether it breaks no rule and honours the pins and allowances."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return up to `count` distinct random rows, and all of them if the space has no more."""

    @abstractmethod
    def neighbours(self, tiling: Tiling) -> NDArray[np.int64]:
        """Return the distinct tilings that are one move away, as rows."""

    def baseline(self) -> Tiling | None:
        """Return the tiling that gains are quoted against, or None if the kernel names none.

        It raises `NoTilingError` if it finds that the space is empty.
        """
        return None

    def refit(self, tiling: Tiling) -> Tiling | None:
        """Return the nearest tiling to one made for another shape, or None. A legal tiling is unchanged."""
        import numpy as np

        pinned = tiling | dict(self.task.pins)
        return pinned if self.legal(np.array([self.task.parameters.row(pinned)], np.int64))[0] else None

    def complete(self, partial: Tiling) -> Tiling:
        """Fill in the fields that the user left out, legally or not. Too few raise `InputError`."""
        tiling = self.task.parameters.whole(partial)
        if missing := [name for name in self.task.parameters.names if name not in tiling]:
            raise InputError(f"a tiling needs {', '.join(missing)} too")
        return tiling

    def prior_us(self, rows: NDArray[np.int64]) -> NDArray[np.float64] | None:
        """Return a rough time for each row, or None. It guides a search, and is never shown as a time."""
        return None

    def features(self, rows: NDArray[np.int64]) -> NDArray[np.float64] | None:
        """Return figures that a search can learn from, such as the number of waves, a row each; or None."""
        return None


class Cost(ABC):
    """The predicted times of one task's tilings. With no legal tiling, a search raises `NoTilingError`."""

    @abstractmethod
    def estimate(self) -> Pick:
        """Return a good tiling and its time, quickly enough to answer a lookup."""

    def shortcut(self) -> Shortcut | None:
        """Return a function that gives the `estimate` of other sizes, without making a task for them.

        It returns None for sizes that it leaves to a task, such as bad ones and those with no tiling.
        """
        return None

    @abstractmethod
    def prune(self, margin: float, limit: int) -> Shortlist:
        """Return up to `limit` tilings within `1 + margin` of the best, which is at least the baseline."""

    @abstractmethod
    def simulate(self, tiling: Tiling) -> Timing:
        """Time a tiling, even one that breaks rules. One that cannot be timed raises `InputError`."""

    @abstractmethod
    def simulate_rows(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the task times of many legal tilings, in microseconds."""

    @abstractmethod
    def bound_us(self) -> float:
        """Return the time that no tiling can beat, from the chip's peak rates."""


class Explainer(ABC):
    """Why a tiling takes the time that it does."""

    @abstractmethod
    def explain(self, tiling: Tiling) -> Explanation:
        """Return where a tiling's time, traffic and buffers go."""

    @abstractmethod
    def timeline(self, tiling: Tiling, limit: int) -> list[Span]:
        """Return the first `limit` instructions of the busiest core."""

    def coverage(self, tiling: Tiling) -> Coverage | None:
        """Return which core computes which part of the output, or None if the operator has no picture."""
        return None

    def advice(self) -> list[Advice]:
        """Return the changes to the problem that would gain more than any tiling can."""
        return []


class Library(ABC):
    """What the vendor's library does with the same problem."""

    @abstractmethod
    def library_tiling(self) -> Tiling:
        """Return what the library is taken to run. It is for `library_us` alone: the kernel may differ."""

    @abstractmethod
    def library_us(self, tiling: Tiling | None = None) -> float:
        """Return the time that the library would reach. Passing `library_tiling()` saves finding it again."""

    def library_shortcut(self) -> Shortcut | None:
        """Return `Cost.shortcut` for the library, at the sizes for which it runs the same kernel as here."""
        return None


class Timer(Protocol):
    """A list of runs, each a task with its tiling or with None for the library's."""

    def __call__(self, constants: Mapping[str, float]) -> Mapping[str, NDArray[np.float64]]:
        """Return each run's time under these constants, as `task`, and its pipes' times under their names."""


class Model(Space, Cost, Explainer, Library):
    """All four contracts, as the built-in operators have them."""

    @abstractmethod
    def baseline(self) -> Tiling:
        """Return the tiling that gains are quoted against. An empty space raises `NoTilingError`."""

    def refitted(self, tilings: Sequence[Tiling]) -> list[Pick | None]:
        """Return `refit` of each tiling, with its simulated time."""
        return [
            Pick(each, self.simulate(each).task_us) if each else None for each in map(self.refit, tilings)
        ]

    def prior_us(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.simulate_rows(rows)

"""The run history of one task in one setting, and what else is known before its search begins."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.analytical.parameters import Parameters

Point = tuple[int, ...]
"""A tiling as the codes of its values, in the order of its kernel's parameters."""

_USUAL_NOISE, _USUAL_NOISE_RUNS = 0.015, 2
"""The noise that is assumed before any tiling has run twice, and how many repeats that guess is worth."""
_OUTLIER = 0.1
"""A run further than this from its tiling's median says little about the noise of the other runs."""


class PriorRuns(NamedTuple):
    """The runs of another task in the same setting, oldest first."""

    task: Task
    runs: Sequence[Measurement]


@dataclass(frozen=True)
class Known:
    """What earlier searches left behind for one task, as seen from the setting that will time it."""

    runs: Sequence[Measurement] = ()
    """The setting's runs, oldest first. Only finalists among their tilings are run again."""
    interrupted: Sequence[Measurement] = ()
    """Those of the runs that this same search made before an interruption. They count against its budget."""
    incumbent: Tiling | None = None
    """The tiling that the setting serves now."""
    seeds: Sequence[Tiling] = ()
    """The tilings that won in other settings, the most trusted first."""
    banned: Sequence[Tiling] = ()
    """These tilings are neither run nor returned. A partial one stands for every tiling that contains it."""
    suspects: Sequence[Tiling] = ()
    """These tilings failed in some setting, and can win only after a new checked run."""
    related: Callable[[], Sequence[PriorRuns]] = tuple
    """Reads the runs of other tasks in the setting, the most similar task first."""


class RunHistory:
    """Runs grouped by tiling. The good ones are all checked or all unchecked: the two kinds never compete."""

    def __init__(self, parameters: Parameters, runs: Iterable[Measurement] = ()) -> None:
        self.point, self.tiling = parameters.row, parameters.tiling
        self.runs = 0
        self.timed: dict[Point, list[Measurement]] = {}
        """The good runs of each tiling since its last failure."""
        self.failed: dict[Point, Measurement] = {}
        """The last failure of each tiling that no checked run has cleared. A rejected run is no failure."""
        self.suspect: set[Point] = set()
        """Tilings that failed in any setting. Only a checked run counts for them, and it clears them."""
        self.uncounted: set[Point] = set()
        """Tilings whose latest run was good, but unchecked where only a checked run counts."""
        self._scatter: dict[Point, float] = {}
        for run in runs:
            self.add(run)

    def add(self, run: Measurement) -> None:
        point = self.point(run.tiling)
        self.runs += 1
        if run.outcome is Outcome.REJECTED:
            return
        if run.outcome is not Outcome.OK:
            self.failed[point] = run
            self.distrust(point)
        elif not run.checked and (point in self.suspect or self.is_checked()):
            self.uncounted.add(point)
        else:
            if run.checked and not self.is_checked():
                self.timed.clear()
            self.failed.pop(point, None)
            self.suspect.discard(point)
            self.uncounted.discard(point)
            self.timed.setdefault(point, []).append(run)
            if len(self.timed[point]) > 1:
                middle_us = median(times_us := self.times_us(point))
                strays = (abs(math.log(each / middle_us)) for each in times_us)
                self._scatter[point] = sum(min(_OUTLIER, each) ** 2 for each in strays)

    def distrust(self, point: Point) -> None:
        """Forget a tiling's good runs, because it has failed since, here or in another setting."""
        self.suspect.add(point)
        self.timed.pop(point, None)

    def is_checked(self) -> bool:
        """Whether there are good runs, and something compared their output with a reference."""
        return bool(self.timed) and next(iter(self.timed.values()))[0].checked

    def scatter(self) -> tuple[float, int]:
        """Return the summed squares of the runs' log distances from their medians, and the repeats."""
        counts = ((each, len(self.timed.get(point, ()))) for point, each in self._scatter.items())
        repeated = [(each, count - 1) for each, count in counts if count > 1]
        return sum(each for each, _ in repeated), sum(count for _, count in repeated)

    def times_us(self, point: Point) -> list[float]:
        return [run.time_us for run in self.timed[point] if run.time_us]

    def time_us(self, point: Point) -> float:
        return median(self.times_us(point))


def noise(histories: Iterable[RunHistory]) -> float:
    """Return the relative standard deviation of one run, judged by the tilings that ran more than once."""
    squares, repeats = _USUAL_NOISE_RUNS * _USUAL_NOISE**2, _USUAL_NOISE_RUNS
    for more_squares, more_repeats in map(RunHistory.scatter, histories):
        squares, repeats = squares + more_squares, repeats + more_repeats
    return math.sqrt(squares / repeats)

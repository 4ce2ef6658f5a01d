"""What the runs of one task in one setting say of each tiling."""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

Point = tuple[int, ...]
"""A tiling's values, in the order of its operator's fields."""

_USUAL_NOISE, _USUAL_NOISE_RUNS = 0.015, 2
"""The noise that is assumed before any tiling has run twice, and how many repeats that guess is worth."""
_WILDEST_NOISE = 0.1
"""A run further than this from its tiling's median is a freak, and says little about the other runs."""


class Lesson(NamedTuple):
    """The runs of another task in the same setting, oldest first."""

    task: Task
    runs: Sequence[Measurement]


class Tally:
    """The good runs that it counts are all checked or all unchecked: the two kinds never compete."""

    def __init__(self, names: tuple[str, ...], runs: Iterable[Measurement] = ()) -> None:
        self._names = names
        self.runs = 0
        self.timed: dict[Point, list[Measurement]] = {}
        """The good runs of each tiling since its last failure."""
        self.failed: dict[Point, Measurement] = {}
        """The last failure of each tiling that no checked run has cleared. A rejected run is no failure."""
        self.suspect: set[Point] = set()
        """Tilings that failed in any setting. Only a checked run counts for them, and it clears them."""
        self.uncounted: set[Point] = set()
        """Tilings whose latest run was good, but unchecked where only a checked run counts."""
        for run in runs:
            self.add(run)

    def point(self, tiling: Tiling) -> Point:
        return tuple(tiling[name] for name in self._names)

    def tiling(self, point: Point) -> Tiling:
        return dict(zip(self._names, point, strict=True))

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

    def distrust(self, point: Point) -> None:
        """Forget a tiling's good runs, because it has failed since, here or in another setting."""
        self.suspect.add(point)
        self.timed.pop(point, None)

    def is_checked(self) -> bool:
        """Whether there are good runs, and something compared their output with a reference."""
        return bool(self.timed) and next(iter(self.timed.values()))[0].checked

    def times_us(self, point: Point) -> list[float]:
        return [run.time_us for run in self.timed[point] if run.time_us]

    def time_us(self, point: Point) -> float:
        return median(self.times_us(point))


def noise(tallies: Iterable[Tally]) -> float:
    """The relative standard deviation of one run, from the tilings that ran more than once."""
    squares, repeats = _USUAL_NOISE_RUNS * _USUAL_NOISE**2, _USUAL_NOISE_RUNS
    for tally in tallies:
        for point in tally.timed:
            times_us, middle_us = tally.times_us(point), tally.time_us(point)
            squares += sum(min(_WILDEST_NOISE, abs(math.log(each / middle_us))) ** 2 for each in times_us)
            repeats += len(times_us) - 1
    return math.sqrt(squares / repeats)

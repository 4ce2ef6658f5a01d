"""What the runs of one task in one setting say of each tiling."""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from analytical.evidence import Measurement, Outcome
from analytical.model import Tiling
from analytical.operator import Task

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
    def __init__(self, names: tuple[str, ...], runs: Iterable[Measurement] = ()) -> None:
        self._names = names
        self.runs = 0
        self.timed: dict[Point, list[Measurement]] = {}
        """The good runs of each tiling that never failed."""
        self.failed: dict[Point, Measurement] = {}
        """The first failure of each other tiling. A rejected profile is neither."""
        for run in runs:
            self.add(run)

    def point(self, tiling: Tiling) -> Point:
        return tuple(tiling[name] for name in self._names)

    def tiling(self, point: Point) -> Tiling:
        return dict(zip(self._names, point, strict=True))

    def add(self, run: Measurement) -> None:
        point = self.point(run.tiling)
        self.runs += 1
        if run.outcome is Outcome.REJECTED or point in self.failed:
            return
        if run.outcome is Outcome.OK:
            self.timed.setdefault(point, []).append(run)
        else:
            self.failed[point] = run
            self.timed.pop(point, None)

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

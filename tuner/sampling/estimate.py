"""A tiling for a shape that has never run, from what the runs of a kernel's other shapes have shown."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tilewright.analytical.evidence import Outcome
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Point, PriorRuns, RunHistory
from tilewright.tuner.sampling.candidates import as_points
from tilewright.tuner.sampling.experience import Experience, Record, on_one_thread
from tilewright.tuner.sampling.features import Floats, Rows, octaves
from tilewright.tuner.sampling.space_features import SpaceFeatures

_ROOM, _FITS = 400, 3
"""How many tilings the Gaussian process learns from, and how often its weights are fitted to them."""
_SHORTLIST, _SCALED_BY, _DRAWN = 32, 4, 256
"""How many tilings are compared at first, how many problems set the scales, and with how many draws."""


class Suggestion(NamedTuple):
    tiling: Tiling
    ran_at: str | None
    """The nearest shape at which it has run, if there is one."""


class LearntEstimate:
    """It never suggests a tiling that was withdrawn, wrong, crashed or hung for any problem of the kernel."""

    def __init__(self, records: list[Record], avoided: set[Point]) -> None:
        timed = [each for each in records if each.history.timed]
        samples, rng = {}, np.random.default_rng(0)
        for each in timed[:: -(-len(timed) // _SCALED_BY)]:
            samples[each.task] = np.vstack([each.task.space().sample(_DRAWN, rng), list(each.history.timed)])
        spread = np.concatenate(list(samples.values()))
        self._experience = Experience(SpaceFeatures(samples), records, spread, _ROOM, seed=0)
        self._experience.learn(_FITS)
        self._timed, self._levels = timed, octaves(np.array([each.task.sizes for each in timed]))
        self._avoided = avoided | self._experience.unbuildable(records[0].task)
        places = ((place, point) for each in timed for place, point in enumerate(each.ranked))
        proven = dict.fromkeys(point for _, point in sorted(places) if point not in self._avoided)
        self._proven = np.array(list(proven), np.int64).reshape(-1, spread.shape[1])
        """The tilings that have run: every problem's best, then every second best, and so on."""

    @classmethod
    @on_one_thread()
    def of(cls, runs: Sequence[PriorRuns], withdrawn: Sequence[Tiling] = ()) -> "LearntEstimate | None":
        """Learn from the runs of problems of one kind. With no good run among them, return None."""
        records = [Record(task, RunHistory(task.parameters, each), is_related=True) for task, each in runs]
        if not any(each.history.timed for each in records):
            return None
        failures = (failure for each in records for failure in each.history.failed.items())
        avoided = {point for point, run in failures if run.outcome is not Outcome.BUILD_FAILED}
        for tiling in withdrawn:
            with suppress(KeyError, ValueError):
                avoided.add(records[0].history.point(tiling))
        return cls(records, avoided)

    def proven(self, task: Task) -> Iterator[Suggestion]:
        """Yield the legal tilings that have run at other shapes, the likely fastest first."""
        for rows in (self._proven[:_SHORTLIST], self._proven[_SHORTLIST:]):
            for point in self._ranked(task, rows[task.space().legal(rows)] if len(rows) else rows):
                nearest = np.argsort(np.abs(self._levels - octaves(np.array(task.sizes))).sum(axis=1))
                records = map(self._timed.__getitem__, nearest)
                ran_at = next(each.task.shape for each in records if point in each.history.timed)
                yield Suggestion(task.parameters.tiling(point), ran_at)

    def untried(self, task: Task) -> Iterator[Suggestion]:
        """Yield legal tilings from the whole space, for a problem that no proven tiling fits."""
        points = self._ranked(task, task.space().sample(_DRAWN, np.random.default_rng(0)), cautious=True)
        return (
            Suggestion(task.parameters.tiling(each), None) for each in points if each not in self._avoided
        )

    def slowdowns(self, task: Task, rows: Rows) -> Floats:
        """Return each legal row's likely time over that of the fastest. Great slowdowns are understated."""
        experience = self._experience
        log_us = experience.surrogate.mean(
            experience.site(task), rows, experience.describer.describe(task, rows)
        )
        return np.asarray(np.exp(log_us - log_us.min()))

    def _ranked(self, task: Task, rows: Rows, cautious: bool = False) -> list[Point]:
        if len(rows) < 2:
            return as_points(rows)
        chance = self._experience.chance_to_work(task, rows) if cautious else 1
        return as_points(rows[np.argsort(self.slowdowns(task, rows) / chance, kind="stable")])

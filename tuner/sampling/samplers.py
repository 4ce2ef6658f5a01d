"""Optuna samplers that propose only legal tilings, and none twice."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from tilewright.analytical.fields import MAX_SIZE
from tilewright.analytical.fixes import ranking_time
from tilewright.analytical.operator import Task
from tilewright.tuner.tally import Point, Tally

# The simulator agrees with its own ranking, so it needs only the head of the list.
_SIMULATOR_MARGIN, _SIMULATOR_SHORTLIST = 0.02, 16


class CandidateSampler(BaseSampler):
    """Chooses whole tilings. It reads the search's tally, which knows a tiling's runs as one."""

    def __init__(self, task: Task, tally: Tally, banned: set[Point], margin: float, limit: int) -> None:
        # Legality couples the fields, so the candidates bound the search and these ranges do not.
        self.space: dict[str, BaseDistribution] = dict.fromkeys(
            task.operator.tiling_names, IntDistribution(0, MAX_SIZE)
        )
        self._model, self._problem = task.model(), task.problem
        self._shortlist = self._model.prune(margin, limit)
        self._tally = tally
        self._banned = banned

    @abstractmethod
    def proposal(self) -> Point | None:
        """What the next trial will be, or None when nothing is left to gain."""

    def likely_after(self, running: Point) -> list[Point]:
        return []

    def favourites(self) -> list[Point]:
        """The timed tilings, best first."""
        return sorted(self._tally.timed, key=self._tally.time_us)

    def stages(self) -> dict[str, int]:
        return self._shortlist.stages

    def handicap(self, point: Point) -> float:
        """Return the factor on a tiling's time when it competes, which is above 1 if it needs a fix."""
        return ranking_time(1.0, self._problem.requires(self._tally.tiling(point)))

    def ban(self, point: Point) -> None:
        self._banned.add(point)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        point = self.proposal()
        return self._tally.tiling(point) if point else {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise LookupError(f"no candidate is left to give {param_name}; check `proposal` before asking")

    def is_open(self, point: Point) -> bool:
        tally = self._tally
        return not any(point in each for each in (tally.timed, tally.failed, tally.uncounted, self._banned))

    def _neighbours(self, point: Point) -> list[Point]:
        return list(map(tuple, self._model.neighbours(self._tally.tiling(point)).tolist()))


class SimulatorSampler(CandidateSampler):
    """For a runner that is the prior itself: the fastest candidate, until none beats the best so far."""

    def __init__(self, task: Task, tally: Tally, banned: set[Point], seeds: Iterable[Point]) -> None:
        super().__init__(task, tally, banned, _SIMULATOR_MARGIN, _SIMULATOR_SHORTLIST)
        self._times_us: dict[Point, float] = {}
        self._note(map(tuple, self._shortlist.rows.tolist()), self._shortlist.times_us.tolist())
        self._explored: set[Point] = set()
        self._add([*seeds, *tally.timed])
        for point in banned.intersection(self._times_us):
            self._add(self._neighbours(point))

    def proposal(self) -> Point | None:
        times_us = self._times_us
        best = min(self._tally.timed, key=times_us.__getitem__, default=None)
        if best and best not in self._explored:
            self._explored.add(best)
            self._add(self._neighbours(best))
        point = min(filter(self.is_open, times_us), key=times_us.__getitem__, default=None)
        return None if point and best and times_us[best] <= times_us[point] else point

    def _add(self, points: Iterable[Point]) -> None:
        if new := [point for point in dict.fromkeys(points) if point not in self._times_us]:
            times_us = self._model.simulate_rows(np.array(new, dtype=np.int64))
            self._note(new, times_us.tolist())

    def _note(self, points: Iterable[Point], times_us: list[float]) -> None:
        for point, time_us in zip(points, times_us, strict=True):
            self._times_us[point] = time_us * self.handicap(point)

"""An Optuna sampler that proposes only legal tilings, with the simulator as its prior."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from analytical.fields import MAX_SIZE
from analytical.model import Model, Shortlist, Tiling

Point = tuple[int, ...]
"""A tiling's values, in the order of its operator's fields."""


class PriorSampler(BaseSampler):
    """Proposes untried candidates that could beat the study's best, the most promising first.

    The candidates are the model's shortlist, those added to it, and the neighbours of each best tiling.
    `doubt` is the relative error of the prior: 0 when the runner is the simulator itself.
    """

    def __init__(
        self, model: Model, names: tuple[str, ...], shortlist: Shortlist, doubt: float, seed: int
    ) -> None:
        # Legality couples the fields, so the candidates bound the search and these ranges do not.
        self.space: dict[str, BaseDistribution] = dict.fromkeys(names, IntDistribution(0, MAX_SIZE))
        self._model = model
        self._doubt = doubt
        self._rng = np.random.default_rng(abs(seed))
        self._prior_us: dict[Point, float] = {}
        self._guess_us: dict[Point, float] = {}
        self._explored: set[Point] = set()
        self._admit(map(tuple, shortlist.rows.tolist()), shortlist.times_us.tolist())

    def add(self, tilings: Iterable[Tiling]) -> None:
        """Make legal tilings candidates."""
        self._add(map(self._point, tilings))

    def proposal(self, study: Study) -> Tiling | None:
        """What the next trial will be, or None when nothing is left to gain."""
        trials = study.get_trials(deepcopy=False)
        tried = {self._point(trial.params) for trial in trials if trial.state.is_finished()}
        timed = {self._point(trial.params): trial.value for trial in trials if trial.value is not None}
        ceiling_us = math.inf
        if timed:
            best = min(timed, key=timed.__getitem__)
            self._explore(best)
            ceiling_us = self._prior_us[best] * (1 + self._doubt)
        untried = (point for point, us in self._prior_us.items() if us < ceiling_us and point not in tried)
        point = min(untried, key=(self._guess_us if tried else self._prior_us).__getitem__, default=None)
        return None if point is None else dict(zip(self.space, point, strict=True))

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self.proposal(study) or {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise LookupError(f"no candidate is left to give {param_name}; check `proposal` before asking")

    def _point(self, tiling: Tiling) -> Point:
        return tuple(tiling[name] for name in self.space)

    def _explore(self, point: Point) -> None:
        if point not in self._explored:
            self._explored.add(point)
            neighbours = self._model.neighbours(dict(zip(self.space, point, strict=True)))
            self._add(map(tuple, neighbours.tolist()))

    def _add(self, points: Iterable[Point]) -> None:
        if new := [point for point in dict.fromkeys(points) if point not in self._prior_us]:
            self._admit(new, self._model.simulate_rows(np.array(new, dtype=np.int64)).tolist())

    def _admit(self, points: Iterable[Point], times_us: list[float]) -> None:
        # The prior's top picks are near copies of each other. One draw of its error spreads the trials out.
        errors = self._rng.lognormal(0, self._doubt / 4, len(times_us)).tolist()
        for point, time_us, error in zip(points, times_us, errors, strict=True):
            self._prior_us[point] = time_us
            self._guess_us[point] = time_us * error

"""Any Optuna sampler at work in a study of ours, where it can reach only legal tilings."""

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState, create_trial

from tilewright.tuner.history import Point
from tilewright.tuner.sampling.base import Proposer, SearchState, random_rows

_SAMPLE = 2000
"""So many random legal tilings are the first candidates, and show which values each field takes."""

optuna.logging.set_verbosity(optuna.logging.WARNING)


class OptunaProposer(Proposer):
    """Optuna picks a place for each field among its values, and the nearest legal, open tiling runs.

    Places go from 0 to 1 in every task, so a sampler that remembers its search space can serve a batch.
    """

    def __init__(self, state: SearchState, sampler: BaseSampler) -> None:
        super().__init__(state)
        rows = random_rows(state.task, _SAMPLE, state.seed)
        self._candidates = dict.fromkeys([*state.starts, *map(tuple, rows.tolist())])
        self._values = [np.unique(column) for column in np.array(list(self._candidates)).T]
        self._ranges: dict[str, BaseDistribution] = dict.fromkeys(
            state.task.parameters.names, FloatDistribution(0, 1)
        )
        self._study = optuna.create_study(sampler=sampler, direction="minimize")
        self._told: set[Point] = set()
        self._trial: optuna.Trial | None = None
        self._point: Point | None = None

    def stages(self) -> dict[str, int]:
        return {"candidates": len(self._candidates)}

    def proposal(self) -> Point | None:
        if not (self._point and self.state.is_open(self._point)):
            self._tell_new_runs()
            self._trial = self._study.ask(self._ranges)
            self._point = self._nearest([self._trial.params[name] for name in self._ranges])
        return self._point

    def _tell_new_runs(self) -> None:
        """Tell Optuna how its own trial ended, and add the runs that were not its choice."""
        history = self.state.history
        if self._trial and self._point:
            time_us = history.time_us(self._point) if self._point in history.timed else None
            # TPE steers away from a pruned trial, and would ignore a failed one.
            self._study.tell(self._trial, time_us, TrialState.COMPLETE if time_us else TrialState.PRUNED)
        for point in (each for each in history.timed if each not in self._told):
            self._told.add(point)
            self._candidates |= dict.fromkeys(self.state.neighbours(point))
            if point != self._point:
                params = dict(zip(self._ranges, self._places([point])[0].tolist(), strict=True))
                value = history.time_us(point)
                self._study.add_trial(create_trial(params=params, distributions=self._ranges, value=value))

    def _nearest(self, places: list[float]) -> Point | None:
        history, fields = self.state.history, zip(self._values, places, strict=True)
        wished = tuple(
            int(values[min(int(place * len(values)), len(values) - 1)]) for values, place in fields
        )
        if legal := self.state.space.refit(history.tiling(wished)):
            self._candidates[history.point(legal)] = None
        points = list(self._candidates)
        order = np.abs(self._places(points) - places).sum(axis=1).argsort(kind="stable")
        return next(filter(self.state.is_open, map(points.__getitem__, order)), None)

    def _places(self, points: list[Point]) -> NDArray[np.float64]:
        fields = zip(self._values, np.array(points).T, strict=True)
        return np.column_stack(
            [(each[:-1].searchsorted(column) + 0.5) / len(each) for each, column in fields]
        )

"""Our sampler at work in a user's own Optuna study."""

import threading
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from optuna import Study, Trial, TrialPruned
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome
from tilewright.analytical.fields import MAX_SIZE
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Known, Point
from tilewright.tuner.holding import hold_unseen_fields
from tilewright.tuner.sampling.base import SearchState, any_tiling
from tilewright.tuner.sampling.learning import LearningSampler

_DRAWS = 32
"""How many values of a user's range are tried when no candidate lies within it."""


class TilingSampler(BaseSampler):
    """An Optuna sampler that gives a trial the fields of one legal tiling, and learns from finished trials.

    The objective calls `suggest`, or suggests fields by their names with ranges of its own; a field that it
    leaves out is held still. It returns a positive time to minimise, or a rate to maximise. Other
    parameters are drawn at random. A trial whose ranges hold no legal tiling is pruned.
    """

    def __init__(self, task: Task, seed: int = 0) -> None:
        self._task, self._seed, self._names = task, seed, task.parameters.names
        self._random, self._lock = RandomSampler(seed), threading.Lock()
        self._ranges: dict[str, BaseDistribution] = {}
        self._points: dict[int, Point] = {}
        """The tiling of each trial, by the trial's number."""
        self._begin(task, ())

    def suggest(self, trial: Trial) -> Tiling:
        """Return a whole legal tiling, whose fields become the trial's parameters."""
        return {
            each.name: trial.suggest_int(each.name, -MAX_SIZE, MAX_SIZE)
            if each.kind == "integer"
            else trial.suggest_categorical(each.name, each.choices or (False, True))
            for each in self._task.parameters.fields
        }

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        # Relative sampling would have to fix the ranges before the objective has named its own.
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name not in self._names:
            return self._random.sample_independent(study, trial, param_name, param_distribution)
        given = self._fields(trial.system_attrs.get("fixed_params", {}) | trial.params)
        with self._lock:
            self._ranges[param_name] = param_distribution
            point = self._points.pop(trial.number, None)
            if not (point and self._fits(point, given)):
                self._learn(study)
                point = self._propose(given) or self._draw(study, trial, param_name, given)
            self._points[trial.number] = point
        return self._state.history.tiling(point)[param_name]

    def _begin(self, task: Task, suggested: tuple[str, ...]) -> None:
        self._state = SearchState(task, Known(), Evidence.MEASURED, self._seed)
        self._any_tiling = any_tiling(task)
        self._proposer, self._suggested, self._learnt = LearningSampler()(self._state), suggested, set[int]()

    def _fields(self, params: dict[str, Any]) -> Tiling:
        return {name: params[name] for name in self._names if name in params}

    def _learn(self, study: Study) -> None:
        for trial in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.FAIL)):
            if trial.number in self._learnt or not (given := self._fields(trial.params)):
                continue
            if not self._suggested:
                own = [self._state.history.tiling(each) for each in self._points.values()]
                self._begin(hold_unseen_fields(self._task, given, Known(seeds=own))[0], tuple(given))
            self._learnt.add(trial.number)
            state = self._state
            tiling = state.space.refit(self._any_tiling | given)
            if tiling and given.items() <= tiling.items():
                state.history.add(_as_run(tiling, trial.value, study.direction))

    def _propose(self, given: Tiling) -> Point | None:
        state, taken = self._state, set(self._points.values())
        state.admits = lambda point: point not in taken and self._fits(point, given)
        nearby = chain.from_iterable(map(state.neighbours, self._proposer.favourites()))
        return self._proposer.proposal() or next(filter(state.is_open, nearby), None)

    def _draw(self, study: Study, trial: FrozenTrial, name: str, given: Tiling) -> Point:
        """Return any legal tiling with the given fields and `name` in range, even one that has run."""
        state, limits = self._state, self._ranges[name]
        best = next(map(state.history.tiling, self._proposer.favourites()), self._any_tiling)
        draws = [self._random.sample_independent(study, trial, name, limits) for _ in range(_DRAWS)]
        for value in (each for each in (*draws, best[name]) if _contains(limits, each)):
            with suppress(InputError, NoTilingError):
                pins = state.task.parameters.parse(given | {name: value}) | dict(state.task.pins)
                tiling = replace(state.task, pins=tuple(sorted(pins.items()))).space().refit(best)
                if tiling and (given | {name: value}).items() <= tiling.items():
                    return state.history.point(tiling)
        raise TrialPruned(f"no legal tiling was found with {name} in {limits}, given {given}")

    def _fits(self, point: Point, given: Tiling) -> bool:
        tiling = self._state.history.tiling(point)
        ranged = (_contains(each, tiling[name]) for name, each in self._ranges.items() if name not in given)
        return given.items() <= tiling.items() and all(ranged)


def _contains(limits: BaseDistribution, value: Any) -> bool:
    if isinstance(limits, CategoricalDistribution):
        return value in limits.choices
    if isinstance(limits, IntDistribution):
        return value in range(limits.low, limits.high + 1, limits.step)
    raise InputError("a tiling's field needs suggest_int or suggest_categorical")


def _as_run(tiling: Tiling, value: float | None, direction: StudyDirection) -> Measurement:
    if value is None or not 0 < value < float("inf"):
        return Measurement(tiling, Outcome.CRASHED)
    return Measurement(tiling, Outcome.OK, 1 / value if direction is StudyDirection.MAXIMIZE else value)

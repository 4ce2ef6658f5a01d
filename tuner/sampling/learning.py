"""The sampler for devices: the simulator as its prior, and a learned correction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from statistics import median_high

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from tilewright.tuner.history import Point, PriorRuns, RunHistory, noise
from tilewright.tuner.sampling.base import Proposer, SearchState
from tilewright.tuner.sampling.features import Describer, Features, Floats, Rows
from tilewright.tuner.sampling.gaussian_process import GaussianProcess, Prior, Sample
from tilewright.tuner.sampling.pool import first_pool, perturbed_models

_MARGIN, _SHORTLIST = 1.0, 5000
"""The pool starts from tilings that the model holds to be up to twice as slow as its best."""
_POOL = 4000
"""Past this size, the less promising half of the pool is dropped."""
_GROWTH_ROUNDS, _FASTEST_GROWN, _PROMISING_GROWN = 2, 2, 4
"""After each run, so many times, the pool takes in the neighbours of so many candidates."""
_LEAST_GAIN = 1e-4
"""The expected share of time saved below which a run is not worth making."""
_BLUR = 0.02
"""A doubt in log time that is much smaller than this is mostly polish, and is worth less."""
_BLIND_DOUBT = 0.05
"""The doubt about every candidate while nothing has been timed."""
_BLAME = 0.8
"""The chance that a failure comes back with the values that no good run has had."""
_BOLD_AFTER, _BOLD_CHANGE, _BOLD_BONUS = 4, 0.15, 8.0
"""After so many tilings, changing an untried field by this share counts as so much more promising."""
_PREPARED, _PREPARED_BONUS = 2, 1.3
"""So many candidates are built ahead, and each counts as this much more promising since it is."""
_LEARNT_FASTEST, _LEARNT_LATEST, _PER_TASK, _TAUGHT = 48, 32, 20, 160
"""Limits on the tilings that the process learns from, which keep the time per trial bounded."""

# On matrices this small, BLAS threads triple the CPU time and save none.
# `GaussianProcess` has loaded scipy's BLAS by now, so that is limited too.
_BLAS = ThreadpoolController()


@contextmanager
def _on_one_thread() -> Iterator[None]:
    with _BLAS.limit(limits=1):
        yield


def _joined(parts: Sequence[Prior]) -> Prior:
    return Prior(*map(np.concatenate, zip(*parts, strict=True)))


def _taken(prior: Prior, places: NDArray[np.intp] | list[int]) -> Prior:
    return Prior._make(each[places] for each in prior)


def _observed(history: RunHistory, points: Iterable[Point], run_noise: float) -> tuple[Floats, Floats]:
    """Return log times, which one lucky run cannot lower once there is a second, and their variances."""
    runs = [history.times_us(each) for each in points]
    return np.log([median_high(each) for each in runs]), run_noise**2 / np.array([len(each) for each in runs])


def _expected_gain(lead: Floats, variance: Floats) -> Floats:
    """Return expected improvement, discounted where the doubt is too small for a noisy run to settle."""
    doubt = np.sqrt(variance)
    z = lead / doubt
    gain = lead * ndtr(z) + doubt * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return np.asarray(gain * (1 - _BLUR / np.hypot(_BLUR, doubt)))


class LearningProposer(Proposer):
    """Proposes the candidate with the greatest expected gain, from a pool that grows where that is high."""

    @_on_one_thread()
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        task, seed = state.task, state.seed
        related = [each for each in state.related() if each.task.parameters is task.parameters]
        self._history, self._model = state.history, task.model()
        self._shortlist = self._model.prune(_MARGIN, _SHORTLIST)
        self._task, self._seed = task, seed
        self._models = [self._model, *perturbed_models(task, task.problem.chip, seed)]
        self._describer = Describer(task, self._shortlist)
        self._taught = [RunHistory(task.parameters, each.runs) for each in related]
        self._of_its_kind = [
            taught for each, taught in zip(related, self._taught, strict=True) if each.task.kind == task.kind
        ]
        points = list(dict.fromkeys([*first_pool(task, self._shortlist, self._models[1:]), *state.starts]))
        features = self._describe(points)
        self._process = GaussianProcess(self._describer.families, self._describer.kin, self._samples(related))
        self._points, self._pool = points, self._process.prior(features)
        self._met, self._grown = set(points), set[Point]()
        self._prepared: list[Point] = []
        self._favourites: list[Point] = []
        self._runs = -1
        """The history's count of runs when the candidates were last weighed."""

    def stages(self) -> dict[str, int]:
        return self._shortlist.stages | {"weighed, with neighbours": len(self._met)}

    def proposal(self) -> Point | None:
        self._weigh()
        return next(iter(self._most_promising(self._gain, 1)), None)

    @_on_one_thread()
    def likely_after(self, running: Point) -> list[Point]:
        """Return the next proposals, if `running` turns out as expected."""
        self._weigh()
        variance = self._variance
        if self._favourites and self.state.is_open(running):
            one = self._process.prior(self._describe([running]))
            doubt = self._process.predict(one)[1] + self._noise**2
            variance = np.maximum(
                variance - self._process.covariance_with(self._pool, one) ** 2 / doubt, 1e-8
            )
        gain = self._gain_of(np.array(self._points), self._mean, variance)
        likely = [each for each in self._most_promising(gain, _PREPARED + 1) if each != running][:_PREPARED]
        self._prepared = likely
        return likely

    def favourites(self) -> list[Point]:
        self._weigh()
        return self._favourites

    def _describe(self, points: list[Point]) -> Features:
        return self._describer.describe(self._task, self._models, np.array(points), self._shortlist.rows[0])

    def _samples(self, related: Sequence[PriorRuns]) -> list[Sample]:
        samples, room, run_noise = [], _TAUGHT, noise(self._taught)
        for (task, _), history in zip(related, self._taught, strict=True):
            # A search's first tilings are its most varied.
            points = list(history.timed)[: min(room, _PER_TASK)]
            if len(points) > 1:
                models = [task.model(), *perturbed_models(task, self._task.problem.chip, self._seed)]
                features = self._describer.describe(task, models, np.array(points), np.array(points[0]))
                samples.append(Sample(features, *_observed(history, points, run_noise)))
                room -= len(points)
        return samples

    @_on_one_thread()
    def _weigh(self) -> None:
        """Learn from any new run, grow the pool, and work out each candidate's expected gain."""
        if self._runs == self._history.runs:
            return
        self._runs = self._history.runs
        self._learn()
        parts, rows = [self._pool], np.array(self._points)
        mean, variance = self._predict(self._pool)
        gain = self._gain_of(rows, mean, variance)
        for _ in range(_GROWTH_ROUNDS):
            if not (new := self._new_neighbours(mean, gain)):
                break
            self._points += new
            parts.append(self._process.prior(self._describe(new)))
            mean, variance = np.hstack([(mean, variance), self._predict(parts[-1])])
            rows = np.vstack([rows, new])
            gain = self._gain_of(rows, mean, variance)
        self._pool = _joined(parts)
        if len(rows) > _POOL:
            kept = np.sort(np.argsort(-gain, kind="stable")[: _POOL // 2])
            self._points, self._pool = [self._points[each] for each in kept], _taken(self._pool, kept)
            mean, variance, gain = mean[kept], variance[kept], gain[kept]
        for point in set(self._prepared).intersection(self._points):
            gain[self._points.index(point)] *= _PREPARED_BONUS
        self._mean, self._variance, self._gain = mean, variance, gain

    def _learn(self) -> None:
        history, self._favourites = self._history, []
        self._noise = noise([history, *self._taught])
        fastest = sorted(history.timed, key=history.time_us)[:_LEARNT_FASTEST]
        if points := list(dict.fromkeys([*fastest, *list(history.timed)[-_LEARNT_LATEST:]])):
            seen = self._process.prior(self._describe(points))
            log_us = self._process.observe(seen, *_observed(history, points, self._noise))
            self._favourites = [points[each] for each in np.argsort(log_us, kind="stable")]
            self._best_log_us = log_us.min()

    def _predict(self, tilings: Prior) -> tuple[Floats, Floats]:
        if self._favourites:
            return self._process.predict(tilings)
        return tilings.log_us, np.full(len(tilings.log_us), _BLIND_DOUBT**2)

    def _gain_of(self, rows: Rows, mean: Floats, variance: Floats) -> Floats:
        best_log_us = self._best_log_us if self._favourites else mean.min()
        return (
            _expected_gain(best_log_us - mean, variance) * self._chance_to_work(rows) * self._boldness(rows)
        )

    def _boldness(self, rows: Rows) -> Floats:
        """Return a bonus for changing a field that few runs have changed, lest polish use up the budget."""
        if len(self._favourites) < _BOLD_AFTER:
            return np.ones(len(rows))
        best = np.array(self._favourites[0])
        changes = (np.abs(np.array(self._favourites) - best) > _BOLD_CHANGE * best).sum(axis=0)
        bonus = _BOLD_BONUS / 3.0**changes
        return np.asarray(1 + ((np.abs(rows - best) > _BOLD_CHANGE * best) * bonus).max(axis=1))

    def _chance_to_work(self, rows: Rows) -> Floats:
        """A failure is blamed on its values that no good run has had, most on those that failed often."""
        histories, chance = [self._history, *self._of_its_kind], np.ones(len(rows))
        if failures := [point for each in histories for point in each.failed][:_TAUGHT]:
            good = np.array([point for each in histories for point in each.timed]).reshape(-1, rows.shape[1])
            varied = np.ptp(rows, axis=0) > 0
            for failure in failures:
                blame = varied * ~(good == failure).any(axis=0) * np.equal(failures, failure).sum(axis=0) ** 3
                chance *= 1 - _BLAME * ((rows == failure) @ blame) / max(1, blame.sum())
        return chance

    def _new_neighbours(self, mean: Floats, gain: Floats) -> list[Point]:
        origins = [each for each in self._favourites[:1] if each not in self._grown]
        for key, count in ((mean, _FASTEST_GROWN), (-gain, _PROMISING_GROWN)):
            leading = (self._points[each] for each in np.argsort(key, kind="stable")[: 10 * count])
            origins += islice((each for each in leading if each not in self._grown), count)
            self._grown.update(origins)
        new = dict.fromkeys(
            each for origin in origins for each in self.state.neighbours(origin) if each not in self._met
        )
        self._met.update(new)
        return list(new)

    def _most_promising(self, gain: Floats, count: int) -> list[Point]:
        order = np.argsort(-gain, kind="stable")
        worthwhile = order[gain[order] >= _LEAST_GAIN] if self._favourites else order
        return list(islice(filter(self.state.is_open, map(self._points.__getitem__, worthwhile)), count))

"""The sampler for devices. It learns from a whole batch and from the store, with or without a model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.special import ndtr

from tilewright.analytical.model import Model
from tilewright.tuner.history import Point, RunHistory
from tilewright.tuner.sampling.base import Proposer, SearchState
from tilewright.tuner.sampling.candidates import ModelCandidates, SpaceCandidates
from tilewright.tuner.sampling.experience import Experience, Record, on_one_thread
from tilewright.tuner.sampling.features import Describer, Floats
from tilewright.tuner.sampling.gaussian_process import Forecast
from tilewright.tuner.sampling.model_features import ModelFeatures
from tilewright.tuner.sampling.pool import Pool
from tilewright.tuner.sampling.space_features import SpaceFeatures

_DELAY, _OPENING, _EXPLORING = 0.25, 0.6, 0.55
"""The shares of a batch's budget by which a third task gets its first run, by which all have had one, and by
which the batch stops exploring. A task that begins late begins with all that the others have learnt."""
_DOUBT, _CURIOSITY = 1.25, 1.6
"""The factors on the process's doubt, as a rule and while exploring. A search only visits places that look
good, so the process fitted to its runs is too sure of the rest."""
_BLUR = 0.02
"""A doubt in log time that is much smaller than this is mostly polish, and is worth less."""
_LEAST_GAIN, _LEAST_GAIN_UNMODELLED = 5e-4, 1e-6
"""The expected share of time saved below which a run is not worth making."""
_BOLD_AFTER, _BOLD_CHANGE, _BOLD_BONUS = 4, 0.15, 8.0
"""After so many tilings, changing an untried field by this share counts as so much more promising."""
_MISLED = 0.15
"""The chance, in a batch with no model, that the process misjudges a best tiling's untried neighbour."""
_BUILT_BONUS, _PREPARED = 1.2, 2
"""A tiling that needs no new build counts as so much more promising. So many are built ahead."""
_NOVELTY = 4.0
"""While exploring, a tiling that no task has run counts as so much more promising: it teaches all of them."""
_CAUTION = 2.0
"""The power to which a candidate's chance to work is raised."""
_SPENT = 0.8
"""The share of a task's expected gain that is taken to remain after a run, until it is weighed again."""
_FAIRNESS = 1.0
"""A task's promise is divided by its number of timed tilings to this power: with few, it hides surprises."""
_POOL_WORK, _POOL_SIZES = 100_000, (450, 2400)
"""A pool drops its less promising half once its size times the tilings learnt from passes this."""
_GROWTH_ROUNDS, _LEADERS, _FASTEST_GROWN, _PROMISING_GROWN = 2, 2, 2, 4
"""After each run, so many times, the pool takes in the neighbours of so many candidates of each sort."""
_ROOM, _ASKED_FOR_RELATED = 176, 3
"""How many stored tilings are learnt from, and how many of a batch's tasks look for related problems."""


def _expected_gain(lead: Floats, doubt: Floats) -> Floats:
    """Return the expected improvement, discounted where the doubt is too small for a noisy run to settle."""
    z = lead / doubt
    gain = lead * ndtr(z) + doubt * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return np.asarray(gain * (1 - _BLUR / np.hypot(_BLUR, doubt)))


class LearningSampler:
    """A `BatchSampler` for tasks of one kernel on one chip.

    A batch first explores: it runs what teaches most, and leaves gains that it can already predict. Then it
    harvests, by running whatever is expected to improve most on any task's best time.
    """

    def __init__(self) -> None:
        self._proposers: dict[SearchState, LearningProposer] = {}
        self.is_exploring = False
        self._choices = 0

    def __call__(self, state: SearchState) -> "LearningProposer":
        self._proposers[state] = LearningProposer(state, self)
        return self._proposers[state]

    @property
    def is_alone(self) -> bool:
        return len(self._proposers) == 1

    @cached_property
    def experience(self) -> Experience:
        proposers = list(self._proposers.values())
        state, drawn = proposers[0].state, [each.candidates for each in proposers]
        describer: Describer
        if shortlists := [each.shortlist for each in drawn if isinstance(each, ModelCandidates)]:
            describer = ModelFeatures(state.task, shortlists, state.seed)
        else:
            most = max(256, 4096 // len(proposers))
            describer = SpaceFeatures({each.state.task: each.candidates.rows[:most] for each in proposers})
        records = [*(each.record for each in proposers), *self._related()]
        spread = np.concatenate([each.rows for each in drawn])
        return Experience(describer, records, spread, _ROOM, state.seed)

    @on_one_thread()
    def choose(self, states: Sequence[SearchState], progress: float) -> SearchState:
        self.experience.learn()
        if self.is_exploring != (exploring := progress < _EXPLORING and not self.is_alone):
            self.is_exploring = exploring
            for each in self._proposers.values():
                each.promise = np.inf
        idle = [each for each in self._far_apart if each.state in states]
        begun, waiting = (
            [each for each in idle if each.record.ranked],
            [each for each in idle if not each.record.ranked],
        )
        if waiting and len(begun) < self._due(len(idle), progress):
            return min(waiting, key=lambda each: each.state.history.runs).state
        # Weighing every task after every run would be slow, so only the favourite and one other are weighed.
        self._choices += 1
        rivals = [max(begun, key=lambda each: each.promise), begun[self._choices % len(begun)]]
        for each in rivals:
            each.weigh()
        chosen = max(rivals, key=lambda each: each.promise)
        chosen.promise *= _SPENT
        return chosen.state

    def _due(self, tasks: int, progress: float) -> float:
        """Return how many tasks should have had a first run by now."""
        # Runs of one shape are the easiest to compare, so a kernel that is new is first learnt on few.
        delay = 0 if len(self.experience.records) > len(self._proposers) else _DELAY
        return max(1 + (progress >= delay / 2), tasks * (progress - delay) / (_OPENING - delay))

    @cached_property
    def _far_apart(self) -> list["LearningProposer"]:
        """The most central task, and then each time the one that is farthest from all before it."""
        proposers = list(self._proposers.values())
        places = np.array([self.experience.site(each.state.task).coordinates for each in proposers])
        distances = np.square(places[:, None] - places).sum(axis=2)
        order = [int(distances.sum(axis=1).argmin())]
        while len(order) < len(proposers):
            nearest = distances[:, order].min(axis=1)
            nearest[order] = -1
            order.append(int(nearest.argmax()))
        return [proposers[each] for each in order]

    def _related(self) -> list[Record]:
        """Return the stored runs of the problems that lie near the batch's, and are none of them."""
        states = list(self._proposers)
        own, parameters = {each.task.problem_key for each in states}, states[0].task.parameters
        found = {
            task.problem_key: (task, runs)
            for state in states[:: -(-len(states) // _ASKED_FOR_RELATED)]
            for task, runs in state.related()
            if task.problem_key not in own and task.parameters.names == parameters.names
        }
        return [Record(task, RunHistory(parameters, runs), is_related=True) for task, runs in found.values()]


class LearningProposer(Proposer):
    """Proposes the candidate with the greatest expected gain, from a pool that grows where that is high."""

    def __init__(self, state: SearchState, sampler: LearningSampler) -> None:
        super().__init__(state)
        self._sampler, self.record = sampler, Record(state.task, state.history)
        # Learning from a model means correcting its constants, so one without any serves as a rough cost.
        modelled = isinstance(state.space, Model) and bool(state.task.operator.constants)
        self.candidates = (ModelCandidates if modelled else SpaceCandidates)(state.task, state.seed)
        self._is_modelled = modelled
        self._least_gain = _LEAST_GAIN if modelled else _LEAST_GAIN_UNMODELLED
        self.promise = np.inf
        """The gain that was expected of the task's next run, when it was last weighed."""
        self._prepared: list[Point] = []
        self._weighed_at: tuple[int, bool] | None = None

    def stages(self) -> dict[str, int]:
        return self.candidates.stages | {"weighed, with neighbours": self._pool.weighed}

    def proposal(self) -> Point | None:
        self.weigh()
        return next(iter(self._most_promising(self._gain, 1)), None)

    @on_one_thread()
    def likely_after(self, running: Point) -> list[Point]:
        """Return the next proposals, if `running` turns out as expected."""
        self.weigh()
        forecast = self._forecast
        for place in self._pool.places([running]) if self.record.ranked else ():
            removed = self._covariance_with(forecast, place) ** 2 / (forecast.variance[place] + _BLUR**2 / 2)
            forecast = forecast._replace(variance=np.maximum(forecast.variance - removed, 1e-8))
        likely = self._most_promising(self._gain_of(forecast, self._chance), _PREPARED + 1)
        self._prepared = [each for each in likely if each != running][:_PREPARED]
        return self._prepared

    @on_one_thread()
    def rules_out(self, point: Point) -> bool:
        self._sampler.experience.learn()
        return point in self._sampler.experience.unbuildable(self.state.task)

    @on_one_thread()
    def favourites(self) -> list[Point]:
        self._sampler.experience.learn()
        return self.record.ranked

    @on_one_thread()
    def weigh(self) -> None:
        """Learn from any new run, grow the pool, and work out each candidate's expected gain."""
        experience, pool, task = self._sampler.experience, self._pool, self.state.task
        experience.learn()
        if self._weighed_at == (now := (experience.version, self._sampler.is_exploring)):
            return
        self._weighed_at, site = now, experience.site(task)
        leaders = [point for each in experience.records for point in each.ranked[:_LEADERS]]
        near = pool.neighbours(self.record.ranked[:_LEADERS])
        pool.add([*self.candidates.adopt(list(dict.fromkeys(leaders))), *self.candidates.fresh(), *near])
        forecast = experience.surrogate.predict(site, pool.rows, pool.features)
        chance = experience.chance_to_work(task, pool.rows)
        gain = self._gain_of(forecast, chance)
        for _ in range(_GROWTH_ROUNDS if self._sampler.is_alone else 1):
            fastest = pool.neighbours_of_least(np.where(chance > 0.3, forecast.mean, np.inf), _FASTEST_GROWN)
            if not (new := pool.add([*fastest, *pool.neighbours_of_least(-gain, _PROMISING_GROWN)])):
                break
            forecast = forecast.joined(experience.surrogate.predict(site, *new))
            chance = np.append(chance, experience.chance_to_work(task, new[0]))
            gain = self._gain_of(forecast, chance)
        if len(gain) > (limit := self._pool_limit(forecast)):
            kept = np.sort(np.argsort(-gain, kind="stable")[: limit // 2])
            pool.keep(kept)
            forecast, chance, gain = forecast.take(kept), chance[kept], gain[kept]
        self._forecast, self._chance, self._gain = forecast, chance, gain
        self.promise = gain.max() / len(self.record) ** _FAIRNESS if self.record.ranked else np.inf

    def _pool_limit(self, forecast: Forecast) -> int:
        least, most = _POOL_SIZES
        wanted = _POOL_WORK // max(1, forecast.explained.shape[1])
        return max(least, min(wanted, most if self._sampler.is_alone else most // 4))

    @cached_property
    def _pool(self) -> Pool:
        return Pool(
            self.state, self._sampler.experience.describer, [*self.candidates.first(), *self.state.starts]
        )

    def _gain_of(self, forecast: Forecast, chance: Floats) -> Floats:
        """Return what a run of each candidate is worth. It is negative for those that must not run."""
        worth, (mean, variance, _) = self._worth(chance), forecast
        if not self.record.ranked:
            # The first run is the likely best.
            gain = np.exp(-5 * np.minimum(mean - mean.min(), 50))
        else:
            gain = _expected_gain(self.record.best - mean, _DOUBT * np.sqrt(variance)) * self._boldness()
            if self._sampler.is_exploring:
                lesson = self._lesson(
                    forecast, int(np.where((chance > 0.6) & (worth > 0), mean, np.inf).argmin())
                )
                gain = lesson if (lesson * worth).max() >= self._least_gain else gain
            if not (self._is_modelled or self._sampler.is_alone):
                gain = gain + self._second_opinion(forecast)
        return np.where(worth > 0, gain * worth, -1)

    def _second_opinion(self, forecast: Forecast) -> Floats:
        """Return what the best tiling's untried neighbours may gain if the process is wrong about them.

        A belief that rests on a few confounded runs is never put right unless some run goes against it.
        """
        leader, pool = self.record.ranked[0], self._pool
        alike = [each for each in self._sampler.experience.records if each.ranked[:1] == [leader]]
        is_near = (pool.rows != leader).sum(axis=1) == 1
        is_near[pool.places(point for each in alike for point in each.history.timed)] = False
        gain = _expected_gain(
            np.minimum(self.record.best - forecast.mean, 0) / 2, 2 * np.sqrt(forecast.variance)
        )
        return np.asarray(_MISLED * np.sqrt(sum(not each.is_related for each in alike)) * is_near * gain)

    def _lesson(self, forecast: Forecast, favourite: int) -> Floats:
        """Return how much a run of each candidate is expected to improve the best prediction."""
        mean, variance, _ = forecast
        doubt = np.sqrt(variance)
        if mean[favourite] < self.record.best:
            doubt = np.abs(variance - self._covariance_with(forecast, favourite)) / doubt + 1e-5
        return _expected_gain(-np.abs(min(self.record.best, mean[favourite]) - mean), _CURIOSITY * doubt)

    def _covariance_with(self, forecast: Forecast, place: int) -> Floats:
        experience, pool = self._sampler.experience, self._pool
        site = experience.site(self.state.task)
        return experience.surrogate.covariance_with(site, pool.rows, pool.features, forecast, place)

    def _worth(self, chance: Floats) -> Floats:
        """Return a factor for each candidate, from its chance to work and the build that it needs."""
        experience, pool, state = self._sampler.experience, self._pool, self.state
        worth = chance**_CAUTION
        worth[pool.places(self._prepared)] *= _BUILT_BONUS
        is_exploring = self._sampler.is_exploring and self.record.ranked
        worth[pool.places(experience.worked[state.task.problem_kind])] *= (
            1 / _NOVELTY if is_exploring else _BUILT_BONUS
        )
        # A task that has nothing else to try may try a build that failed for another.
        worth[pool.places(experience.unbuildable(state.task))] *= 0 if self.record.ranked else 1e-150
        for settled in (state.history.timed, state.history.failed, state.closed):
            worth[pool.places(settled)] = 0
        return worth

    def _boldness(self) -> Floats:
        """Return a bonus for changing a field that few runs have changed, lest polish use up a budget."""
        ranked, rows = np.array(self.record.ranked), self._pool.rows
        # With no model, a lone search must leave its first basin, and the bonus would hold it there.
        if len(ranked) < _BOLD_AFTER or (self._sampler.is_alone and not self._is_modelled):
            return np.ones(len(rows))
        least = _BOLD_CHANGE * np.abs(ranked[0])
        bonus = _BOLD_BONUS / 3.0 ** (np.abs(ranked - ranked[0]) > least).sum(axis=0)
        return np.asarray(1 + ((np.abs(rows - ranked[0]) > least) * bonus).max(axis=1))

    def _most_promising(self, gain: Floats, count: int) -> list[Point]:
        order = np.argsort(-gain, kind="stable")
        worthwhile = order[gain[order] >= (self._least_gain if self.record.ranked else 0)]
        return list(islice(filter(self.state.is_open, map(self._pool.points.__getitem__, worthwhile)), count))

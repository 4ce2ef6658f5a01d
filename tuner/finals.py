"""The end of a device search: finalists are timed again, and one is named the winner."""

import math
from collections import Counter
from statistics import median_high

from tilewright.tuner.history import Point, noise
from tilewright.tuner.sampling.base import SearchState

_FINALISTS, _MOST_RUNS = 4, 5
"""So many of the sampler's favourites are finalists, and one search runs each at most so often."""
_CONTENTION, _TIE, _UPSET = 2.0, 0.25, 2.7
"""In standard errors of a difference of two times: within how many of the leader a tiling is worth another
run, within how many two tilings tie, and by how many a challenger must beat the incumbent."""
_DOUBTFUL_REPEATS = 2.0
"""With only so many repeated runs to judge the noise by, a challenger needs twice the lead."""
LEAST_FOR_FINALS = 3
"""A task with a smaller budget cannot afford to run any tiling twice."""


def reserve(runs: float, has_model: bool) -> int:
    """Return how many of a lone task's runs are kept for the finals. With no model, the search needs more."""
    if runs < 2 * LEAST_FOR_FINALS:
        return int(runs >= LEAST_FOR_FINALS)
    return max(2, min(12, int(min(runs, 1000)) // (5 if has_model else 12)))


class Finals:
    """Names a winner. `ran` counts each tiling's runs in this search, since older ones prove nothing."""

    def __init__(self, state: SearchState, incumbent: Point | None, ran: Counter[Point]) -> None:
        self._state, self._history, self._incumbent, self._ran = state, state.history, incumbent, ran

    def next_run(self, favourites: list[Point]) -> Point | None:
        """Return the finalist to time again, or None once that would change nothing.

        `favourites` are the timed tilings, best first by all that is known of them and of their like.
        """
        if not favourites:
            return None
        finalists = [*favourites[:_FINALISTS], min(favourites, key=self._time_us), *self.defender()]
        finalists = list(dict.fromkeys(finalists))
        for point in (*self.defender(), finalists[0]):
            if not self.is_retimed(point):
                return point
        leader = self.winner()
        # An upset is confirmed while runs are left: among many equal tilings, one will be lucky twice.
        if self.defender() and leader != self._incumbent and self._ran[leader] < _MOST_RUNS:
            return leader
        close = [each for each in finalists if self._lead(leader, each) < _CONTENTION]
        if len(close) < 2 and leader in close:
            close = [each for each in close if self._runs_disagree(each)]
        unsettled = (each for each in close if self._ran[each] < _MOST_RUNS)
        return min(unsettled, key=lambda each: len(self._history.timed[each]), default=None)

    def contenders(self) -> list[Point]:
        """Return the tilings that may win: those with a good run in this search, and no failure since."""
        return [each for each in self._history.timed if self._ran[each]]

    def winner(self) -> Point:
        """Return the fastest re-timed tiling or, if none could be re-timed, the fastest contender."""
        retimed = list(filter(self.is_retimed, self.contenders()))
        fastest = min(retimed or self.contenders(), key=lambda each: (self._time_us(each), each))
        for incumbent in self.defender():
            if incumbent not in retimed or not self._unseats(fastest, incumbent):
                return incumbent
        tied = {each for each in retimed or [fastest] if self._lead(fastest, each) <= _TIE}
        return min(tied - {self._incumbent}, key=lambda each: (self._state.predicted_us(each), each))

    def defender(self) -> list[Point]:
        """Return the incumbent, unless there is none or it has failed."""
        return [self._incumbent] if self._incumbent and self._incumbent in self._history.timed else []

    def is_retimed(self, point: Point) -> bool:
        return self._ran[point] > 0 and len(self._history.timed[point]) > 1

    def _unseats(self, challenger: Point, incumbent: Point) -> bool:
        """Whether a challenger's lead is more than the luckiest of many equal tilings would show."""
        repeats = sum(len(runs) - 1 for runs in self._history.timed.values())
        # The whole device may be faster today than when the incumbent's older runs were made.
        incumbent_us = min(self._time_us(incumbent), self._time_us(incumbent, last=self._ran[incumbent]))
        lead = math.log(incumbent_us / self._time_us(challenger))
        return lead > _UPSET * (1 + _DOUBTFUL_REPEATS / repeats) * self._error(challenger, incumbent)

    def _time_us(self, point: Point, last: int = 0) -> float:
        """Return the time by which a tiling is ranked: the slower of two middle runs, so luck cannot win."""
        return median_high(self._history.times_us(point)[-last:]) * self._state.handicap(point)

    def _runs_disagree(self, point: Point) -> bool:
        """Whether the median, which is the time that will be reported, rests on an outlier."""
        history = self._history
        return math.log(median_high(history.times_us(point)) / history.time_us(point)) > noise([history])

    def _lead(self, point: Point, rival: Point) -> float:
        """Return by how many standard errors `point` is faster than `rival`."""
        return math.log(self._time_us(rival) / self._time_us(point)) / self._error(point, rival)

    def _error(self, *points: Point) -> float:
        """Return the standard error of the difference between two tilings' log times."""
        return noise([self._history]) * math.sqrt(sum(1 / len(self._history.timed[each]) for each in points))

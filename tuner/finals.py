"""The end of a device search: finalists are timed again, and one is named the winner."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from statistics import median_high

from tilewright.tuner.tally import Point, Tally, noise

_FINALISTS = 4
_MOST_RUNS = 5
"""Of one finalist in one search."""
_CONTENTION, _TIE, _UPSET = 2.0, 0.25, 2.5
"""In standard errors of a difference of two times: within how many of the leader a tiling is worth another
run, within how many two tilings tie, and by how many a challenger must beat the holder."""
_DOUBTFUL_REPEATS = 2.5
"""With only so many repeated runs to judge the noise by, a challenger needs twice the lead."""


def reserve(runs: float) -> int:
    """How many of a budget's runs are kept for the finals."""
    return 0 if runs < 3 else 1 if runs < 6 else max(2, int(min(runs, 60)) // 5)


class Finals:
    """`holder` is the tiling that is served now. `order` ranks tilings that tie, and must never change."""

    def __init__(
        self,
        tally: Tally,
        holder: Point | None,
        order: Callable[[Point], float],
        handicap: Callable[[Point], float],
        ran: Iterable[Point],
    ) -> None:
        self._tally, self._holder, self._order, self._handicap = tally, holder, order, handicap
        self.ran = Counter(ran)
        """This search's good runs. Older ones alone prove nothing: the device may have changed since."""

    def next_run(self, favourites: list[Point]) -> Point | None:
        """The finalist to time again, or None once that would change nothing.

        `favourites` are the timed tilings, best first by all that is known of them and of their like.
        """
        if not favourites:
            return None
        finalists = [*favourites[:_FINALISTS], min(favourites, key=self._time_us), *self._defender()]
        finalists = list(dict.fromkeys(finalists))
        for point in (*self._defender(), finalists[0]):
            if not self._is_retimed(point):
                return point
        leader = self.winner()
        close = [each for each in finalists if self._lead(leader, each) < _CONTENTION]
        if len(close) < 2 and leader in close:
            close = [each for each in close if self._runs_disagree(each)]
        unsettled = (each for each in close if self.ran[each] < _MOST_RUNS)
        return min(unsettled, key=lambda each: len(self._tally.timed[each]), default=None)

    def contenders(self) -> list[Point]:
        """Return the tilings that may win: those with a good run in this search, and no failure since."""
        return [each for each in self._tally.timed if self.ran[each]]

    def winner(self) -> Point:
        """The fastest tiling that was re-timed or, if the budget allowed no re-timing, the fastest of all."""
        contenders = self.contenders() or list(self._tally.timed)
        retimed = list(filter(self._is_retimed, contenders))
        fastest = min(retimed or contenders, key=lambda each: (self._time_us(each), each))
        for holder in self._defender():
            if holder not in retimed or not self._unseats(fastest, holder):
                return holder
        tied = (each for each in retimed or [fastest] if self._lead(fastest, each) <= _TIE)
        return min(set(tied) - {self._holder}, key=lambda each: (self._order(each), each))

    def unverified_holder(self) -> Point | None:
        """It runs first, so that a tiling that has stopped working is not served for longer than need be."""
        return next((each for each in self._defender() if not self.ran[each]), None)

    def is_confirmed(self) -> bool:
        return self._is_retimed(self.winner())

    def _defender(self) -> list[Point]:
        return [self._holder] if self._holder and self._holder in self._tally.timed else []

    def _unseats(self, challenger: Point, holder: Point) -> bool:
        """Whether a lead is more than the luckiest of many equal tilings would show."""
        repeats = sum(len(runs) - 1 for runs in self._tally.timed.values())
        # The whole device may be faster today than when the holder's older runs were made.
        today_us = median_high(self._tally.times_us(holder)[-self.ran[holder] :]) * self._handicap(holder)
        lead = math.log(min(today_us, self._time_us(holder)) / self._time_us(challenger))
        return lead > _UPSET * (1 + _DOUBTFUL_REPEATS / repeats) * self._error(challenger, holder)

    def _is_retimed(self, point: Point) -> bool:
        return self.ran[point] > 0 and len(self._tally.timed[point]) > 1

    def _time_us(self, point: Point) -> float:
        """Of two middle runs the slower, so that one lucky run cannot lower it."""
        return median_high(self._tally.times_us(point)) * self._handicap(point)

    def _runs_disagree(self, point: Point) -> bool:
        """Whether the median, which is the time that will be reported, rests on a freak run."""
        tally = self._tally
        return math.log(median_high(tally.times_us(point)) / tally.time_us(point)) > noise([tally])

    def _lead(self, point: Point, rival: Point) -> float:
        """By how many standard errors `point` is faster."""
        return math.log(self._time_us(rival) / self._time_us(point)) / self._error(point, rival)

    def _error(self, *points: Point) -> float:
        """Return the standard error of the difference between two tilings' log times."""
        return noise([self._tally]) * math.sqrt(sum(1 / len(self._tally.timed[each]) for each in points))

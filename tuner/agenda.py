"""What a search runs next: what it owes, the sampler's proposals, and then the finals."""

from collections import Counter
from collections.abc import Iterable

from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.tuner.finals import Finals, reserve
from tilewright.tuner.sampling.samplers import CandidateSampler
from tilewright.tuner.tally import Point, Tally

_MOST_REJECTIONS = 2
"""A tiling whose profile is rejected this often is left alone until the next search."""
_MOST_FUTILE_RUNS = 6
"""A search ends once so many runs in a row had a time that cannot count: the benchmark is at fault."""


class Agenda:
    """`owed` tilings run whatever the sampler thinks. A runner with no noise has no `finals`.

    `retries` failed in an earlier search. They run once more: first if `retry_first`, and otherwise only if
    the request leaves nothing else to run.
    """

    def __init__(
        self,
        sampler: CandidateSampler,
        tally: Tally,
        owed: Iterable[Point] = (),
        finals: Finals | None = None,
        retries: Iterable[Point] = (),
        retry_first: bool = False,
    ) -> None:
        self._sampler, self._tally, self._owed, self._finals = sampler, tally, list(owed), finals
        self._rejections = Counter[Point]()
        self._retries, self._retry_first, self._futile_runs = list(retries), retry_first, 0

    def next_run(self, runs: int, left: float) -> Point | None:
        """Given the runs made so far and how many more the budget allows. None ends the search."""
        finals = self._finals
        if self._futile_runs >= _MOST_FUTILE_RUNS:
            return None
        if finals and (holder := finals.unverified_holder()) and self._may_run(holder):
            return holder
        if self._retries and (self._retry_first or not (self._tally.timed or self._sampler.proposal())):
            return self._retries[0]
        if (owed := self._still_owed()) and self._tally.timed:
            return owed[0]
        proposal = self._sampler.proposal()
        if not finals or not self._tally.timed or (proposal and left > reserve(runs + left)):
            return proposal
        if (finalist := finals.next_run(self._sampler.favourites())) and self._may_run(finalist):
            return finalist
        # The finals are settled early. A new tiling needs two runs to win.
        return proposal if left >= 2 else None

    def likely_after(self, running: Point, runs: int, left: float) -> list[Point]:
        """New tilings that may run after this one, given the counts as they will be then."""
        if left <= (reserve(runs + left) if self._finals else 0):
            return []
        owed = [each for each in self._still_owed() if each != running]
        return owed or self._sampler.likely_after(running)

    def note(self, run: Measurement) -> None:
        point = self._tally.point(run.tiling)
        self._tally.add(run)
        self._retries = [each for each in self._retries if each != point]
        futile = run.outcome is Outcome.REJECTED or point in self._tally.uncounted
        self._futile_runs = self._futile_runs + 1 if futile else 0
        if run.outcome is Outcome.OK and not run.checked:
            # A benchmark that checks nothing cannot clear them.
            for each in self._tally.suspect:
                self._sampler.ban(each)
        if run.outcome is Outcome.REJECTED:
            self._rejections[point] += 1
            if not self._may_run(point):
                self._sampler.ban(point)
        elif self._finals:
            self._finals.ran[point] += 1

    def winner(self) -> Point | None:
        """Return the best tiling. On a device, older runs alone make no winner: the kernel may be broken."""
        if self._finals:
            return self._finals.winner() if self._finals.contenders() else None
        tally, handicap = self._tally, self._sampler.handicap
        return min(tally.timed, key=lambda each: tally.time_us(each) * handicap(each), default=None)

    def is_unfinished(self) -> bool:
        unconfirmed = self._finals is not None and not self._finals.is_confirmed()
        return unconfirmed or bool(self._still_owed() or self._sampler.proposal())

    def _still_owed(self) -> list[Point]:
        return list(filter(self._sampler.is_open, self._owed))

    def _may_run(self, point: Point) -> bool:
        uncounted = self._finals and self._finals.ran[point] and point in self._tally.uncounted
        return self._rejections[point] < _MOST_REJECTIONS and not uncounted

"""What a search runs next: what it owes, the sampler's proposals, and then the finals."""

from collections import Counter
from collections.abc import Iterable

from analytical.evidence import Measurement, Outcome
from tuner.finals import Finals, reserve
from tuner.sampling.samplers import CandidateSampler
from tuner.tally import Point, Tally

_MOST_REJECTIONS = 2
"""A tiling whose profile is rejected this often is left alone until the next search."""


class Agenda:
    """`owed` tilings run whatever the sampler thinks. A runner with no noise has no `finals`."""

    def __init__(
        self,
        sampler: CandidateSampler,
        tally: Tally,
        owed: Iterable[Point] = (),
        finals: Finals | None = None,
    ) -> None:
        self._sampler, self._tally, self._owed, self._finals = sampler, tally, list(owed), finals
        self._rejections = Counter[Point]()

    def next_run(self, runs: int, left: float) -> Point | None:
        """Given the runs made so far and how many more the budget allows. None ends the search."""
        finals = self._finals
        if finals and (holder := finals.unverified_holder()) and self._may_run(holder):
            return holder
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
        if run.outcome is Outcome.REJECTED:
            self._rejections[point] += 1
            if not self._may_run(point):
                self._sampler.ban(point)
        elif self._finals:
            self._finals.ran[point] += 1

    def winner(self) -> Point:
        return self._finals.winner() if self._finals else min(self._tally.timed, key=self._tally.time_us)

    def is_unfinished(self) -> bool:
        unconfirmed = self._finals is not None and not self._finals.is_confirmed()
        return unconfirmed or bool(self._still_owed() or self._sampler.proposal())

    def _still_owed(self) -> list[Point]:
        return list(filter(self._sampler.is_open, self._owed))

    def _may_run(self, point: Point) -> bool:
        return self._rejections[point] < _MOST_REJECTIONS

"""The sampler for our own simulator, which is its own prior and so has nothing to learn."""

from collections.abc import Iterable

import numpy as np

from tilewright.tuner.history import Point
from tilewright.tuner.sampling.base import Proposer, SearchState

# The simulator agrees with its own ranking, so it needs only the head of the list.
_MARGIN, _SHORTLIST = 0.02, 16


class SimulatedProposer(Proposer):
    """Proposes the fastest candidate, until neither a candidate nor a neighbour beats the best so far."""

    knows_times = True

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        assert state.cost
        self._cost = state.cost
        self._shortlist = self._cost.prune(_MARGIN, _SHORTLIST)
        self._times_us: dict[Point, float] = {}
        self._explored: set[Point] = set()
        self._add([*map(tuple, self._shortlist.rows.tolist()), *state.starts, *state.history.timed])
        for point in [each for each in self._times_us if not state.is_open(each)]:
            self._add(state.neighbours(point))

    def stages(self) -> dict[str, int]:
        return self._shortlist.stages

    def proposal(self) -> Point | None:
        state, times_us = self.state, self._times_us
        best = min(state.history.timed, key=times_us.__getitem__, default=None)
        if best and best not in self._explored:
            self._explored.add(best)
            self._add(state.neighbours(best))
        point = next(filter(state.is_open, sorted(times_us, key=times_us.__getitem__)), None)
        return None if point and best and times_us[best] <= times_us[point] else point

    def _add(self, points: Iterable[Point]) -> None:
        if new := [point for point in dict.fromkeys(points) if point not in self._times_us]:
            times_us = self._cost.simulate_rows(np.array(new, dtype=np.int64))
            for point, time_us in zip(new, times_us.tolist(), strict=True):
                self._times_us[point] = time_us * self.state.handicap(point)

"""One task's candidates: a bounded pool that moves towards the promising part of a space of any size."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tilewright.tuner.history import Point
from tilewright.tuner.sampling.base import SearchState
from tilewright.tuner.sampling.features import Describer, Features, Floats, Rows


class Pool:
    """`points`, `rows` and `features` describe the same tilings, in the same order."""

    def __init__(self, state: SearchState, describer: Describer, points: Iterable[Point]) -> None:
        self._state, self._describer = state, describer
        self.points = list(dict.fromkeys(points))
        self.rows: Rows = np.array(self.points, np.int64)
        self.features = describer.describe(state.task, self.rows)
        self._places = {point: place for place, point in enumerate(self.points)}
        self.weighed = len(self.points)
        """How many candidates have entered the pool."""
        self._grown = set[Point]()
        """The tilings whose neighbours have entered since the pool last shrank."""

    def places(self, points: Iterable[Point]) -> list[int]:
        """Return the places of those of these tilings that are in the pool."""
        return [self._places[each] for each in self._places.keys() & points]

    def neighbours(self, origins: Iterable[Point]) -> list[Point]:
        """Return the neighbours of those of these tilings whose neighbours the pool may lack."""
        new = [each for each in origins if each not in self._grown]
        self._grown.update(new)
        return [point for each in new for point in self._state.neighbours(each)]

    def neighbours_of_least(self, key: Floats, count: int) -> list[Point]:
        """Return the neighbours of up to `count` more of the candidates that lead by `key`."""
        leading = (self.points[each] for each in np.argsort(key, kind="stable")[: 10 * count])
        return self.neighbours(islice((each for each in leading if each not in self._grown), count))

    def add(self, points: Iterable[Point]) -> tuple[Rows, Features] | None:
        """Take in the tilings that the pool lacks and return them, or None if it has them all."""
        if not (new := [each for each in dict.fromkeys(points) if each not in self._places]):
            return None
        rows = np.array(new, np.int64)
        features = self._describer.describe(self._state.task, rows)
        self._places.update((point, place) for place, point in enumerate(new, len(self.points)))
        self.points, self.rows = self.points + new, np.vstack([self.rows, rows])
        self.features = Features.joined([self.features, features])
        self.weighed += len(new)
        return rows, features

    def keep(self, places: NDArray[np.intp]) -> None:
        """Drop every candidate but those at these places."""
        self.points = [self.points[each] for each in places]
        self.rows, self.features = self.rows[places], self.features.take(places)
        self._places = {point: place for place, point in enumerate(self.points)}
        self._grown.clear()

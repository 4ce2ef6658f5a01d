"""The tuned shapes of one kind of problem, held in memory so that the nearest are found in microseconds."""

import math
from collections.abc import Iterable, Iterator
from operator import le

import numpy as np
from numpy.typing import NDArray

from tilewright.storage.rows import SIZE_DIGITS, pack_sizes, unpack_sizes

_REACH = math.log(4) + 1e-9
"""A tiling made for a size over four times larger or smaller has nothing to teach the model."""
_EACH_SIDE = 512
"""How many shapes are compared on each side of the one asked for, which bounds the time of a search."""
_PLACE_VALUES = 10.0 ** np.arange(SIZE_DIGITS)[::-1]


class ShapeIndex:
    """Shapes in the order of `tasks.reversed_sizes`, in which those of one layer lie together.

    An index never changes, so threads may share it.
    """

    def __init__(self, places: NDArray[np.bytes_], logs: NDArray[np.float64]) -> None:
        self._places, self._logs = places, logs
        """The logarithms have a row for each size, the last size first."""
        self._lowest, self._highest = (
            (logs.min(axis=1) - _REACH).tolist(),
            (logs.max(axis=1) + _REACH).tolist(),
        )

    @classmethod
    def of(cls, places: Iterable[str]) -> "ShapeIndex":
        """Return the index of one or more values of `tasks.reversed_sizes`."""
        packed = np.array(sorted(set(places)), np.bytes_)
        digits = packed.view(np.uint8).reshape(len(packed), -1, SIZE_DIGITS) - np.uint8(ord("0"))
        sizes = np.einsum("srd,d->rs", digits, _PLACE_VALUES, order="C")
        return cls(packed, np.log(np.maximum(1, sizes)))

    def extended(self, places: Iterable[str]) -> "ShapeIndex":
        """Return the index with these shapes too."""
        more = ShapeIndex.of(places)
        at = self._places.searchsorted(more._places)
        is_new = self._places.take(at, mode="clip") != more._places
        return ShapeIndex(
            np.insert(self._places, at[is_new], more._places[is_new]),
            np.insert(self._logs, at[is_new], more._logs[:, is_new], axis=1),
        )

    def nearest(self, sizes: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """Yield the other shapes within reach, by their `distance` from these sizes."""
        own = sizes[::-1]
        logs = [math.log(each or 1) for each in own]
        if not all(map(le, self._lowest, logs)) or not all(map(le, logs, self._highest)):
            return
        middle = int(self._places.searchsorted(np.bytes_(pack_sizes(own))))
        start = max(0, middle - _EACH_SIDE)
        apart = np.abs(self._logs[:, start : middle + _EACH_SIDE] - np.array(logs)[:, None])
        distances, is_masked = np.add.reduce(apart), False
        while (distance := distances.item(at := int(distances.argmin()))) < math.inf:
            # Until the sum is out of reach, no one size is.
            if distance > _REACH and not is_masked:
                distances[(apart > _REACH).any(axis=0)], is_masked = math.inf, True
                continue
            distances[at] = math.inf
            if (found := unpack_sizes(self._places.item(start + at))) != own:
                yield found[::-1]

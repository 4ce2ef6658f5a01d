"""Keeping the few least of many values in compiled code, without storing or sorting them all.

A ranking is a heap with its worst value on top. Each of its entries names a slot, the place in the caller's
own array where the thing that has this value is kept.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import empty_records, jit, record_dtype


class Rank:
    value: float
    slot: int


_RANK = record_dtype(Rank)

Ranking = NDArray[Any]


@jit
def new_ranking(size: int) -> Ranking:
    """Return a ranking with room for `size` values, and at least one."""
    ranking = empty_records(max(1, size), _RANK)
    for slot in range(len(ranking)):
        ranking[slot].value, ranking[slot].slot = np.inf, slot
    return ranking


@jit
def _replace_top(ranking: Ranking, size: int, value: float, slot: int) -> None:
    here = 0
    while 2 * here + 1 < size:
        child = 2 * here + 1
        if child + 1 < size and ranking[child + 1].value > ranking[child].value:
            child += 1
        if ranking[child].value <= value:
            break
        ranking[here] = ranking[child]
        here = child
    ranking[here].value, ranking[here].slot = value, slot


@jit
def worst(ranking: Ranking) -> float:
    """Return the worst value that is kept, which is infinite while there is room."""
    return ranking[0].value  # type: ignore[no-any-return]


@jit
def admits(ranking: Ranking, value: float) -> bool:
    """Return whether a value is less than the worst one that is kept."""
    return value < worst(ranking)


@jit
def admit(ranking: Ranking, value: float) -> int:
    """Put a value in the place of the worst one, and return the slot that it takes over."""
    slot: int = ranking[0].slot
    _replace_top(ranking, len(ranking), value, slot)
    return slot


@jit
def admit_at(ranking: Ranking, value: float, slot: int) -> None:
    """Keep a value if it is among the least. It belongs to something that already has a slot."""
    if admits(ranking, value):
        _replace_top(ranking, len(ranking), value, slot)


@jit
def close(ranking: Ranking) -> int:
    """Sort the ranking, least first, and return how many values it has. It can admit no more after that."""
    count = 0
    for size in range(len(ranking) - 1, 0, -1):
        value, slot = ranking[size].value, ranking[size].slot
        ranking[size] = ranking[0]
        _replace_top(ranking, size, value, slot)
    while count < len(ranking) and ranking[count].value < np.inf:
        count += 1
    return count

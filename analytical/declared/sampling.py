"""Legal rows of a product of parameters that may be far too large to list.

Rows are built one parameter at a time, and each rule is applied as soon as its parameters are there. While
the partial rows are few they are all kept, so a small legal space is found whole even in a huge product.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.analytical.declared.grid import Formula, Mask, Rows

_FIRST_WIDTH = 4096
_MOST_CELLS = 1 << 22
_MOST_MOVES = 16


class Found(NamedTuple):
    rows: Rows
    is_whole: bool
    """Whether these are all the legal rows."""


class Product:
    """The product of some codes, with the rules that its rows must keep."""

    def __init__(
        self,
        codes: Sequence[Sequence[int]],
        rules: Sequence[Formula],
        holds: Callable[[Rows, Sequence[Formula]], Mask],
    ) -> None:
        self._codes, self._rules, self._holds = codes, rules, holds

    def find(self, count: int, rng: np.random.Generator, sizes: Sequence[int] = ()) -> Found:
        """Return at least `count` distinct legal rows if it can. `sizes` hint at where rare ones lie."""
        width, widest = max(_FIRST_WIDTH, 2 * count), _MOST_CELLS // len(self._codes)
        while True:
            found = self._build(self._codes, width, rng)
            if found.is_whole or len(found.rows) >= count:
                return found
            if width >= widest:
                break
            width = min(8 * width, widest)
        # Rules such as `a * b * c == 4096` or `a + b + c < 20` leave only small, round or dividing values.
        likely = self._build([_likely(each, sizes) for each in self._codes], width, rng)
        return Found(np.unique(np.concatenate([found.rows, likely.rows]), axis=0), False)

    def _build(self, codes: Sequence[Sequence[int]], width: int, rng: np.random.Generator) -> Found:
        """Return the legal rows that are left if at most `width` random partial rows are kept at a time."""
        rows, is_whole = np.zeros((1, len(codes)), np.int64), True
        waiting, placed = list(self._rules), set[int]()
        while len(rows) and len(placed) < len(codes):
            column = self._next_column(codes, waiting, placed)
            total = len(rows) * len(codes[column])
            is_whole &= total <= width
            picks = np.arange(total) if total <= width else rng.choice(total, width, False, shuffle=False)
            parents, positions = np.divmod(picks, len(codes[column]))
            rows = rows[parents]
            rows[:, column] = _take(codes[column], positions)
            placed.add(column)
            if due := [each for each in waiting if each.columns <= placed]:
                rows = rows[self._holds(rows, due)]
                waiting = [each for each in waiting if not each.columns <= placed]
        return Found(rows, is_whole)

    @staticmethod
    def _next_column(codes: Sequence[Sequence[int]], waiting: list[Formula], placed: set[int]) -> int:
        """Return a parameter of the rule that needs the fewest further combinations, or else any other."""

        def combinations(columns: Iterable[int]) -> float:
            return sum(np.log(len(codes[each])) for each in columns)

        needed = [each.columns - placed for each in waiting if each.columns - placed]
        columns = min(needed, key=combinations, default=frozenset(range(len(codes))) - placed)
        return min(columns, key=lambda each: (len(codes[each]), each))


def moves(codes: Sequence[int], code: int, sizes: Sequence[int] = ()) -> list[int]:
    """Return the codes that a parameter may move to: all the others, or some near and some round ones."""
    if len(codes) <= _MOST_MOVES + 1:
        return [each for each in codes if each != code]
    at = bisect_left(codes, code)
    near = [codes[at + step] for step in (-1, 1, -2, 2) if 0 <= at + step < len(codes)]
    scaled = [_at_least(codes, each) for each in (code // 2, code * 2, code * 3 // 4, code * 3 // 2)]
    rounder = [_at_least(codes, 1 << shift) for shift in range(32)]
    rounder += [_at_least(codes, -(-size // parts)) for size in sizes for parts in (1, 2, 4)]
    rounder.sort(key=lambda each: max(abs(each), abs(code), 1) / max(min(abs(each), abs(code)), 1))
    chosen = dict.fromkeys([*near, *scaled, codes[0], codes[-1], *rounder])
    return [each for each in chosen if each != code][:_MOST_MOVES]


def _likely(codes: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """Return a parameter's smallest and largest values, its powers of two, and the divisors of the sizes."""
    wanted = [1 << shift for shift in range(32)]
    wanted += [each for size in sizes for n in range(1, 65) if size % n == 0 for each in (n, size // n)]
    return sorted({*codes[:8], codes[-1], *(_at_least(codes, each) for each in wanted)})


def _at_least(codes: Sequence[int], wanted: int) -> int:
    return codes[min(bisect_left(codes, wanted), len(codes) - 1)]


def _take(codes: Sequence[int], positions: Rows) -> Rows:
    if isinstance(codes, range):
        return codes.start + positions * codes.step
    return np.array(codes, np.int64)[positions]

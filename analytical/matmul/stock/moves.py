"""The moves from one entry to its neighbours, as a table.

A move changes some of the fields that the search chooses, and frees those that follow from them. The rules
allow more, but the search keeps to the forms that the vendor's own tilings take, which every release runs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import entry, jit, round_up
from tilewright.analytical.matmul.records import FRACTAL, FREE, Workload
from tilewright.analytical.matmul.stock.copies import LONGEST_K, set_copies
from tilewright.analytical.matmul.stock.fields import (
    DETERMINISTIC_SPLIT_K,
    HOLD_A,
    HOLD_B,
    MOST_BLOCKS,
    PLAIN,
    SINGLE_CORE_SPLIT_K,
    STOCK_NAMES,
)
from tilewright.analytical.matmul.stock.pool import FIELDS, PINS, Pool, end, keep, new_pool
from tilewright.analytical.matmul.stock.records import StockTiling
from tilewright.analytical.matmul.stock.rules import SPLIT_SIDE

CHOSEN = {
    PLAIN: ("baseM", "baseN", "baseK", "stepKa", "stepKb", "l2MTileBlock", "l2NTileBlock", "l2IterateOrder"),
    SINGLE_CORE_SPLIT_K: ("singleCoreM", "singleCoreN", "stepM", "stepKa"),
    DETERMINISTIC_SPLIT_K: ("usedCoreNum", "iterateOrder"),
    HOLD_A: ("baseM", "baseN", "baseK", "stepKb"),
    HOLD_B: ("baseM", "baseN", "baseK", "singleCoreM"),
}
"""The fields that the search chooses in each template. The others follow from them."""
RESIDENT = ((1, 4), (2, 4), (3, 3), (1, 3))
"""The blocks of A, along M and along K, that single-core split-K keeps in L1."""


class _Change(NamedTuple):
    """The new value is the old one times `halves` / 2, rounded up to `unit`, plus `added`."""

    halves: int
    added: int
    unit: int = 1


_Move = dict[str, _Change]
_ANEW, _SAME, _DOUBLE, _HALF = _Change(0, FREE), _Change(2, 0), _Change(4, 0), _Change(1, 0)
_TWO, _WHOLE_K = _Change(0, 2), _Change(0, MOST_BLOCKS)
_MORE, _LESS = _Change(2, 1), _Change(2, -1)


def _resized(name: str, unit: int, **others: _Change) -> list[_Move]:
    changes = [*(_Change(2, each * unit) for each in (1, -1, 2, -2)), _DOUBLE, _Change(1, 0, unit)]
    return [{name: change, **others} for change in changes]


def _set(name: str, *values: int) -> list[_Move]:
    return [{name: _Change(0, value)} for value in values]


def _steps(a: _Change, b: _Change) -> _Move:
    return {"stepKa": a, "stepKb": b}


_STEP_CHANGES = (_ANEW, _SAME, _HALF, _DOUBLE, _MORE, _LESS, _TWO, _WHOLE_K)
_STEPS = _steps(_ANEW, _ANEW)
_SUPER_TILES = {"l2MTileBlock": _ANEW, "l2NTileBlock": _ANEW}
_PIPELINE = {"baseK": _ANEW, **_STEPS, **_SUPER_TILES}
_SHORTER, _LONGEST = _Change(1, 0, FRACTAL), _Change(0, LONGEST_K)
_QUICK: list[_Move] = [
    _steps(_WHOLE_K, _WHOLE_K),
    _steps(_WHOLE_K, _ANEW),
    _steps(_DOUBLE, _HALF),
    {"l2MTileBlock": _Change(2, 2)},
    {"l2NTileBlock": _Change(2, 2)},
    _steps(_SAME, _TWO),
    _steps(_SAME, _MORE),
    {"baseK": _LONGEST, **_STEPS},
    _steps(_MORE, _HALF),
    _steps(_HALF, _HALF),
    {"l2MTileCnt": _LESS, "l2MTileBlock": _ANEW},
    {"baseN": _Change(2, -FRACTAL), **_PIPELINE},
    _steps(_ANEW, _MORE),
    _steps(_TWO, _DOUBLE),
    {"l2NTileBlock": _LESS},
    {"baseN": _DOUBLE, **_PIPELINE},
    _steps(_SAME, _HALF),
    _steps(_LESS, _SAME),
    _steps(_MORE, _ANEW),
]
"""The moves of the plain template that most often gain on a first guess, in that order."""
QUICK_MOVES = len(_QUICK)
_MOVES: dict[int, list[_Move]] = {
    PLAIN: [
        *_QUICK,
        *_resized("stepKa", 1),
        *_resized("stepKb", 1),
        *(_steps(a, b) for a in _STEP_CHANGES for b in _STEP_CHANGES),
        *_resized("l2MTileCnt", 1, l2MTileBlock=_ANEW),
        *_resized("l2NTileCnt", 1, l2NTileBlock=_ANEW),
        *_resized("l2MTileBlock", 1),
        *_resized("l2NTileBlock", 1),
        *_set("l2IterateOrder", 0, 1, 2),
        *_resized("baseK", FRACTAL, **_STEPS),
        *_resized("baseK", FRACTAL),
        *({"baseK": _LONGEST, **_STEPS, name: _Change(0, step)} for name in _STEPS for step in range(1, 5)),
        *_resized("baseM", FRACTAL, **_PIPELINE | {"baseK": _LONGEST}),
        *_resized("baseN", FRACTAL, **_PIPELINE | {"baseK": _LONGEST}),
        {"baseK": _DOUBLE, **_steps(_HALF, _HALF)},
        {"baseK": _SHORTER, **_steps(_DOUBLE, _DOUBLE)},
        *_resized("baseM", FRACTAL, **_SUPER_TILES),
        *_resized("baseN", FRACTAL, **_SUPER_TILES),
        *_resized("baseM", FRACTAL, **_PIPELINE),
        *_resized("baseN", FRACTAL, **_PIPELINE),
    ],
    SINGLE_CORE_SPLIT_K: [
        *({"stepM": _Change(0, m), "stepKa": _Change(0, k)} for m, k in sorted(RESIDENT)),
        {"singleCoreM": _Change(2, 0, SPLIT_SIDE)},
        {"singleCoreN": _Change(1, 0, SPLIT_SIDE)},
        *_resized("singleCoreM", FRACTAL),
        *_resized("singleCoreN", SPLIT_SIDE),
    ],
    DETERMINISTIC_SPLIT_K: [
        *_set("iterateOrder", 0, 1),
        *_resized("usedCoreNum", 1),
        *({"usedCoreNum": _Change(2, more)} for more in range(3, 13)),
    ],
    HOLD_A: [*_resized("stepKb", 1), *_resized("baseK", FRACTAL), *_resized("baseN", FRACTAL)],
    HOLD_B: [
        {"singleCoreM": _DOUBLE},
        {"baseM": _SHORTER, "baseK": _ANEW},
        *_resized("baseM", FRACTAL),
        *_resized("baseK", FRACTAL),
        *_resized("singleCoreM", FRACTAL),
        *_resized("baseN", FRACTAL),
        *_resized("baseM", FRACTAL, baseK=_ANEW, singleCoreM=_ANEW),
        *_resized("baseN", FRACTAL, baseK=_ANEW),
    ],
}
_TABLE = np.array(
    [
        [
            move.get(name, _SAME if name in (*CHOSEN[template], "tilingEnable") else _ANEW)
            for name in STOCK_NAMES
        ]
        for template, moves in _MOVES.items()
        for move in moves
    ]
)
_HALVES, _ADDED, _UNITS = (np.ascontiguousarray(_TABLE[:, :, part]).reshape(-1) for part in range(3))
_TEMPLATES = np.array(list(_MOVES))
_ENDS = np.cumsum([0, *map(len, _MOVES.values())])
MOST_MOVES = max(map(len, _MOVES.values()))


@jit
def moves_of(template: int) -> tuple[int, int]:
    """Return the first of a template's moves, and their number. The most useful ones come first."""
    kind = 0
    for index in range(len(_TEMPLATES)):
        kind = index if _TEMPLATES[index] == template else kind
    return _ENDS[kind], _ENDS[kind + 1] - _ENDS[kind]


@jit
def draft_move(w: Workload, pool: Pool, origin: StockTiling, words: NDArray[np.int64], move: int) -> bool:
    """Draft the entry that a move leads to, and return whether there is one. `words` are the origin's."""
    place = end(pool)
    for field in range(FIELDS):
        at, pin = move * FIELDS + field, pool.words[field]
        scaled = words[field] * _HALVES[at] + 1 >> 1
        value = (scaled + _UNITS[at] - 1 & -_UNITS[at]) + _ADDED[at]
        if value <= 0 < scaled:
            return False
        pool.words[place * FIELDS + field] = value if pin == FREE else pin
    t = pool.tilings[place]
    set_copies(w, pool.tilings[PINS], t)
    if t.baseM >= max(origin.baseM, w.M) + FRACTAL or t.baseN >= max(origin.baseN, w.N) + FRACTAL:
        return False
    # Nor does a move make a block longer than K, or a super-tile larger than the output.
    is_large = max(0, t.l2MTileBlock - 1) * t.baseM >= w.M or max(0, t.l2NTileBlock - 1) * t.baseN >= w.N
    return not is_large and t.baseK <= max(origin.baseK, round_up(w.K, FRACTAL))


@entry
def neighbours(w: Workload, pins: NDArray[Any], origins: NDArray[Any], for_bank: bool) -> NDArray[Any]:
    """Return the distinct wanted entries that are one move away from the first origin."""
    pool, words = new_pool(MOST_MOVES, pins[0], for_bank), origins.view(np.int64)
    first, count = moves_of(origins[0].tilingEnable)
    for move in range(first, first + count):
        if draft_move(w, pool, origins[0], words, move):
            keep(w, pool)
    return pool.tilings[PINS + 1 : end(pool)]

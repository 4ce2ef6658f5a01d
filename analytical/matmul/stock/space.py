"""The knowledge bank entries worth a look: the operator's own, a spread over all templates, and neighbours.

Each function returns the freely chosen fields of some tilings, one `Columns` for each template. The rules
allow more, but the search keeps to the forms that the vendor's own tilings take, which every release runs.
"""

from typing import Any

import numpy as np

from tilewright.analytical.matmul.records import FRACTAL
from tilewright.analytical.matmul.stock.fields import (
    DETERMINISTIC_SPLIT_K,
    HOLD_A,
    HOLD_B,
    PLAIN,
    SINGLE_CORE_SPLIT_K,
)
from tilewright.analytical.matmul.stock.rules import SPLIT_SIDE, SPLIT_STEP
from tilewright.analytical.matmul.stock.templates import Columns, ceil_div, round_up
from tilewright.analytical.model import Tiling

LONG_K = 27392
"""From this K on, the vendor's host tiling splits K."""
FEW_ROUNDS = 4
"""With fewer rounds than this, it resizes its block to fill the last one."""

_VENDOR_SIDES = (16, 32, 64, 96, 128, 192, 256, 512)
_SIDES = (*range(16, 257, 16), 288, 320, 384, 448, 512)
_RESIDENT = ((3, 3), (2, 4), (1, 4), (1, 3))
"""The blocks of A, along M and along K, that single-core split-K keeps in L1."""

_FREE = {
    PLAIN: ("baseM", "baseN", "baseK", "stepKa", "stepKb", "l2MTileBlock", "l2NTileBlock", "l2IterateOrder"),
    SINGLE_CORE_SPLIT_K: ("singleCoreM", "singleCoreN", "stepM", "stepKa"),
    DETERMINISTIC_SPLIT_K: ("usedCoreNum", "iterateOrder"),
    HOLD_A: ("baseM", "baseN", "baseK", "singleCoreN", "stepKb"),
    HOLD_B: ("baseM", "baseN", "baseK", "singleCoreM"),
}
"""The fields that the search chooses in each template. The others follow from them."""


def _blocks(w: Any, sides: tuple[int, ...]) -> Columns:
    """Return every block of these sides, cut to the matrix, that L0C holds."""
    along_m, along_n = ({min(each, round_up(side, FRACTAL)) for each in sides} for side in (w.M, w.N))
    pairs = [(m, n) for m in sorted(along_m) for n in sorted(along_n) if 4 * m * n <= w.l0c_bytes]
    return dict(zip(("baseM", "baseN"), np.array(pairs).T, strict=True))


def _single_core_splits(w: Any, resident: tuple[tuple[int, int], ...], rounds: tuple[int, ...]) -> Columns:
    """Return tiles that give each core one for each round, with rows that start on a 256-byte boundary."""
    unit_m = SPLIT_SIDE if w.a_km else FRACTAL
    tiles = {
        (round_up(ceil_div(w.M, each * w.cores // across), unit), round_up(ceil_div(w.N, across), SPLIT_SIDE))
        for each in rounds
        for across in range(1, w.cores + 1)
        for unit in (unit_m, SPLIT_SIDE)
    }
    chosen = np.array([(*tile, *blocks) for tile in sorted(tiles) for blocks in resident]).T
    return {"tilingEnable": SINGLE_CORE_SPLIT_K, **dict(zip(_FREE[SINGLE_CORE_SPLIT_K], chosen, strict=True))}


def vendor_choices(w: Any) -> list[Columns]:
    """Return the few tilings among which the operator is taken to choose when the bank has no entry.

    The templates follow the conditions of its host tiling. Where that sizes a block by its own formulas, or
    aclnn calls the closed MatMulV2, the caller takes the fastest of these.
    """
    few = ceil_div(w.M, 128) * ceil_div(w.N, 256) < FEW_ROUNDS * w.cores or min(w.M, w.N) < 256
    usual = {"baseM": np.array([128, 256]), "baseN": np.array([256, 128])}
    choices = [{"tilingEnable": PLAIN, **(_blocks(w, _VENDOR_SIDES) if few else usual)}]
    idle = 2 * ceil_div(w.M, SPLIT_SIDE) * ceil_div(w.N, SPLIT_SIDE) < w.cores and (w.a_km or w.b_kn)
    if w.K >= LONG_K or (idle and w.cores * SPLIT_STEP * SPLIT_SIDE <= w.K):
        choices.append({"tilingEnable": DETERMINISTIC_SPLIT_K, "iterateOrder": np.arange(2)})
    if w.K >= LONG_K:
        choices.append(_single_core_splits(w, _RESIDENT[:2], (1,)))
    return choices


def spread(w: Any, template: int | None) -> list[Columns]:
    """Return the tilings that a search starts from, in one template or in all that are searched.

    No run of the template that holds A is known, so it is searched only when it is asked for.
    """
    blocks, cores = _blocks(w, _SIDES), np.arange(2, w.cores + 1)
    orders = {"usedCoreNum": np.repeat(cores, 2), "iterateOrder": np.tile((0, 1), len(cores))}
    choices = {
        PLAIN: {"tilingEnable": PLAIN, **blocks},
        SINGLE_CORE_SPLIT_K: _single_core_splits(w, _RESIDENT, (1, 2)),
        DETERMINISTIC_SPLIT_K: {"tilingEnable": DETERMINISTIC_SPLIT_K, **orders},
    }
    if template is not None:
        return [choices.get(template, blocks) | {"tilingEnable": template}]
    if w.N * w.K * w.element_bytes < w.l1_bytes:
        choices[HOLD_B] = {"tilingEnable": HOLD_B, **blocks}
    return list(choices.values())


def free_fields(tiling: Tiling) -> Columns:
    """Return the template of a tiling, and the fields that the search chooses in it."""
    names = _FREE.get(tiling["tilingEnable"], _FREE[PLAIN])
    return {name: tiling[name] for name in ("tilingEnable", *names)}


def _nearby(w: Any, name: str, value: int) -> set[int]:
    if name.endswith("Order"):
        return set(range(3 if name == "l2IterateOrder" else 2))
    unit = SPLIT_SIDE if name == "singleCoreN" else FRACTAL if name.startswith(("base", "single")) else 1
    values = {
        value - unit,
        value + unit,
        value - 2 * unit,
        value + 2 * unit,
        2 * value,
        round_up(value // 2, unit),
    }
    side = getattr(w, name[-1]) if unit > 1 else None
    return {each for each in values if each > 0 and (side is None or each < side + unit)}


def around(w: Any, tiling: Tiling) -> list[Columns]:
    """Return the tilings that differ from one in a free field, or in two that go together."""
    origin = free_fields(tiling)
    template = origin.pop("tilingEnable")
    moves = [
        {name: each} for name, value in origin.items() for each in sorted(_nearby(w, name, value) - {value})
    ]
    if template == SINGLE_CORE_SPLIT_K:
        moves = [move for move in moves if move.keys().isdisjoint(("stepM", "stepKa"))]
        moves += [{"stepM": m, "stepKa": k} for m, k in _RESIDENT]
    elif "stepKa" in origin:
        a, b, k = origin["stepKa"], origin["stepKb"], origin["baseK"]
        moves += [{"stepKa": step, "stepKb": step} for step in range(1, max(a, b) + 2)]
        moves += [{"baseK": 2 * k, "stepKa": ceil_div(a, 2), "stepKb": ceil_div(b, 2)}]
        moves += [{"baseK": round_up(k // 2, FRACTAL), "stepKa": 2 * a, "stepKb": 2 * b}]
    columns = {name: np.array([move.get(name, value) for move in moves]) for name, value in origin.items()}
    return [{"tilingEnable": template, **columns}] if moves else []

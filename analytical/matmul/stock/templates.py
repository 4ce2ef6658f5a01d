"""Filling in a template's 23 fields from the few that are chosen freely, the way MatMulV3's host tiling does.

Fields are columns, so one call makes many tilings. A field that is given is never changed.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.matmul.records import FRACTAL
from tilewright.analytical.matmul.stock.fields import (
    BY_ROWS,
    DETERMINISTIC_SPLIT_K,
    DIAGONAL,
    HOLD_A,
    HOLD_B,
    SINGLE_CORE_SPLIT_K,
    STOCK_NAMES,
)
from tilewright.analytical.matmul.stock.rules import SPLIT_ROW_BYTES, SPLIT_SIDE, SPLIT_STEP

Columns = dict[str, Any]
"""Tiling fields by name. Each is a whole number, or an array with one for each tiling."""
Rows = NDArray[np.int64]

SUPER_TILE_SHARE = 100 / 192
"""The share of L2 that the vendor lets one super-tile's inputs and output fill."""
LONGEST_ROW_BYTES = 512
"""The most of K that a block gets unless it is asked for."""
LONGEST_STEP = 8


def ceil_div(size: Any, unit: Any) -> Any:
    return -(-size // unit)


def round_up(size: Any, unit: Any) -> Any:
    return ceil_div(size, unit) * unit


def _power_of_two(most: Any) -> Any:
    return 1 << np.log2(np.maximum(1, most)).astype(np.int64)


def _fill_block(w: Any, t: Columns) -> None:
    """Choose the longest K of a power of two that L0A and L0B hold."""
    t.setdefault("baseM", min(128, round_up(w.M, FRACTAL)))
    t.setdefault("baseN", min(256, round_up(w.N, FRACTAL)))
    row_bytes = np.minimum(w.l0a_bytes // (t["dbL0A"] * t["baseM"]), w.l0b_bytes // (t["dbL0B"] * t["baseN"]))
    longest = _power_of_two(np.minimum(row_bytes, LONGEST_ROW_BYTES)) * 8 // w.bits
    t.setdefault("baseK", np.maximum(w.unit_k, np.minimum(longest, round_up(w.K, FRACTAL))))
    t.setdefault("singleCoreK", w.K)


def _fill_super_tiles(w: Any, t: Columns) -> None:
    """Choose the largest square of tiles that L2 keeps, with at least one for each core."""
    room, row = SUPER_TILE_SHARE * w.l2_bytes, w.K * w.element_bytes
    side = (np.sqrt(row**2 + room * w.out_bytes) - row) / w.out_bytes
    shorter = min(side, w.M, w.N)
    longer = (room - shorter * row) / (row + shorter * w.out_bytes)
    rows = {"M": shorter, "N": longer} if w.M < w.N else {"M": longer, "N": shorter}
    for axis, least in (("M", 4), ("N", ceil_div(w.cores, 4))):
        tiles = ceil_div(getattr(w, axis), t[f"singleCore{axis}"])
        wish = np.maximum(least, ceil_div(int(rows[axis]), t[f"singleCore{axis}"]))
        block = t.get(f"l2{axis}TileBlock", 0)
        count: Any = t.setdefault(f"l2{axis}TileCnt", ceil_div(tiles, np.where(block, block, wish)))
        t.setdefault(f"l2{axis}TileBlock", ceil_div(tiles, np.maximum(1, count)))


def _plain(w: Any, t: Columns) -> None:
    for axis in "MN":
        if f"singleCore{axis}" in t:
            t.setdefault(f"base{axis}", round_up(t[f"singleCore{axis}"], FRACTAL))
    _fill_block(w, t)
    # A and B each get half of L1 for two copies. A bias takes its room from A.
    for axis, step, room in (
        ("M", "stepKa", w.l1_bytes // 2 - 4 * w.bias * t["baseN"]),
        ("N", "stepKb", w.l1_bytes // 2),
    ):
        t.setdefault(f"singleCore{axis}", t[f"base{axis}"])
        most = _power_of_two(room * 8 // (2 * t[f"base{axis}"] * t["baseK"] * w.bits))
        t.setdefault(step, np.minimum(np.minimum(most, LONGEST_STEP), ceil_div(w.K, t["baseK"])))
    t.setdefault("dbL0C", 1)
    _fill_super_tiles(w, t)


def _held(w: Any, t: Columns, held: str, streamed: str) -> None:
    """Fill in a template that holds an input. `held` and `streamed` are N and M if that is B."""
    _fill_block(w, t)
    side, k_steps = getattr(w, held), ceil_div(w.K, t["baseK"])
    t.setdefault(f"singleCore{held}", side)
    t.setdefault(f"singleCore{streamed}", (1 + (held == "N")) * t[f"base{streamed}"])
    t.setdefault(f"step{held}", ceil_div(side, t[f"base{held}"]))
    own, other = ("stepKb", "stepKa") if held == "N" else ("stepKa", "stepKb")
    t.setdefault(own, k_steps)
    t.setdefault(other, k_steps if held == "N" else 1)
    t.setdefault("depthB1" if held == "N" else "depthA1", t[f"step{held}"] * t[own])
    t.setdefault("l2IterateOrder", BY_ROWS)
    for axis in "MN":
        t.setdefault(f"l2{axis}TileCnt", 1)
    _fill_super_tiles(w, t)


def _fill_split_blocks(w: Any, t: Columns) -> None:
    t.setdefault("baseM", SPLIT_SIDE)
    t.setdefault("baseN", SPLIT_SIDE)
    t.setdefault("baseK", SPLIT_ROW_BYTES * 8 // w.bits)
    if "singleCoreK" in t:
        t.setdefault("stepKa", ceil_div(t["singleCoreK"], t["baseK"]))
    t.setdefault("stepKa", t.get("stepKb", SPLIT_STEP))
    t.setdefault("stepKb", t["stepKa"])
    t.setdefault("singleCoreK", t["stepKa"] * t["baseK"])
    for name in ("l2MTileCnt", "l2NTileCnt", "l2MTileBlock", "l2NTileBlock"):
        t.setdefault(name, 1)


def _single_core_split(w: Any, t: Columns) -> None:
    _fill_split_blocks(w, t)
    t.setdefault("stepM", SPLIT_STEP)
    t.setdefault("singleCoreM", t["stepM"] * t["baseM"])
    t.setdefault("singleCoreN", round_up(w.N, SPLIT_SIDE))
    t.setdefault("iterateOrder", 1)
    t.setdefault("depthA1", np.maximum(2, t["stepM"]) * t["stepKa"])


def _deterministic_split(w: Any, t: Columns) -> None:
    _fill_split_blocks(w, t)
    keeps_a, held = t.setdefault("iterateOrder", 0) == 1, SPLIT_STEP * SPLIT_SIDE
    t.setdefault("singleCoreM", np.where(keeps_a, held, round_up(w.M, FRACTAL)))
    t.setdefault("singleCoreN", np.where(keeps_a, w.N, held))
    t.setdefault("stepM", np.where(keeps_a, SPLIT_STEP, 1))
    t.setdefault("stepN", np.where(keeps_a, 1, SPLIT_STEP))
    t.setdefault("depthA1", np.maximum(2, t["stepM"]) * t["stepKa"])
    t.setdefault("depthB1", np.maximum(2, t["stepN"]) * t["stepKb"])
    t.setdefault("usedCoreNum", np.minimum(w.cores, ceil_div(w.K, t["singleCoreK"])))


_TEMPLATES: dict[int, Callable[[Any, Columns], None]] = {
    SINGLE_CORE_SPLIT_K: _single_core_split,
    DETERMINISTIC_SPLIT_K: _deterministic_split,
    HOLD_A: lambda w, t: _held(w, t, "M", "N"),
    HOLD_B: lambda w, t: _held(w, t, "N", "M"),
}


def fill(w: Any, given: Mapping[str, Any]) -> Rows:
    """Return whole tilings, which may be illegal, of the one template that `given` names.

    `w` has a `Workload`'s fields as attributes.
    """
    t = {"dbL0A": 2, "dbL0B": 2, **given}
    _TEMPLATES.get(t["tilingEnable"], _plain)(w, t)
    t = {"stepM": 1, "stepN": 1, "iterateOrder": 0, "l2IterateOrder": DIAGONAL} | t
    t.setdefault("depthA1", 2 * t["stepM"] * t["stepKa"])
    t.setdefault("depthB1", 2 * t["stepN"] * t["stepKb"])
    t.setdefault("dbL0C", 1 + (8 * t["baseM"] * t["baseN"] <= w.l0c_bytes))
    tiles = ceil_div(w.M, t["singleCoreM"]) * ceil_div(w.N, t["singleCoreN"])
    t.setdefault("usedCoreNum", np.minimum(w.cores, tiles))
    rows = np.empty((max(np.size(each) for each in given.values()), len(STOCK_NAMES)), np.int64)
    for place, name in enumerate(STOCK_NAMES):
        rows[:, place] = t[name]
    return rows

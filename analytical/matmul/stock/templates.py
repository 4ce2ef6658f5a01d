"""Filling in a template's 23 fields from the few that are chosen freely, the way MatMulV3's host tiling does.

A field that is not `FREE` is never changed.
"""

import math
from typing import Any

from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.records import FRACTAL, FREE, Workload
from tilewright.analytical.matmul.stock.fields import (
    BY_ROWS,
    DETERMINISTIC_SPLIT_K,
    DIAGONAL,
    HOLD_A,
    HOLD_B,
    PLAIN,
    SINGLE_CORE_SPLIT_K,
)
from tilewright.analytical.matmul.stock.records import StockTiling, splits_k
from tilewright.analytical.matmul.stock.rules import SPLIT_ROW_BYTES, SPLIT_SIDE, SPLIT_STEP

SUPER_TILE_SHARE = 100 / 192
"""The share of L2 that the vendor lets one super-tile's inputs and output fill."""
LONGEST_ROW_BYTES = 512
"""The most of K that a block gets unless it is asked for."""
LONGEST_STEP = 8


@jit
def given(value: int, default: int) -> int:
    """Return the value of a field, or the default if the field is free."""
    return default if value == FREE else value


@jit
def power_of_two(most: int) -> int:
    """Return the largest power of two up to `most`, and at least 1."""
    power = 1
    while 2 * power <= most:
        power *= 2
    return power


@jit
def set_block(t: StockTiling, m: int, n: int) -> None:
    """Give a tiling these sides where they are free. A tile that must be one block decides them instead."""
    if t.tilingEnable != HOLD_B:
        m, n = round_up(given(t.singleCoreM, m), FRACTAL), round_up(given(t.singleCoreN, n), FRACTAL)
    t.baseM, t.baseN = given(t.baseM, m), given(t.baseN, n)
    t.dbL0A, t.dbL0B = given(t.dbL0A, 2), given(t.dbL0B, 2)


@jit
def split_tile(w: Workload, tiles: int, across: int) -> tuple[int, int]:
    """Return the sides that cut the output into up to `tiles` tiles, `across` of them along N."""
    return round_up(ceil_div(w.M, tiles // across), FRACTAL), round_up(ceil_div(w.N, across), SPLIT_SIDE)


@jit
def set_split(t: StockTiling, m: int, n: int, blocks_m: int, blocks_k: int) -> None:
    """Give single-core split-K a tile, and the blocks of A that stay in L1, where they are free."""
    t.singleCoreM, t.singleCoreN = given(t.singleCoreM, m), given(t.singleCoreN, n)
    t.stepM = given(t.stepM, blocks_m)
    if t.singleCoreK == FREE:
        t.stepKa = given(t.stepKa, given(t.stepKb, blocks_k))


@jit
def l0_row_bytes(w: Workload, t: StockTiling) -> int:
    """Return the most bytes of K that L0A and L0B hold of each row of a block."""
    return min(w.l0a_bytes // (t.dbL0A * t.baseM), w.l0b_bytes // (t.dbL0B * t.baseN))


@jit
def _super_tile_rows(w: Workload) -> tuple[int, int]:
    """Return the rows of A and of B in the largest square of the output that L2 keeps, with its inputs."""
    room, row = SUPER_TILE_SHARE * w.l2_bytes, w.K * w.element_bytes
    side = (math.sqrt(row * row + room * w.out_bytes) - row) / w.out_bytes
    shorter = min(side, float(min(w.M, w.N)))
    longer = (room - shorter * row) / (row + shorter * w.out_bytes)
    return (int(shorter), int(longer)) if w.M < w.N else (int(longer), int(shorter))


@jit
def _super_tiles(tiles: int, count: int, block: int, wish: int) -> tuple[int, int]:
    """Return the number of super-tiles along one side, and the tiles in each."""
    count = given(count, ceil_div(tiles, block if block > 0 else wish))
    return count, given(block, ceil_div(tiles, max(1, count)))


@jit
def _half_of_l1(w: Workload, room: int, side: int, base_k: int) -> int:
    """Return the blocks in each of an input's two copies."""
    return power_of_two(min(LONGEST_STEP, room * 4 // (side * base_k * w.bits)))


@jit
def _fill_dealt(w: Workload, t: StockTiling) -> None:
    """Fill in the plain template, or one that holds an input."""
    set_block(t, min(128, w.M + -w.M % FRACTAL), min(256, w.N + -w.N % FRACTAL))
    if t.baseK == FREE:
        longest = power_of_two(min(l0_row_bytes(w, t), LONGEST_ROW_BYTES)) * 8 // w.bits
        t.baseK = max(w.unit_k, min(longest, round_up(w.K, FRACTAL)))
    t.singleCoreK, steps = given(t.singleCoreK, w.K), ceil_div(w.K, t.baseK)
    if t.tilingEnable == HOLD_B:
        t.singleCoreM, t.singleCoreN = given(t.singleCoreM, 2 * t.baseM), given(t.singleCoreN, w.N)
        t.stepN = given(t.stepN, ceil_div(w.N, t.baseN))
        t.stepKa, t.stepKb = given(t.stepKa, steps), given(t.stepKb, steps)
        t.depthB1 = given(t.depthB1, t.stepN * t.stepKb)
    elif t.tilingEnable == HOLD_A:
        t.singleCoreM, t.stepKa, t.stepKb = (
            given(t.singleCoreM, w.M),
            given(t.stepKa, steps),
            given(t.stepKb, 1),
        )
        t.depthA1 = given(t.depthA1, t.stepKa)
    else:
        t.dbL0C = given(t.dbL0C, 1)
    if t.tilingEnable in (HOLD_A, HOLD_B):
        t.l2MTileCnt, t.l2NTileCnt = given(t.l2MTileCnt, 1), given(t.l2NTileCnt, 1)
        t.l2IterateOrder = given(t.l2IterateOrder, BY_ROWS)
    t.singleCoreM, t.singleCoreN = given(t.singleCoreM, t.baseM), given(t.singleCoreN, t.baseN)
    if t.stepKa == FREE:  # a bias takes its room from A
        t.stepKa = min(steps, _half_of_l1(w, w.l1_bytes // 2 - 4 * w.bias * t.baseN, t.baseM, t.baseK))
    if t.stepKb == FREE:
        t.stepKb = min(steps, _half_of_l1(w, w.l1_bytes // 2, t.baseN, t.baseK))
    # A super-tile has at least one tile for each core.
    rows_m, rows_n = _super_tile_rows(w)
    wish_m = max(4, ceil_div(rows_m, t.singleCoreM))
    wish_n = max((w.cores + 3) // 4, ceil_div(rows_n, t.singleCoreN))
    tiles_m, tiles_n = ceil_div(w.M, t.singleCoreM), ceil_div(w.N, t.singleCoreN)
    t.l2MTileCnt, t.l2MTileBlock = _super_tiles(tiles_m, t.l2MTileCnt, t.l2MTileBlock, wish_m)
    t.l2NTileCnt, t.l2NTileBlock = _super_tiles(tiles_n, t.l2NTileCnt, t.l2NTileBlock, wish_n)


@jit
def _fill_split(w: Workload, t: StockTiling) -> None:
    """Fill in one of the split-K templates."""
    t.baseM, t.baseN = given(t.baseM, SPLIT_SIDE), given(t.baseN, SPLIT_SIDE)
    t.baseK = given(t.baseK, SPLIT_ROW_BYTES * 8 // w.bits)
    step = given(t.stepKb, SPLIT_STEP) if t.singleCoreK == FREE else ceil_div(t.singleCoreK, t.baseK)
    t.stepKa = given(t.stepKa, step)
    t.stepKb, t.singleCoreK = given(t.stepKb, t.stepKa), given(t.singleCoreK, t.stepKa * t.baseK)
    t.l2MTileCnt, t.l2NTileCnt = given(t.l2MTileCnt, 1), given(t.l2NTileCnt, 1)
    t.l2MTileBlock, t.l2NTileBlock = given(t.l2MTileBlock, 1), given(t.l2NTileBlock, 1)
    t.iterateOrder = given(t.iterateOrder, int(t.tilingEnable == SINGLE_CORE_SPLIT_K))
    if t.tilingEnable == DETERMINISTIC_SPLIT_K:
        t.usedCoreNum = given(t.usedCoreNum, min(w.cores, ceil_div(w.K, t.singleCoreK)))
    if t.iterateOrder or t.tilingEnable == SINGLE_CORE_SPLIT_K:
        t.stepM = given(t.stepM, SPLIT_STEP)
        whole_n = round_up(w.N, SPLIT_SIDE) if t.tilingEnable == SINGLE_CORE_SPLIT_K else w.N
        t.singleCoreM, t.singleCoreN = given(t.singleCoreM, t.stepM * t.baseM), given(t.singleCoreN, whole_n)
        t.depthA1 = given(t.depthA1, max(2, t.stepM) * t.stepKa)
    else:
        t.stepN = given(t.stepN, SPLIT_STEP)
        t.singleCoreM = given(t.singleCoreM, round_up(w.M, FRACTAL))
        t.singleCoreN = given(t.singleCoreN, t.stepN * t.baseN)
        t.depthB1 = given(t.depthB1, max(2, t.stepN) * t.stepKb)


@jit
def fill(w: Workload, t: StockTiling) -> None:
    """Give every free field its usual value. The tiling may be illegal."""
    t.tilingEnable = given(t.tilingEnable, PLAIN)
    if splits_k(t):
        _fill_split(w, t)
    else:
        _fill_dealt(w, t)
    t.dbL0A, t.dbL0B = given(t.dbL0A, 2), given(t.dbL0B, 2)
    t.dbL0C = given(t.dbL0C, 1 + (8 * t.baseM * t.baseN <= w.l0c_bytes))
    t.stepM, t.stepN = given(t.stepM, 1), given(t.stepN, 1)
    t.iterateOrder, t.l2IterateOrder = given(t.iterateOrder, 0), given(t.l2IterateOrder, DIAGONAL)
    t.depthA1, t.depthB1 = given(t.depthA1, 2 * t.stepM * t.stepKa), given(t.depthB1, 2 * t.stepN * t.stepKb)
    tiles = ceil_div(w.M, t.singleCoreM) * ceil_div(w.N, t.singleCoreN)
    t.usedCoreNum = given(t.usedCoreNum, min(w.cores, tiles))


@entry
def fill_all(w: Workload, tilings: NDArray[Any]) -> None:
    for index in range(len(tilings)):
        fill(w, tilings[index])

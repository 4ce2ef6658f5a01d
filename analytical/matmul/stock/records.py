"""A knowledge bank's tiling as a record that compiled code reads, and what its template implies."""

from tilewright.analytical.jit import ceil_div, jit, record_dtype
from tilewright.analytical.matmul.records import Workload
from tilewright.analytical.matmul.stock.fields import DETERMINISTIC_SPLIT_K, SINGLE_CORE_SPLIT_K

MAX_ROW_ELEMENTS = 65535
"""The longest row that a copy from GM to L1 can convert to NZ on its way."""


class StockTiling:
    usedCoreNum: int
    singleCoreM: int
    singleCoreN: int
    singleCoreK: int
    baseM: int
    baseN: int
    baseK: int
    depthA1: int
    depthB1: int
    stepM: int
    stepN: int
    iterateOrder: int
    stepKa: int
    stepKb: int
    dbL0A: int
    dbL0B: int
    dbL0C: int
    l2MTileCnt: int
    l2NTileCnt: int
    l2MTileBlock: int
    l2NTileBlock: int
    l2IterateOrder: int
    tilingEnable: int


STOCK_TILING = record_dtype(StockTiling)


@jit
def as_tuple(t: StockTiling) -> tuple[int, ...]:
    """Return the fields of a tiling, in their order."""
    sizes = t.usedCoreNum, t.singleCoreM, t.singleCoreN, t.singleCoreK, t.baseM, t.baseN, t.baseK
    copies = t.depthA1, t.depthB1, t.stepM, t.stepN, t.iterateOrder, t.stepKa, t.stepKb
    super_tiles = t.l2MTileCnt, t.l2NTileCnt, t.l2MTileBlock, t.l2NTileBlock, t.l2IterateOrder
    return sizes + copies + (t.dbL0A, t.dbL0B, t.dbL0C) + super_tiles + (t.tilingEnable,)


@jit
def splits_k(t: StockTiling) -> bool:
    return t.tilingEnable in (SINGLE_CORE_SPLIT_K, DETERMINISTIC_SPLIT_K)


@jit
def tile_counts(w: Workload, t: StockTiling) -> tuple[int, int]:
    """Return the number of tiles along M and along N."""
    return ceil_div(w.M, t.singleCoreM), ceil_div(w.N, t.singleCoreN)


@jit
def super_tile(w: Workload, t: StockTiling) -> tuple[int, int]:
    """Return the tiles along M and along N in one L2 super-tile, as the kernel works them out."""
    if t.l2MTileBlock and t.l2NTileBlock:
        return t.l2MTileBlock, t.l2NTileBlock
    tiles_m, tiles_n = tile_counts(w, t)
    return ceil_div(tiles_m, max(1, t.l2MTileCnt)), ceil_div(tiles_n, max(1, t.l2NTileCnt))


@jit
def _is_converted(w: Workload, inner: int, outer: int) -> bool:
    row_bytes = inner * w.bits // 8
    if inner > MAX_ROW_ELEMENTS:
        return True
    if row_bytes % 256 == 0 or row_bytes == 384 or (row_bytes < 256 and row_bytes % 32 == 0):
        return False
    short = row_bytes <= 192 or (row_bytes <= 384 and inner % 2 == 0) or (row_bytes <= 512 and inner % 4 == 0)
    return w.bits < 32 or (outer > 8192 and inner > 1 and short)


@jit
def converted_inputs(w: Workload) -> tuple[bool, bool]:
    """Return whether the vector cores rewrite A and B as NZ before the Cube starts.

    The operator decides that from the length of their rows (`GetMoreArgs`), whatever the bank says.
    """
    a = _is_converted(w, w.M, w.K) if w.a_km else _is_converted(w, w.K, w.M)
    b = _is_converted(w, w.N, w.K) if w.b_kn else _is_converted(w, w.K, w.N)
    return a, b and not w.b_nz

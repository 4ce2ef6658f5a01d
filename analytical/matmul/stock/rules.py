"""Which knowledge bank entries MatMulV3 runs correctly. CANN itself checks almost none of this.

The rules come from the operator's kernels (ops-nn, `matmul/mat_mul_v3/op_kernel`) and from the Matmul API,
and agree with 1,657 runs on a 910B3 under CANN 8.1.
"""

from enum import IntEnum, auto
from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.records import FRACTAL, Workload
from tilewright.analytical.matmul.rules import MAX_BLOCK
from tilewright.analytical.matmul.stock.fields import (
    HOLD_A,
    HOLD_B,
    SINGLE_CORE_SPLIT_K,
    STAGGERED,
)
from tilewright.analytical.matmul.stock.records import (
    StockTiling,
    converted_inputs,
    splits_k,
    super_tile,
    tile_counts,
)

SPLIT_SIDE, SPLIT_ROW_BYTES, SPLIT_STEP = 128, 256, 3
"""Deterministic split-K is written for blocks of 128 x 128 with 256 bytes of K, and holds 3 x 3 of them."""


class StockRule(IntEnum):
    """A rule's value is the number of its bit."""

    TEMPLATE = auto()
    TEMPLATE_INPUTS = auto()
    CORES_ON_CHIP = auto()
    BLOCK_MULTIPLE = auto()
    BLOCK_LIMIT = auto()
    TILE_SIDE = auto()
    TILE_IS_BLOCK = auto()
    WHOLE_K = auto()
    SUPER_TILES = auto()
    DEPTH = auto()
    STEPS_DIVIDE = auto()
    GROUP_HOLDS_K = auto()
    PASS_IS_ONE_COPY = auto()
    SPLIT_BLOCKS = auto()
    SPLIT_TILE = auto()
    SPLIT_CORES = auto()
    HELD_WHOLE = auto()
    ONE_SUPER_TILE = auto()
    L0A = auto()
    L0B = auto()
    L0C = auto()
    BIAS_TABLE = auto()
    L1 = auto()


class StockFootprint(NamedTuple):
    """Bytes in use, all buffers of a kind together."""

    l0a: int
    l0b: int
    l0c: int
    bias_table: int
    l1: int


@jit
def _bit(rule: StockRule, broken: bool) -> int:
    return int(broken) << rule.value


@entry
def footprint(w: Workload, t: StockTiling) -> tuple[StockFootprint, StockFootprint]:
    """Return the bytes that a tiling uses, and those that the chip has."""
    row_bytes, bias = t.baseK * w.bits // 8, w.bias * 4 * t.baseN
    used = StockFootprint(
        l0a=t.dbL0A * t.baseM * row_bytes,
        l0b=t.dbL0B * t.baseN * row_bytes,
        l0c=t.dbL0C * t.baseM * t.baseN * 4,
        bias_table=bias,
        l1=(t.depthA1 * t.baseM + t.depthB1 * t.baseN) * row_bytes + bias,
    )
    return used, StockFootprint(w.l0a_bytes, w.l0b_bytes, w.l0c_bytes, w.bias_bytes, w.l1_bytes)


@jit
def _api_rules(w: Workload, t: StockTiling) -> int:
    """Check the Matmul API's rules, which hold in every template."""
    k, copy_a, copy_b = min(t.singleCoreK, w.K), t.stepM * t.stepKa, t.stepN * t.stepKb
    longer, shorter = max(t.stepKa, t.stepKb), min(t.stepKa, t.stepKb)
    partial = (t.stepM > 1 and t.stepKa * t.baseK < k) or (t.stepN > 1 and t.stepKb * t.baseK < k)
    broken = (
        _bit(StockRule.BLOCK_MULTIPLE, t.baseM % w.unit_m + t.baseN % w.unit_n + t.baseK % w.unit_k > 0)
        | _bit(StockRule.BLOCK_LIMIT, max(t.baseM, t.baseN, t.baseK) > MAX_BLOCK)
        | _bit(
            StockRule.DEPTH, t.depthA1 not in (copy_a, 2 * copy_a) or t.depthB1 not in (copy_b, 2 * copy_b)
        )
        | _bit(StockRule.STEPS_DIVIDE, longer % shorter > 0 and longer * t.baseK < k)
        | _bit(StockRule.GROUP_HOLDS_K, partial)
    )
    used, room = footprint(w, t)
    for index in range(len(used)):
        broken |= int(used[index] > room[index]) << (StockRule.L0A.value + index)
    return broken


@jit
def _dealt_rules(w: Workload, t: StockTiling) -> int:
    """Check the templates that deal tiles. They find the last super-tile's size by unsigned subtraction."""
    tiles_m, tiles_n = tile_counts(w, t)
    block_m, block_n = super_tile(w, t)
    covers_m = (t.l2MTileCnt - 1) * block_m < tiles_m <= t.l2MTileCnt * block_m
    covers_n = (t.l2NTileCnt - 1) * block_n < tiles_n <= t.l2NTileCnt * block_n
    return _bit(StockRule.WHOLE_K, t.singleCoreK != w.K) | _bit(
        StockRule.SUPER_TILES, not (covers_m and covers_n)
    )


@jit
def _holds_whole(w: Workload, t: StockTiling, side: int, tile: int, copied: int, step_k: int) -> bool:
    return tile == side and copied >= side and step_k * t.baseK >= w.K


@jit
def _deterministic_rules(w: Workload, t: StockTiling) -> int:
    """Check deterministic split-K.

    With one core, the vector cores read the result without waiting for its copy. A core with no piece of K
    leaves its partial result unwritten.
    """
    held, square = SPLIT_STEP * SPLIT_SIDE, SPLIT_STEP * SPLIT_STEP
    if t.iterateOrder:
        groups = (t.stepM, t.depthA1, t.stepN, t.depthB1)
        tile = t.singleCoreM == held and t.singleCoreN == w.N
    else:
        groups = (t.stepN, t.depthB1, t.stepM, t.depthA1)
        tile = t.singleCoreN == held and w.M <= t.singleCoreM <= round_up(w.M, FRACTAL)
    block = t.baseM == SPLIT_SIDE and t.baseN == SPLIT_SIDE and t.baseK * w.bits == 8 * SPLIT_ROW_BYTES
    return (
        _bit(StockRule.SPLIT_BLOCKS, not block or groups != (SPLIT_STEP, square, 1, 2 * SPLIT_STEP))
        | _bit(StockRule.SPLIT_TILE, not tile)
        | _bit(StockRule.SPLIT_CORES, not 2 <= t.usedCoreNum <= ceil_div(w.K, t.singleCoreK))
    )


@jit
def _template_rules(w: Workload, t: StockTiling) -> int:
    if splits_k(t):
        one_copy = t.stepKa == t.stepKb and t.singleCoreK == t.stepKa * t.baseK
        broken = _bit(StockRule.PASS_IS_ONE_COPY, not one_copy)
        return broken if t.tilingEnable == SINGLE_CORE_SPLIT_K else broken | _deterministic_rules(w, t)
    broken = _dealt_rules(w, t)
    if t.tilingEnable == HOLD_B:
        whole = _holds_whole(w, t, w.N, t.singleCoreN, t.stepN * t.baseN, t.stepKb)
        return broken | _bit(StockRule.HELD_WHOLE, not whole or t.depthB1 != t.stepN * t.stepKb)
    if t.tilingEnable == HOLD_A:
        whole = _holds_whole(w, t, w.M, t.singleCoreM, t.stepM * t.baseM, t.stepKa)
        broken |= _bit(StockRule.HELD_WHOLE, not whole or t.depthA1 != t.stepM * t.stepKa)
        broken |= _bit(StockRule.ONE_SUPER_TILE, t.l2MTileCnt * t.l2NTileCnt > 1)
    # These kernels call Iterate once for each tile, which computes one block.
    return broken | _bit(StockRule.TILE_IS_BLOCK, t.singleCoreM > t.baseM or t.singleCoreN > t.baseN)


@jit
def is_built(w: Workload, template: int) -> bool:
    """Return whether CANN has a binary of a template for these inputs (`mat_mul_v3_tiling_key.h`)."""
    if template in (STAGGERED, HOLD_A):
        nz_a, nz_b = converted_inputs(w)
        return not (nz_a or nz_b) and (template == STAGGERED or (w.bits == 32 and not w.b_nz))
    # A bank's key does not say whether the bias of 16-bit inputs is fp32, for which HOLD_B is not built.
    return template <= 1 or not (w.b_nz or (template == HOLD_B and w.bias and w.bits < 32))


@entry
def broken_rules(w: Workload, t: StockTiling) -> int:
    """Return the set of `StockRule` bits that a tiling breaks."""
    template = t.tilingEnable
    known = template <= 1 or splits_k(t) or template in (HOLD_A, HOLD_B, STAGGERED)
    ragged_m = t.singleCoreM < w.M and t.singleCoreM % FRACTAL > 0
    ragged_n = t.singleCoreN < w.N and t.singleCoreN % FRACTAL > 0
    return (
        (_template_rules(w, t) if known else _bit(StockRule.TEMPLATE, True))
        | _bit(StockRule.TEMPLATE_INPUTS, known and not is_built(w, template))
        | _bit(StockRule.CORES_ON_CHIP, t.usedCoreNum > w.cores)
        | _bit(StockRule.TILE_SIDE, ragged_m or ragged_n)
        | _api_rules(w, t)
    )

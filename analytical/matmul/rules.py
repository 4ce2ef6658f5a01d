"""Which tilings a kernel can run safely. Each check returns a set of `Rule` bits."""

from enum import IntEnum, auto
from typing import NamedTuple

from tilewright.analytical.dtypes import MX_BLOCK
from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul import sample_fixes
from tilewright.analytical.matmul.records import API, BASIC, FRACTAL, TILES, Tiling, Workload

MAX_BLOCK = 4095
"""Mmad's m, n and k have 12 bits."""
MAX_SCALE_FACTOR = 127
"""mxTypePara has 7 bits for each."""
_ACCUMULATOR_BYTES = 4

needs_barrier = jit(sample_fixes.needs_barrier)
shortest_block = jit(sample_fixes.shortest_block)


class Rule(IntEnum):
    """A rule's value is the number of its bit. Problem rules come first: no tiling can mend them."""

    K_MULTIPLE = auto()
    MATRIX_SIZE = auto()
    ROW_PITCH = auto()
    FP4_PAIRS = auto()
    NZ_SHAPE = auto()
    OUTPUT_TYPE = auto()
    NO_TAILS = auto()
    BLOCK_MULTIPLE = auto()
    BLOCK_LIMIT = auto()
    BLOCK_IN_SLAB = auto()
    SLAB_SIDE = auto()
    SLAB_IS_BLOCK = auto()
    CORES_EQUAL_SLABS = auto()
    CORES_ON_CHIP = auto()
    SPLIT_K = auto()
    EQUAL_STEPS = auto()
    SCALE_FACTORS = auto()
    CHUNKS_DIVIDE = auto()
    STEPS_DIVIDE = auto()
    CHUNK_IN_K = auto()
    FIXED_SCHEDULE = auto()
    UNIT_FLAG = auto()
    INT8_UNIT_FLAG = auto()
    L1_STAGES = auto()
    L0A = auto()
    L0B = auto()
    L0A_MX = auto()
    L0B_MX = auto()
    L0C = auto()
    BIAS_TABLE = auto()
    L1_A = auto()
    L1_B = auto()
    L1 = auto()


class Footprint(NamedTuple):
    """Bytes in use, all buffers of a kind together."""

    l0a: int
    l0b: int
    l0a_mx: int
    l0b_mx: int
    l0c: int
    bias_table: int
    l1_a: int
    l1_b: int
    l1: int


@jit
def _bit(rule: Rule, broken: bool) -> int:
    return int(broken) << rule.value


@jit
def _l1_bytes(w: Workload, t: Tiling, elements: int, scale_copies: int) -> int:
    """Return one operand's bytes in L1, given one copy's elements and how many copies' scales are held."""
    return t.l1Buffers * (elements * w.bits // 8) + w.mx * scale_copies * (elements // MX_BLOCK)


@jit
def _footprint(w: Workload, t: Tiling, scale_buffers: int) -> Footprint:
    a, b = t.l0Buffers * t.baseM * t.baseK, t.l0Buffers * t.baseN * t.baseK
    l1_a = _l1_bytes(w, t, t.baseM * t.baseK * t.stepKa, scale_buffers * t.scaleFactorKa)
    l1_b = _l1_bytes(w, t, t.baseN * t.baseK * t.stepKb, scale_buffers * t.scaleFactorKb)
    bias = w.bias * 4 * t.baseN
    return Footprint(
        l0a=a * w.bits // 8,
        l0b=b * w.bits // 8,
        l0a_mx=w.mx * a // MX_BLOCK,
        l0b_mx=w.mx * b // MX_BLOCK,
        l0c=t.l0cBuffers * t.baseM * t.baseN * _ACCUMULATOR_BYTES,
        bias_table=bias,
        l1_a=l1_a,
        l1_b=l1_b,
        l1=l1_a + l1_b + 2 * bias,
    )


@entry
def footprint(w: Workload, t: Tiling) -> Footprint:
    """Return what the kernel allocates.

    catlass buffers scales as deep as data; the others always keep two.
    """
    return _footprint(w, t, t.l1Buffers if w.kernel == TILES else 2)


@jit
def timed_scale_buffers(w: Workload, t: Tiling) -> int:
    """Return the buffers of scales that a run is taken to have. For `tiles` it is as many as fit L1."""
    if w.kernel != TILES:
        return 2
    buffers = t.l1Buffers
    while buffers > 1 and _footprint(w, t, buffers).l1 > w.l1_bytes:
        buffers -= 1
    return buffers


@entry
def timed_footprint(w: Workload, t: Tiling) -> Footprint:
    """Return what a run is taken to allocate.

    It differs from `footprint` only for a tiling that breaks a rule.
    """
    return _footprint(w, t, timed_scale_buffers(w, t))


@entry
def capacity(w: Workload) -> Footprint:
    """Return the buffers' sizes.

    The MxFP4 and fp16 samples put B at a fixed offset, so each side has half of L1.
    """
    side = w.l1_bytes // 2 if w.kernel == BASIC and w.bits != 8 else w.l1_bytes
    scales = w.l0_scale_bytes
    return Footprint(
        w.l0a_bytes, w.l0b_bytes, scales, scales, w.l0c_bytes, w.bias_bytes, side, side, w.l1_bytes
    )


@jit
def longest_side(w: Workload, l0_bytes: int, other_side: int, buffers: int) -> int:
    """Return the longest side of an operand's block that L0A or L0B holds, given its other side."""
    return 8 * l0_bytes // max(1, other_side * w.bits * buffers)


@jit
def longest_k(w: Workload, m: int, n: int, buffers: int) -> int:
    """Return the longest K for which L0A and L0B both hold an m x n block's operands."""
    return min(longest_side(w, w.l0a_bytes, m, buffers), longest_side(w, w.l0b_bytes, n, buffers))


@jit
def largest_block(w: Workload, buffers: int) -> int:
    """Return the most elements of the output that each of L0C's buffers holds."""
    return w.l0c_bytes // (_ACCUMULATOR_BYTES * buffers)


@jit
def buffer_rules(w: Workload, t: Tiling) -> int:
    used, room = footprint(w, t), capacity(w)
    broken = 0
    for index in range(len(used)):
        broken |= int(used[index] > room[index]) << (Rule.L0A.value + index)
    return broken


@jit
def steps_are_tied(w: Workload) -> bool:
    """Return whether A and B must have equal steps, as in the MX samples (shared events) and in catlass."""
    return w.kernel == TILES or (w.kernel == BASIC and w.mx == 1)


@jit
def has_no_tails(w: Workload) -> bool:
    """Return whether the kernel cannot shrink an edge slab or block, as is true of the MXFP8 sample."""
    return w.kernel == BASIC and w.bits == 8


@jit
def k_is_whole_copies(w: Workload, t: Tiling) -> bool:
    """Return whether no copy reads past K. The samples always copy whole chunks, even at the input's end."""
    if w.kernel != BASIC:
        return True
    span_a, span_b = t.baseK * t.stepKa * t.scaleFactorKa, t.baseK * t.stepKb * t.scaleFactorKb
    return w.K % span_a == 0 and (span_b == span_a or w.K % span_b == 0)


@jit
def step_rules(w: Workload, t: Tiling) -> int:
    """Return the rules that the Matmul API's K loop sets for unequal steps (asc-devkit's
    `k_loop_mdl_base.h`).

    It asserts that the counts of copies divide. It also takes the ratio of the steps as an integer, with no
    assert, and reads past the longer copy if that leaves a remainder.
    """
    if w.kernel != API or t.stepKa == t.stepKb:
        return 0
    shorter, longer = min(t.stepKa, t.stepKb), max(t.stepKa, t.stepKb)
    many, few = ceil_div(t.singleCoreK, t.baseK * shorter), ceil_div(t.singleCoreK, t.baseK * longer)
    return _bit(Rule.CHUNKS_DIVIDE, many % few > 0) | _bit(
        Rule.STEPS_DIVIDE, few > 1 and longer % shorter > 0
    )


@jit
def _smallest_block(w: Workload, t: Tiling) -> tuple[int, int]:
    """Return the rows and columns of the smallest edge block of any slab."""
    return shortest_block(w.M, t.singleCoreM, t.baseM), shortest_block(w.N, t.singleCoreN, t.baseN)


@jit
def block_needs_fix(w: Workload, m: int, n: int, base_k: int) -> bool:
    """Return whether the samples get an m x n block wrong unless their source is changed."""
    return m == 1 or needs_barrier(m, n, w.K, base_k)


@jit
def fixes_needed(w: Workload, t: Tiling) -> tuple[bool, bool]:
    """Return whether the kernel's source needs the fix for a single row, and the barrier."""
    if w.kernel != BASIC:
        return False, False
    m, n = _smallest_block(w, t)
    return m == 1, needs_barrier(m, n, w.K, t.baseK)


@jit
def _copy_overshoots(t: Tiling, step: int, scale_factor: int) -> bool:
    return (step - 1) * t.baseK >= t.singleCoreK or (scale_factor - 1) * step * t.baseK >= t.singleCoreK


@jit
def _k_rules(w: Workload, t: Tiling) -> int:
    tied, most = steps_are_tied(w), max(t.scaleFactorKa, t.scaleFactorKb)
    limit = 1 if not w.mx else MAX_SCALE_FACTOR if w.kernel == API else most
    splits = t.singleCoreK != w.K
    overshoots = _copy_overshoots(t, t.stepKa, t.scaleFactorKa) or _copy_overshoots(
        t, t.stepKb, t.scaleFactorKb
    )
    return (
        _bit(Rule.K_MULTIPLE, not k_is_whole_copies(w, t))
        | _bit(
            Rule.SPLIT_K,
            splits and (w.kernel != TILES or t.singleCoreK > w.K or t.singleCoreK % w.unit_k > 0),
        )
        | _bit(Rule.EQUAL_STEPS, tied and t.stepKa != t.stepKb)
        | _bit(Rule.SCALE_FACTORS, most > limit or (tied and t.scaleFactorKa != t.scaleFactorKb))
        | step_rules(w, t)
        | _bit(Rule.CHUNK_IN_K, w.kernel == API and overshoots)
    )


@jit
def _problem_rules(w: Workload) -> int:
    basic = w.kernel == BASIC
    inner = (w.matrix_m if w.a_km else w.K) | (w.N if w.b_kn else w.K)
    nz_misfit = w.b_nz == 1 and w.kernel == API and (w.N % FRACTAL > 0 or w.K * w.bits % 256 > 0)
    return (
        _bit(Rule.MATRIX_SIZE, basic and max(w.M * w.K, w.N * w.K, w.M * w.N) >= 1 << 32)
        | _bit(Rule.ROW_PITCH, basic and w.max_pitch < w.K)
        | _bit(Rule.FP4_PAIRS, w.bits == 4 and inner % 2 == 1)
        | _bit(Rule.NZ_SHAPE, nz_misfit)
        | _bit(Rule.OUTPUT_TYPE, basic and w.other_output == 1)
    )


@jit
def _axis_rules(w: Workload, side: int, slab: int, block: int, unit: int) -> int:
    """Return the rules that the slab and block of one side break. `unit` is a power of two."""
    broken = _bit(Rule.BLOCK_MULTIPLE, block & (unit - 1) > 0) | _bit(Rule.BLOCK_LIMIT, block > MAX_BLOCK)
    if w.kernel == TILES:
        broken |= _bit(Rule.SLAB_IS_BLOCK, slab != min(block, side))  # catlass clips a larger block
    else:
        broken |= _bit(Rule.SLAB_SIDE, slab > side or (slab < side and slab % FRACTAL > 0))
        # The Matmul API's M and N loops (`m_loop_mdl_base.h`) run a slab that is under a block as a tail.
        broken |= _bit(Rule.BLOCK_IN_SLAB, w.kernel != API and block - unit >= min(slab, side))
    return broken | _bit(Rule.NO_TAILS, has_no_tails(w) and (side % slab > 0 or slab % block > 0))


@jit
def slab_count(w: Workload, t: Tiling) -> int:
    return ceil_div(w.M, t.singleCoreM) * ceil_div(w.N, t.singleCoreN)


@jit
def _schedule_rules(w: Workload, t: Tiling) -> int:
    sample = t.l1Buffers == 2 and t.l0Buffers == 2 and t.l0cBuffers == 1 and t.unitFlag == 1 - w.mx
    if w.kernel == BASIC:
        fixed = not sample or t.tailSplit == 1
    else:
        fixed = w.kernel == API and (t.l1Buffers > 2 or t.tailSplit == 1)
    return (
        _bit(Rule.FIXED_SCHEDULE, fixed)
        | _bit(Rule.UNIT_FLAG, t.unitFlag == 1 and t.l0cBuffers > 1)
        | _bit(Rule.INT8_UNIT_FLAG, t.unitFlag == 1 and w.no_unit_flag == 1)
        | _bit(Rule.L1_STAGES, 2 * t.l1Buffers + w.bias > 8)
        | _bit(Rule.CORES_EQUAL_SLABS, w.kernel != TILES and t.cores != slab_count(w, t))
        | _bit(Rule.CORES_ON_CHIP, t.cores > w.cores)
    )


@entry
def broken_rules(w: Workload, t: Tiling) -> int:
    return (
        _problem_rules(w)
        | _axis_rules(w, w.matrix_m, t.singleCoreM, t.baseM, w.unit_m)
        | _axis_rules(w, w.N, t.singleCoreN, t.baseN, w.unit_n)
        | _bit(Rule.BLOCK_MULTIPLE, round_up(t.baseK, w.unit_k) != t.baseK)
        | _bit(Rule.BLOCK_LIMIT, t.baseK > MAX_BLOCK)
        | _k_rules(w, t)
        | _schedule_rules(w, t)
        | buffer_rules(w, t)
    )

"""Giving a geometry its pipeline: the buffers, and the baseK, steps and scale factors for a length of copy.

These are wishes, which `fit` then makes legal. The weights only choose where a walk starts.
"""

import math

from tilewright.analytical.dtypes import MX_BLOCK
from tilewright.analytical.jit import ceil_div, jit, round_up
from tilewright.analytical.matmul.costs import HBM_BURST_BYTES, HBM_SECTOR_BYTES
from tilewright.analytical.matmul.effort import Weights
from tilewright.analytical.matmul.legalize import even_block, longest_base_k, pinned
from tilewright.analytical.matmul.records import API, BASIC, FREE, TILES, Tiling, Workload
from tilewright.analytical.matmul.rules import capacity, largest_block

SHORT_BASE_K = 0.5
"""The share of the longest baseK below which it is better to shorten the copy than to divide it evenly."""


@jit
def _room(w: Workload, t: Tiling) -> float:
    """Return the bytes of L1 that each row of A and of B may fill."""
    room = capacity(w)
    return min((room.l1 - 8 * w.bias * t.baseN) / (t.baseM + t.baseN), room.l1_a / max(t.baseM, t.baseN))


@jit
def _scale_factor(w: Workload, t: Tiling, copy_k: int) -> int:
    """Return the most copies that one copy of scales can cover beside the data, in even shares of K."""
    if not w.mx:
        return 1
    buffers, copies = t.l1Buffers if w.kernel == TILES else 2, ceil_div(t.singleCoreK, copy_k)
    most = max(1, int((_room(w, t) / copy_k - t.l1Buffers * w.bits / 8) * MX_BLOCK / buffers))
    return min(most, copies) if w.kernel == BASIC else ceil_div(copies, ceil_div(copies, most))


@jit
def _flaws(w: Workload, weights: Weights, copy_k: int, copies: int, wish: float, longest: int) -> float:
    """Return a copy's ratio to the wish, with what its short K steps and its unaligned rows add."""
    fitting, bits = min(longest, copy_k), copy_k * w.bits * (copies > 1)
    flaws = max(copy_k / wish, wish / copy_k) + fitting / even_block(copy_k, fitting, w.unit_k) - 1
    flaws += weights.unaligned_flaw * (bits & (8 * HBM_SECTOR_BYTES - 1) > 0)
    return flaws + weights.straddling_flaw * (bits & (8 * w.sector_bytes - 1) > 0)


@jit
def _dividing_copy(w: Workload, weights: Weights, t: Tiling, wish: float, most: int, longest: int) -> int:
    """Return the divisor of K that suits a copy best: near the wish, in long K steps, and with aligned rows.

    The samples start every block in the first buffer, so an odd number of copies leaves a gap after it.
    """
    best, least = w.unit_k, math.inf
    many_blocks = t.singleCoreM > t.baseM or t.singleCoreN > t.baseN
    units, divisor = ceil_div(w.K, w.unit_k), 1
    while divisor * divisor <= units:
        other = ceil_div(units, divisor)
        for copy_units, copies in ((divisor, other), (other, divisor)):
            copy_k = copy_units * w.unit_k
            if copies * copy_k == w.K and copy_k <= most and wish / least < copy_k < wish * least:
                flaws = _flaws(w, weights, copy_k, copies, wish, longest)
                flaws += weights.odd_flaw * many_blocks * (copies % 2)
                if flaws < least:
                    best, least = copy_k, flaws
        divisor += 1
    return best


@jit
def _aligned_copy(w: Workload, copy_k: int) -> int:
    """Shorten a copy so that its rows start on a line, or on as large a part of one as K allows."""
    multiple = max(w.unit_k, min(w.K & -w.K, 8 * w.line_bytes // w.bits))
    while multiple > w.unit_k and multiple >= copy_k:
        multiple //= 2
    return max(w.unit_k, copy_k & -multiple)


@jit
def set_copies(w: Workload, weights: Weights, pins: Tiling, t: Tiling, wish: float) -> None:
    """Make the copies span about `wish` of K, in as few K steps as L0 allows."""
    k, longest = t.singleCoreK, pinned(pins.baseK, longest_base_k(w, t))
    most = int(_room(w, t) / (t.l1Buffers * w.element_bytes))
    if w.kernel == BASIC:
        copy_k = _dividing_copy(w, weights, t, min(wish, float(k)), min(k, most), longest)
    else:
        copy_k = k if min(wish, float(most)) >= k else _aligned_copy(w, min(int(wish), most))
    if pins.baseK != FREE:
        t.baseK = pins.baseK
    elif copy_k == k and w.kernel != BASIC:
        t.baseK = round_up(ceil_div(k, ceil_div(k, longest)), w.unit_k)
    else:
        t.baseK = even_block(copy_k, min(longest, copy_k), w.unit_k)
        if t.baseK < SHORT_BASE_K * min(longest, copy_k) and w.kernel != BASIC:
            t.baseK, copy_k = longest, copy_k - copy_k % longest
    t.stepKa = t.stepKb = ceil_div(copy_k, t.baseK)
    t.scaleFactorKa = t.scaleFactorKb = _scale_factor(w, t, t.baseK * t.stepKa)


@jit
def has_unaligned_rows(w: Workload) -> bool:
    """Return whether rows along K start inside a sector, so that every copy pays for one more of them."""
    return w.K * w.bits & (8 * w.sector_bytes - 1) > 0


@jit
def usual_copy(w: Workload, weights: Weights, t: Tiling) -> float:
    """Return the K of a copy that balances the starts of many copies against the wait for the first."""
    rows, latency = min(t.baseM, w.M) + t.baseN, w.copy_latency_cycles + w.miss_latency_cycles
    blocks = max(1.0, float(w.rows) * w.N / (t.baseM * t.baseN * t.cores))
    start = weights.copy_starts * w.copy_start_cycles * (1 + w.mx * 0.75) + weights.copy_latencies * latency
    core_bytes = blocks * rows * t.singleCoreK * w.element_bytes
    balanced = math.sqrt(core_bytes * start * w.core_hbm_bytes_per_cycle) / rows
    enough = weights.latencies_covered * w.core_hbm_bytes_per_cycle * (latency + w.copy_start_cycles) / rows
    row_bytes = min(max(weights.least_row_bytes, balanced), enough + HBM_BURST_BYTES)
    return row_bytes * (weights.unaligned_copy if has_unaligned_rows(w) else 1.0) * 8 / w.bits


@jit
def can_hold(w: Workload, weights: Weights, held: int, streamed: int) -> bool:
    """Return whether L1 can keep all of K for `held` rows of one input, beside copies of the other."""
    needed = held * w.element_bytes * w.K + streamed * weights.streamed_row_bytes
    return w.kernel == API and 2 * needed <= w.l1_bytes


@jit
def holds_both(w: Workload, rows: int) -> bool:
    """Return whether L1 can keep all of K for so many rows of A and B together."""
    return rows * w.element_bytes * w.K <= w.l1_bytes


@jit
def _hold_both(w: Workload, pins: Tiling, t: Tiling, buffers: int) -> None:
    """Spread all of K over the buffers in L1, where catlass finds it again for the next block."""
    part, longest = round_up(ceil_div(w.K, buffers), w.unit_k), pinned(pins.baseK, longest_base_k(w, t))
    most = int(_room(w, t) / (buffers * w.element_bytes))
    if part > most or pins.l1Buffers not in (FREE, buffers):
        return
    t.l1Buffers, t.tailSplit = buffers, 0
    aligned = round_up(part, 8 * w.sector_bytes // w.bits)
    part = aligned if aligned <= most and aligned * (t.l1Buffers - 1) < w.K else part
    t.baseK = even_block(part, min(longest, part), w.unit_k)
    if t.baseK < SHORT_BASE_K * min(longest, part):
        t.baseK = round_up(ceil_div(part, ceil_div(part, longest)), w.unit_k)
    t.stepKa = t.stepKb = ceil_div(part, t.baseK)
    t.scaleFactorKa = t.scaleFactorKb = 1


@jit
def hold_input(w: Workload, weights: Weights, pins: Tiling, t: Tiling, buffers: int) -> None:
    """Keep in L1 the input that a core's next block needs too, if there is room for that."""
    if w.kernel == TILES:
        _hold_both(w, pins, t, buffers)
        return
    holds_b = t.singleCoreM > t.baseM
    held, streamed = (t.baseN, t.baseM) if holds_b else (t.baseM, t.baseN)
    if not ((holds_b or t.singleCoreN > t.baseN) and can_hold(w, weights, held, streamed)):
        return
    steps = ceil_div(w.K, t.baseK)
    room = int((w.l1_bytes / (2 * w.element_bytes * t.baseK) - held * steps) / streamed)
    step = max(1, min(t.stepKa, room))
    t.stepKa, t.stepKb = (step, steps) if holds_b else (steps, step)
    t.scaleFactorKa, t.scaleFactorKb = (t.scaleFactorKa, 1) if holds_b else (1, t.scaleFactorKb)


@jit
def set_pipeline(w: Workload, weights: Weights, pins: Tiling, t: Tiling, copy_k: float) -> None:
    """Give a geometry every overlap that the kernel has, and copies that span about `copy_k`."""
    t.l1Buffers = pinned(pins.l1Buffers, t.l1Buffers)
    # A core's only block leaves L0C as it finishes.
    t.l0Buffers, t.unitFlag = pins.l0Buffers, 1
    is_alone = float(w.rows) * w.N <= t.cores * t.baseM * t.baseN and pins.unitFlag != 0
    t.l0cBuffers = 2 if t.baseM * t.baseN <= largest_block(w, 2) and not is_alone else 1
    set_copies(w, weights, pins, t, copy_k)
    if w.kernel == API:
        hold_input(w, weights, pins, t, 2)

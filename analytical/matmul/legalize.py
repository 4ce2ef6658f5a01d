"""Turning a wished-for tiling into the nearest legal one, by cutting it down."""

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.records import FRACTAL, FREE, TILES, Tiling, Workload
from tilewright.analytical.matmul.rules import (
    MAX_BLOCK,
    MAX_SCALE_FACTOR,
    Rule,
    broken_rules,
    buffer_rules,
    has_no_tails,
    k_is_whole_copies,
    largest_block,
    longest_k,
    longest_side,
    slab_count,
    step_rules,
    steps_are_tied,
)

_MENDABLE = sum(1 << rule for rule in (Rule.CORES_EQUAL_SLABS, Rule.CHUNKS_DIVIDE, Rule.STEPS_DIVIDE))
"""The rules that a tiling may come to obey by taking more."""


@jit
def pinned(pin: int, wish: int) -> int:
    return wish if pin == FREE else pin


@jit
def block_count(w: Workload, t: Tiling) -> int:
    return ceil_div(w.M, t.baseM) * ceil_div(w.N, t.baseN) * w.batch * ceil_div(w.K, t.singleCoreK)


@jit
def longest_base_k(w: Workload, t: Tiling) -> int:
    """Return the longest baseK that L0A and L0B hold for this block. The legality check has the last word."""
    elements = longest_k(w, t.baseM, t.baseN, t.l0Buffers)
    return max(w.unit_k, min(elements, MAX_BLOCK, round_up(t.singleCoreK, w.unit_k)) & -w.unit_k)


@jit
def longest_block_sides(w: Workload, pins: Tiling) -> tuple[int, int]:
    """Return the longest baseM and baseN that L0A and L0B hold, with the shortest possible baseK."""
    k = pinned(pins.baseK, w.unit_k)
    return longest_side(w, w.l0a_bytes, k, pins.l0Buffers), longest_side(w, w.l0b_bytes, k, pins.l0Buffers)


@jit
def even_block(slab: int, most: int, unit: int) -> int:
    """Return the largest block up to `most` that divides the slab."""
    block = round_up(most, unit)
    while block > unit and slab % block:
        block -= unit
    return block


@jit
def _even_slab(side: int, least: int, block: int) -> int:
    """Return the smallest slab of whole blocks, from `least` up, that divides the side."""
    parts = side // least
    while parts > 1 and side % (parts * block):
        parts -= 1
    return side // parts


@jit
def _fit_axis(
    w: Workload, side: int, unit: int, slab: int, block: int, slab_pin: int, block_pin: int
) -> tuple[int, int]:
    slab = side if w.kernel == TILES else pinned(slab_pin, min(side, round_up(max(1, slab), FRACTAL)))
    if has_no_tails(w) and slab_pin == FREE:
        slab = _even_slab(side, slab, pinned(block_pin, unit))
    block = pinned(block_pin, round_up(max(1, min(block, slab, MAX_BLOCK & -unit)), unit))
    if has_no_tails(w) and block_pin == FREE:
        block = even_block(slab, block, unit)
    return pinned(slab_pin, min(side, block)) if w.kernel == TILES else slab, block


@jit
def cut_block(w: Workload, pins: Tiling, t: Tiling) -> None:
    """Halve the longer free side of the block until L0 and the bias table can hold it."""
    t.baseM = pinned(pins.baseM, min(t.baseM, round_up(w.matrix_m, w.unit_m)))
    t.baseN = pinned(pins.baseN, min(t.baseN, round_up(w.N, w.unit_n)))
    tallest, widest = longest_block_sides(w, pins)
    largest = largest_block(w, pinned(pins.l0cBuffers, 1))
    while True:
        both = round_up(t.baseM, w.unit_m) * round_up(t.baseN, w.unit_n) > largest
        tall, wide = t.baseM > tallest, t.baseN > widest or 4 * w.bias * t.baseN > w.bias_bytes
        cut_m = (both or tall) and pins.baseM == FREE and t.baseM > w.unit_m
        cut_n = (both or wide) and pins.baseN == FREE and t.baseN > w.unit_n
        if cut_m and not (cut_n and t.baseN > t.baseM):
            t.baseM = round_up(t.baseM // 2, w.unit_m)
        elif cut_n:
            t.baseN = round_up(t.baseN // 2, w.unit_n)
        else:
            return


@jit
def _fit_geometry(w: Workload, pins: Tiling, t: Tiling) -> None:
    t.singleCoreM, t.baseM = _fit_axis(
        w, w.matrix_m, w.unit_m, t.singleCoreM, t.baseM, pins.singleCoreM, pins.baseM
    )
    t.singleCoreN, t.baseN = _fit_axis(w, w.N, w.unit_n, t.singleCoreN, t.baseN, pins.singleCoreN, pins.baseN)
    if pins.l0cBuffers == FREE and t.baseM * t.baseN > largest_block(w, max(1, t.l0cBuffers)):
        t.l0cBuffers, t.unitFlag = 1, 1
    t.singleCoreK = pinned(pins.singleCoreK, min(w.K, round_up(max(1, t.singleCoreK), w.unit_k)))
    t.l1Buffers = pinned(pins.l1Buffers, max(2, min(4 - w.bias, t.l1Buffers)))
    t.l0Buffers = pins.l0Buffers
    t.l0cBuffers = pinned(pins.l0cBuffers, 1 if pins.unitFlag == 1 else t.l0cBuffers)
    t.unitFlag = pinned(pins.unitFlag, t.unitFlag if t.l0cBuffers == 1 else 0)
    if w.kernel == TILES:
        blocks = block_count(w, t)
        t.cores = pinned(pins.cores, max(1, min(t.cores, w.cores, blocks)))
        t.tailSplit = pinned(pins.tailSplit, t.tailSplit if blocks > t.cores and blocks % t.cores else 0)
    else:
        t.cores, t.tailSplit = pinned(pins.cores, slab_count(w, t)), pins.tailSplit


@jit
def _set_pair(t: Tiling, scales: bool, set_a: bool, set_b: bool, value: int) -> None:
    if scales:
        t.scaleFactorKa = value if set_a else t.scaleFactorKa
        t.scaleFactorKb = value if set_b else t.scaleFactorKb
    else:
        t.stepKa = value if set_a else t.stepKa
        t.stepKb = value if set_b else t.stepKb


@jit
def _lower(w: Workload, t: Tiling, scales: bool, set_a: bool, set_b: bool, wish: int, least: int) -> None:
    """Set steps or scale factors to the largest legal value from `wish` down to `least`."""
    held, too_much, value = least, wish + 1, wish
    while too_much - held > 1 and (set_a or set_b):  # a bisection that tries the wish first
        _set_pair(t, scales, set_a, set_b, value)
        held, too_much = (held, value) if buffer_rules(w, t) else (value, too_much)
        value = (held + too_much) // 2
    for value in range(held, least - 1, -1):
        _set_pair(t, scales, set_a, set_b, value)
        if value == least or (k_is_whole_copies(w, t) and not step_rules(w, t)):
            return


@jit
def _lower_pair(
    w: Workload, t: Tiling, scales: bool, pin_a: int, pin_b: int, wish_a: int, wish_b: int
) -> None:
    """Lower A's and B's values together; then, if the kernel lets them differ, raise each to its own wish."""
    free_a, free_b = pin_a == FREE, pin_b == FREE
    _lower(w, t, scales, free_a, free_b, min(wish_a, wish_b), 1)
    if not steps_are_tied(w) and (wish_a != wish_b or free_a != free_b):
        _lower(w, t, scales, free_a, False, wish_a, t.scaleFactorKa if scales else t.stepKa)
        _lower(w, t, scales, False, free_b, wish_b, t.scaleFactorKb if scales else t.stepKb)


@jit
def set_least(w: Workload, pins: Tiling, t: Tiling) -> bool:
    """Make `t` the pinned tiling that needs the least of every buffer, and the least of K.

    Returns False if that breaks a rule that no other tiling with these pins could obey either.
    """
    t.baseM, t.baseN = pinned(pins.baseM, w.unit_m), pinned(pins.baseN, w.unit_n)
    dealt = w.kernel == TILES
    t.singleCoreM = pinned(pins.singleCoreM, min(w.matrix_m, t.baseM) if dealt else w.matrix_m)
    t.singleCoreN = pinned(pins.singleCoreN, min(w.N, t.baseN) if dealt else w.N)
    t.singleCoreK, t.baseK = pinned(pins.singleCoreK, w.K), pinned(pins.baseK, w.unit_k)
    t.stepKa, t.stepKb, t.cores = pinned(pins.stepKa, 1), pinned(pins.stepKb, 1), pinned(pins.cores, 1)
    t.scaleFactorKa, t.scaleFactorKb = pinned(pins.scaleFactorKa, 1), pinned(pins.scaleFactorKb, 1)
    t.l1Buffers, t.l0Buffers, t.l0cBuffers = (
        pinned(pins.l1Buffers, 2),
        pins.l0Buffers,
        pinned(pins.l0cBuffers, 1),
    )
    t.unitFlag, t.tailSplit = pinned(pins.unitFlag, 0), pinned(pins.tailSplit, 0)
    return not broken_rules(w, t) & ~_MENDABLE


@entry
def fit(w: Workload, pins: Tiling, t: Tiling) -> bool:
    """Cut `t` to the matrix; then lower baseK, the steps and the scale factors, in that order, to the
    largest legal values. Pinned fields take their pins. Returns whether the outcome is legal."""
    _fit_geometry(w, pins, t)
    step_a, step_b, scale_a, scale_b = t.stepKa, t.stepKb, t.scaleFactorKa, t.scaleFactorKb
    t.stepKa, t.stepKb = pinned(pins.stepKa, 1), pinned(pins.stepKb, 1)
    t.scaleFactorKa, t.scaleFactorKb = pinned(pins.scaleFactorKa, 1), pinned(pins.scaleFactorKb, 1)

    if pins.baseK == FREE:
        # A pinned step or scale factor must still end inside K.
        blocks = max(
            max(t.stepKa, (t.scaleFactorKa - 1) * t.stepKa + 1),
            max(t.stepKb, (t.scaleFactorKb - 1) * t.stepKb + 1),
        )
        both_pinned = pins.stepKa != FREE and pins.stepKb != FREE
        room = (t.singleCoreK - 1) // (blocks - 1) if blocks > 1 else MAX_BLOCK
        t.baseK = max(w.unit_k, min(t.baseK, room, longest_base_k(w, t)) & -w.unit_k)
        while t.baseK > w.unit_k and (
            not k_is_whole_copies(w, t) or buffer_rules(w, t) or (both_pinned and step_rules(w, t))
        ):
            t.baseK -= w.unit_k
    else:
        t.baseK = pins.baseK

    steps = ceil_div(t.singleCoreK, t.baseK)
    most_a = (steps - 1) // (t.scaleFactorKa - 1) if t.scaleFactorKa > 1 else steps
    most_b = (steps - 1) // (t.scaleFactorKb - 1) if t.scaleFactorKb > 1 else steps
    _lower_pair(w, t, False, pins.stepKa, pins.stepKb, min(step_a, most_a), min(step_b, most_b))
    if step_rules(w, t):  # one step is pinned, and no value up to the other's wish goes with it
        t.stepKa, t.stepKb = pinned(pins.stepKa, t.stepKb), pinned(pins.stepKb, t.stepKa)
    scale_a = min(scale_a, MAX_SCALE_FACTOR, ceil_div(steps, t.stepKa))
    scale_b = min(scale_b, MAX_SCALE_FACTOR, ceil_div(steps, t.stepKb))
    _lower_pair(w, t, True, pins.scaleFactorKa, pins.scaleFactorKb, scale_a, scale_b)
    return not broken_rules(w, t)

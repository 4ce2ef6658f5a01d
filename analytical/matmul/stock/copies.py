"""The search's first guess at a block's K and at the lengths of its copies, which its moves then correct."""

from tilewright.analytical.jit import ceil_div, jit, round_up
from tilewright.analytical.matmul.records import FRACTAL, FREE, Workload
from tilewright.analytical.matmul.stock.fields import DETERMINISTIC_SPLIT_K, HOLD_A, HOLD_B
from tilewright.analytical.matmul.stock.records import StockTiling, splits_k
from tilewright.analytical.matmul.stock.rules import SPLIT_ROW_BYTES, SPLIT_SIDE, SPLIT_STEP
from tilewright.analytical.matmul.stock.schedule import nz_inputs
from tilewright.analytical.matmul.stock.templates import given, l0_row_bytes, power_of_two, set_block

COPY_BYTES = 64 * 1024
"""A shorter copy of the wider input costs more to issue than it saves on filling the pipeline."""
LEAST_COPIES = 3
"""With fewer copies of the wider input, the Cube waits too long for the first. Aligned rows need only two."""
NARROW = 64
"""An input with no more rows, beside one with four times as many, hardly adds to the copying."""
LONGEST_K = -2
"""As `baseK`: the longest that L0 holds, even if its rows are then not aligned."""


@jit
def has_rows_along_k(w: Workload) -> bool:
    """Return whether an input is copied in rows along K, which are quickest from a 256-byte boundary.

    An input that is far narrower than the other does not count.
    """
    nz_a, nz_b = nz_inputs(w)
    along_a = not (nz_a or w.a_km) and (w.M > NARROW or w.N <= 4 * w.M)
    return along_a or (not (nz_b or w.b_kn or w.b_nz) and (w.N > NARROW or w.M <= 4 * w.N))


@jit
def copied_row_bytes(w: Workload) -> int:
    """Return the bytes of K that a copy of the wider input covers: a line of L2, or half of one.

    A skinny problem, which waits for its copies, takes half unless whole lines of its rows are read.
    """
    straddles = w.K * w.bits // 8 % w.line_bytes == w.line_bytes // 2 and not w.warm
    narrower = min(w.M, w.N)
    is_short = (straddles and narrower <= 2 * SPLIT_SIDE) or (
        narrower <= SPLIT_SIDE and not has_rows_along_k(w)
    )
    return w.line_bytes // 2 if is_short else w.line_bytes


@jit
def usual_base_k(w: Workload, row_bytes: int, aligned: bool) -> int:
    """Return the K of a block of which L0 holds this many bytes of each row."""
    whole, longest = round_up(w.K, FRACTAL), row_bytes * 8 // w.bits & -w.unit_k
    if longest >= whole:
        return whole
    return max(w.unit_k, power_of_two(longest) if aligned else longest)


@jit
def _longest_step(room: int, side: int, other: int, steps: int) -> int:
    """Return the longest step that `room` rows of L1 hold, and that the rules allow beside the other's."""
    step = max(1, min(steps, room // side))
    if step == steps or (other >= steps and step <= other):
        return step
    while other % step and step < other:
        step -= 1
    return step if step < other else step - step % other


@jit
def split_pieces(w: Workload) -> int:
    """Return the pieces of K that deterministic split-K shares among the cores."""
    return ceil_div(w.K * w.bits, 8 * SPLIT_ROW_BYTES * SPLIT_STEP)


@jit
def set_sides(w: Workload, t: StockTiling, m: int, n: int) -> None:
    """Give a template that deals tiles the block that is nearest to the plain template's m x n."""
    if t.tilingEnable == HOLD_A:
        m = round_up(w.M, FRACTAL)
    elif t.tilingEnable == HOLD_B:
        # Each core gets one tile of equal blocks. Beside B, L1 holds two blocks of A with all of their K.
        t.singleCoreM = given(t.singleCoreM, round_up(max(m, ceil_div(w.M, w.cores)), FRACTAL))
        n = min(round_up(w.N, FRACTAL), 2 * SPLIT_SIDE)
        rows = w.l1_bytes * 8 // (w.bits * round_up(w.K, 4 * FRACTAL)) - round_up(w.N, n)
        most = max(FRACTAL, min(w.l0c_bytes // (4 * n), rows // 2, 2 * SPLIT_SIDE) & -FRACTAL)
        m = round_up(ceil_div(t.singleCoreM, ceil_div(t.singleCoreM, most)), FRACTAL)
    set_block(t, m, n)


@jit
def set_copies(w: Workload, pins: StockTiling, t: StockTiling) -> None:
    """Choose the plain template's baseK and steps where they are free. Steps and cores in excess are cut."""
    if t.tilingEnable == DETERMINISTIC_SPLIT_K:
        share = ceil_div(split_pieces(w), t.usedCoreNum)
        t.usedCoreNum = given(pins.usedCoreNum, ceil_div(split_pieces(w), share))
    if splits_k(t) or t.tilingEnable in (HOLD_A, HOLD_B):
        return
    set_block(t, t.baseM, t.baseN)
    if t.baseK < 0:
        t.baseK = usual_base_k(w, l0_row_bytes(w, t), t.baseK == FREE and has_rows_along_k(w))
    steps, row_bytes = ceil_div(w.K, t.baseK), t.baseK * w.bits // 8
    room = (w.l1_bytes - 4 * w.bias * t.baseN) // (2 * row_bytes)
    a = given(t.stepKa, FREE if t.depthA1 == FREE else t.depthA1 + 1 >> 1)
    b = given(t.stepKb, FREE if t.depthB1 == FREE else t.depthB1 + 1 >> 1)
    a, b = min(a, steps), min(b, steps)
    if a == FREE and b == FREE:
        wish, wider = ceil_div(copied_row_bytes(w), row_bytes), max(t.baseM, t.baseN)
        if copied_row_bytes(w) == w.line_bytes or wider < SPLIT_SIDE or not has_rows_along_k(w):
            wish = max(wish, min(4, power_of_two(COPY_BYTES // (wider * row_bytes))))
        most = power_of_two(steps // 2) if has_rows_along_k(w) else ceil_div(steps, LEAST_COPIES)
        step = max(1, min(wish, most, room // (t.baseM + t.baseN)))
        a, b = (step, FREE) if t.baseM > t.baseN else (FREE, step)
    if a == FREE:
        a = _longest_step(min(room - b * t.baseN, 3 * b * max(t.baseM, t.baseN)), t.baseM, b, steps)
    if b == FREE:
        b = _longest_step(min(room - a * t.baseM, 3 * a * max(t.baseM, t.baseN)), t.baseN, a, steps)
    t.stepKa, t.stepKb = given(pins.stepKa, a), given(pins.stepKb, b)

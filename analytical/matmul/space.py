"""What a task leaves free, the vendor-style baseline in that space, and the space's size."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.legalize import cut_block, even_block, fit, longest_base_k, pinned
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import (
    BASIC,
    FRACTAL,
    FREE,
    TILES,
    TILING,
    Tiling,
    Tilings,
    Workload,
)
from tilewright.analytical.matmul.rules import (
    MAX_SCALE_FACTOR,
    broken_rules,
    has_no_tails,
    largest_block,
    longest_side,
    slab_count,
    steps_are_tied,
)

DRAWS = 20_000
"""The fewest random tilings from which a space is sampled."""
_COUNTING_DRAWS = 8000
"""So many count a space to within about a tenth."""


def fixed_fields(problem: Matmul, mx: bool, allow: tuple[str, ...]) -> dict[str, int]:
    """Return the fields that the kernel, less what the user allows, does not let the search choose."""
    fixed = {"singleCoreK": problem.K, "l1Buffers": 2, "l0Buffers": 2, "tailSplit": 0}
    if not mx:
        fixed |= {"scaleFactorKa": 1, "scaleFactorKb": 1}
    if problem.kernel == "basic":
        fixed |= {"l0cBuffers": 1, "unitFlag": int(not mx)}
    if problem.kernel == "tiles":
        freed = {"split-k": "singleCoreK", "tail-split": "tailSplit", "deep-l1": "l1Buffers"}
        for allowance in allow:
            del fixed[freed[allowance]]
    return fixed


@jit
def _sample_tiling(w: Workload, t: Tiling) -> None:
    """Set `t` to the tiling of the vendor's 8192^3 samples: a block that fills L0C, with 128 bytes of K."""
    t.baseM, t.baseN, t.baseK = 256 if largest_block(w, 1) >= 256 * 256 else 128, 256, 1024 // w.bits
    t.stepKb = 2 if w.mx else 4
    t.stepKa = t.stepKb * (256 // t.baseM)
    t.scaleFactorKa = t.scaleFactorKb = 4
    t.cores, t.singleCoreK, t.l1Buffers, t.l0cBuffers, t.unitFlag, t.tailSplit = (
        w.cores,
        w.K,
        2,
        1,
        1 - w.mx,
        0,
    )


@entry
def whole_block_slabs(w: Workload, base_m: int, base_n: int, cores: int) -> tuple[int, int]:
    """Return the slab that gives the busiest core the fewest blocks.

    Ties go to the squarest, then to the taller.
    """
    along_m, along_n = ceil_div(w.M, base_m), ceil_div(w.N, base_n)
    least, slab = (along_m * along_n + 1, 0), (w.M, w.N)
    for grid_m in range(1, min(cores, along_m) + 1):
        grid_n = cores // grid_m
        while has_no_tails(w) and along_n % grid_n:
            grid_n -= 1
        blocks_m, blocks_n = ceil_div(along_m, grid_m), ceil_div(along_n, grid_n)
        cost = (blocks_m * blocks_n, blocks_m * base_m + blocks_n * base_n)
        if cost < least and not (has_no_tails(w) and along_m % grid_m):
            least, slab = cost, (min(w.M, blocks_m * base_m), min(w.N, blocks_n * base_n))
    return slab


@jit
def carry_over(w: Workload, pins: Tiling, t: Tiling) -> bool:
    """Keep what fits of `t`'s block and pipeline, and share the blocks anew among all cores."""
    cut_block(w, pins, t)
    if has_no_tails(w):
        t.baseM = pinned(pins.baseM, even_block(pinned(pins.singleCoreM, w.M), t.baseM, w.unit_m))
        t.baseN = pinned(pins.baseN, even_block(pinned(pins.singleCoreN, w.N), t.baseN, w.unit_n))
    t.cores = min(w.cores, pinned(pins.cores, w.cores))
    t.singleCoreM, t.singleCoreN = whole_block_slabs(w, t.baseM, t.baseN, t.cores)
    if pins.singleCoreM != FREE:
        t.singleCoreN = _other_slab(w.N, t.baseN, t.cores // ceil_div(w.M, pins.singleCoreM))
    if pins.singleCoreN != FREE:
        t.singleCoreM = _other_slab(w.M, t.baseM, t.cores // ceil_div(w.N, pins.singleCoreN))
    return fit(w, pins, t)


@jit
def _other_slab(side: int, block: int, parts: int) -> int:
    return round_up(ceil_div(side, max(1, parts)), block)


@jit
def set_baseline(w: Workload, pins: Tiling, t: Tiling) -> bool:
    """Make `t` the sample's tiling, cut to this problem. Returns whether that is legal."""
    _sample_tiling(w, t)
    return carry_over(w, pins, t)


@entry
def baseline(w: Workload, pins: Tiling) -> Tilings:
    """Return the sample's tiling, cut to this problem.

    Empty if the pins or the kernel leave no such tiling.
    """
    found = np.empty(1, TILING)
    return found[: int(set_baseline(w, pins, found[0]))]


@jit
def _draw(pin: int, choices: int, unit: int, uniform: float) -> tuple[int, float]:
    """Draw one of `choices` multiples of `unit`, small ones more often, and return it with its weight."""
    if pin != FREE:
        return pin, 1.0
    span = np.log(max(1, choices) + 1.0)
    value = int(np.exp(uniform * span))
    return value * unit, span / np.log(1 + 1 / value)


@entry
def _draw_tilings(w: Workload, pins: Tiling, uniforms: NDArray[np.float64]) -> tuple[Tilings, float]:
    found, count = np.empty(len(uniforms), TILING), 0
    total, tied, dealt = 0.0, steps_are_tied(w), w.kernel == TILES
    for u in uniforms:
        t = found[count]
        ways = 1.0
        t.singleCoreM, t.singleCoreN = pinned(pins.singleCoreM, w.M), pinned(pins.singleCoreN, w.N)
        if not dealt and pins.singleCoreM == FREE:
            t.singleCoreM, ways = (
                min(w.M, FRACTAL * (1 + int(u[0] * ceil_div(w.M, FRACTAL)))),
                ceil_div(w.M, FRACTAL),
            )
        if not dealt and pins.singleCoreN == FREE:
            t.singleCoreN = min(w.N, FRACTAL * (1 + int(u[1] * ceil_div(w.N, FRACTAL))))
            ways *= ceil_div(w.N, FRACTAL)
        longest = longest_side(w, w.l0a_bytes, w.unit_k, pins.l0Buffers)
        t.baseM, ways_m = _draw(pins.baseM, ceil_div(min(longest, t.singleCoreM), w.unit_m), w.unit_m, u[2])
        t.baseN, ways_n = _draw(pins.baseN, ceil_div(min(longest, t.singleCoreN), w.unit_n), w.unit_n, u[3])
        k_units, ways_split = _draw(pins.singleCoreK, ceil_div(w.K, w.unit_k), w.unit_k, u[4])
        t.singleCoreK, t.l0Buffers = min(w.K, k_units), pins.l0Buffers
        t.baseK, ways_k = _draw(pins.baseK, longest_base_k(w, t) // w.unit_k, w.unit_k, u[5])
        steps = ceil_div(t.singleCoreK, t.baseK)
        t.stepKa, ways_a = _draw(pins.stepKa, steps, 1, u[6])
        t.stepKb, ways_b = _draw(t.stepKa if tied else pins.stepKb, steps, 1, u[7])
        most = steps if w.kernel == BASIC else MAX_SCALE_FACTOR
        t.scaleFactorKa, ways_sa = _draw(pins.scaleFactorKa, min(most, ceil_div(steps, t.stepKa)), 1, u[8])
        scale_pin = t.scaleFactorKa if tied else pins.scaleFactorKb
        t.scaleFactorKb, ways_sb = _draw(scale_pin, min(most, ceil_div(steps, t.stepKb)), 1, u[9])
        t.l0cBuffers, ways_l0c = _draw(pins.l0cBuffers, 2, 1, u[10])
        t.l1Buffers, ways_l1 = _draw(pins.l1Buffers, 4, 1, u[11])
        t.unitFlag, t.tailSplit = (
            pinned(pins.unitFlag, int(u[12] < 0.5)),
            pinned(pins.tailSplit, int(u[14] < 0.5)),
        )
        ways *= (1 + (pins.unitFlag == FREE)) * (1 + (pins.tailSplit == FREE))
        t.cores = pinned(pins.cores, 1 + int(u[13] * w.cores) if dealt else slab_count(w, t))
        if dealt:
            t.singleCoreM, t.singleCoreN = min(t.baseM, w.matrix_m), min(t.baseN, w.N)
            ways *= w.cores if pins.cores == FREE else 1
        if not broken_rules(w, t):
            blocks = ways_m * ways_n * ways_split * ways_k
            total += ways * blocks * ways_a * ways_b * ways_sa * ways_sb * ways_l0c * ways_l1
            count += 1
    return found[:count], total / len(uniforms)


def draw(w: Any, pins: Any, rng: np.random.Generator, draws: int) -> tuple[Tilings, float]:
    """Return the legal ones among some random tilings, and Knuth's estimate of how many are legal in all."""
    return _draw_tilings(w, pins, _uniforms(rng, draws))


def _uniforms(rng: np.random.Generator, draws: int) -> NDArray[np.float64]:
    return rng.random((draws, 15))


@cache
def _counting_uniforms() -> NDArray[np.float64]:
    return _uniforms(np.random.default_rng(0), _COUNTING_DRAWS)


def legal_count(w: Any, pins: Any) -> int:
    """Return an estimate of the number of legal tilings, rounded to two figures."""
    return round(float(f"{_draw_tilings(w, pins, _counting_uniforms())[1]:.2g}"))


@entry
def obey_rules(w: Workload, tilings: Tilings) -> NDArray[np.bool_]:
    """Return, for each tiling, whether it breaks no rule."""
    obeys = np.empty(len(tilings), np.bool_)
    for index in range(len(tilings)):
        obeys[index] = not broken_rules(w, tilings[index])
    return obeys

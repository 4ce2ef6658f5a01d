"""The moves from one tiling to its neighbours. A move states a wish, and `fit` makes it legal."""

import math
from enum import IntEnum, auto

import numpy as np

from tilewright.analytical.jit import ceil_div, entry, jit, round_up
from tilewright.analytical.matmul.effort import Weights
from tilewright.analytical.matmul.legalize import block_count, fit
from tilewright.analytical.matmul.pipeline import hold_input, set_copies, set_pipeline, usual_copy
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
from tilewright.analytical.matmul.rules import MAX_SCALE_FACTOR, steps_are_tied


class Move(IntEnum):
    """Those up to `TAIL_SPLIT` keep the geometry."""

    NONE = auto()
    PIPELINE = auto()
    COPY = auto()
    TAPER = auto()
    HOLD = auto()
    DEEPEN = auto()
    STEPS = auto()
    SCALES = auto()
    STEPS_FOR_SCALES = auto()
    BASE_K = auto()
    BASE_K_AND_COPY = auto()
    STEP_A = auto()
    STEP_B = auto()
    TRADE_STEPS = auto()
    SCALE_A = auto()
    SCALE_B = auto()
    L1_BUFFERS = auto()
    DRAIN = auto()
    TAIL_SPLIT = auto()
    BASE_M = auto()
    BASE_N = auto()
    BLOCKS_M = auto()
    BLOCKS_N = auto()
    SLAB_M = auto()
    SLAB_N = auto()
    GRID_M = auto()
    GRID_N = auto()
    REGRID = auto()
    SPLITS = auto()
    ROUNDS = auto()
    NEXT_GEOMETRY = auto()
    """Only a walk makes this move: to a new pipeline (amount 1), or keeping its copies (0)."""


_UP, _DOWN = 1.0001, 0.9999
"""Factors that lead to the next value, however large the present one."""
_WHOLE = 1000
_SIDE = (2, 0.5, 4, _UP, _DOWN, _WHOLE)
_AMOUNTS = {
    Move.NONE: (0,),
    Move.PIPELINE: (1, 2, 0.5),
    Move.COPY: (2, 0.5, 0.75, 1, 1.5, 0.25, _WHOLE),
    Move.TAPER: (0, 1, -1),
    Move.HOLD: (2, 3, 4),
    Move.DEEPEN: (3, 4),
    Move.STEPS: (2, 0.5, 1.5, _UP, _DOWN, 4, 0.25),
    Move.SCALES: (2, 0.5, 4, _WHOLE, _UP, _DOWN),
    Move.STEPS_FOR_SCALES: (_DOWN,),
    Move.BASE_K: (2, 0.5, 1.5, _UP, _DOWN, 0.25),
    Move.BASE_K_AND_COPY: (_UP, _DOWN),
    Move.STEP_A: _SIDE,
    Move.STEP_B: _SIDE,
    Move.TRADE_STEPS: (_UP, _DOWN, 2, 0.5),
    Move.SCALE_A: _SIDE,
    Move.SCALE_B: _SIDE,
    Move.L1_BUFFERS: (2, 3, 4),
    Move.DRAIN: (0, 1, 2),
    Move.TAIL_SPLIT: (0, 1),
    Move.BASE_M: (_UP, _DOWN),
    Move.BASE_N: (_UP, _DOWN),
    Move.BLOCKS_M: (_UP, _DOWN, 2, 0.5, 1),
    Move.BLOCKS_N: (_UP, _DOWN, 2, 0.5, 1),
    Move.SLAB_M: (_UP, _DOWN, 1),
    Move.SLAB_N: (_UP, _DOWN, 1),
    Move.GRID_M: (_UP, _DOWN),
    Move.GRID_N: (_UP, _DOWN),
    Move.REGRID: (_UP, _DOWN, 2, 0.5),
    Move.SPLITS: (_UP, _DOWN, 2, 0.5, 4),
    Move.ROUNDS: (_UP, _DOWN, 1),
    Move.NEXT_GEOMETRY: (0, 1),
}
_MOVES = [(kind, amount) for kind, amounts in _AMOUNTS.items() for amount in amounts]
_WORDS = {_UP: "up", _DOWN: "down"}

MOVES = tuple(f"{kind.name} {_WORDS.get(amount, amount)}" for kind, amount in _MOVES)
"""The names of all moves. A move's number is its place here."""
KINDS = np.array([kind for kind, _ in _MOVES])
AMOUNTS = np.array([amount for _, amount in _MOVES], np.float64)
ALL_MOVES = len(MOVES)


@jit
def copy_length(t: Tiling) -> int:
    """Return the K that the shorter of the copies of A and B spans."""
    return min(t.singleCoreK, t.baseK * min(t.stepKa, t.stepKb))


@jit
def _times(value: int, factor: float) -> int:
    return max(1, math.ceil(value * factor) if factor > 1 else math.floor(value * factor))


@jit
def _set_steps(t: Tiling, base_k: int, step_a: int, step_b: int) -> None:
    """Keeps the K that a copy of scales spans."""
    t.scaleFactorKa = ceil_div(t.baseK * t.stepKa * t.scaleFactorKa, base_k * step_a)
    t.scaleFactorKb = ceil_div(t.baseK * t.stepKb * t.scaleFactorKb, base_k * step_b)
    t.baseK, t.stepKa, t.stepKb = base_k, step_a, step_b


@jit
def _taper(t: Tiling, more: int) -> None:
    """Make so many more of the shorter copies, and the last of them as short as it can be."""
    steps, step = ceil_div(t.singleCoreK, t.baseK), min(t.stepKa, t.stepKb)
    longest = max(1, (steps - 1) // max(1, ceil_div(steps, step) + more - 1))
    _set_steps(
        t, t.baseK, longest if t.stepKa == step else t.stepKa, longest if t.stepKb == step else t.stepKb
    )


@jit
def _move_pipeline(w: Workload, weights: Weights, pins: Tiling, t: Tiling, kind: int, factor: float) -> None:
    sided = not steps_are_tied(w)
    if kind == Move.PIPELINE:
        set_pipeline(w, weights, pins, t, factor * usual_copy(w, weights, t))
    elif kind == Move.COPY:
        set_copies(w, weights, pins, t, copy_length(t) * factor)
    elif kind == Move.TAPER and w.kernel != BASIC:
        _taper(t, int(factor))
    elif kind == Move.HOLD:
        hold_input(w, weights, pins, t, int(factor))
    elif kind == Move.DEEPEN and pins.l1Buffers == FREE:
        t.l1Buffers = int(factor)
        set_copies(w, weights, pins, t, copy_length(t) * 2 / (factor - 1))
    elif kind == Move.STEPS:
        _set_steps(t, t.baseK, _times(t.stepKa, factor), _times(t.stepKb, factor))
    elif kind == Move.BASE_K:
        base_k = _times(t.baseK // w.unit_k, factor) * w.unit_k
        ratio = t.baseK / base_k
        _set_steps(t, base_k, max(1, round(t.stepKa * ratio)), max(1, round(t.stepKb * ratio)))
    elif kind == Move.BASE_K_AND_COPY:
        _set_steps(t, _times(t.baseK // w.unit_k, factor) * w.unit_k, t.stepKa, t.stepKb)
    elif kind == Move.STEP_A and sided:
        _set_steps(t, t.baseK, _times(t.stepKa, factor), t.stepKb)
    elif kind == Move.STEP_B and sided:
        _set_steps(t, t.baseK, t.stepKa, _times(t.stepKb, factor))
    elif kind == Move.TRADE_STEPS and sided:
        _set_steps(t, t.baseK, _times(t.stepKa, factor), _times(t.stepKb, 1 / factor))
    elif kind == Move.SCALES and w.mx:
        t.scaleFactorKa, t.scaleFactorKb = _times(t.scaleFactorKa, factor), _times(t.scaleFactorKb, factor)
    elif kind == Move.STEPS_FOR_SCALES and w.mx:
        t.stepKa, t.stepKb = _times(t.stepKa, factor), _times(t.stepKb, factor)
        t.scaleFactorKa = t.scaleFactorKb = MAX_SCALE_FACTOR
    elif kind == Move.SCALE_A and w.mx and sided:
        t.scaleFactorKa = _times(t.scaleFactorKa, factor)
    elif kind == Move.SCALE_B and w.mx and sided:
        t.scaleFactorKb = _times(t.scaleFactorKb, factor)
    elif kind == Move.L1_BUFFERS and pins.l1Buffers == FREE:
        t.l1Buffers = int(factor)
    elif kind == Move.DRAIN and (pins.unitFlag == FREE or pins.l0cBuffers == FREE):
        t.unitFlag, t.l0cBuffers = int(factor == 1), max(1, int(factor))
    elif kind == Move.TAIL_SPLIT and pins.tailSplit == FREE:
        t.tailSplit = int(factor)


@jit
def _recut(length: int, piece: int, factor: float) -> int:
    """Return the even piece of `length` after the number of pieces has changed by `factor`."""
    return ceil_div(length, _times(ceil_div(length, piece), factor))


@jit
def _resize_slab(slab: int, block: int, unit: int, factor: float) -> int:
    return round_up(slab, block) if factor == 1 else _times(ceil_div(slab, unit), factor) * unit


@jit
def _move_geometry(w: Workload, pins: Tiling, t: Tiling, kind: int, factor: float) -> None:
    dealt, cores = w.kernel == TILES, w.cores
    if kind == Move.BASE_M:
        t.baseM = _times(t.baseM // w.unit_m, factor) * w.unit_m
    elif kind == Move.BASE_N:
        t.baseN = _times(t.baseN // w.unit_n, factor) * w.unit_n
    elif kind == Move.BLOCKS_M:
        t.baseM = _recut(w.M if dealt else t.singleCoreM, t.baseM, factor)
    elif kind == Move.BLOCKS_N:
        t.baseN = _recut(w.N if dealt else t.singleCoreN, t.baseN, factor)
    elif kind == Move.SLAB_M and not dealt:
        t.singleCoreM = _resize_slab(t.singleCoreM, t.baseM, w.unit_m, factor)
    elif kind == Move.SLAB_N and not dealt:
        t.singleCoreN = _resize_slab(t.singleCoreN, t.baseN, w.unit_n, factor)
    elif kind == Move.GRID_M and not dealt:
        t.singleCoreM = _recut(w.M, t.singleCoreM, factor)
    elif kind == Move.GRID_N and not dealt:
        t.singleCoreN = _recut(w.N, t.singleCoreN, factor)
    elif kind == Move.REGRID and not dealt:
        t.singleCoreN = round_up(_recut(w.N, t.singleCoreN, factor), FRACTAL)
        t.singleCoreM = ceil_div(w.M, max(1, w.cores // ceil_div(w.N, t.singleCoreN)))
    elif kind == Move.SPLITS and pins.singleCoreK == FREE:
        t.singleCoreK = round_up(_recut(w.K, t.singleCoreK, factor), t.baseK)
    elif kind == Move.ROUNDS and dealt:
        cores = _recut(block_count(w, t), t.cores, factor) if factor >= 1 else w.cores
    else:
        return
    t.cores = cores


@jit
def wish(w: Workload, weights: Weights, pins: Tiling, t: Tiling, index: int) -> None:
    """Make move number `index` on `t`, legal or not. A move that this space does not have changes nothing."""
    kind, factor = KINDS[index], AMOUNTS[index]
    if kind <= Move.TAIL_SPLIT:
        _move_pipeline(w, weights, pins, t, kind, factor)
    else:
        _move_geometry(w, pins, t, kind, factor)


@entry
def neighbours(w: Workload, weights: Weights, pins: Tiling, tilings: Tilings) -> Tilings:
    """Return the legal tilings one move away. Some may appear more than once."""
    found, count = np.empty(len(tilings) * ALL_MOVES, TILING), 0
    for origin in range(len(tilings)):
        for index in range(ALL_MOVES):
            found[count] = tilings[origin]
            wish(w, weights, pins, found[count], index)
            count += fit(w, pins, found[count])
    return found[:count]

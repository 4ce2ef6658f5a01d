"""The vector instructions of each kernel, counted from its source.

A pass is one instruction over 64 fp32 lanes, once for each vector of output.
"""

from collections.abc import Mapping
from typing import NamedTuple

from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.problem import Swiglu, Variant

LANES = 64


class VectorCycles(NamedTuple):
    """Cycles of a stretch of a tile's vector work."""

    per_vector: float
    per_row: float
    per_tile: float


class Passes(NamedTuple):
    dequantise: int
    activate: int
    scale: int
    """Smoothing and the row maximum; or the static scale and offset."""
    convert: int
    """Applying the row's scale, and the casts."""


def passes(p: Swiglu) -> Passes:
    # A2's grouped kernel has no broadcast: it copies each scale out to a whole tile, then multiplies.
    copies = 2 if p.kernel is Variant.A2_GROUPED else 1
    bias = 2 * p.bias * (2 if copies == 2 or p.bias_bytes == 2 else 1)
    dequantise = 2 + 2 * copies * (p.weight_scale + p.activation_scale) + bias
    activate = ((7, 11, 11, 10) if copies == 2 else (5, 10))[p.swiglu_mode]
    casts = 3 if p.dst_type == "int8" or OUTPUT_TYPES[p.dst_type].bits == 4 else 1
    if p.is_dynamic:
        return Passes(dequantise, activate, copies * p.smooth + 2, copies + casts)
    return Passes(dequantise, activate, 2 * (copies if p.quant_scale == "vector" else 1), casts)


def phases(p: Swiglu, constants: Mapping[str, float]) -> tuple[VectorCycles, VectorCycles]:
    """Return the work during which the input buffer cannot be refilled, and the rest."""
    count, start = passes(p), constants["vector_start_cycles"]

    def cycles(all_passes: int, slow: int) -> float:
        return (all_passes - slow) * constants["pass_cycles"] + slow * constants["slow_pass_cycles"]

    # The exponential and each division are slow.
    front, back = count.dequantise + count.activate, count.scale + count.convert
    divides = int(p.is_dynamic or p.quant_scale == "vector")
    row_max = constants["row_max_cycles"] * p.is_dynamic
    if p.chip.traits.has_vector_registers:
        # Arithmetic stays in registers, so only whole loops start up.
        loops = 1 + p.is_dynamic
        return VectorCycles(cycles(front, 2), 0, start), VectorCycles(
            cycles(back, divides), row_max, loops * start
        )
    if p.kernel is Variant.A2_GROUPED:
        # One instruction dequantises both halves.
        starts = count.dequantise // 2 + count.activate
        rest = VectorCycles(cycles(back, divides), start * p.is_dynamic, (back + 2 * p.is_dynamic) * start)
        return VectorCycles(cycles(front, 2), 0, starts * start), rest
    if not p.is_dynamic:
        after = count.dequantise - 2 + count.activate + back
        rest = VectorCycles(cycles(after, 2 + divides), 0, (after - count.dequantise // 2 + 1) * start)
        return VectorCycles(cycles(2, 0), 0, start), rest
    # The scalar unit waits for each row's maximum, and so issues the next load only before the casts.
    casts = count.convert - 1
    per_vector = cycles(front + count.scale, 2) + constants["reduce_pass_cycles"]
    held = VectorCycles(per_vector, row_max + (1 + p.smooth) * start, (front + 1) * start)
    return held, VectorCycles(cycles(casts, 0), 0, casts * start)

"""What each kernel needs of a tiling: its Unified Buffer, and the rules beyond that.

The byte counts are the kernels' own allocations (hicann/ops-nn, quant/dequant_swiglu_quant/op_kernel).
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilewright.analytical.model import Violation
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.problem import Swiglu, Variant

PING_PONG_WIDTH = 1536
"""Up to this width, A2 has a double-buffered kernel for the commonest ungrouped call."""
_MAX_REPEATS, _MAX_BURSTS = 255, 4095
_BROADCAST_BYTES = 256


class Tile(NamedTuple):
    """A tiling, in the order of the operator's tiling fields. In a grid, each is an array."""

    cores: Any
    rows: Any
    cols: Any
    by_group: Any


def ceil_div(count: Any, size: Any) -> Any:
    return -(-count // size)


def round_up(count: Any, multiple: int) -> Any:
    return ceil_div(count, multiple) * multiple


def can_ping_pong(p: Swiglu) -> bool:
    """Return whether a tiling of whole rows selects A2's double-buffered kernel."""
    plain = p.kernel is Variant.A2_UNGROUPED and p.is_dynamic and p.activation_scale and not p.bias
    return plain and p.width <= PING_PONG_WIDTH and p.width % 8 == 0


def can_cut_by_group(p: Swiglu) -> bool:
    if p.kernel is Variant.A2_GROUPED:
        return p.dtype == "int32" and p.bias_dtype in (None, "bf16")
    return p.kernel is Variant.FULL_ROW and bool(p.groups)


def piece_unit(p: Swiglu) -> int | None:
    """Return what the pieces of a row are multiples of; None if the kernel takes whole rows only."""
    if p.kernel not in (Variant.SPLIT_ROW, Variant.A2_UNGROUPED):
        return None
    return 32 * 8 // OUTPUT_TYPES[p.dst_type].bits


def widest_piece(p: Swiglu) -> int:
    unit = piece_unit(p)
    return int(round_up(p.width, unit)) if unit and p.kernel is Variant.SPLIT_ROW else p.width


def row_limit(p: Swiglu) -> tuple[int, str]:
    """Return the most rows per tile whatever the buffer holds, and why."""
    if p.kernel is Variant.SPLIT_ROW:
        return 1, "the split-row kernel takes one row at a time"
    if p.kernel is Variant.A2_UNGROUPED and not (p.is_dynamic and p.x_bytes == 2):
        return 1, "without groups, only dynamic quantisation of 16-bit x takes several rows at a time"
    if p.kernel is not Variant.A2_GROUPED:
        return _MAX_BURSTS, "one copy moves no more rows"
    if p.is_dynamic and p.width % 64:
        return 1, "the row maximum steps by whole vectors, so more rows need cols to be a multiple of 128"
    return _MAX_REPEATS, "it is a vector instruction's repeat count"


def fewest_rows(p: Swiglu) -> int:
    """Return the fewest rows per tile that keep the scales intact.

    A2's grouped kernel broadcasts eight scales at a time over the tile's output, which the scales follow.
    """
    return int(ceil_div(_BROADCAST_BYTES, p.width)) if p.kernel is Variant.A2_GROUPED and p.is_dynamic else 1


def problem_violation(p: Swiglu) -> Violation | None:
    """Return the rule that the problem breaks whatever the tiling, if there is one."""
    if p.kernel is Variant.NON_LAST and p.quant_scale == "scalar" and p.width > 1:
        message = "off the last axis, the kernel reads a whole row of quantScale; use quant_scale=vector"
        return Violation("quant-scale", message)
    if fewest_rows(p) > row_limit(p)[0]:
        message = "dynamic quantisation with groups on A2 needs cols of at least 512, or a multiple of 128"
        return Violation("row-width", f"{message}: otherwise the kernel gives wrong scales")
    return None


def slab(p: Swiglu, cores: Any) -> tuple[Any, Any, Any]:
    """For x as [outer, 2 * inner, cols], return a core's share of `outer` and `inner`, and the core count."""
    outer = math.prod(p.x_shape[: p.activate_dim])
    inner = p.out_rows // outer
    outer_share = ceil_div(outer, cores)
    outer_cores = ceil_div(outer, outer_share)
    inner_share = ceil_div(inner, cores // outer_cores)
    return outer_share, inner_share, outer_cores * ceil_div(inner, inner_share)


def interleave_padding(p: Swiglu) -> int:
    return -p.cols % 128 if p.swiglu_mode == 1 else 0


def buffers(p: Swiglu, t: Tile) -> dict[str, Any]:
    """Return the bytes of the Unified Buffer by purpose, all copies together."""
    if p.kernel is Variant.A2_UNGROUPED:
        sizes = _a2_ungrouped(p, t)
    elif p.kernel is Variant.A2_GROUPED:
        scratch = (8 + 5 * (p.swiglu_mode == 1)) * t.rows * p.width
        parameters = p.width * (12 + 8 * p.bias + 4 * p.quant_offset)
        sizes = t.rows * (8 * p.width + 32), scratch, t.rows * (p.width + 4) + 32, parameters
    elif p.kernel is Variant.SPLIT_ROW:
        per_column = 8 + 16 * p.weight_scale + 8 * p.quant_offset + 4 * p.bias_bytes
        # The vendor's budget, with its reserve: no test of the vendor's shows that less would do.
        sizes = 4 * p.x_bytes * t.cols, 8 * t.cols + 1056, 2 * t.cols, per_column * t.cols
    else:
        sizes = _whole_rows_950(p, t)
    return dict(zip(("input", "scratch", "output", "parameters"), sizes, strict=True))


def ub_bytes(p: Swiglu, t: Tile) -> Any:
    return sum(buffers(p, t).values())


def _whole_rows_950(p: Swiglu, t: Tile) -> tuple[Any, Any, Any, Any]:
    floats, pad = round_up(4 * p.width, 32), interleave_padding(p)
    non_last = p.kernel is Variant.NON_LAST
    # Off the last axis, two rows of x share a row of parameters, and each has a scale of its own.
    halves, row_scales = (1, 64) if non_last else (2, 32)
    inputs = 2 * (t.rows * (2 * round_up(p.x_bytes * p.width, 32) + row_scales) + pad * p.x_bytes)
    outputs = t.rows * (2 * round_up(p.width, 32) + 32 * (p.is_dynamic or non_last))
    bias = halves * round_up(p.bias_bytes * p.width, 32) + p.bias_bytes * pad
    parameters = (halves + 1 + (p.quant_offset and not non_last)) * floats + 4 * pad + bias
    return inputs, t.rows * floats, outputs, parameters


def _a2_ungrouped(p: Swiglu, t: Tile) -> tuple[Any, Any, Any, Any]:
    cols = round_up(t.cols, 32)
    ping_pong = can_ping_pong(p) & (t.cols == p.width)
    tile, copies = t.rows * cols, 1 + ping_pong
    # A core keeps one scale for each of its rows: those it finds, or in static mode those it is given.
    row_scales = round_up(4 * ceil_div(p.rows, t.cores), 32)
    # Dynamic mode loads those it is given into its last buffer, of 32 bytes, and on into the free space.
    given_scales = row_scales if p.is_dynamic and p.activation_scale else 32
    row_scales = row_scales * (p.is_dynamic or p.activation_scale)
    quantisation = 4 * (ping_pong | p.smooth) + 8 * (p.quant_scale == "vector" and not p.is_dynamic)
    per_column = 8 * p.weight_scale + quantisation + 2 * p.bias_bytes + 8 * (p.bias_bytes == 2)
    return (
        2 * p.x_bytes * tile * copies,
        12 * tile,
        tile * copies + row_scales,
        per_column * cols + given_scales,
    )


def overflow(p: Swiglu, t: Tile) -> Violation | None:
    needed, available = ub_bytes(p, t), p.chip.ub_bytes
    if needed <= available:
        return None
    remedy = "lower UbFactorDimx" if t.rows > 1 else "use fewer columns"
    if t.rows == 1 and p.kernel is Variant.A2_UNGROUPED:
        remedy = "lower UbFactorDimy, or the rows of each core"
    message = f"the Unified Buffer needs {needed} bytes and has {available}; {remedy}"
    return Violation("ub", message, needed, available)


def violations(p: Swiglu, t: Tile) -> Iterator[Violation]:
    if hopeless := problem_violation(p):
        yield hopeless
    elif t.rows < (fewest := fewest_rows(p)):
        why = "in a smaller tile the kernel overwrites its scales"
        yield Violation("tile-rows", f"UbFactorDimx must be at least {fewest}: {why}")
    if full := overflow(p, t):
        yield full
    if t.cores > p.chip.vector_cores:
        yield Violation("cores", f"cores is {t.cores}, but the chip has {p.chip.vector_cores} vector cores")
    elif p.kernel is Variant.NON_LAST and (used := slab(p, t.cores)[2]) != t.cores:
        yield Violation(
            "core-grid", f"the grid that {t.cores} cores give has {used} blocks; use cores={used}"
        )
    most, why = row_limit(p)
    if t.rows > most:
        yield Violation("tile-rows", f"UbFactorDimx cannot exceed {most}: {why}")
    unit, widest = piece_unit(p), widest_piece(p)
    if t.cols != widest:
        if not unit:
            yield Violation("tile-cols", f"this kernel takes whole rows: UbFactorDimy must be {widest}")
        elif t.cols > widest or t.cols % unit:
            yield Violation("tile-cols", f"UbFactorDimy must be {widest}, or a multiple of {unit} below it")
        elif t.rows > 1 and most > 1:
            yield Violation("tile-rows", "a tile of several rows takes them whole: set UbFactorDimx to 1")
    if t.by_group and not can_cut_by_group(p):
        needs = (
            "int32 x, and a bf16 bias or none" if p.kernel is Variant.A2_GROUPED else "groups of whole rows"
        )
        yield Violation("by-group", f"isSpecialCoreCut needs {needs}; set it to 0")

"""A problem on its chip, as the flat record that compiled code reads by field name."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.analytical.jit import entry, jit, record_dtype
from tilewright.analytical.swiglu import rules, vector_work
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.problem import Swiglu, Variant

Groups = NDArray[np.int64]
"""One row (index, rows) for each group that has rows, the largest first."""


class SwigluWork:
    """Sizes are bytes, and `*_col_bytes` are per column of y. Times are cycles."""

    width: int
    x_col_bytes: int
    y_col_bytes: float
    parameter_col_bytes: int
    parameter_copies: int
    x_copies: int
    """Copy instructions per tile: 2 where the halves come apart."""
    reads_row_scales: int
    writes_row_scales: int
    """Whether each tile copies them, four bytes at a time."""
    dynamic: int
    buffers: int
    whole_row_buffers: int
    columns_outermost: int
    counts: int
    """Entries of groupIndex."""
    cold: int
    unaligned: int
    straddle_bytes: int
    line_bytes: int
    l2_bytes: float
    hbm_bytes_per_cycle: float
    l2_bytes_per_cycle: float
    launch_cycles: float
    held_vector_cycles: float
    held_row_cycles: float
    held_tile_cycles: float
    rest_vector_cycles: float
    rest_row_cycles: float
    rest_tile_cycles: float
    column_loop_cycles: float
    core_launch_cycles: float
    count_read_cycles: float
    copy_start_cycles: float
    burst_cycles: float
    copy_latency_cycles: float
    miss_latency_cycles: float
    unaligned_latency_cycles: float
    core_hbm_bytes_per_cycle: float
    core_l2_bytes_per_cycle: float
    core_store_bytes_per_cycle: float
    writeback_share: float
    lockstep_share: float


WORKLOAD = record_dtype(SwigluWork)
_NAMES = WORKLOAD.names or ()


def workload(p: Swiglu, constants: Any) -> Any:
    chip, in_registers = p.chip, p.chip.traits.has_vector_registers
    halves = 1 if p.kernel is Variant.NON_LAST else 2
    x_copies = 1 if p.kernel is Variant.A2_GROUPED or p.swiglu_mode == 1 else 2
    vectors = (p.quant_scale == "vector") * (1 + p.quant_offset)
    scale_bytes = 4 if p.quant_scale_dtype == "fp32" else 2
    burst_bytes = 2 * p.width * p.x_bytes // x_copies
    per_tile_scales = p.kernel is not Variant.A2_UNGROUPED
    held, rest = vector_work.phases(p, constants)
    values = {
        **constants,
        "width": p.width,
        "x_col_bytes": 2 * p.x_bytes,
        "y_col_bytes": OUTPUT_TYPES[p.dst_type].bits / 8,
        "parameter_col_bytes": halves * (4 * p.weight_scale + p.bias_bytes) + scale_bytes * vectors,
        "parameter_copies": min(halves, x_copies) * (p.weight_scale + p.bias) + vectors,
        "x_copies": x_copies,
        "reads_row_scales": per_tile_scales and p.activation_scale,
        "writes_row_scales": per_tile_scales and p.is_dynamic,
        "dynamic": p.is_dynamic,
        "buffers": 1 + in_registers,
        "whole_row_buffers": 1 + (in_registers or rules.can_ping_pong(p)),
        "columns_outermost": not (in_registers or p.is_dynamic),
        "counts": p.groups or 0,
        "cold": p.l2 == "cold",
        "unaligned": burst_bytes % 32 != 0,
        "straddle_bytes": -burst_bytes % chip.line_bytes if burst_bytes > chip.line_bytes else 0,
        "line_bytes": chip.line_bytes,
        "l2_bytes": chip.l2_mib * 2**20,
        "hbm_bytes_per_cycle": constants["hbm_efficiency"] * chip.hbm_tb_per_s * 1e6 / chip.mhz,
        "l2_bytes_per_cycle": chip.l2_tb_per_s * 1e6 / chip.mhz,
        "launch_cycles": constants["launch_us"] * chip.mhz,
        "held_vector_cycles": held.per_vector,
        "held_row_cycles": held.per_row,
        "held_tile_cycles": held.per_tile,
        "rest_vector_cycles": rest.per_vector,
        "rest_row_cycles": rest.per_row,
        "rest_tile_cycles": rest.per_tile,
        "column_loop_cycles": constants["column_loop_cycles"] * in_registers,
    }
    return np.array(tuple(values[name] for name in _NAMES), WORKLOAD)[()]


def groups(counts: ArrayLike) -> Groups:
    rows = np.array(counts, np.int64)
    order = np.argsort(-rows, kind="stable")[: np.count_nonzero(rows)]
    return np.column_stack([order, rows[order]])


@jit
def even_groups(rows: int, count: int) -> Groups:
    """Return `count` groups that share the rows evenly."""
    found = np.empty((min(rows, count), 2), np.int64)
    share, more = divmod(rows, count)
    for index in range(len(found)):
        found[index, 0], found[index, 1] = index, share + (index < more)
    return found


@entry
def skewed_groups(rows: int, count: int) -> Groups:
    """Return `count` groups of which the nth has rows in proportion to 1/n."""
    found, total, reached = np.empty((count, 2), np.int64), 0.0, 0.0
    for index in range(count):
        total += 1 / (index + 1)
    start = kept = 0
    for index in range(count):
        reached += 1 / (index + 1)
        size = round(rows * reached / total) - start
        # Rounding can make a group a row larger than those before it.
        place = kept
        while size and place and found[place - 1, 1] < size:
            found[place, 0], found[place, 1] = found[place - 1, 0], found[place - 1, 1]
            place -= 1
        found[place, 0], found[place, 1] = index, size
        start, kept = start + size, kept + (size > 0)
    return found[:kept]

"""The cycles of one tile's load, vector work and store."""

from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, jit
from tilewright.analytical.swiglu.records import SwigluWork
from tilewright.analytical.swiglu.schedule import Launch, Schedule, Traffic
from tilewright.analytical.swiglu.vector_work import LANES


class Memory(NamedTuple):
    """What global memory offers the busiest core while the others work too."""

    cycles_per_byte: float
    latency_cycles: float
    busy_cycles: float
    """How long HBM or L2 takes to serve all the cores, from the launch of the last."""


class Stages(NamedTuple):
    load: float
    latency: float
    """From the end of the load until the vector unit may start. The next load does not wait for it."""
    held: float
    """Vector work that keeps the input buffer from being refilled."""
    rest: float
    store: float


@jit
def memory(w: SwigluWork, t: Launch, plan: Schedule, moved: Traffic) -> Memory:
    missed = min(1.0, moved.hbm_read / moved.read)
    alone = missed / w.core_hbm_bytes_per_cycle + (1 - missed) / w.core_l2_bytes_per_cycle
    buffers = w.buffers if t.cols < w.width else w.whole_row_buffers
    # The stores of the last tiles come after every load, and delay none.
    early = max(0.0, 1 - buffers * min(t.rows, ceil_div(plan.core_rows, plan.core_groups)) / plan.core_rows)
    busy = max(
        (moved.hbm_read + early * moved.hbm_written) / w.hbm_bytes_per_cycle,
        (moved.read + early * moved.written) / w.l2_bytes_per_cycle,
    )
    # The first cores load while the last are still being launched.
    busy = max(0.0, busy - (t.cores - 1) * w.core_launch_cycles)
    # Single-buffered cores load in bursts. They drift apart, so that only some are loading at once.
    crowded = busy / moved.core_read * (w.lockstep_share if buffers == 1 else 1.0)
    miss_latency = w.miss_latency_cycles if moved.hbm_read else 0.0
    return Memory(max(alone, crowded), w.copy_latency_cycles + miss_latency, busy)


@jit
def parameter_cycles(w: SwigluWork, m: Memory, cols: int) -> float:
    return w.parameter_copies * w.copy_start_cycles + cols * w.parameter_col_bytes * m.cycles_per_byte


@jit
def store_cycles(w: SwigluWork, rows: float, row_bytes: float) -> float:
    return w.copy_start_cycles + rows * max(w.burst_cycles, row_bytes / w.core_store_bytes_per_cycle)


@jit
def tile(w: SwigluWork, m: Memory, rows: float, cols: int) -> Stages:
    vectors = ceil_div(cols, LANES)
    burst_bytes = cols * w.x_col_bytes / w.x_copies
    own_cycles = (burst_bytes + w.straddle_bytes) / w.core_l2_bytes_per_cycle
    burst = max(w.burst_cycles, own_cycles, burst_bytes * m.cycles_per_byte)
    row_scales = w.copy_start_cycles + rows * w.burst_cycles
    held = rows * (vectors * w.held_vector_cycles + w.held_row_cycles) + w.held_tile_cycles
    return Stages(
        w.x_copies * (w.copy_start_cycles + rows * burst) + w.reads_row_scales * row_scales,
        m.latency_cycles + w.unaligned * w.unaligned_latency_cycles,
        held + vectors * w.column_loop_cycles,
        rows * (vectors * w.rest_vector_cycles + w.rest_row_cycles) + w.rest_tile_cycles,
        store_cycles(w, rows, cols * w.y_col_bytes) + w.writes_row_scales * row_scales,
    )


@jit
def piece(w: SwigluWork, m: Memory, cols: int) -> Stages:
    """Return the stages of a piece of a row. In dynamic mode it parks fp32 results for `second_sweep`."""
    s = tile(w, m, 1.0, cols)
    load = s.load + parameter_cycles(w, m, cols)
    if w.dynamic:
        return Stages(load, s.latency, s.held, w.rest_row_cycles, store_cycles(w, 1.0, 4.0 * cols))
    return Stages(load, s.latency, s.held, s.rest, s.store)


@jit
def second_sweep(w: SwigluWork, m: Memory, cols: int) -> Stages:
    """Return the stages of quantising a parked piece, which is still in L2."""
    load = w.copy_start_cycles + 4 * cols / w.core_l2_bytes_per_cycle
    work = ceil_div(cols, LANES) * w.rest_vector_cycles + w.rest_tile_cycles
    return Stages(load, w.copy_latency_cycles, work, 0.0, store_cycles(w, 1.0, cols * w.y_col_bytes))

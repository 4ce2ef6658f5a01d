"""Which rows go to which core, and the traffic that follows."""

from typing import NamedTuple

import numpy as np

from tilewright.analytical.jit import ceil_div, entry, jit
from tilewright.analytical.swiglu.records import Groups, SwigluWork


class Launch(NamedTuple):
    """A tiling, as the simulator needs it."""

    cores: int
    rows: int
    cols: int
    by_group: int
    slab_rows: int
    run_rows: int
    """Off the last axis, a core's rows, and how many of them a tile may span. Otherwise both are 0."""


class Schedule(NamedTuple):
    busiest: int
    """The core with the most to do."""
    core_rows: int
    core_groups: int
    all_rows: int
    all_groups: int
    """Each group counts once for each core that has rows of it."""


class Traffic(NamedTuple):
    read: float
    hbm_read: float
    written: float
    hbm_written: float
    core_read: float
    """By the busiest core."""


@entry
def share(t: Launch, busiest: int, group: int, rows: int) -> int:
    """Return the busiest core's rows of a group."""
    if t.by_group:
        return rows if group % t.cores == busiest else 0
    return t.slab_rows if t.slab_rows else ceil_div(rows, t.cores)


@jit
def _busiest_by_group(w: SwigluWork, groups: Groups, cores: int) -> int:
    # A group's parameters and the refill of the pipeline are worth about this many rows.
    vectors = ceil_div(w.width, 64)
    row_cycles = vectors * (w.held_vector_cycles + w.rest_vector_cycles) + w.rest_row_cycles
    extra = 1 + (w.copy_latency_cycles + w.held_tile_cycles + w.rest_tile_cycles) / row_cycles
    load = np.zeros(cores)
    for place in range(len(groups)):
        load[groups[place, 0] % cores] += groups[place, 1] + extra
    return int(load.argmax())


@entry
def schedule(w: SwigluWork, groups: Groups, t: Launch) -> Schedule:
    """Return the cores' loads.

    When rows are spread, each group starts at core 0, which is then the busiest.
    """
    busiest = _busiest_by_group(w, groups, t.cores) if t.by_group else 0
    core_rows = core_groups = all_rows = all_groups = 0
    mine = last = sharers = 0
    for place in range(len(groups)):
        rows = groups[place, 1]
        if t.by_group or rows != last:
            mine, last = share(t, busiest, groups[place, 0], rows), rows
            sharers = 1 if t.by_group else ceil_div(rows, mine)
        core_rows += mine
        core_groups += mine > 0
        all_rows += rows
        all_groups += sharers
    return Schedule(busiest, core_rows, core_groups, all_rows, all_groups)


@jit
def _read_bytes(w: SwigluWork, t: Launch, rows: int, groups: int) -> float:
    """Return the bytes read. Pieces of a row fetch their parameters anew, and dynamic ones reread results."""
    in_pieces = t.cols < w.width
    parameter_reads = rows if in_pieces and not w.columns_outermost else groups
    row_col_bytes = w.x_col_bytes + 4.0 * (in_pieces and w.dynamic)
    return w.width * (rows * row_col_bytes + parameter_reads * float(w.parameter_col_bytes))


@entry
def traffic(w: SwigluWork, groups: Groups, t: Launch, plan: Schedule) -> Traffic:
    elements = float(plan.all_rows) * w.width
    inputs = elements * w.x_col_bytes + len(groups) * w.width * w.parameter_col_bytes
    outputs = elements * w.y_col_bytes + 4 * plan.all_rows * w.dynamic
    # Results stay in L2, but for those that it has no room for and the dirty lines that they displace.
    spilt = max(0.0, 1 - w.l2_bytes / (inputs + outputs))
    return Traffic(
        _read_bytes(w, t, plan.all_rows, plan.all_groups),
        inputs * (1.0 if w.cold else spilt),
        outputs + 4 * elements * (t.cols < w.width and w.dynamic),
        outputs * (spilt + (1 - spilt) * w.writeback_share * w.cold),
        _read_bytes(w, t, plan.core_rows, plan.core_groups),
    )

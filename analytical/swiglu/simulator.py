"""The busiest core's three pipes (MTE2, vector, MTE3), as a max-plus recurrence over its tiles.

A group's parameters are single-buffered, so each group waits for the vector work of the one before.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, record_dtype
from tilewright.analytical.swiglu import costs
from tilewright.analytical.swiglu.costs import Memory, Stages
from tilewright.analytical.swiglu.records import Groups, SwigluWork
from tilewright.analytical.swiglu.schedule import Launch, schedule, share, traffic

PARAMETERS, LOAD, VECTOR, STORE = range(4)
_SETTLED_TILES = 6
"""After this many equal tiles, each further one adds the same time."""


class Instruction:
    kind: int
    start: float
    end: float


TRACE = record_dtype(Instruction)
Trace = NDArray[Any]
"""Filled from its start, as far as it has room. Empty, it costs nothing."""


class Cycles(NamedTuple):
    """A stretch of work."""

    span: float
    """Until its last vector instruction ends."""
    drain: float
    """From then until its last store has left."""
    last_vector: float
    mte2: float
    vec: float
    mte3: float


class Outcome(NamedTuple):
    task: float
    closed_form: float
    aicore: float
    mte2: float
    vec: float
    mte3: float


@jit
def _then(first: Cycles, second: Cycles, times: int) -> Cycles:
    return Cycles(
        first.span + times * second.span,
        second.drain,
        second.last_vector,
        first.mte2 + times * second.mte2,
        first.vec + times * second.vec,
        first.mte3 + times * second.mte3,
    )


@jit
def _has_room(trace: Trace) -> bool:
    return len(trace) > 0 and trace[-1].end == 0


@jit
def _note(trace: Trace, kind: int, start: float, end: float) -> None:
    if end > start and _has_room(trace):
        low, high = 0, len(trace) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if trace[middle].end == 0 else (middle + 1, high)
        trace[low].kind, trace[low].start, trace[low].end = kind, start, end


@jit
def _pipeline(
    w: SwigluWork, buffers: int, lead: float, body: Stages, tail: Stages, tiles: int, now: float, trace: Trace
) -> Cycles:
    """Simulate `lead` cycles of parameters, then `tiles` tiles of which the last is `tail`."""
    _note(trace, PARAMETERS, now, now + lead)
    loaded, computed, stored = lead, 0.0, 0.0
    # When the buffer that the next tile takes is free, and when the other one is.
    input_free = other_input = output_free = other_output = 0.0
    two_back = one_back = skipped = 0.0
    done = 0
    while done < tiles:
        s = tail if done == tiles - 1 else body
        load_start = max(loaded, input_free)
        loaded = load_start + s.load
        start = max(computed, loaded + s.latency)
        computed = max(start + s.held, output_free) + s.rest
        store_start = max(stored, computed)
        stored = store_start + s.store
        if buffers == 2:
            input_free, other_input = other_input, start + s.held
            output_free, other_output = other_output, stored + w.copy_latency_cycles
        else:
            input_free, output_free = start + s.held, stored + w.copy_latency_cycles
        if _has_room(trace):
            _note(trace, LOAD, now + load_start, now + loaded)
            _note(trace, VECTOR, now + start, now + computed)
            _note(trace, STORE, now + store_start, now + stored)
        done += 1
        if done >= _SETTLED_TILES and tiles - done > 2 and not _has_room(trace):
            pairs = (tiles - done - 1) // 2  # two buffers can settle into a rhythm of two tiles
            skipped += pairs * (computed - two_back)
            done += 2 * pairs
        two_back, one_back = one_back, computed
    bodies = tiles - 1
    return Cycles(
        computed + skipped,
        stored - computed,
        tail.held + tail.rest,
        lead + bodies * body.load + tail.load,
        bodies * (body.held + body.rest) + tail.held + tail.rest,
        bodies * body.store + tail.store,
    )


@jit
def _whole_rows(w: SwigluWork, t: Launch, m: Memory, rows: int, now: float, trace: Trace) -> Cycles:
    most = min(t.rows, rows)
    tiles, body_rows = ceil_div(rows, most), float(most)
    if most < t.run_rows:  # each run ends in a short tile: spread the shortfall
        tiles = rows // t.run_rows * ceil_div(t.run_rows, most)
        body_rows = rows / tiles
    elif t.run_rows:
        most -= most % t.run_rows
        tiles, body_rows = ceil_div(rows, most), float(most)
    body = costs.tile(w, m, body_rows, w.width)
    tail = costs.tile(w, m, rows - (tiles - 1) * body_rows, w.width)
    return _pipeline(
        w, w.whole_row_buffers, costs.parameter_cycles(w, m, w.width), body, tail, tiles, now, trace
    )


@jit
def _split_row(w: SwigluWork, t: Launch, m: Memory, now: float, trace: Trace) -> Cycles:
    pieces = ceil_div(w.width, t.cols)
    last = w.width - (pieces - 1) * t.cols
    first = _pipeline(
        w, w.buffers, 0.0, costs.piece(w, m, t.cols), costs.piece(w, m, last), pieces, now, trace
    )
    if not w.dynamic:
        return first
    # The second sweep reads what the first one stored.
    parked = first.span + first.drain + w.copy_latency_cycles
    body, tail = costs.second_sweep(w, m, t.cols), costs.second_sweep(w, m, last)
    second = _pipeline(w, w.buffers, 0.0, body, tail, pieces, now + parked, trace)
    return _then(Cycles(parked, 0.0, 0.0, first.mte2, first.vec, first.mte3), second, 1)


@jit
def _column_strip(w: SwigluWork, m: Memory, rows: int, cols: int, now: float, trace: Trace) -> Cycles:
    stages = costs.tile(w, m, 1.0, cols)
    return _pipeline(w, w.buffers, costs.parameter_cycles(w, m, cols), stages, stages, rows, now, trace)


@jit
def _group(w: SwigluWork, t: Launch, m: Memory, rows: int, now: float, trace: Trace) -> Cycles:
    if t.cols >= w.width:
        return _whole_rows(w, t, m, rows, now, trace)
    total = Cycles(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    each = total
    strips = ceil_div(w.width, t.cols)
    left = strips - 1 if w.columns_outermost else rows
    while left:
        if w.columns_outermost:
            each = _column_strip(w, m, rows, t.cols, now + total.span, trace)
        else:
            each = _split_row(w, t, m, now + total.span, trace)
        times = 1 if _has_room(trace) else left
        total, left = _then(total, each, times), left - times
    if w.columns_outermost:
        last = w.width - (strips - 1) * t.cols
        total = _then(total, _column_strip(w, m, rows, last, now + total.span, trace), 1)
    return total


@entry
def simulate(w: SwigluWork, groups: Groups, t: Launch, trace: Trace) -> Outcome:
    plan = schedule(w, groups, t)
    moved = traffic(w, groups, t, plan)
    m = costs.memory(w, t, plan, moved)
    launch = w.launch_cycles + t.cores * w.core_launch_cycles
    # Every core reads every count, the first from HBM.
    counting = w.counts * w.count_read_cycles + (m.latency_cycles if w.counts else 0.0)
    total = each = Cycles(counting, 0.0, 0.0, 0.0, 0.0, 0.0)
    last = 0
    for place in range(len(groups)):
        rows = share(t, plan.busiest, groups[place, 0], groups[place, 1])
        if rows and (rows != last or _has_room(trace)):
            each = _group(w, t, m, rows, launch + total.span, trace)
            last = rows
        if rows:
            total = _then(total, each, 1)
    starved = max(0.0, counting + m.latency_cycles + m.busy_cycles + total.last_vector - total.span)
    core = total.span + starved + total.drain + w.copy_latency_cycles
    slowest_pipe = max(total.mte2, total.vec, total.mte3, m.busy_cycles)
    mean = moved.read / (moved.core_read * t.cores)
    return Outcome(
        launch + core,
        launch + counting + plan.core_groups * m.latency_cycles + slowest_pipe,
        mean * core,
        mean * (total.mte2 + starved),
        mean * total.vec,
        mean * total.mte3,
    )


@entry
def task_cycles(w: SwigluWork, groups: Groups, launches: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the cycles of many launches. `launches` has a column for each `Launch`."""
    cycles, no_trace = np.empty(launches.shape[1]), np.empty(0, TRACE)
    for place in range(len(cycles)):
        cores, rows, cols, by_group, slab_rows, run_rows = launches[:, place]
        t = Launch(cores, rows, cols, by_group, slab_rows, run_rows)
        cycles[place] = simulate(w, groups, t, no_trace).task
    return cycles

"""The busiest core's pipeline, instruction by instruction: a max-plus recurrence over four pipes.

MTE2 fills L1 buffers, MTE1 drains them into L0, the Cube accumulates in L0C and Fixpipe empties that. Each
pipe runs in order, and an instruction waits for its data and for a free buffer. The steady state, along K
and from block to block, is measured over a window and extrapolated, so the cost does not grow with the shape.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit
from tilewright.analytical.matmul.costs import BlockCosts, block_costs, k_steps, launch_cycles, task_cycles
from tilewright.analytical.matmul.records import BASIC, Tiling, Workload
from tilewright.analytical.matmul.rules import timed_scale_buffers
from tilewright.analytical.matmul.schedule import schedule

STREAMS = 4
LOAD, MMAD, STORE = range(STREAMS, STREAMS + 3)
"""Kinds of instruction in a trace. Lower numbers are the copies of `BlockCosts.streams`."""
TRACE = np.dtype([("kind", np.int64), ("start", np.float64), ("end", np.float64)], align=True)
MAX_PERIOD = 1024
"""In K steps. Copy patterns that repeat more rarely are taken to repeat with the longest copy."""

_RING = np.dtype(
    [(name, np.int64) for name in ("buffers", "writing", "reading", "copies_left", "steps_left")]
    + [("ready", np.float64, 4), ("free", np.float64, 4)],
    align=True,
)


class Simulation(NamedTuple):
    """Cycles. All but `task` are means over the cores."""

    task: float
    aicore: float
    mac: float
    mte1: float
    mte2: float
    fixpipe: float


class _Totals(NamedTuple):
    """The time reached, and how long each pipe was busy until then."""

    time: float
    mac: float
    mte1: float
    mte2: float
    fixpipe: float


_STATE = np.dtype(
    [
        (f"{pipe}_{name}", np.float64)
        for pipe in ("mte2", "mte1", "mac", "fixpipe")
        for name in ("free", "busy")
    ]
    + [(name, np.float64) for name in ("mte2_done", "mac_done", "last_mmad_start", "skipped")]
    + [(name, np.float64) for name in ("l0_free", "other_l0_free", "l0c_free", "other_l0c_free")]
    + [("traced", np.int64)],
    align=True,
)


@jit
def _trace(core: Any, trace: NDArray[Any], kind: int, start: float, end: float) -> None:
    if core.traced < len(trace):
        span = trace[core.traced]
        span.kind, span.start, span.end = kind, start, end
        core.traced += 1


@jit
def _totals(core: Any) -> _Totals:
    return _Totals(
        core.mac_done + core.skipped, core.mac_busy, core.mte1_busy, core.mte2_busy, core.fixpipe_busy
    )


@jit
def _repeat(core: Any, since: _Totals, times: float, least: float) -> None:
    """Account for `times` repeats of what happened since. Each takes at least `least` cycles."""
    now = _totals(core)
    core.skipped += times * max(least, now.time - since.time)
    core.mac_busy += times * (now.mac - since.mac)
    core.mte1_busy += times * (now.mte1 - since.mte1)
    core.mte2_busy += times * (now.mte2 - since.mte2)
    core.fixpipe_busy += times * (now.fixpipe - since.fixpipe)


@jit
def _copy(core: Any, ring: Any, costs: BlockCosts, stream: int, trace: NDArray[Any]) -> None:
    ring.copies_left -= 1
    cost = costs.streams[stream]
    start = max(core.mte2_free, ring["free"][ring.writing])
    core.mte2_free = start + (cost.copy if ring.copies_left else cost.last_copy)
    done = max(core.mte2_done, core.mte2_free + cost.latency)
    core.mte2_busy += done - max(start, core.mte2_done)
    core.mte2_done = ring["ready"][ring.writing] = done
    ring.writing = ring.writing + 1 if ring.writing + 1 < ring.buffers else 0
    _trace(core, trace, stream, start, core.mte2_free)


@jit
def _k_step(w: Workload, t: Tiling, core: Any, load: float, mmad: float, trace: NDArray[Any]) -> float:
    """Returns the time at which the step's data has left L1."""
    start = max(core.mte1_free, core.l0_free)
    loaded = start + load
    core.mte1_free = start + max(load, w.step_cycles)
    core.mte1_busy += load
    core.last_mmad_start = max(loaded + w.event_cycles, core.mac_free)
    core.mac_free = core.last_mmad_start + mmad
    done = core.mac_free + w.mmad_latency_cycles
    core.mac_busy += done - max(core.last_mmad_start, core.mac_done)
    core.mac_done = done
    core.l0_free = core.other_l0_free if t.l0Buffers > 1 else done + w.event_cycles
    core.other_l0_free = done + w.event_cycles
    _trace(core, trace, LOAD, start, loaded)
    _trace(core, trace, MMAD, core.last_mmad_start, core.mac_free)
    return float(loaded)


@jit
def _store(w: Workload, t: Tiling, core: Any, costs: BlockCosts, trace: NDArray[Any]) -> None:
    # With UnitFlag, results leave while the last Mmad runs, and the next block's first Mmad follows behind.
    start = max(core.fixpipe_free, core.mac_done - t.unitFlag * costs.last_mmad)
    core.fixpipe_free = max(start + costs.store, core.mac_done + w.store_start_cycles)
    core.fixpipe_busy += costs.store
    free = core.fixpipe_free - t.unitFlag * costs.mmad
    core.l0c_free = core.other_l0c_free if t.l0cBuffers > 1 else free
    core.other_l0c_free = free
    _trace(core, trace, STORE, start, core.fixpipe_free)


@jit
def _copy_cycles(w: Workload, costs: BlockCosts, steps: int) -> float:
    """Return how long MTE2 is occupied by `steps` steps, at the least."""
    cycles = 0.0
    for index in range(2 + 2 * w.mx):
        stream = costs.streams[index]
        cycles += (ceil_div(steps, stream.steps) - 1) * stream.copy + stream.last_copy
    return cycles


@jit
def _window(t: Tiling) -> int:
    """Return the K steps after which the pattern of copies and buffers repeats."""
    a, b = t.stepKa * t.scaleFactorKa, t.stepKb * t.scaleFactorKb
    period = a // math.gcd(a, b) * b
    period = max(2, t.l1Buffers) * (period if period <= MAX_PERIOD else max(a, b))
    return period * ceil_div(8, period)


@jit
def _block(
    w: Workload,
    t: Tiling,
    core: Any,
    rings: NDArray[Any],
    costs: BlockCosts,
    steps: int,
    window: int,
    trace: NDArray[Any],
) -> None:
    """Simulate one output block. Along K, the second of three windows stands for all that are skipped."""
    skipped = max(0, steps // window - 3) if steps >= 4 * window else 0
    steps -= skipped * window
    streams = 2 + 2 * w.mx
    for stream in range(streams):
        ring = rings[stream]
        ring.copies_left, ring.steps_left = ceil_div(steps, costs.streams[stream].steps), 0
        if w.kernel == BASIC:  # the samples start every block in the ping buffer
            ring.writing = ring.reading = 0
    for depth in range(max(2, t.l1Buffers)):
        for stream in range(streams):
            if depth < rings[stream].buffers and rings[stream].copies_left:
                _copy(core, rings[stream], costs, stream, trace)

    core.mac_free = max(core.mac_free, core.l0c_free)
    step, mark, loaded = 0, _totals(core), 0.0
    while step < steps:
        stop = min(steps, window if step < window else 2 * window if step < 2 * window else steps)
        for stream in range(streams):
            ring = rings[stream]
            if not ring.steps_left:
                ring.steps_left = costs.streams[stream].steps
                core.mte1_free = max(core.mte1_free, ring["ready"][ring.reading])
            stop = min(stop, step + ring.steps_left)
        for index in range(step, stop):
            last = index == steps - 1
            load, mmad = (costs.last_load, costs.last_mmad) if last else (costs.load, costs.mmad)
            loaded = _k_step(w, t, core, load, mmad, trace)
            core.mac_free += costs.barrier
        for stream in range(streams):
            ring = rings[stream]
            ring.steps_left -= stop - step
            if not ring.steps_left or stop == steps:
                ring["free"][ring.reading] = loaded
                ring.reading = ring.reading + 1 if ring.reading + 1 < ring.buffers else 0
                if ring.copies_left:
                    _copy(core, ring, costs, stream, trace)
        step = stop
        if step == window:
            mark = _totals(core)
        elif skipped and step == 2 * window:
            copying = _copy_cycles(w, costs, 2 * window) - _copy_cycles(w, costs, window)
            _repeat(core, mark, float(skipped), copying)
    _store(w, t, core, costs, trace)


@entry
def simulate(w: Workload, t: Tiling, trace: NDArray[Any]) -> Simulation:
    """Simulate the busiest core.

    A `trace` that has room is filled with the first instructions; then nothing is extrapolated, and the times
    cover only what was traced.
    """
    plan, steps, tracing = schedule(w, t), k_steps(w, t), len(trace) > 0
    state, rings = np.zeros(1, _STATE), np.zeros(STREAMS, _RING)
    core = state[0]
    for stream in range(STREAMS):
        rings[stream].buffers = t.l1Buffers if stream < 2 else timed_scale_buffers(w, t)
    window = steps if tracing else _window(t)
    # Blocks of few copies take longer to settle, and settle into a pattern of several blocks.
    sample = 1 if steps >= 4 * max(t.stepKa, t.stepKb) else max(2, t.l1Buffers)
    for phase in plan.phases:
        count = phase.blocks.number
        if not count:
            continue
        costs = block_costs(w, t, phase)
        run, mark = min(count, len(trace) // steps + 1 if tracing else 2 * sample), _totals(core)
        for index in range(run):
            if index == sample:
                mark = _totals(core)
            _block(w, t, core, rings, costs, steps, window, trace)
        if run < count:
            least = sample * max(_copy_cycles(w, costs, steps), costs.store)
            _repeat(core, mark, (count - run) / sample, least)
    task, mean = task_cycles(w, t, plan, core.fixpipe_free + core.skipped), plan.balance
    busy = _totals(core)
    aicore = mean * (task - launch_cycles(w, t))
    return Simulation(task, aicore, mean * busy.mac, mean * busy.mte1, mean * busy.mte2, mean * busy.fixpipe)

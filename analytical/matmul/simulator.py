"""The busiest core's pipeline, instruction by instruction: a max-plus recurrence over its pipes.

The scalar unit issues instructions, MTE2 fills L1 buffers, MTE1 drains them into L0, the Cube accumulates in
L0C and Fixpipe empties that. Each pipe runs in order, and an instruction waits until it is issued, its data
is there and a buffer is free. The steady state, within a run and from run to run, is measured over a window
and extrapolated, so the cost does not grow with the shape.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import ceil_div, entry, jit, round_up, zeros_on_stack
from tilewright.analytical.matmul.costs import (
    RunCosts,
    Scalar,
    copy_cycles,
    run_costs,
    scalar_costs,
    task_cycles,
)
from tilewright.analytical.matmul.plan import Pipeline, Schedule, is_serial
from tilewright.analytical.matmul.records import BASIC, Tiling, Workload
from tilewright.analytical.matmul.schedule import schedule

STREAMS = 4
LOAD, MMAD, STORE = range(STREAMS, STREAMS + 3)
"""Kinds of instruction in a trace. Lower numbers are the copies of `RunCosts.streams`."""
TRACE = np.dtype([("kind", np.int64), ("start", np.float64), ("end", np.float64)], align=True)
MAX_PERIOD = 1024
"""In K steps. Copy patterns that repeat more rarely are taken to repeat with the longest copy."""
RAREST_COPY = 1 << 16
"""In K steps. A copy that feeds more, as only an illegal one can, is left out of the pattern."""

_RING = np.dtype(
    [
        (name, np.int64)
        for name in ("buffers", "prefetched", "writing", "reading", "copies_left", "steps_left")
    ]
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
    + [(name, np.float64) for name in ("issued", "mte2_done", "mac_done", "skipped")]
    + [(name, np.float64) for name in ("l0_free", "other_l0_free", "l0c_free", "other_l0c_free")]
    + [("traced", np.int64)],
    align=True,
)


@jit
def _trace(core: Any, trace: NDArray[Any], kind: int, start: float, end: float) -> None:
    """Note an instruction over the cycles that it adds to its pipe's busy time, latency included."""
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
def _copy(core: Any, ring: Any, costs: RunCosts, stream: int, issued: float, trace: NDArray[Any]) -> None:
    ring.copies_left -= 1
    cost = costs.streams[stream]
    start = max(core.mte2_free, ring["free"][ring.writing], issued)
    core.mte2_free = start + (cost.copy if ring.copies_left else cost.last_copy)
    done = max(core.mte2_done, core.mte2_free + cost.latency)
    begun = max(start, core.mte2_done)
    core.mte2_busy += done - begun
    core.mte2_done = ring["ready"][ring.writing] = done
    ring.writing = ring.writing + 1 if ring.writing + 1 < ring.buffers else 0
    _trace(core, trace, stream, begun, done)


@jit
def _k_step(
    w: Workload, p: Pipeline, core: Any, issue: float, load: float, mmad: float, trace: NDArray[Any]
) -> None:
    start = max(core.mte1_free, core.l0_free, core.issued)
    core.mte1_free = start + load
    core.mte1_busy += load
    # The instruction queues are short, so a stalled pipe soon stalls the scalar unit.
    core.issued = max(core.issued, start - w.issue_ahead_steps * max(issue, mmad)) + issue
    mmad_start = max(core.mte1_free + w.event_cycles, core.mac_free)
    core.mac_free = mmad_start + mmad
    done = core.mac_free + w.mmad_latency_cycles
    begun = max(mmad_start, core.mac_done)
    core.mac_busy += done - begun
    core.mac_done = done
    core.l0_free = core.other_l0_free if p.l0Buffers > 1 else done + w.event_cycles
    core.other_l0_free = done + w.event_cycles
    _trace(core, trace, LOAD, start, core.mte1_free)
    _trace(core, trace, MMAD, begun, done)


@jit
def _store(w: Workload, p: Pipeline, core: Any, costs: RunCosts, trace: NDArray[Any]) -> None:
    # With UnitFlag, results leave while the last Mmad runs, and the next block's first Mmad follows behind.
    start = max(core.fixpipe_free, core.mac_done - p.unitFlag * costs.last_mmad, core.issued)
    core.fixpipe_free = max(start + costs.store, core.mac_done + w.store_start_cycles)
    core.fixpipe_busy += costs.store
    free = core.fixpipe_free - p.unitFlag * costs.mmad
    core.l0c_free = core.other_l0c_free if p.l0cBuffers > 1 else free
    core.other_l0c_free = free
    core.mac_free = max(core.mac_free, core.l0c_free)
    _trace(core, trace, STORE, start, core.fixpipe_free)


@jit
def _window(w: Workload, p: Pipeline, costs: RunCosts) -> int:
    """Return the K steps after which the pattern of copies, buffers and stores repeats."""
    period = longest = costs.steps if costs.blocks > 1 else 1
    for index in range(2 + 2 * w.mx):
        steps = costs.streams[index].steps
        if steps < min(costs.blocks * costs.steps, RAREST_COPY):
            period, longest = period // math.gcd(period, steps) * steps, max(longest, steps)
    period = max(2, p.a.buffers) * (period if period <= MAX_PERIOD else longest)
    return period * ceil_div(8, period)


@jit
def _start_run(
    w: Workload, p: Pipeline, core: Any, rings: NDArray[Any], costs: RunCosts, steps: int, trace: NDArray[Any]
) -> None:
    """Issue each stream's first copy, and fill all buffers of the streams that are prefetched."""
    streams = 2 + 2 * w.mx
    for stream in range(streams):
        ring = rings[stream]
        ring.copies_left, ring.steps_left = ceil_div(steps, costs.streams[stream].steps), 0
        if w.kernel == BASIC:  # the samples start every block in the ping buffer
            ring.writing = ring.reading = 0
    for depth in range(max(2, p.a.buffers)):
        for stream in range(streams):
            ring = rings[stream]
            if (not depth or ring.prefetched) and depth < ring.buffers and ring.copies_left:
                _copy(core, ring, costs, stream, core.issued if p.interpreted else 0.0, trace)


@jit
def _run(
    w: Workload,
    p: Pipeline,
    core: Any,
    rings: NDArray[Any],
    costs: RunCosts,
    scalar: Scalar,
    window: int,
    trace: NDArray[Any],
) -> None:
    """Issue the K steps of a run's blocks. The second of three windows stands for all that are skipped."""
    steps = costs.blocks * costs.steps
    skipped = steps // window - 3 if steps >= 4 * window else 0
    steps -= skipped * window
    _start_run(w, p, core, rings, costs, steps, trace)
    step, mark, block_end = 0, _totals(core), min(steps, costs.steps)
    while step < steps:
        stop = min(block_end, window if step < window else 2 * window if step < 2 * window else steps)
        for stream in range(2 + 2 * w.mx):
            ring = rings[stream]
            if not ring.steps_left:
                core.issued += scalar.copy
                if step and not ring.prefetched:
                    _copy(core, ring, costs, stream, core.issued, trace)
                ring.steps_left = costs.streams[stream].steps
                core.mte1_free = max(core.mte1_free, ring["ready"][ring.reading])
            stop = min(stop, step + ring.steps_left)
        for index in range(step, stop):
            last = index == block_end - 1
            load, mmad = (costs.last_load, costs.last_mmad) if last else (costs.load, costs.mmad)
            _k_step(w, p, core, scalar.step, load, mmad, trace)
            core.mac_free += costs.barrier
        for stream in range(2 + 2 * w.mx):
            ring = rings[stream]
            ring.steps_left -= stop - step
            if not ring.steps_left or stop == steps:
                ring["free"][ring.reading] = core.mac_done if is_serial(p) else core.mte1_free
                ring.reading = ring.reading + 1 if ring.reading + 1 < ring.buffers else 0
                if ring.prefetched and ring.copies_left:
                    _copy(core, ring, costs, stream, 0.0, trace)
        step = stop
        if step == block_end:
            _store(w, p, core, costs, trace)
            core.issued += scalar.block
            block_end = min(steps, block_end + costs.steps)
        if step == window:
            mark = _totals(core)
        elif skipped and step == 2 * window:
            copying = copy_cycles(w, costs, 2 * window) - copy_cycles(w, costs, window)
            # Two L0C buffers hide for a while that the stores fall behind.
            storing = window // costs.steps * costs.store if costs.blocks > 1 else 0.0
            _repeat(core, mark, float(skipped), max(copying, storing))


@jit
def simulate_schedule(w: Workload, plan: Schedule, trace: NDArray[Any]) -> Simulation:
    """Return a schedule's times.

    A `trace` that has room is filled with the first instructions; then nothing is extrapolated,
    and the times cover only what was traced.
    """
    p, tracing, scalar = plan.pipeline, len(trace) > 0, scalar_costs(w, plan.pipeline)
    state, rings = zeros_on_stack(1, _STATE), zeros_on_stack(STREAMS, _RING)
    core = state[0]
    for stream in range(STREAMS):
        feed = p.b if stream % 2 else p.a
        rings[stream].buffers = feed.buffers if stream < 2 else p.scale_buffers
        rings[stream].prefetched = feed.prefetched
    for phase in plan.phases:
        if not phase.number:
            continue
        costs = run_costs(w, p, phase)
        steps = costs.blocks * costs.steps
        window = _window(w, p, costs)
        window = round_up(len(trace), window) if tracing else window
        # Runs of few copies take longer to settle, and settle into a pattern of several runs.
        sample = 1 if steps >= 4 * max(p.a.step, p.b.step) else max(2, p.a.buffers)
        runs, mark = min(phase.number, len(trace) // steps + 1 if tracing else 2 * sample), _totals(core)
        for index in range(runs):
            if index == sample:
                mark = _totals(core)
            _run(w, p, core, rings, costs, scalar, window, trace)
        if runs < phase.number:
            least = sample * max(copy_cycles(w, costs, steps), costs.blocks * costs.store)
            _repeat(core, mark, (phase.number - runs) / sample, least)
    task, mean = task_cycles(w, plan, core.fixpipe_free + core.skipped), plan.balance
    busy = _totals(core)
    aicore = mean * (task - plan.overheads.launch)
    return Simulation(task, aicore, mean * busy.mac, mean * busy.mte1, mean * busy.mte2, mean * busy.fixpipe)


@entry
def simulate(w: Workload, t: Tiling, trace: NDArray[Any]) -> Simulation:
    return simulate_schedule(w, schedule(w, t), trace)

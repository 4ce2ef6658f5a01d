"""The closed form: the simulator's recurrence, taken from run to run instead of from K step to K step.

Inside a run, only the longest chains count: that of the Cube, that of the copies, and the loop in which an L1
buffer is filled, drained and filled again. A chunk is the K steps that the most frequent copies feed.
"""

from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, entry, jit
from tilewright.analytical.matmul.costs import RunCosts, run_costs, scalar_costs, task_cycles
from tilewright.analytical.matmul.plan import Pipeline, Schedule, is_serial
from tilewright.analytical.matmul.records import BASIC, Tiling, Workload
from tilewright.analytical.matmul.schedule import schedule


class _Chunks(NamedTuple):
    """A run's K steps, in the chunks that its most frequent copies feed."""

    number: int
    steps: int
    last_steps: int
    buffers: int
    step: float
    """The time from one K step to the next."""
    lead: float
    """How long an operand waits in L0 for its Mmad, while the Cube is busy."""


class _Copies(NamedTuple):
    """How long MTE2 takes for a run's copies."""

    total: float
    first: float
    """Those of all streams before the first K step."""
    chunk: float
    last_chunk: float
    """Those that every chunk needs."""
    fill: float
    """From the start of the first copy until the first K step has its data."""
    latency: float
    """From the end of a chunk's copies until it has its data."""
    blocked: float
    """The next run's copies that can start before this run's last load ends, if one of them cannot."""
    starving: float
    stretching: float
    """How long the rarer copies hold up the Cube, and the loop of buffers."""


class _Computing(NamedTuple):
    """The Cube's chain through a run."""

    cycles: float
    """From the start of the first Mmad to the end of the last."""
    head: float
    """How much shorter that is if L0 is full at the start."""
    stall: float
    """From the end of a block's last Mmad to the start of the next block's first."""
    period: float
    """The run's time among its like, if nothing else holds it up."""


class _Feeding(NamedTuple):
    """MTE2's chain through a run."""

    cycles: float
    resumed: float
    """Until the end of the last copy: from the start of the first copy, and of the first Mmad."""
    fill: float
    tail: float
    """From the start of the first copy to that of the first Mmad, and from the end of the last to that of
    the last."""
    period: float


class _Handover(NamedTuple):
    """When the next run's first copy finds a free buffer."""

    after_copies: float
    """How long after this run's last copy."""
    before_end: float
    before_start: float
    """How long before this run's last Mmad ends, and before the Cube was free for this run."""


class _Clock(NamedTuple):
    """When MTE2, the Cube and Fixpipe can start on the next run."""

    mte2: float
    cube: float
    fixpipe: float


_FOLLOWED_RUNS = 3
_NEVER = -1e300
"""The length of a chain that does not exist."""


@jit
def step_period(w: Workload, load: float, mmad: float, barrier: float, l0_buffers: int) -> float:
    """Return the time from one K step to the next, while L1 has their data."""
    round_trip = load + mmad + w.mmad_latency_cycles + 2 * w.event_cycles
    return max(mmad + barrier, load, round_trip / 2 if l0_buffers > 1 else round_trip)


@jit
def _chunks(w: Workload, p: Pipeline, costs: RunCosts) -> _Chunks:
    a, b, total = costs.streams[0].steps, costs.streams[1].steps, costs.blocks * costs.steps
    steps = min(total, a, b)
    number = ceil_div(total, steps)
    step = step_period(w, costs.load, costs.mmad, costs.barrier, p.l0Buffers)
    lead = p.l0Buffers * step - costs.mmad - w.mmad_latency_cycles - w.event_cycles - costs.load
    lead = w.event_cycles if step == costs.load else lead
    lead -= is_serial(p) * (w.event_cycles + costs.mmad + w.mmad_latency_cycles)
    return _Chunks(
        number, steps, total - (number - 1) * steps, p.a.buffers if a <= b else p.b.buffers, step, lead
    )


@jit
def _drain(w: Workload, costs: RunCosts, chunks: _Chunks, steps: int) -> float:
    """Return how long a buffer of so many K steps stays full, if the Cube was waiting for it."""
    return max(steps * costs.load, costs.load + w.event_cycles + (steps - 1) * chunks.step - chunks.lead)


@jit
def _queueing(
    w: Workload, costs: RunCosts, chunks: _Chunks, chunk: float, trip: float
) -> tuple[float, float]:
    """Return how long the rarer copies hold up the Cube, and the loop of buffers.

    They are those of scales or of an input that stays in L1. They are long, and the chunks queue behind them.
    A chunk's own copies take `chunk`, and its data arrives after `trip`.
    """
    steps, period = costs.blocks * costs.steps, chunks.steps * chunks.step
    slack = (chunks.buffers - 1) * period + chunks.step + chunks.lead - costs.load - w.event_cycles - trip
    pause = trip + _drain(w, costs, chunks, chunks.steps) - chunks.buffers * chunk
    starving = stretching = 0.0
    for index in range(2 + 2 * w.mx):
        stream = costs.streams[index]
        if chunks.steps < stream.steps < steps:
            along = index == 3 and stream.steps == costs.streams[2].steps
            before, count = costs.streams[2].copy if along else 0.0, ceil_div(steps, stream.steps)
            # Only A's copy goes ahead of the chunk that is issued with it.
            spare = max(0.0, slack + (index > 0) * (period - chunk) - before)
            idle = max(0.0, (index > 0) * pause - before)
            waits = (count - 2) * max(0.0, stream.copy - spare) + max(0.0, stream.last_copy - spare)
            # If the next one is issued before the Cube has waited for this one, a wait serves both.
            starving += waits / 2 if index and stream.steps <= chunks.buffers * chunks.steps else waits
            stretching += (count - 2) * max(0.0, stream.copy - idle) + max(0.0, stream.last_copy - idle)
    return starving, stretching


@jit
def _copies(w: Workload, p: Pipeline, costs: RunCosts, chunks: _Chunks) -> _Copies:
    steps = costs.blocks * costs.steps
    total = first = chunk = last_chunk = fill = trip = 0.0
    blocked = -_NEVER
    for index in range(2 + 2 * w.mx):
        stream = costs.streams[index]
        is_frequent = min(steps, stream.steps) == chunks.steps
        count = chunks.number if is_frequent else ceil_div(steps, stream.steps)
        buffers = p.scale_buffers if index > 1 else p.b.buffers if index else p.a.buffers
        # The samples start every block in the first buffer, which an odd number of copies has used last.
        if buffers == 1 or (w.kernel == BASIC and count % 2):
            blocked = min(blocked, first)
        total += (count - 1) * stream.copy + stream.last_copy
        first += stream.copy
        fill = max(fill, first + stream.latency)
        if is_frequent:
            chunk, last_chunk = chunk + stream.copy, last_chunk + stream.last_copy
            trip = max(trip, chunk + stream.latency)
    starving, stretching = _queueing(w, costs, chunks, chunk, trip) if first > chunk else (0.0, 0.0)
    return _Copies(total, first, chunk, last_chunk, fill, trip - chunk, blocked, starving, stretching)


@jit
def _exposed_store(w: Workload, p: Pipeline, costs: RunCosts, block: float) -> float:
    """Return how long the Cube waits for L0C between two blocks, each of which keeps it busy for `block`."""
    if p.l0cBuffers > 1:
        return max(0.0, (w.mmad_latency_cycles + costs.store - block) / 2)
    store = max(w.store_start_cycles, costs.store - p.unitFlag * costs.last_mmad)
    return max(0.0, w.mmad_latency_cycles + store - p.unitFlag * costs.mmad)


@jit
def _computing(w: Workload, p: Pipeline, costs: RunCosts, chunks: _Chunks, copies: _Copies) -> _Computing:
    scalar, steps = scalar_costs(w, p), costs.blocks * costs.steps
    last_step = step_period(w, costs.last_load, costs.last_mmad, costs.barrier, p.l0Buffers)
    # While the Cube waits for L0C, L0 fills up, so a block's first K steps follow each other sooner.
    head = (p.l0Buffers - 1) * (chunks.step - costs.mmad - costs.barrier) * (costs.steps > 1)
    busy = (costs.steps - 1) * chunks.step + costs.last_mmad
    stall = max(last_step - costs.last_mmad, _exposed_store(w, p, costs, busy) - head, costs.store - busy)
    issuing = steps * scalar.step + costs.blocks * scalar.block
    if p.interpreted:
        issuing += steps * (scalar.copy / costs.streams[0].steps + scalar.copy / costs.streams[1].steps)
    period = costs.blocks * (busy + stall) + copies.starving
    cycles = max(period - stall, issuing - scalar.step - copies.fill + costs.last_mmad)
    return _Computing(cycles, head, stall, max(period, issuing))


@jit
def _feeding(
    w: Workload, p: Pipeline, costs: RunCosts, chunks: _Chunks, copies: _Copies, stall: float
) -> _Feeding:
    count, depth, step, start = chunks.number, chunks.buffers, chunks.step, costs.load + w.event_cycles
    # A buffer is refilled only after it was drained, and the Cube has to live off the others meanwhile.
    drain, last_drain = _drain(w, costs, chunks, chunks.steps), _drain(w, costs, chunks, chunks.last_steps)
    loop, laps = copies.chunk + copies.latency + drain, ceil_div(count, depth) - 1
    shorter = copies.chunk - copies.last_chunk
    looping = laps * loop + (count - 1 - laps * depth) * copies.chunk - shorter + copies.stretching
    period = (count * loop - shorter - drain + last_drain) / depth + copies.stretching

    # While the Cube waits for L0C, MTE2 fills all buffers, and again those that L0 has emptied.
    freed = p.l0Buffers // chunks.steps if chunks.steps <= p.l0Buffers else 0
    resume, filled = ((freed + 1) * chunks.steps - 1) * step - chunks.lead, depth + freed
    gap = stall + resume + copies.latency + start + chunks.steps * step - filled * copies.chunk
    total = copies.total + (costs.blocks - 1) * max(0.0, gap) * (costs.steps > filled * chunks.steps)
    resumed = _NEVER
    if count > filled:
        ahead = copies.first + (filled - 1) * copies.chunk
        if depth > 1 and copies.first > copies.chunk:
            ahead = min(ahead + copies.first - copies.chunk, copies.total - copies.last_chunk)
        resumed = resume + max(total - ahead, looping - loop * filled / depth + copies.chunk)

    tail = copies.latency + start + (chunks.last_steps - 1) * step + costs.last_mmad
    tail += (ceil_div(chunks.last_steps, costs.steps) - 1) * stall if costs.blocks > 1 else 0.0
    # A short last copy ends while the chunk before it is still being multiplied.
    tail += (count > 1) * max(0.0, chunks.steps * step - copies.last_chunk)
    return _Feeding(
        max(total, copies.first + looping), resumed, copies.fill + start, tail, max(period, total)
    )


@jit
def _handover(w: Workload, costs: RunCosts, chunks: _Chunks, copies: _Copies, stall: float) -> _Handover:
    depth, unloaded = chunks.buffers, chunks.lead + costs.last_mmad
    blocked = max(0.0, copies.latency + _drain(w, costs, chunks, chunks.last_steps) - copies.blocked)
    if chunks.number < depth:  # the buffer is one that an earlier run used
        earlier = (depth - chunks.number - 1) * chunks.steps * chunks.step
        return _Handover(blocked, unloaded + copies.blocked, unloaded + stall + earlier)
    # A rarer copy of A goes first, and needs no buffer of the chunks.
    a = costs.streams[0]
    leading = a.copy * (min(costs.blocks * costs.steps, a.steps) > chunks.steps)
    copied = leading + (0.0 if depth == 1 else copies.last_chunk + (depth - 2) * copies.chunk)
    computed = leading + (chunks.last_steps + (depth - 2) * chunks.steps) * chunks.step
    freed = copies.latency + _drain(w, costs, chunks, chunks.steps) - copied
    return _Handover(max(blocked, freed), unloaded + min(copies.blocked, computed), -_NEVER)


@jit
def _after_runs(w: Workload, p: Pipeline, costs: RunCosts, number: int, clock: _Clock) -> _Clock:
    """Return the clock after so many equal runs. The last one that is followed stands for the rest."""
    chunks = _chunks(w, p, costs)
    copies = _copies(w, p, costs, chunks)
    cube = _computing(w, p, costs, chunks, copies)
    feed, handover = (
        _feeding(w, p, costs, chunks, copies, cube.stall),
        _handover(w, costs, chunks, copies, cube.stall),
    )
    before = clock
    for _ in range(min(number, _FOLLOWED_RUNS)):
        begun = max(clock.mte2 + feed.fill, clock.cube - cube.head)
        fed = max(clock.mte2 + feed.cycles, begun + feed.resumed)
        done = max(begun + cube.cycles, fed + feed.tail)
        ready = done + w.mmad_latency_cycles
        stored = max(clock.fixpipe + (costs.blocks - 1) * costs.store, ready - p.unitFlag * costs.last_mmad)
        stored = max(stored + costs.store, ready + w.store_start_cycles)
        l0c_free = clock.fixpipe if p.l0cBuffers > 1 else stored - p.unitFlag * costs.mmad
        l1_free = max(begun + cube.cycles - handover.before_end, clock.cube - handover.before_start)
        before = clock
        clock = _Clock(max(fed + handover.after_copies, l1_free), max(done + costs.barrier, l0c_free), stored)
    rest = max(0, number - _FOLLOWED_RUNS) * max(cube.period, feed.period, clock.fixpipe - before.fixpipe)
    return _Clock(clock.mte2 + rest, clock.cube + rest, clock.fixpipe + rest)


@jit
def estimate_schedule(w: Workload, plan: Schedule) -> float:
    """Return the closed form's cycles for a schedule."""
    clock = _Clock(0.0, 0.0, 0.0)
    for phase in plan.phases:
        if phase.number:
            clock = _after_runs(w, plan.pipeline, run_costs(w, plan.pipeline, phase), phase.number, clock)
    return task_cycles(w, plan, clock.fixpipe)


@entry
def estimated_cycles(w: Workload, t: Tiling) -> float:
    return estimate_schedule(w, schedule(w, t))

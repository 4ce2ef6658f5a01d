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


class _Run(NamedTuple):
    """The lengths of the chains through a run."""

    cube: float
    """From the start of the first Mmad to the end of the last."""
    fill: float
    """From the start of the first copy to that of the first Mmad."""
    feed: float
    refeed: float
    """Until the end of the last copy: from the start of the first copy, and of the first Mmad."""
    tail: float
    """From the end of the last copy to that of the last Mmad."""
    idle: float
    early: float
    ahead: float
    """The next run's first copy waits for a buffer. It can start `idle` after this run's last copy, `early`
    before its last Mmad ends, and `ahead` before the Cube was free for it."""
    least: float
    """The run's time among its like, at the least."""


class _Clock(NamedTuple):
    """When MTE2, the Cube and Fixpipe can start on the next run."""

    mte2: float
    cube: float
    fixpipe: float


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
def _copies(w: Workload, p: Pipeline, costs: RunCosts, chunks: _Chunks) -> tuple[_Copies, float, float]:
    """Return a run's copies, and how long the rarer ones hold up the Cube and the loop of buffers."""
    steps, period = costs.blocks * costs.steps, chunks.steps * chunks.step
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

    # The rarer copies, of scales or of an input that stays in L1, are long, and the chunks queue behind them.
    slack = (chunks.buffers - 1) * period + chunks.step + chunks.lead - costs.load - w.event_cycles - trip
    loop = trip + _drain(w, costs, chunks, chunks.steps)
    starved = stretched = 0.0
    for index in range(2 + 2 * w.mx if first > chunk else 0):
        stream = costs.streams[index]
        if chunks.steps < stream.steps < steps:
            along = index == 3 and stream.steps == costs.streams[2].steps
            before, count = costs.streams[2].copy if along else 0.0, ceil_div(steps, stream.steps)
            # Only A's copy goes ahead of the chunk that is issued with it.
            spare = max(0.0, slack + (index > 0) * (period - chunk) - before)
            idle = max(0.0, (index > 0) * (loop - chunks.buffers * chunk) - before)
            waits = (count - 2) * max(0.0, stream.copy - spare) + max(0.0, stream.last_copy - spare)
            # If the next one is issued before the Cube has waited for this one, a wait serves both.
            starved += waits / 2 if index and stream.steps <= chunks.buffers * chunks.steps else waits
            stretched += (count - 2) * max(0.0, stream.copy - idle) + max(0.0, stream.last_copy - idle)
    return _Copies(total, first, chunk, last_chunk, fill, trip - chunk, blocked), starved, stretched


@jit
def _drain(w: Workload, costs: RunCosts, chunks: _Chunks, steps: int) -> float:
    """Return how long a buffer of so many K steps stays full, if the Cube was waiting for it."""
    return max(steps * costs.load, costs.load + w.event_cycles + (steps - 1) * chunks.step - chunks.lead)


@jit
def _exposed_store(w: Workload, p: Pipeline, costs: RunCosts, block: float) -> float:
    """Return how long the Cube waits for L0C between two blocks, each of which keeps it busy for `block`."""
    if p.l0cBuffers > 1:
        return max(0.0, costs.store - block, (w.mmad_latency_cycles + costs.store - block) / 2)
    store = max(w.store_start_cycles, costs.store - p.unitFlag * costs.last_mmad)
    return max(0.0, w.mmad_latency_cycles + store - p.unitFlag * costs.mmad)


@jit
def _run(w: Workload, p: Pipeline, costs: RunCosts) -> _Run:
    chunks, scalar = _chunks(w, p, costs), scalar_costs(w, p)
    copies, starved, stretched = _copies(w, p, costs, chunks)
    count, depth, step, steps = chunks.number, chunks.buffers, chunks.step, costs.blocks * costs.steps
    last_step = step_period(w, costs.last_load, costs.last_mmad, costs.barrier, p.l0Buffers)
    block = (costs.steps - 1) * step + last_step
    stall = _exposed_store(w, p, costs, block)
    issuing = steps * scalar.step + costs.blocks * scalar.block
    if p.interpreted:
        issuing += steps * (scalar.copy / costs.streams[0].steps + scalar.copy / costs.streams[1].steps)
    cube = costs.blocks * (block + stall) + starved
    least = max(cube, issuing)
    cube = max(cube - stall - last_step, issuing - scalar.step - copies.fill) + costs.last_mmad

    # A buffer is refilled only after it was drained, and the Cube has to live off the others meanwhile.
    drain, last_drain = _drain(w, costs, chunks, chunks.steps), _drain(w, costs, chunks, chunks.last_steps)
    loop, start = copies.chunk + copies.latency + drain, costs.load + w.event_cycles
    laps = ceil_div(count, depth) - 1
    shorter = copies.chunk - copies.last_chunk
    looping = copies.first + laps * loop + (count - 1 - laps * depth) * copies.chunk - shorter + stretched
    resume = min(drain - start, (chunks.steps - 1) * step - chunks.lead)
    # Between two blocks of a run, MTE2 fills all buffers and then waits with the Cube.
    gap = stall + resume + copies.latency + start + chunks.steps * step - depth * copies.chunk
    total = copies.total + (costs.blocks - 1) * max(0.0, gap) * (costs.steps > depth * chunks.steps)
    feed, refeed = max(total, looping), _NEVER
    if count > depth:
        ahead = copies.first + (depth - 1) * copies.chunk
        if depth > 1 and copies.first > copies.chunk:
            ahead = min(ahead + copies.first - copies.chunk, copies.total - copies.last_chunk)
        refeed = resume + max(total - ahead, looping - copies.first - loop + copies.chunk)
    least = max(least, (count * loop - shorter - drain + last_drain) / depth + stretched)

    ending = (chunks.last_steps - 1) * step + costs.last_mmad
    ending += (ceil_div(chunks.last_steps, costs.steps) - 1) * stall if costs.blocks > 1 else 0.0
    tail = copies.latency + start + ending + (count > 1) * max(0.0, chunks.steps * step - copies.last_chunk)
    later = 0.0 if depth == 1 else copies.last_chunk + (depth - 2) * copies.chunk
    idle = copies.latency + drain - later if count >= depth else 0.0
    early = chunks.lead + costs.last_mmad
    idle = max(0.0, idle, copies.latency + last_drain - copies.blocked)
    ahead = early + stall + (depth - count - 1) * chunks.steps * step if count < depth else -_NEVER
    cover = (chunks.last_steps + (depth - 2) * chunks.steps) * step if count >= depth else -_NEVER
    early += min(copies.blocked, cover)
    return _Run(cube, copies.fill + start, feed, refeed, tail, idle, early, ahead, max(least, total))


@jit
def _advance(w: Workload, p: Pipeline, costs: RunCosts, run: _Run, clock: _Clock) -> _Clock:
    begun = max(clock.mte2 + run.fill, clock.cube)
    fed = max(clock.mte2 + run.feed, begun + run.refeed)
    done = max(begun + run.cube, fed + run.tail)
    ready = done + w.mmad_latency_cycles
    stored = max(clock.fixpipe + (costs.blocks - 1) * costs.store, ready - p.unitFlag * costs.last_mmad)
    stored = max(stored + costs.store, ready + w.store_start_cycles)
    free = clock.fixpipe if p.l0cBuffers > 1 else stored - p.unitFlag * costs.mmad
    mte2 = max(fed + run.idle, begun + run.cube - run.early, clock.cube - run.ahead)
    return _Clock(mte2, max(done + costs.barrier, free), stored)


@jit
def estimate_schedule(w: Workload, plan: Schedule) -> float:
    """Return the closed form's cycles for a schedule."""
    p, clock = plan.pipeline, _Clock(0.0, 0.0, 0.0)
    for phase in plan.phases:
        if phase.number:
            costs = run_costs(w, p, phase)
            run, before = _run(w, p, costs), clock
            for _ in range(min(phase.number, 3)):
                before, clock = clock, _advance(w, p, costs, run, clock)
            rest = max(0, phase.number - 3) * max(run.least, clock.fixpipe - before.fixpipe)
            clock = _Clock(clock.mte2 + rest, clock.cube + rest, clock.fixpipe + rest)
    return task_cycles(w, plan, clock.fixpipe)


@entry
def estimated_cycles(w: Workload, t: Tiling) -> float:
    return estimate_schedule(w, schedule(w, t))

"""The closed form: each run of blocks takes as long as the slowest of the loops that feed it."""

from tilewright.analytical.jit import ceil_div, entry, jit
from tilewright.analytical.matmul.costs import RunCosts, copy_cycles, run_costs, scalar_costs, task_cycles
from tilewright.analytical.matmul.plan import Pipeline, Schedule, is_serial
from tilewright.analytical.matmul.records import BASIC, Tiling, Workload
from tilewright.analytical.matmul.schedule import schedule


@jit
def step_period(w: Workload, load: float, mmad: float, barrier: float, l0_buffers: int) -> float:
    """Return the time from one K step to the next, while L1 has their data."""
    round_trip = load + mmad + w.mmad_latency_cycles + 2 * w.event_cycles
    return max(mmad + barrier, load, round_trip / 2 if l0_buffers > 1 else round_trip)


@jit
def _exposed_store(w: Workload, p: Pipeline, costs: RunCosts) -> float:
    """Return how long the Cube waits for L0C between two blocks."""
    if p.l0cBuffers > 1:
        return 0.0
    hidden = costs.mmad + costs.last_mmad if p.unitFlag else 0.0
    return max(0.0, w.mmad_latency_cycles + costs.store - hidden)


@jit
def _run(w: Workload, p: Pipeline, costs: RunCosts) -> tuple[float, float, float]:
    """Return a run's time among its like, and what it adds as the first and as the last run."""
    scalar, steps = scalar_costs(w, p), costs.blocks * costs.steps
    a, b = costs.streams[0], costs.streams[1]
    step = max(scalar.step, step_period(w, costs.load, costs.mmad, costs.barrier, p.l0Buffers))
    stall = _exposed_store(w, p, costs)
    cube = costs.blocks * ((costs.steps - 1 + costs.last_mmad / costs.mmad) * step + stall)
    if p.interpreted:
        issuing = scalar.step + scalar.copy / a.steps + scalar.copy / b.steps
        cube = max(cube, steps * issuing + costs.blocks * scalar.block)

    copies, first_copies, latency = copy_cycles(w, costs, steps), 0.0, 0.0
    for index in range(2 + 2 * w.mx):
        first_copies, latency = (
            first_copies + costs.streams[index].copy,
            max(latency, costs.streams[index].latency),
        )

    # A buffer is refilled only after it was drained, and the Cube has to live off the others meanwhile.
    chunk_steps = min(steps, a.steps, b.steps)
    chunks, depth = ceil_div(steps, chunk_steps), p.a.buffers if a.steps <= b.steps else p.b.buffers
    drain = max(chunk_steps * costs.load, (chunk_steps - p.l0Buffers) * step + costs.load)
    drain += is_serial(p) * (costs.mmad + w.mmad_latency_cycles)
    refills = ceil_div(chunks, 2) if w.kernel == BASIC else chunks / depth
    buffers = refills * (copies / chunks + latency + drain)
    ahead = (depth - 1) * chunk_steps + p.l0Buffers
    memory = max(copies, buffers) + max(0.0, stall + latency - ahead * min(step, copies / steps)) * (
        stall > 0
    )
    # The rarer copies, of scales or of an input that stays in L1, are long, and the data queues behind them.
    starved = first_copies + latency - ahead * step + costs.load
    longest = max(a.steps, b.steps, costs.streams[2].steps, costs.streams[3].steps)
    cube += max(0.0, starved) * (ceil_div(steps, longest) - 1) + max(0.0, starved - stall)

    run = max(cube, memory, costs.blocks * costs.store)
    fill = first_copies + latency + costs.load
    last_steps = steps - 1 - (chunks - 1) * chunk_steps + costs.last_mmad / costs.mmad
    finish = w.mmad_latency_cycles + max(w.store_start_cycles, costs.store - p.unitFlag * costs.last_mmad)
    alone = max(
        fill + cube - stall - max(0.0, starved - stall),
        max(copies, buffers - drain) + latency + costs.load + last_steps * step,
        fill + (costs.blocks - 1) * costs.store,
    )
    return run, alone + finish - run, finish


@jit
def estimate_schedule(w: Workload, plan: Schedule) -> float:
    """Return the closed form's cycles for a schedule."""
    cycles = ends = 0.0
    for phase in plan.phases:
        if phase.number:
            run, alone, finish = _run(w, plan.pipeline, run_costs(w, plan.pipeline, phase))
            # Filling the pipeline falls to the first run and emptying it to the last.
            cycles += phase.number * run + (0.0 if cycles else alone - finish)
            ends = finish
    return task_cycles(w, plan, cycles + ends)


@entry
def estimated_cycles(w: Workload, t: Tiling) -> float:
    return estimate_schedule(w, schedule(w, t))

"""The closed form: each block takes as long as the slowest of the loops that feed it."""

from tilewright.analytical.jit import ceil_div, entry, jit
from tilewright.analytical.matmul.costs import BlockCosts, block_costs, k_steps, task_cycles
from tilewright.analytical.matmul.records import BASIC, Tiling, Workload
from tilewright.analytical.matmul.schedule import schedule


@jit
def _exposed_store(w: Workload, t: Tiling, costs: BlockCosts) -> float:
    """Return how long the Cube waits for L0C between two blocks."""
    if t.l0cBuffers > 1:
        return 0.0
    hidden = costs.mmad + costs.last_mmad if t.unitFlag else 0.0
    return max(0.0, w.mmad_latency_cycles + costs.store - hidden)


@jit
def _block(w: Workload, t: Tiling, costs: BlockCosts, steps: int) -> tuple[float, float, float]:
    """Return a block's time among others of its size, and what it adds as the first and as the last block."""
    round_trip = (costs.load + costs.mmad + w.mmad_latency_cycles + 2 * w.event_cycles) / t.l0Buffers
    step = max(costs.mmad + costs.barrier, costs.load, w.step_cycles, round_trip)
    stall = _exposed_store(w, t, costs)
    cube = (steps - 1 + costs.last_mmad / costs.mmad) * step + stall

    copies = first_copies = latency = 0.0
    for index in range(2 + 2 * w.mx):
        stream = costs.streams[index]
        copies += (ceil_div(steps, stream.steps) - 1) * stream.copy + stream.last_copy
        first_copies += stream.copy
        latency = max(latency, stream.latency)

    # A buffer is refilled only after it was drained, and the Cube has to live off the others meanwhile.
    chunk_steps = min(steps, t.stepKa, t.stepKb)
    chunks = ceil_div(steps, chunk_steps)
    drain = max(chunk_steps * costs.load, (chunk_steps - t.l0Buffers) * step + costs.load)
    refills = ceil_div(chunks, 2) if w.kernel == BASIC else chunks / t.l1Buffers
    buffers = refills * (copies / chunks + latency + drain)
    buffered = ((t.l1Buffers - 1) * chunk_steps + t.l0Buffers) * min(step, copies / steps)
    memory = max(copies, buffers) + max(0.0, stall + latency - buffered) * (stall > 0)
    # All scales of a span arrive in one copy, behind which the data has to queue.
    starved = first_copies + latency - ((t.l1Buffers - 1) * chunk_steps + t.l0Buffers) * step + costs.load
    longest = max(costs.streams[2].steps, costs.streams[3].steps)
    cube += max(0.0, starved) * (ceil_div(steps, longest) - 1) + max(0.0, starved - stall)

    block = max(cube, memory, costs.store)
    fill = first_copies + latency + costs.load
    last_steps = (steps - 1) % chunk_steps + costs.last_mmad / costs.mmad
    finish = w.mmad_latency_cycles + max(w.store_start_cycles, costs.store - t.unitFlag * costs.last_mmad)
    alone = max(
        fill + cube - stall - max(0.0, starved - stall),
        max(copies, buffers - drain) + latency + costs.load + last_steps * step,
    )
    return block, alone + finish - block, finish


@entry
def estimated_cycles(w: Workload, t: Tiling) -> float:
    plan, steps = schedule(w, t), k_steps(w, t)
    cycles = ends = 0.0
    for phase in plan.phases:
        if phase.blocks.number:
            block, alone, finish = _block(w, t, block_costs(w, t, phase), steps)
            # Filling the pipeline falls to the first block and emptying it to the last.
            cycles += phase.blocks.number * block + (0.0 if cycles else alone - finish)
            ends = finish
    return task_cycles(w, t, plan, cycles + ends)

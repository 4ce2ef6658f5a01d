"""Lower bounds on an entry's simulated cycles. An entry whose bound cannot win need not be simulated."""

from tilewright.analytical.jit import jit, round_up
from tilewright.analytical.matmul import costs
from tilewright.analytical.matmul.plan import Schedule, spill
from tilewright.analytical.matmul.records import FRACTAL, Workload
from tilewright.analytical.matmul.stock.schedule import (
    conversion_cycles,
    dealt_calls,
    make_grid,
    nz_inputs,
    start_cycles,
)


@jit
def overhead(w: Workload) -> float:
    """Return the cycles that every entry which converts its inputs spends outside the Cube cores."""
    nz_a, nz_b = nz_inputs(w)
    converted = (nz_a * w.M + nz_b * w.N) * w.K * w.element_bytes
    converting = conversion_cycles(w, w.cores, converted, spill(w, w.input_bytes + converted))
    return w.launch_cycles + start_cycles(w) + converting


@jit
def least_cube_cycles(w: Workload, m: int, n: int) -> float:
    """Return the cycles of one Cube at its peak, for an m x n tile with all of K."""
    return costs.cube_cycles(w, float(round_up(m, FRACTAL)) * round_up(n, FRACTAL), float(w.K))


@jit
def miss_cycles(w: Workload) -> tuple[float, float]:
    """Return the least that a core waits longer for a row of A, and one of B, when it is first read."""
    nz_a, nz_b = nz_inputs(w)
    row_bytes, hit = (1 - w.warm) * w.K * w.element_bytes, 1 / w.core_l2_bytes_per_cycle
    nd, nz = 1 / w.core_hbm_bytes_per_cycle - hit, 1 / w.core_hbm_nz_bytes_per_cycle - hit
    return (not nz_a) * row_bytes * max(0.0, nd), (not nz_b) * row_bytes * max(0.0, nz if w.b_nz else nd)


@jit
def least_plain_cycles(w: Workload, cores: int, m: int, n: int, misses: tuple[float, float]) -> float:
    """Return a bound for the plain template from its tile alone, less the `overhead`.

    The busiest core needs that long to multiply, to issue its blocks, or to copy their inputs.
    """
    g = make_grid(w, cores, m, n)
    main, edge = dealt_calls(g)
    cube = main.number * least_cube_cycles(w, g.m, g.n) + edge.number * least_cube_cycles(w, edge.m, edge.n)
    issuing = (main.number - 1) * (w.loop_block_cycles + 2 * w.loop_copy_cycles + w.loop_step_cycles)
    rows_a, rows_b = main.number * g.m + edge.number * edge.m, main.number * g.n + edge.number * edge.n
    share = (float(main.number) * g.m * g.n + float(edge.number) * edge.m * edge.n) / (float(w.M) * w.N)
    read = float(rows_a + rows_b) * w.K * w.element_bytes
    missing = min(rows_a, share * w.M) * misses[0] + min(rows_b, share * w.N) * misses[1]
    copying = max(read / w.core_l2_bytes_per_cycle + missing, read / (share * w.l2_rate))
    last = edge if edge.number else main
    storing = last.m * max(w.row_cycles, last.n * w.out_bytes / w.core_store_bytes_per_cycle)
    draining = w.copy_latency_cycles + w.load_start_cycles + w.store_start_cycles + storing
    launch = w.core_launch_cycles * min(g.cores, g.along_m * g.along_n)
    return launch + max(cube, max(issuing, copying) + draining)


@jit
def _first_copy(stream: costs.Stream, steps: int) -> float:
    return stream.copy if stream.steps < steps else stream.last_copy


@jit
def least_cycles(w: Workload, plan: Schedule) -> float:
    """Return a schedule's cycles if its copies, its Cube or its stores never waited once they had started."""
    copying = multiplying = storing = filling = draining = last_mmad = last_store = 0.0
    for phase in plan.phases:
        if phase.number:
            run = costs.run_costs(w, plan.pipeline, phase)
            a, b, steps = run.streams[0], run.streams[1], run.blocks * run.steps
            copying += phase.number * costs.copy_cycles(w, run, steps)
            multiplying += float(phase.number) * run.blocks * ((run.steps - 1) * run.mmad + run.last_mmad)
            storing += float(phase.number) * run.blocks * run.store
            arriving = min(a.latency, b.latency) + run.last_load + w.event_cycles
            filling = filling or _first_copy(a, steps) + _first_copy(b, steps) + arriving
            fed_last = min((steps - 1) % a.steps, (steps - 1) % b.steps, run.steps - 1)
            draining = arriving + fed_last * max(run.load, run.mmad)
            last_mmad, last_store = run.last_mmad, run.store
    # With UnitFlag, the last store starts during the last Mmad.
    until_stored = max(copying + draining, filling + multiplying - last_mmad) + w.mmad_latency_cycles
    core = max(until_stored + last_store, filling + storing)
    # Behind slower vector cores, a slower Cube core hides more of the write-back.
    slowest = max(core, plan.overheads.parallel)
    return min(costs.task_cycles(w, plan, core), costs.task_cycles(w, plan, slowest))

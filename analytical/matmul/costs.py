"""What each instruction costs, in cycles. The closed form and the simulator both build on these."""

from typing import NamedTuple

from tilewright.analytical.dtypes import MX_BLOCK
from tilewright.analytical.jit import ceil_div, jit
from tilewright.analytical.matmul.plan import Feed, Hold, Output, Phase, Pipeline, Schedule, Traffic
from tilewright.analytical.matmul.records import FRACTAL, Workload
from tilewright.analytical.matmul.rules import needs_barrier

SCALE_LOAD_BYTES_PER_CYCLE = 32
"""MX scales from L1 to L0, on top of the data's time (asc-devkit's instruction tables)."""
HBM_BURST_BYTES = 512
"""Rows of this length stream from HBM at the full rate (asc-devkit's data_copy sample)."""
HBM_SECTOR_BYTES = 128
"""The least that a miss fetches. What a shorter row leaves over is a hit for the next copy."""
CONFLICT_PITCH_BYTES = 65536
"""Rows a multiple of this apart collide most in L2. MatMulV3's host tiling steers around such shapes."""


class Stream(NamedTuple):
    """The copies from GM to L1 of one input for one run."""

    steps: int
    """K steps that one copy feeds."""
    copy: float
    last_copy: float
    """How long a copy, and the run's last one, occupies MTE2."""
    latency: float
    """From then until the data is in L1."""


class Scalar(NamedTuple):
    """What the scalar unit spends on issuing a K step, a copy and a block."""

    step: float
    copy: float
    block: float


class RunCosts(NamedTuple):
    streams: tuple[Stream, Stream, Stream, Stream]
    """A, B, and for MX types their scales."""
    blocks: int
    steps: int
    """The K steps of one block."""
    load: float
    last_load: float
    mmad: float
    last_mmad: float
    barrier: float
    """How long the Cube idles after each Mmad of a small block, until its result is in L0C."""
    store: float


@jit
def _straddling(row_bytes: int, offsets: int, line_bytes: int) -> float:
    """Return the share of rows that start inside a line and run into the next.

    `offsets` is the OR of the strides between row starts, so its lowest bit is their common alignment.
    """
    offsets |= line_bytes
    return max(0, min(row_bytes, line_bytes) - (offsets & -offsets)) / line_bytes


class _Demand(NamedTuple):
    """What a copy needs: its core's time if no other core were reading, and bytes of the shared memories."""

    cycles: float
    l2_bytes: float
    hbm_bytes: float


@jit
def copy_demand(
    w: Workload, traffic: Traffic, rows: int, row_bytes: int, pitch: int, stride: int, floor: float
) -> _Demand:
    """Return the demand of one ND-to-NZ copy. Rows are `pitch` bytes apart, and copies `stride` bytes."""
    data = row_bytes / w.core_l2_bytes_per_cycle
    hit = max(floor, data) + w.row_serial_share * min(floor, data)
    burst = float(row_bytes)
    if (pitch | stride) & (w.line_bytes - 1):
        hit += w.straddle_cycles * _straddling(row_bytes, pitch | stride, w.sector_bytes)
        hit += row_bytes * w.pitch_cycles_per_byte * _straddling(row_bytes, pitch, w.sector_bytes)
        burst += w.hbm_straddle_lines * w.line_bytes * _straddling(row_bytes, pitch | stride, w.line_bytes)
    if row_bytes < min(pitch, HBM_BURST_BYTES):
        fetched = max(row_bytes, HBM_SECTOR_BYTES)
        burst *= (1 + w.hbm_row_bytes / fetched) / (1 + w.hbm_row_bytes / HBM_BURST_BYTES)
    row = hit + traffic.waiting * max(0.0, burst / w.core_hbm_bytes_per_cycle - hit)
    all_rows = rows * traffic.cores
    conflicts = w.conflict_slowdown * min(pitch & -pitch, CONFLICT_PITCH_BYTES) / CONFLICT_PITCH_BYTES
    l2_bytes = all_rows * row_bytes * (1 + conflicts)
    return _Demand(w.copy_start_cycles + rows * row, l2_bytes, all_rows * traffic.miss * burst)


@jit
def nz_copy_demand(w: Workload, traffic: Traffic, size_bytes: float) -> _Demand:
    hit = 1 / w.core_l2_bytes_per_cycle
    byte = hit + traffic.waiting * max(0.0, 1 / w.core_hbm_nz_bytes_per_cycle - hit)
    all_bytes = size_bytes * traffic.cores
    return _Demand(w.copy_start_cycles + size_bytes * byte, all_bytes, all_bytes * traffic.miss)


class _Input(NamedTuple):
    feed: Feed
    hold: Hold
    traffic: Traffic
    extent: int
    """The run's side along M or N."""
    side: int
    bits: int
    k_outer: bool


@jit
def _chunk(w: Workload, source: _Input, extent: int, k: int, starts: int, scales: bool) -> _Demand:
    """Return the demand of one copy. `starts` is the OR of the distances between copies along K."""
    # Scales come in pairs along K, whichever way the matrix is stored.
    group, bits = (2 * MX_BLOCK, 16) if scales else (1, source.bits)
    length, whole = (ceil_div(k, group), ceil_div(w.K, group)) if scales else (k, w.K)
    if source.feed.nz:
        return nz_copy_demand(w, source.traffic, length * extent * bits / 8)
    floor = w.scale_row_cycles if scales else w.row_cycles
    if source.k_outer:
        row_bytes, pitch = (extent * bits + 7) // 8, (source.side * bits + 7) // 8
        return copy_demand(w, source.traffic, length, row_bytes, pitch, source.feed.stride * bits // 8, floor)
    stride = starts // group * bits // 8
    return copy_demand(
        w, source.traffic, extent, (length * bits + 7) // 8, (whole * bits + 7) // 8, stride, floor
    )


@jit
def _stream(
    w: Workload, p: Pipeline, source: _Input, k: int, blocks: int, scales: bool
) -> tuple[Stream, _Demand]:
    """Return an input's stream as if no other core were reading, and what its copies in a run need."""
    steps = source.feed.step * (source.feed.scale_factor if scales else 1)
    if scales and not w.mx:
        return Stream(steps, 0.0, 0.0, 0.0), _Demand(0.0, 0.0, 0.0)
    chunk_k, extent = min(steps * p.baseK, k), source.hold.extent
    others = ceil_div(k, chunk_k) - 1
    rest, last_extent = k - others * chunk_k, extent
    starts = p.stride_k | (chunk_k if others else 0)
    if blocks > 1:
        if not others:  # a copy covers K, so the next one is of other rows
            steps, last_extent = source.hold.blocks * ceil_div(k, p.baseK), (source.extent - 1) % extent + 1
        others = ceil_div(blocks * ceil_div(k, p.baseK), steps) - 1
    copy = _chunk(w, source, extent, chunk_k, starts, scales)
    same = rest == chunk_k and last_extent == extent
    last = copy if same else _chunk(w, source, last_extent, rest, starts, scales)
    latency = w.copy_latency_cycles + source.traffic.waiting * w.miss_latency_cycles
    made = 1.0 if scales else source.hold.copied
    return Stream(steps, made * copy.cycles, made * last.cycles, latency), _Demand(
        made * (others * copy.cycles + last.cycles),
        made * (others * copy.l2_bytes + last.l2_bytes),
        made * (others * copy.hbm_bytes + last.hbm_bytes),
    )


@jit
def queued(w: Workload, own_cycles: float, shared_cycles: float) -> float:
    """Return the longer of two limits, and the queues that build up as the other comes near it."""
    longer, shorter = max(own_cycles, shared_cycles), min(own_cycles, shared_cycles)
    load = shorter / longer
    return longer + w.queue_share * shorter * load * load


@jit
def _slowed(stream: Stream, factor: float) -> Stream:
    return Stream(stream.steps, stream.copy * factor, stream.last_copy * factor, stream.latency)


@jit
def _streams(w: Workload, p: Pipeline, phase: Phase, idle: float) -> tuple[Stream, Stream, Stream, Stream]:
    """Return the streams of A, B and their scales, slowed by the other cores' traffic.

    The cores drift apart, so they share L2 and HBM over a whole run, and not copy by copy. While one core is
    `idle`, others use its share.
    """
    run, blocks = phase.run, phase.run.along_m * phase.run.along_n
    a = _Input(p.a, run.a, phase.a, run.m, w.M, w.bits, w.a_km == 1)
    b = _Input(p.b, run.b, phase.b, run.n, w.N, w.b_bits, w.b_kn == 1)
    data_a, first = _stream(w, p, a, run.k, blocks, False)
    data_b, second = _stream(w, p, b, run.k, blocks, False)
    scales_a, third = _stream(w, p, a, run.k, blocks, True)
    scales_b, fourth = _stream(w, p, b, run.k, blocks, True)
    stored = phase.storing_cores * run.m * run.n * p.out.element_bytes * (1 + p.out.atomic)
    alone, l2_bytes, hbm_bytes = 0.0, w.store_read_share * stored, 0.0
    for each in (first, second, third, fourth):
        alone, l2_bytes, hbm_bytes = alone + each.cycles, l2_bytes + each.l2_bytes, hbm_bytes + each.hbm_bytes
    factor = (queued(w, queued(w, alone, l2_bytes / w.l2_rate) + idle, hbm_bytes / w.hbm_rate) - idle) / alone
    return (
        _slowed(data_a, factor),
        _slowed(data_b, factor),
        _slowed(scales_a, factor),
        _slowed(scales_b, factor),
    )


@jit
def cube_cycles(w: Workload, area: float, k: float) -> float:
    """Return the time of one Cube at its peak rate for `area` elements of the output."""
    return area * k / (FRACTAL * FRACTAL * w.cube_k)


@jit
def load_cycles(w: Workload, fractals: float, k: int, rate: float, transposed: int) -> float:
    """Return what one input adds to a K step's load from L1 to L0, its scales included."""
    slowdown = w.transpose_slowdown if transposed and w.bits < 16 else 1.0
    scales = w.mx / (MX_BLOCK * SCALE_LOAD_BYTES_PER_CYCLE)
    return FRACTAL * fractals * k * (w.bits / 8 * slowdown / rate + scales)


@jit
def _step(w: Workload, p: Pipeline, m: float, n: float, k: int) -> tuple[float, float]:
    """Return one K step's load from L1 to L0, and its Mmad. `m` and `n` count fractals."""
    k = (k + w.unit_k - 1) & -w.unit_k
    load = w.load_start_cycles + load_cycles(w, m, k, w.l0a_bytes_per_cycle, w.a_km)
    load += load_cycles(w, n, k, w.l0b_bytes_per_cycle, w.b_kn)
    # With a second buffer, MTE2 writes L1 while MTE1 reads it.
    contention = w.l1_contention if max(p.a.buffers, p.b.buffers) > 1 else 1.0
    return load * contention, w.mmad_issue_cycles + m * n * k / w.cube_k


@jit
def stored_row_cycles(w: Workload, columns: int, out: Output) -> tuple[float, float]:
    """Return how long one row of a block's output occupies its core, and how long it occupies L2."""
    row_bytes = columns * out.element_bytes
    # L2 writes whole sectors, and has to read one first to add to it or to write a part of it.
    straddling = _straddling(row_bytes, out.offsets * out.element_bytes, w.sector_bytes)
    slowdown = 1 + w.store_sector_slowdown * straddling + w.atomic_slowdown * out.atomic
    shared = max(row_bytes, w.sector_bytes) * slowdown / w.store_rate
    shared += w.atomic_straddle_cycles * straddling * out.atomic
    return max(w.row_cycles, row_bytes / w.core_store_bytes_per_cycle), shared


@jit
def store_cycles(w: Workload, own: float, shared: float, cube: float) -> float:
    """Return how long a block takes to store, given how long its rows occupy its core and L2.

    The longer a block takes, the further the cores drift apart, and the less their stores collide.
    """
    return w.store_start_cycles + max(own, shared - w.drift_share * cube)


@jit
def _store(w: Workload, p: Pipeline, phase: Phase, cube: float) -> float:
    rows = phase.run.m / phase.run.along_m
    own, shared = stored_row_cycles(w, ceil_div(phase.run.n, phase.run.along_n), p.out)
    return store_cycles(w, rows * own, rows * shared * phase.storing_cores, cube)


@jit
def scalar_costs(w: Workload, p: Pipeline) -> Scalar:
    if p.interpreted:
        return Scalar(w.loop_step_cycles, w.loop_copy_cycles, w.loop_block_cycles)
    return Scalar(w.step_cycles, 0.0, 0.0)


@jit
def run_costs(w: Workload, p: Pipeline, phase: Phase) -> RunCosts:
    """Return the costs of a run's instructions. Its blocks are all taken to be of their mean size."""
    run, blocks = phase.run, phase.run.along_m * phase.run.along_n
    m, n = ceil_div(run.m, FRACTAL) / run.along_m, ceil_div(run.n, FRACTAL) / run.along_n
    steps = ceil_div(run.k, p.baseK)
    load, mmad = _step(w, p, m, n, min(p.baseK, run.k))
    last_k = run.k - (steps - 1) * p.baseK
    last_load, last_mmad = (load, mmad) if last_k == p.baseK else _step(w, p, m, n, last_k)
    cube = mmad * run.k / min(p.baseK, run.k)
    # With one L1 buffer, no copy can start before the last step of the one before.
    idle = 0.0 if max(p.a.buffers, p.b.buffers) > 1 else blocks * cube * (p.a.step - 1) / p.a.step
    small = needs_barrier(min(run.m, int(FRACTAL * m)), min(run.n, int(FRACTAL * n)), run.k, p.baseK)
    barrier = w.mmad_latency_cycles if small else 0.0
    streams, store = _streams(w, p, phase, idle), _store(w, p, phase, cube)
    return RunCosts(streams, blocks, steps, load, last_load, mmad, last_mmad, barrier, store)


@jit
def copy_cycles(w: Workload, costs: RunCosts, steps: int) -> float:
    """Return how long MTE2 is occupied by a run of `steps` K steps, at the least."""
    cycles = 0.0
    for index in range(2 + 2 * w.mx):
        stream = costs.streams[index]
        cycles += (ceil_div(steps, stream.steps) - 1) * stream.copy + stream.last_copy
    return cycles


@jit
def task_cycles(w: Workload, plan: Schedule, core_cycles: float) -> float:
    """Return the cycles of the whole launch, given the busiest core's pipeline.

    Output that overflows L2 is written back in the background, so HBM's total traffic is a second limit.
    """
    hbm_cycles = (plan.hbm_read_bytes + plan.hbm_write_bytes) / w.hbm_rate
    writeback = min(core_cycles, plan.hbm_write_bytes / w.hbm_rate) * min(1.0, hbm_cycles / core_cycles)
    launch, serial, parallel = plan.overheads
    cycles = max(core_cycles, hbm_cycles, parallel) + w.writeback_share * writeback
    if w.dequantises:
        cycles = w.dequant_start_cycles + w.dequant_slowdown * cycles
    return launch + serial + cycles

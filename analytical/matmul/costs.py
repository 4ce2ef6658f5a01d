"""What each instruction costs, in cycles. The closed form and the simulator both build on these."""

from typing import NamedTuple

from tilewright.analytical.dtypes import MX_BLOCK
from tilewright.analytical.jit import ceil_div, jit
from tilewright.analytical.matmul.records import FRACTAL, TILES, Tiling, Workload
from tilewright.analytical.matmul.rules import needs_barrier
from tilewright.analytical.matmul.schedule import Phase, Schedule, Traffic

SCALE_LOAD_BYTES_PER_CYCLE = 32
"""MX scales from L1 to L0, on top of the data's time (asc-devkit's instruction tables)."""
HBM_BURST_BYTES = 512
"""Rows of this length stream from HBM at the full rate (asc-devkit's data_copy sample)."""
HBM_SECTOR_BYTES = 128
"""The least that a miss fetches. What a shorter row leaves over is a hit for the next copy."""


class Stream(NamedTuple):
    """The copies from GM to L1 of one input for one block."""

    steps: int
    """K steps that one copy feeds."""
    copy: float
    last_copy: float
    """How long a copy, and the last one along K, occupies MTE2."""
    latency: float
    """From then until the data is in L1."""


class BlockCosts(NamedTuple):
    streams: tuple[Stream, Stream, Stream, Stream]
    """A, B, and for MX types their scales."""
    load: float
    last_load: float
    mmad: float
    last_mmad: float
    barrier: float
    """How long the Cube idles after each Mmad of a small block, until its result is in L0C."""
    store: float


@jit
def _straddling(w: Workload, row_bytes: int, offsets: int) -> float:
    """Return the share of rows that start inside a line and run into the next.

    `offsets` is the OR of the strides between row starts, so its lowest bit is their common alignment.
    """
    offsets |= w.line_bytes
    return max(0, min(row_bytes, w.line_bytes) - (offsets & -offsets)) / w.line_bytes


class _Demand(NamedTuple):
    """What a copy needs: its core's time if no other core were reading, and bytes of the shared memories."""

    cycles: float
    l2_bytes: float
    hbm_bytes: float


@jit
def _copy(
    w: Workload, traffic: Traffic, rows: int, row_bytes: int, pitch: int, stride: int, floor: float
) -> _Demand:
    """Return the demand of one ND-to-NZ copy. Rows are `pitch` bytes apart, and copies `stride` bytes."""
    data = row_bytes / w.core_l2_bytes_per_cycle
    hit = max(floor, data) + w.row_serial_share * min(floor, data)
    hit += _straddling(w, row_bytes, pitch | stride) * row_bytes * w.straddle_cycles_per_byte
    burst = float(row_bytes)
    if row_bytes < min(pitch, HBM_BURST_BYTES):
        fetched = max(row_bytes, HBM_SECTOR_BYTES)
        burst *= (1 + w.hbm_row_bytes / fetched) / (1 + w.hbm_row_bytes / HBM_BURST_BYTES)
    row = hit + traffic.waiting * max(0.0, burst / w.core_hbm_bytes_per_cycle - hit)
    all_rows = rows * traffic.cores
    return _Demand(w.copy_start_cycles + rows * row, all_rows * row_bytes, all_rows * traffic.miss * burst)


@jit
def _copy_nz(w: Workload, traffic: Traffic, size_bytes: float) -> _Demand:
    hit = 1 / w.core_l2_bytes_per_cycle
    byte = hit + traffic.waiting * max(0.0, 1 / w.core_hbm_nz_bytes_per_cycle - hit)
    all_bytes = size_bytes * traffic.cores
    return _Demand(w.copy_start_cycles + size_bytes * byte, all_bytes, all_bytes * traffic.miss)


class _Input(NamedTuple):
    traffic: Traffic
    extent: int
    """Of this block along M or N."""
    side: int
    stride: int
    """The OR of the distances between block starts along M or N; 0 if there is one block."""
    k_outer: bool
    nz: bool


@jit
def _chunk(w: Workload, source: _Input, k: int, starts: int, scales: bool) -> _Demand:
    """Return the demand of one chunk.

    `starts` is the OR of the distances between the copies' starts along K.
    """
    # Scales come in pairs along K, whichever way the matrix is stored.
    group, bits = (2 * MX_BLOCK, 16) if scales else (1, w.bits)
    length, whole = (ceil_div(k, group), ceil_div(w.K, group)) if scales else (k, w.K)
    if source.nz:
        return _copy_nz(w, source.traffic, length * source.extent * bits / 8)
    floor = w.scale_row_cycles if scales else w.row_cycles
    if source.k_outer:
        row_bytes, pitch = (source.extent * bits + 7) // 8, (source.side * bits + 7) // 8
        return _copy(w, source.traffic, length, row_bytes, pitch, source.stride * bits // 8, floor)
    stride = starts // group * bits // 8
    return _copy(
        w, source.traffic, source.extent, (length * bits + 7) // 8, (whole * bits + 7) // 8, stride, floor
    )


@jit
def _stream(w: Workload, t: Tiling, source: _Input, steps: int, scales: bool) -> tuple[Stream, _Demand]:
    """Return an operand's stream as if no other core were reading, and what all of its copies need."""
    if scales and not w.mx:
        return Stream(steps, 0.0, 0.0, 0.0), _Demand(0.0, 0.0, 0.0)
    k = min(t.singleCoreK, w.K)
    chunk_k = min(steps * t.baseK, k)
    others = (k - 1) // chunk_k
    rest = k - others * chunk_k
    starts = _stride(w.K, k, chunk_k)
    copy = _chunk(w, source, chunk_k, starts, scales)
    last = copy if rest == chunk_k else _chunk(w, source, rest, starts, scales)
    latency = w.copy_latency_cycles + source.traffic.waiting * w.miss_latency_cycles
    return Stream(steps, copy.cycles, last.cycles, latency), _Demand(
        others * copy.cycles + last.cycles,
        others * copy.l2_bytes + last.l2_bytes,
        others * copy.hbm_bytes + last.hbm_bytes,
    )


@jit
def _queued(w: Workload, own_cycles: float, shared_cycles: float) -> float:
    """Return the longer of two limits, and the queues that build up as the other comes near it."""
    longer, shorter = max(own_cycles, shared_cycles), min(own_cycles, shared_cycles)
    return longer * (1 + w.queue_share * (shorter / longer) ** 3)


@jit
def _slowed(stream: Stream, factor: float) -> Stream:
    return Stream(stream.steps, stream.copy * factor, stream.last_copy * factor, stream.latency)


@jit
def _streams(
    w: Workload, t: Tiling, a: _Input, b: _Input, idle: float
) -> tuple[Stream, Stream, Stream, Stream]:
    """Return both operands' streams. The cores drift apart, so they share L2 and HBM over a whole block.

    While one core is `idle`, others use its share.
    """
    data_a, first = _stream(w, t, a, t.stepKa, False)
    data_b, second = _stream(w, t, b, t.stepKb, False)
    scales_a, third = _stream(w, t, a, t.stepKa * t.scaleFactorKa, True)
    scales_b, fourth = _stream(w, t, b, t.stepKb * t.scaleFactorKb, True)
    alone = l2_bytes = hbm_bytes = 0.0
    for each in (first, second, third, fourth):
        alone, l2_bytes, hbm_bytes = alone + each.cycles, l2_bytes + each.l2_bytes, hbm_bytes + each.hbm_bytes
    factor = (
        _queued(w, _queued(w, alone, l2_bytes / w.l2_rate) + idle, hbm_bytes / w.hbm_rate) - idle
    ) / alone
    return (
        _slowed(data_a, factor),
        _slowed(data_b, factor),
        _slowed(scales_a, factor),
        _slowed(scales_b, factor),
    )


@jit
def _step(w: Workload, t: Tiling, m: int, n: int, k: int) -> tuple[float, float]:
    """Return one K step's load from L1 to L0, and its Mmad. `m` and `n` count fractals."""
    k = (k + w.unit_k - 1) & -w.unit_k
    row_bytes = k * w.bits / 8
    transposing = w.transpose_slowdown if w.bits < 16 else 1.0
    a = m * row_bytes / w.l0a_bytes_per_cycle * (transposing if w.a_km else 1.0)
    b = n * row_bytes / w.l0b_bytes_per_cycle * (transposing if w.b_kn else 1.0)
    scales = w.mx * (m + n) * k / (MX_BLOCK * SCALE_LOAD_BYTES_PER_CYCLE)
    load = w.load_start_cycles + FRACTAL * (a + b + scales)
    # With a second buffer, MTE2 writes L1 while MTE1 reads it.
    return load * (w.l1_contention if t.l1Buffers > 1 else 1.0), w.mmad_issue_cycles + m * n * k / w.cube_k


@jit
def _stride(side: int, slab: int, block: int) -> int:
    return (slab if slab < side else 0) | (block if block < min(slab, side) else 0)


@jit
def _store(w: Workload, t: Tiling, phase: Phase, stride_n: int, cube_cycles: float) -> float:
    """Return a store's cycles.

    The longer a block takes, the more the cores drift and the less stores collide.
    """
    size = 4 if t.singleCoreK < w.K else w.out_bytes
    row_bytes = phase.blocks.n * size
    slowdown = 1 + w.store_straddle_slowdown * _straddling(w, row_bytes, (w.N | stride_n) * size)
    size_bytes = phase.blocks.m * row_bytes * slowdown
    own = max(phase.blocks.m * w.row_cycles, size_bytes / w.core_store_bytes_per_cycle)
    shared = size_bytes * phase.storing_cores / w.store_rate
    return w.store_start_cycles + max(own, shared - w.drift_share * cube_cycles)


@jit
def block_costs(w: Workload, t: Tiling, phase: Phase) -> BlockCosts:
    m, n = phase.blocks.m, phase.blocks.n
    dealt = w.kernel == TILES
    stride_m = _stride(w.M, w.M if dealt else t.singleCoreM, t.baseM)
    stride_n = _stride(w.N, w.N if dealt else t.singleCoreN, t.baseN)
    a = _Input(phase.a, m, w.M, stride_m, w.a_km == 1, False)
    b = _Input(phase.b, n, w.N, stride_n, w.b_kn == 1, w.b_nz == 1)
    k, fractals_m, fractals_n = min(t.singleCoreK, w.K), ceil_div(m, FRACTAL), ceil_div(n, FRACTAL)
    load, mmad = _step(w, t, fractals_m, fractals_n, min(t.baseK, k))
    last_load, last_mmad = _step(w, t, fractals_m, fractals_n, (k - 1) % t.baseK + 1)
    cube = mmad * k / min(t.baseK, k)
    # With one L1 buffer, no copy can start before the last step of the one before.
    idle = 0.0 if t.l1Buffers > 1 else cube * (t.stepKa - 1) / t.stepKa
    store = _store(w, t, phase, stride_n, cube)
    barrier = w.mmad_latency_cycles if needs_barrier(m, n, k, t.baseK) else 0.0
    return BlockCosts(_streams(w, t, a, b, idle), load, last_load, mmad, last_mmad, barrier, store)


@jit
def k_steps(w: Workload, t: Tiling) -> int:
    return ceil_div(min(t.singleCoreK, w.K), t.baseK)


@jit
def launch_cycles(w: Workload, t: Tiling) -> float:
    return w.launch_cycles + w.core_launch_cycles * min(t.cores, w.cores)


@jit
def task_cycles(w: Workload, t: Tiling, plan: Schedule, core_cycles: float) -> float:
    """Return the cycles of the whole launch, given the busiest core's pipeline.

    Output that overflows L2 is written back in the background, so HBM's total traffic is a second limit.
    """
    hbm_cycles = (plan.hbm_read_bytes + plan.hbm_write_bytes) / w.hbm_rate
    cycles = (
        launch_cycles(w, t)
        + max(core_cycles, hbm_cycles)
        + w.writeback_share
        * min(core_cycles, plan.hbm_write_bytes / w.hbm_rate)
        * min(1.0, hbm_cycles / core_cycles)
    )
    if t.singleCoreK < w.K:
        elements = float(w.batch) * w.M * w.N
        partial_bytes = 4 * elements * ceil_div(w.K, t.singleCoreK)
        cycles += w.reduce_start_cycles + partial_bytes / w.l2_rate + elements * w.out_bytes / w.store_rate
    return cycles

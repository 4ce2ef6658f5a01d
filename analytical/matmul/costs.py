"""What each instruction costs, in cycles. The closed form and the simulator both build on these."""

import math
from typing import NamedTuple

from analytical.dtypes import MX_BLOCK
from analytical.jit import ceil_div, jit
from analytical.matmul.records import FRACTAL, TILES, Tiling, Workload
from analytical.matmul.schedule import Phase, Schedule, Traffic

SCALE_LOAD_BYTES_PER_CYCLE = 32
"""MX scales from L1 to L0, on top of the data's time (asc-devkit's instruction tables)."""
HBM_BURST_BYTES = 512
"""Rows of this length stream from HBM at the full rate (asc-devkit's data_copy sample)."""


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
    store: float


@jit
def _straddling(w: Workload, row_bytes: int, offsets: int) -> float:
    """The share of rows that start inside a line and run into the next.

    `offsets` is the OR of the strides between row starts, so its lowest bit is their common alignment.
    """
    offsets |= w.line_bytes
    return max(0, min(row_bytes, w.line_bytes) - (offsets & -offsets)) / w.line_bytes


@jit
def _copy(w: Workload, traffic: Traffic, rows: int, row_bytes: int, pitch: int, stride: int) -> float:
    """One ND-to-NZ copy. Its rows are `pitch` bytes apart; its neighbours start `stride` bytes along."""
    hit = max(w.row_cycles, row_bytes * max(1 / w.core_l2_bytes_per_cycle, traffic.cores / w.l2_rate))
    burst = float(row_bytes)
    if row_bytes < min(pitch, HBM_BURST_BYTES):
        burst = (row_bytes + w.hbm_row_bytes) * HBM_BURST_BYTES / (HBM_BURST_BYTES + w.hbm_row_bytes)
    miss = max(hit, burst * max(1 / w.core_hbm_bytes_per_cycle, traffic.cores / w.hbm_rate))
    slowed = hit + _straddling(w, row_bytes, pitch | stride) * row_bytes * w.straddle_cycles_per_byte
    return w.copy_start_cycles + rows * (slowed + traffic.miss * max(0.0, miss - slowed))


@jit
def _copy_nz(w: Workload, traffic: Traffic, size_bytes: float) -> float:
    hit = max(1 / w.core_l2_bytes_per_cycle, traffic.cores / w.l2_rate)
    miss = max(hit, 1 / w.core_hbm_nz_bytes_per_cycle, traffic.cores / w.hbm_rate)
    return w.copy_start_cycles + size_bytes * (hit + traffic.miss * (miss - hit))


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
def _chunk(w: Workload, source: _Input, k: int, chunk_k: int, scales: bool) -> float:
    # Scales come in pairs along K, whichever way the matrix is stored.
    group, bits = (2 * MX_BLOCK, 16) if scales else (1, w.bits)
    length, whole = (ceil_div(k, group), ceil_div(w.K, group)) if scales else (k, w.K)
    if source.nz:
        return _copy_nz(w, source.traffic, length * source.extent * bits / 8)
    if source.k_outer:
        row_bytes, pitch = (source.extent * bits + 7) // 8, (source.side * bits + 7) // 8
        return _copy(w, source.traffic, length, row_bytes, pitch, source.stride * bits // 8)
    stride = 0 if chunk_k >= w.K else (chunk_k // (2 * MX_BLOCK) if scales else chunk_k) * bits // 8
    return _copy(w, source.traffic, source.extent, (length * bits + 7) // 8, (whole * bits + 7) // 8, stride)


@jit
def _stream(w: Workload, t: Tiling, source: _Input, steps: int, scales: bool) -> Stream:
    if scales and not w.mx:
        return Stream(steps, 0.0, 0.0, 0.0)
    k = min(t.singleCoreK, w.K)
    chunk_k = min(steps * t.baseK, k)
    copy, rest = _chunk(w, source, chunk_k, chunk_k, scales), k % chunk_k
    last_copy = _chunk(w, source, rest, chunk_k, scales) if rest else copy
    return Stream(steps, copy, last_copy, w.copy_latency_cycles + source.traffic.miss * w.miss_latency_cycles)


@jit
def _step(w: Workload, t: Tiling, m: int, n: int, k: int) -> tuple[float, float]:
    """One K step's load from L1 to L0, and its Mmad. `m` and `n` count fractals."""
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
def _store(w: Workload, t: Tiling, phase: Phase, stride_n: int) -> float:
    size = 4 if t.singleCoreK < w.K else w.out_bytes
    row_bytes = phase.blocks.n * size
    slowdown = 1 + w.store_straddle_slowdown * _straddling(w, row_bytes, (w.N | stride_n) * size)
    row = row_bytes * max(1 / w.core_store_bytes_per_cycle, phase.storing_cores / w.store_rate)
    return w.store_start_cycles + phase.blocks.m * max(w.row_cycles, row * slowdown)


@jit
def block_costs(w: Workload, t: Tiling, phase: Phase) -> BlockCosts:
    m, n = phase.blocks.m, phase.blocks.n
    dealt = w.kernel == TILES
    stride_m = _stride(w.M, w.M if dealt else t.singleCoreM, t.baseM)
    stride_n = _stride(w.N, w.N if dealt else t.singleCoreN, t.baseN)
    a = _Input(phase.a, m, w.M, stride_m, w.a_km == 1, False)
    b = _Input(phase.b, n, w.N, stride_n, w.b_kn == 1, w.b_nz == 1)
    streams = (
        _stream(w, t, a, t.stepKa, False),
        _stream(w, t, b, t.stepKb, False),
        _stream(w, t, a, t.stepKa * t.scaleFactorKa, True),
        _stream(w, t, b, t.stepKb * t.scaleFactorKb, True),
    )
    k, fractals_m, fractals_n = min(t.singleCoreK, w.K), ceil_div(m, FRACTAL), ceil_div(n, FRACTAL)
    load, mmad = _step(w, t, fractals_m, fractals_n, min(t.baseK, k))
    last_load, last_mmad = _step(w, t, fractals_m, fractals_n, (k - 1) % t.baseK + 1)
    return BlockCosts(streams, load, last_load, mmad, last_mmad, _store(w, t, phase, stride_n))


@jit
def k_steps(w: Workload, t: Tiling) -> int:
    return ceil_div(min(t.singleCoreK, w.K), t.baseK)


@jit
def task_cycles(w: Workload, t: Tiling, plan: Schedule, core_cycles: float) -> float:
    """The whole launch, given the busiest core's pipeline.

    Output that overflows L2 is written back in the background, so HBM's total traffic is a second limit.
    Queues build up before either limit is reached: the two are joined by a 16-norm, not a maximum.
    """
    hbm_cycles = (plan.hbm_read_bytes + plan.hbm_write_bytes) / w.hbm_rate
    longer = max(core_cycles, hbm_cycles)
    ratio = min(core_cycles, hbm_cycles) / longer
    cycles = w.launch_cycles + longer * math.sqrt(math.sqrt(math.sqrt(math.sqrt(1 + ratio**16))))
    if t.singleCoreK < w.K:
        elements = float(w.batch) * w.M * w.N
        partial_bytes = 4 * elements * ceil_div(w.K, t.singleCoreK)
        cycles += w.reduce_start_cycles + partial_bytes / w.l2_rate + elements * w.out_bytes / w.store_rate
    return cycles

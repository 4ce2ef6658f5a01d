"""How promising a geometry is: a rough time that decides the order in which the search looks.

It is never shown, and never chooses between tilings. It is ten times quicker than the closed form, because
the costs are looked up once for each way to cut a side, and a pair of cuts only combines them. `Weights`
stand in for the pipeline, which is not chosen yet.
"""

import math
from typing import NamedTuple

from tilewright.analytical.jit import jit, record_dtype
from tilewright.analytical.matmul import costs
from tilewright.analytical.matmul.catlass import BAND
from tilewright.analytical.matmul.closed_form import step_period
from tilewright.analytical.matmul.effort import Weights
from tilewright.analytical.matmul.pipeline import can_hold
from tilewright.analytical.matmul.plan import Output, Traffic, launch_cycles, spill, stride
from tilewright.analytical.matmul.records import BASIC, FRACTAL, TILES, Tiling, Workload
from tilewright.analytical.matmul.rules import largest_block, needs_barrier
from tilewright.analytical.matmul.schedule import reduction_cycles

SCALE_BITS = 0.15
"""What MX scales add to each element that is copied."""


class Rates(NamedTuple):
    """The cycles that copying one row of an input takes, for each element of K."""

    hit: float
    miss: float
    """Those of the copying core, if the row comes from L2 and if it comes from HBM."""
    l2: float
    hbm: float
    """Those of the memories that all cores share."""


class Side(NamedTuple):
    """M with the input A, or N with the input B."""

    length: int
    unit: int
    longest: int
    """The longest block that L0 holds."""
    slab_pin: int
    block_pin: int
    k_outer: bool
    """Whether the input's rows in memory run along this side."""
    nz: bool
    bits: int
    l0_units: float
    """The units of K that L0 holds of a single row."""
    load: float
    """The cycles that one row takes from L1 to L0, for each element of K."""
    rates: Rates
    """Those of copies with long rows along K."""


class Slopes(NamedTuple):
    """How the rates of rows along K change with their length. They are about linear in its reciprocal."""

    row_bytes: float
    """The length of the rows that `Side.rates` are for."""
    shorter: Rates
    longer: Rates
    """The change for each time that a row fits into `row_bytes`, if it is shorter and if it is longer."""


class Cut:
    """One way to cut a side into slabs and blocks, with its prices."""

    slab: int
    parts: int
    block: int
    blocks: float
    """The blocks in one slab."""
    per_slab: float
    per_side: float
    """One over the blocks in a slab, and along the whole side."""
    extent: float
    mean_extent: float
    padding: float
    """What a whole and a mean block cover of the side, and what whole fractals add to the mean."""
    shortest: int
    """The extent of the smallest edge block, in kernels where that can need a fix."""
    base_k: float
    per_base_k: float
    per_copy_byte: float
    """In the samples, one over the bytes of the longest row that a copy can have."""
    load: float
    along_k: float
    """1 if the input is copied in rows along K, and else 0."""
    hit: float
    miss: float
    l2: float
    hbm: float
    own_store: float
    shared_store: float


CUT = record_dtype(Cut)


class Deal(NamedTuple):
    """How a geometry's blocks are shared out."""

    k: int
    splits: int
    cores: int
    rounds: float
    """The blocks of the busiest core."""
    tail_split: bool
    copied_a: float
    copied_b: float
    """The shares of dealt blocks that copy their A and their B, because L1 does not hold it."""


@jit
def copy_rates(w: Workload, bits: int, nz: bool, row_bytes: int, pitch: int, starts: int) -> Rates:
    """Return the rates of an input that is copied in rows of this many bytes."""
    hits, misses = Traffic(1.0, 0.0, 0.0), Traffic(1.0, 1.0, 1.0)
    if nz:
        hit = costs.nz_copy_demand(w, hits, float(row_bytes))
        miss = costs.nz_copy_demand(w, misses, float(row_bytes))
    else:
        hit = costs.copy_demand(w, hits, 1, row_bytes, pitch, starts, w.row_cycles)
        miss = costs.copy_demand(w, misses, 1, row_bytes, pitch, starts, w.row_cycles)
    share = (bits + w.mx * SCALE_BITS) / (8 * row_bytes)
    return Rates(
        share * (hit.cycles - w.copy_start_cycles),
        share * (miss.cycles - w.copy_start_cycles),
        share * hit.l2_bytes / w.l2_rate,
        share * miss.hbm_bytes / w.hbm_rate,
    )


@jit
def _slope(w: Workload, usual: Rates, usual_bytes: int, row_bytes: int, pitch: int) -> Rates:
    other = copy_rates(w, w.bits, False, row_bytes, pitch, row_bytes)
    per = 0.0 if row_bytes == usual_bytes else 1 / (usual_bytes / row_bytes - 1)
    return Rates(
        per * (other.hit - usual.hit), per * (other.miss - usual.miss), 0.0, per * (other.hbm - usual.hbm)
    )


@jit
def row_slopes(w: Workload) -> Slopes:
    pitch = (w.K * w.bits + 7) // 8
    usual_bytes = min(pitch, costs.HBM_BURST_BYTES)
    usual = copy_rates(w, w.bits, False, usual_bytes, pitch, usual_bytes)
    shorter = _slope(w, usual, usual_bytes, (usual_bytes + 1) // 2, pitch)
    return Slopes(
        float(usual_bytes), shorter, _slope(w, usual, usual_bytes, min(pitch, 2 * usual_bytes), pitch)
    )


@jit
def _rates(cut: Cut, slope: Rates, more_rows: float) -> Rates:
    more = cut.along_k * more_rows
    return Rates(cut.hit + more * slope.hit, cut.miss + more * slope.miss, cut.l2, cut.hbm + more * slope.hbm)


@jit
def price(w: Workload, side: Side, cut: Cut) -> None:
    """Fill in a cut that has its slab, parts, block, blocks and baseK."""
    extent, starts = min(cut.block, cut.slab), stride(side.length, cut.slab, cut.block)
    cut.per_slab, cut.per_side, cut.per_base_k = 1 / cut.blocks, 1 / (cut.blocks * cut.parts), 1 / cut.base_k
    cut.extent, cut.mean_extent = extent, cut.slab * cut.per_slab
    cut.padding, cut.load = (-cut.slab & (FRACTAL - 1)) * cut.per_slab, side.load
    rates = side.rates
    if side.k_outer:
        row_bytes, pitch = (extent * side.bits + 7) // 8, (side.length * side.bits + 7) // 8
        rates = copy_rates(w, side.bits, False, row_bytes, pitch, starts * side.bits // 8)
    cut.hit, cut.miss, cut.l2, cut.hbm = rates
    cut.along_k = not (side.k_outer or side.nz)
    out = Output(w.out_bytes, w.N | starts, 0.0)
    cut.own_store, cut.shared_store = costs.stored_row_cycles(w, extent, out)


@jit
def _waiting(
    w: Workload, weights: Weights, m: Cut, n: Cut, deal: Deal, per_round: float
) -> tuple[float, float]:
    """Return the shares of A and of B that a core waits on HBM for."""
    if w.kernel != TILES:
        return per_round + weights.later_misses * n.per_side, per_round + weights.later_misses * m.per_side
    at_once = deal.cores * m.per_side * n.per_side
    b = min(1.0, max(BAND * m.per_side, at_once))
    return min(1.0, at_once / b), b


@jit
def _reads(w: Workload, weights: Weights, m: Cut, n: Cut, deal: Deal) -> tuple[float, float]:
    """Return the shares of the blocks that copy their A and their B, because L1 does not hold it."""
    if w.kernel == TILES:
        return deal.copied_a, deal.copied_b
    if m.blocks > 1:
        return 1.0, m.per_slab + weights.held_reads if can_hold(w, weights, n.block, m.block) else 1.0
    return min(1.0, n.per_slab + weights.held_reads) if can_hold(w, weights, m.block, n.block) else 1.0, 1.0


@jit
def _memory(
    w: Workload, weights: Weights, slopes: Slopes, m: Cut, n: Cut, deal: Deal, per_round: float, stall: float
) -> tuple[float, float]:
    """Return how long the busiest core's copies take, and how long those of an input that stays in L1."""
    # The larger the block, the shorter the copies that L1 has room for.
    buffers_per_byte = (m.block + n.block) * 2 / w.l1_bytes
    if w.kernel == BASIC:
        buffers_per_byte = max(m.per_copy_byte, n.per_copy_byte)
    buffers = deal.k * w.element_bytes * buffers_per_byte
    more_rows = max(weights.short_rows * buffers_per_byte, 8 / (deal.k * w.bits)) * slopes.row_bytes - 1
    slope = slopes.shorter if more_rows > 0 else slopes.longer
    of_a, of_b = _rates(m, slope, more_rows), _rates(n, slope, more_rows)

    cold = 0.0 if w.warm and w.input_bytes < w.l2_bytes else 1.0
    waiting_a, waiting_b = _waiting(w, weights, m, n, deal, per_round)
    reads_a, reads_b = _reads(w, weights, m, n, deal)
    missing_a, missing_b = waiting_a, waiting_b
    if w.staggers_k and deal.splits == 1 and not deal.tail_split and (w.batch == 1 or w.groups):
        # Cores that start at different places along K find in L2 some of what the others fetch.
        gain = min(1.0, weights.stagger_gain * deal.cores / (deal.cores + buffers))
        missing_a, missing_b = (
            waiting_a + gain * (n.per_side - waiting_a),
            waiting_b + gain * (m.per_side - waiting_b),
        )
    a = reads_a * of_a.hit + cold * min(missing_a, reads_a) * (of_a.miss - of_a.hit)
    b = reads_b * of_b.hit + cold * min(missing_b, reads_b) * (of_b.miss - of_b.hit)
    rows, columns = (m.extent, n.extent) if w.kernel == TILES else (m.mean_extent, n.mean_extent)
    copies = weights.block_copies * (1 + w.mx / 2) + weights.buffer_copies * buffers
    waits = (
        copies * w.copy_start_cycles
        + weights.block_latencies * w.copy_latency_cycles
        + weights.stalled_copies * stall
    )
    own = deal.rounds * (deal.k * (rows * a + columns * b) + waits)
    l2 = w.M * n.blocks * n.parts * reads_a * m.l2 + w.N * m.blocks * m.parts * reads_b * n.l2
    l2 = l2 * w.batch * w.K + w.store_read_share * w.rows * w.N * w.out_bytes / w.l2_rate
    hbm_a, hbm_b = w.M * of_a.hbm, w.N * of_b.hbm
    if w.input_bytes > w.l2_kept_share * w.l2_bytes:
        # If what the cores work on at once overflows L2, each sweep reads the other input from HBM again.
        along_n, along_m = (min(1.0, waiting_a), waiting_b) if w.kernel == TILES else (n.per_slab, m.per_slab)
        gone = spill(w, (w.M * along_m + w.N * along_n) * deal.k * w.element_bytes)
        hbm_a, hbm_b = hbm_a * (1 + gone * (1 / along_n - 1)), hbm_b * (1 + gone * (1 / along_m - 1))
    hbm = cold * w.batch * w.K * (hbm_a + hbm_b)
    held = deal.rounds * deal.k * ((reads_a < 1) * rows * a + (reads_b < 1) * columns * b)
    return costs.queued(w, costs.queued(w, own, l2), hbm), held


@jit
def promise(
    w: Workload, weights: Weights, slopes: Slopes, pins: Tiling, m: Cut, n: Cut, deal: Deal, limit: float
) -> float:
    """Return the rough cycles of a launch with these cuts, or infinity as soon as they pass `limit`."""
    k, rounds, per_round = float(deal.k), deal.rounds, 1 / deal.rounds
    # Some core is dealt only whole blocks.
    rows, columns = (m.extent, n.extent) if w.kernel == TILES else (m.mean_extent, n.mean_extent)
    launch = launch_cycles(w, deal.cores)
    if launch + w.store_start_cycles + costs.cube_cycles(w, rounds * rows * columns, k) > limit:
        return math.inf
    base_k, steps = min(m.base_k, n.base_k, k), max(1.0, k * max(m.per_base_k, n.per_base_k))
    tall, wide = rows + m.padding, columns + n.padding
    mmad = w.mmad_issue_cycles + costs.cube_cycles(w, tall * wide, base_k)
    load = (w.load_start_cycles + base_k * (tall * m.load + wide * n.load)) * w.l1_contention
    barrier = w.mmad_latency_cycles if needs_barrier(int(rows), int(columns), deal.k, int(base_k)) else 0.0
    cube = steps * step_period(w, load, mmad, barrier, pins.l0Buffers)

    store = costs.store_cycles(w, rows * n.own_store, rows * n.shared_store * deal.cores, cube)
    doubled = rounds > 1 and pins.l0cBuffers != 1 and m.block * n.block <= largest_block(w, 2)
    hidden = 0.0 if doubled or pins.unitFlag == 0 else mmad
    stall = 0.0 if doubled else max(0.0, w.mmad_latency_cycles + store - 2 * hidden)
    compute = max(rounds * (cube + stall) - stall, (rounds - 1) * store)
    ends = launch + max(0.0, store - hidden) + reduction_cycles(w, deal.splits)
    if compute + ends > limit:
        return math.inf
    memory, held = _memory(w, weights, slopes, m, n, deal, per_round, stall)
    compute += weights.held_stall * held + weights.store_stall * rounds * stall

    longer, shorter = max(compute, memory), min(compute, memory)
    first_copies = per_round * min(
        1.0, (weights.first_steps * base_k + weights.first_row_bytes / w.element_bytes) / k
    )
    exposed = shorter * (weights.exposed + first_copies) + weights.close_exposed * max(
        0.0, shorter - weights.close * longer
    )
    cycles = longer + exposed + ends
    return (
        w.dequant_start_cycles + w.dequant_slowdown * (cycles - launch) + launch if w.dequantises else cycles
    )

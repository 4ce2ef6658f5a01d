"""What the busiest core does, how many cores compete with it, and which reads miss L2.

However large the shape, the core's blocks come in at most four sizes, so its work is six phases: the
first block, one phase per size, and the last round of dealt blocks.
"""

import math
from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, jit, round_up
from tilewright.analytical.matmul.records import TILES, Tiling, Workload

BAND = 4
"""Dealt blocks are numbered in bands this many blocks wide, so that one round shares its reads in L2."""
SPILL_RANGE = 0.8
"""In L2 capacities: how far past the share that L2 keeps a working set grows until nothing of it hits."""


class Blocks(NamedTuple):
    number: int
    m: int
    n: int


class Traffic(NamedTuple):
    """One matrix's traffic during a phase."""

    cores: float
    """Bytes moved by all cores for each byte moved by the busiest."""
    miss: float
    """The share that comes from HBM."""
    waiting: float
    """The share that the core waits on HBM for: cores that share a miss all wait for it."""


class Phase(NamedTuple):
    blocks: Blocks
    a: Traffic
    b: Traffic
    storing_cores: float


class Schedule(NamedTuple):
    phases: tuple[Phase, Phase, Phase, Phase, Phase, Phase]
    read_bytes: float
    hbm_read_bytes: float
    hbm_write_bytes: float
    balance: float
    """The mean core's work over the busiest core's."""


class _Rows(NamedTuple):
    """Rows of A and of B read, and output elements written."""

    a: float
    b: float
    out: float


class _Deal(NamedTuple):
    sizes: tuple[Blocks, Blocks, Blocks, Blocks]
    """The busiest core's blocks, but for the last round if that leaves cores idle."""
    last: Blocks
    total: _Rows
    last_total: _Rows
    window_m: float
    window_n: float
    """The blocks that are worked on at once, along M and N."""
    sweeps_m: float
    sweeps_n: float
    """How many windows cover M and N."""
    passes: int


@jit
def _sizes(m: int, n: int, t: Tiling, repeat: int) -> tuple[Blocks, Blocks, Blocks, Blocks]:
    """Return the blocks that cover m x n, largest first."""
    base_m, base_n = min(t.baseM, m), min(t.baseN, n)
    whole_m, tail_m = divmod(m, base_m)
    whole_n, tail_n = divmod(n, base_n)
    bottom = Blocks(repeat * whole_n * (tail_m > 0), tail_m, base_n)
    right = Blocks(repeat * whole_m * (tail_n > 0), base_m, tail_n)
    if bottom.m * bottom.n < right.m * right.n:
        bottom, right = right, bottom
    corner = Blocks(repeat * (tail_m > 0) * (tail_n > 0), tail_m, tail_n)
    return Blocks(repeat * whole_m * whole_n, base_m, base_n), bottom, right, corner


@jit
def _rows(sizes: tuple[Blocks, Blocks, Blocks, Blocks]) -> _Rows:
    a = b = out = 0.0
    for each in sizes:
        number = float(each.number)
        a, b, out = a + number * each.m, b + number * each.n, out + number * each.m * each.n
    return _Rows(a, b, out)


@jit
def blocks_along(side: int, slab: int, block: int) -> int:
    whole, rest = divmod(side, slab)
    return whole * ceil_div(slab, block) + ceil_div(rest, block)


@jit
def _deal_slabs(w: Workload, t: Tiling, cores: int, repeat: int) -> _Deal:
    slab_m, slab_n = min(t.singleCoreM, w.M), min(t.singleCoreN, w.N)
    grid_m, grid_n = ceil_div(w.M, slab_m), ceil_div(w.N, slab_n)
    passes = ceil_div(grid_m * grid_n, cores)
    along_m, along_n = blocks_along(w.M, slab_m, t.baseM), blocks_along(w.N, slab_n, t.baseN)
    total = _Rows(float(repeat) * w.M * along_n, float(repeat) * w.N * along_m, float(repeat) * w.M * w.N)
    sweeps_m, sweeps_n = float(ceil_div(slab_m, t.baseM)), float(ceil_div(slab_n, t.baseN))
    sizes, nothing = _sizes(slab_m, slab_n, t, passes * repeat), _Rows(0.0, 0.0, 0.0)
    window_m = max(1.0, grid_m / passes)
    return _Deal(sizes, Blocks(0, 0, 0), total, nothing, window_m, float(grid_n), sweeps_m, sweeps_n, passes)


@jit
def _deal_blocks(w: Workload, t: Tiling, cores: int, repeat: int) -> _Deal:
    sizes = _sizes(w.M, w.N, t, repeat)
    whole, edge, other, _ = sizes
    along_m, along_n = ceil_div(w.M, t.baseM), ceil_div(w.N, t.baseN)
    count, total = along_m * along_n * repeat, _rows(sizes)
    rounds, leftover = (
        divmod(count, cores) if count > cores or (t.tailSplit and 2 * count <= cores) else (1, 0)
    )

    # Where the cores keep their place in the band from round to round, some never get a small edge block.
    mixing = rounds > 0 and (along_m > BAND or math.gcd(along_m, cores) == 1)
    edges = mixing * min(rounds - 1, edge.number // cores)
    others = mixing * min(rounds - 1 - edges, other.number // cores)
    main = (
        Blocks(rounds - edges - others, whole.m, whole.n),
        Blocks(edges, edge.m, edge.n),
        Blocks(others, other.m, other.n),
        Blocks(0, 0, 0),
    )
    last_column = leftover <= min(along_m, BAND) and along_n > 1 and rounds > 0
    last = Blocks(min(1, leftover), whole.m, (w.N - 1) % t.baseN + 1 if last_column else whole.n)
    last_total = _Rows(
        leftover * min(last.m, total.a / count),
        leftover * min(last.n, total.b / count),
        leftover * min(last.m * last.n, total.out / count),
    )
    window_m = min(along_m, max(min(BAND, cores), cores / along_n))
    window_n = min(along_n, cores / window_m)
    return _Deal(main, last, total, last_total, window_m, window_n, along_m / window_m, along_n / window_n, 1)


@jit
def _spill(w: Workload, working_set_bytes: float) -> float:
    """Return the share of a working set that is gone from L2 when it is needed again."""
    return min(1.0, max(0.0, (working_set_bytes / w.l2_bytes - w.l2_kept_share) / SPILL_RANGE))


@jit
def _hbm_reads(w: Workload, t: Tiling, deal: _Deal, row_bytes: float) -> tuple[float, float]:
    """Return how many times A and B are read from HBM.

    One operand's panel is used by consecutive windows, so it has to outlast one window's traffic. The other
    is swept whole between uses: A in the slab kernels, the smaller one in `tiles`.
    """
    rows_m, rows_n = min(w.M, deal.window_m * t.baseM), min(w.N, deal.window_n * t.baseN)
    near = _spill(w, (rows_m + rows_n) * row_bytes + rows_m * rows_n * w.out_bytes)
    everything = _spill(w, w.batch * (w.M + w.N) * w.element_bytes * w.K)
    first = everything if w.warm else 1.0
    if w.kernel == TILES and w.N < w.M:
        far = _spill(w, (w.N + rows_m) * row_bytes + rows_m * w.N * w.out_bytes)
        return first + near * (deal.sweeps_n - 1), first + far * (deal.sweeps_m - 1)
    swept = w.M / deal.passes
    far = _spill(w, (swept + rows_n) * row_bytes + swept * rows_n * w.out_bytes)
    return first + far * (deal.sweeps_n - 1), first + near * (deal.sweeps_m - 1) + everything * (
        deal.passes - 1
    )


@jit
def _traffics(
    cores: float, missed: float, total: float, rows: int, sharers: float
) -> tuple[Traffic, Traffic]:
    """Return the traffic of the first round, in which nothing was read before, and that of the rest."""
    first_round = cores * rows
    rest = total - first_round
    first_missed = min(missed, max(first_round / sharers, missed - rest))
    first, later = min(1.0, first_missed / first_round), min(1.0, (missed - first_missed) / max(rest, 1e-9))
    return Traffic(cores, first, min(1.0, first * sharers)), Traffic(cores, later, later)


@jit
def _tail_cuts(w: Workload, last: Blocks, spare: int) -> tuple[int, int]:
    """Cut the last round's blocks along M and N by turns, into at most `spare` pieces each."""
    cuts_m = cuts_n = 1
    while True:
        more_m = (cuts_m + 1) * cuts_n <= spare and cuts_m * w.unit_m < last.m
        more_n = cuts_m * (cuts_n + 1) <= spare and cuts_n * w.unit_n < last.n
        if more_m and (not more_n or last.m * cuts_n >= last.n * cuts_m):
            cuts_m += 1
        elif more_n:
            cuts_n += 1
        else:
            return cuts_m, cuts_n


@jit
def _last_round(w: Workload, t: Tiling, deal: _Deal, cores: int, a: Traffic, b: Traffic) -> Phase:
    last, rows = deal.last, deal.last_total
    if not last.number:
        return Phase(last, Traffic(1.0, 0.0, 0.0), Traffic(1.0, 0.0, 0.0), 1.0)
    cuts_m = cuts_n = 1
    if t.tailSplit:
        count = ceil_div(w.M, t.baseM) * ceil_div(w.N, t.baseN) * w.batch * ceil_div(w.K, t.singleCoreK)
        cuts_m, cuts_n = _tail_cuts(w, last, cores // (count % cores))
    m = min(last.m, round_up(ceil_div(last.m, cuts_m), w.unit_m))
    n = min(last.n, round_up(ceil_div(last.n, cuts_n), w.unit_n))
    a = Traffic(max(1.0, rows.a * cuts_n / m), a.miss / cuts_n, a.waiting)
    b = Traffic(max(1.0, rows.b * cuts_m / n), b.miss / cuts_m, b.waiting)
    return Phase(Blocks(1, m, n), a, b, max(1.0, rows.out / (m * n)))


@jit
def schedule(w: Workload, t: Tiling) -> Schedule:
    cores, splits = min(t.cores, w.cores), ceil_div(w.K, t.singleCoreK)
    repeat = w.batch * splits
    deal = _deal_blocks(w, t, cores, repeat) if w.kernel == TILES else _deal_slabs(w, t, cores, repeat)
    whole, edge, other, corner = deal.sizes
    total, last_total = deal.total, deal.last_total
    busiest = _rows(deal.sizes)
    work = busiest.out
    if not whole.number:  # the only round is a split one
        busiest, last_total = _Rows(float(whole.m), float(whole.n), 1.0), _Rows(0.0, 0.0, 0.0)
    cores_a, cores_b = (total.a - last_total.a) / busiest.a, (total.b - last_total.b) / busiest.b
    storing = (total.out - last_total.out) / busiest.out

    row_bytes = min(t.singleCoreK, w.K) * w.element_bytes
    reads_a, reads_b = _hbm_reads(w, t, deal, row_bytes)
    missed_a, missed_b = min(total.a, reads_a * repeat * w.M), min(total.b, reads_b * repeat * w.N)
    first_a, a = _traffics(cores_a, missed_a, total.a, whole.m, deal.window_n)
    first_b, b = _traffics(cores_b, missed_b, total.b, whole.n, deal.window_m)

    last = _last_round(w, t, deal, cores, a if whole.number else first_a, b if whole.number else first_b)
    phases = (
        Phase(Blocks(min(1, whole.number), whole.m, whole.n), first_a, first_b, storing),
        Phase(Blocks(max(0, whole.number - 1), whole.m, whole.n), a, b, storing),
        Phase(edge, a, b, storing),
        Phase(other, a, b, storing),
        Phase(corner, a, b, storing),
        last,
    )
    out_bytes = total.out / splits * w.out_bytes
    written = out_bytes * _spill(w, repeat * (w.M + w.N) * row_bytes + out_bytes)
    balance = total.out / (cores * (work + last.blocks.number * last.blocks.m * last.blocks.n))
    return Schedule(
        phases, (total.a + total.b) * row_bytes, (missed_a + missed_b) * row_bytes, written, balance
    )

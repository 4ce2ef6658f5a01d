"""What the busiest core does in kernels `basic`, `api` and `tiles`, and which of its reads miss L2.

However large the shape, the core's pieces of the output come in at most four sizes, so its work is six
phases: the first piece, one phase per size, and the last round of dealt blocks. A piece is one block, or the
row or column of blocks for which an input stays in L1.
"""

import math
from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, jit, round_up
from tilewright.analytical.matmul.catlass import block_order, k_parts, waiters
from tilewright.analytical.matmul.plan import (
    Feed,
    Hold,
    Output,
    Overheads,
    Phase,
    Pipeline,
    Schedule,
    Traffic,
    launch_cycles,
    make_run,
    shared_traffic,
    spill,
    stride,
)
from tilewright.analytical.matmul.records import API, TILES, Tiling, Workload
from tilewright.analytical.matmul.rules import timed_scale_buffers


class _Pieces(NamedTuple):
    number: int
    m: int
    n: int


class _Cut(NamedTuple):
    """One side, cut into `whole` pieces of `size` and `tails` shorter ones."""

    whole: int
    size: int
    tails: int
    tail: int


class _Rows(NamedTuple):
    """Rows of A and of B read, and output elements written."""

    a: float
    b: float
    out: float


class _Copied(NamedTuple):
    """The shares of the blocks after a core's first that copy their A and their B."""

    a: float
    b: float


class _Deal(NamedTuple):
    sizes: tuple[_Pieces, _Pieces, _Pieces, _Pieces]
    """The busiest core's pieces, but for the last round if that leaves cores idle."""
    last: _Pieces
    leftover: int
    """The blocks of that last round."""
    total: _Rows
    last_total: _Rows
    window_m: float
    window_n: float
    """The blocks that are worked on at once, along M and N."""
    sweeps_m: float
    sweeps_n: float
    """How many windows cover M and N."""
    passes: int
    sweeps_b: bool
    """Whether all of B is read between two uses of a part of it, and not all of A."""
    copied: _Copied


@jit
def _cut(side: int, size: int, repeat: int) -> _Cut:
    whole, tail = divmod(side, min(size, side))
    return _Cut(repeat * whole, min(size, side), repeat * (tail > 0), tail)


@jit
def _cut_groups(w: Workload, size: int, repeat: int) -> _Cut:
    """Cut groups of unequal size. Their tails count as blocks of the mean tail."""
    whole = tails = rest = 0
    for kind in range(w.group_kinds):
        blocks, tail = divmod(w.group_rows[kind], size)
        count = w.group_counts[kind]
        whole, tails, rest = whole + count * blocks, tails + count * (tail > 0), rest + count * tail
    mean_tail = ceil_div(rest, max(1, tails))
    if not whole:
        return _Cut(repeat * tails, mean_tail, 0, 0)
    return _Cut(repeat * whole, size, repeat * tails, mean_tail)


@jit
def _sizes(m: _Cut, n: _Cut) -> tuple[_Pieces, _Pieces, _Pieces, _Pieces]:
    """Return the pieces that two cuts make, largest first."""
    bottom, right = _Pieces(m.tails * n.whole, m.tail, n.size), _Pieces(m.whole * n.tails, m.size, n.tail)
    if bottom.m * bottom.n < right.m * right.n:
        bottom, right = right, bottom
    corner = _Pieces(m.tails * n.tails, m.tail, n.tail)
    return _Pieces(m.whole * n.whole, m.size, n.size), bottom, right, corner


@jit
def _rows(sizes: tuple[_Pieces, _Pieces, _Pieces, _Pieces]) -> _Rows:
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
    """The Matmul API walks a slab column by column, and keeps in L1 a copy that covers all of K."""
    slab_m, slab_n = min(t.singleCoreM, w.M), min(t.singleCoreN, w.N)
    grid_m, grid_n = ceil_div(w.M, slab_m), ceil_div(w.N, slab_n)
    passes = ceil_div(grid_m * grid_n, cores)
    piece_m, piece_n = t.baseM, t.baseN
    if w.kernel == API and slab_m > t.baseM and t.stepKb * t.baseK >= w.K:
        piece_m = slab_m
    elif w.kernel == API and slab_m <= t.baseM and t.stepKa * t.baseK >= w.K:
        piece_n = slab_n
    along_m, along_n = blocks_along(w.M, slab_m, piece_m), blocks_along(w.N, slab_n, piece_n)
    total = _Rows(float(repeat) * w.M * along_n, float(repeat) * w.N * along_m, float(repeat) * w.M * w.N)
    m, n = _cut(slab_m, piece_m, 1), _cut(slab_n, piece_n, passes * repeat)
    sweeps_m, sweeps_n = float(m.whole + m.tails), float(ceil_div(slab_n, piece_n))
    nothing, window_m = _Rows(0.0, 0.0, 0.0), max(1.0, grid_m / passes)
    sizes, none, window_n = _sizes(m, n), _Pieces(0, 0, 0), float(grid_n)
    return _Deal(
        sizes,
        none,
        0,
        total,
        nothing,
        window_m,
        window_n,
        sweeps_m,
        sweeps_n,
        passes,
        False,
        _Copied(1.0, 1.0),
    )


@jit
def _deal_blocks(w: Workload, t: Tiling, cores: int, splits: int) -> _Deal:
    m = _cut_groups(w, t.baseM, splits) if w.group_kinds else _cut(w.M, t.baseM, w.batch * splits)
    n = _cut(w.N, t.baseN, 1)
    sizes = _sizes(m, n)
    whole, edge, other, _ = sizes
    along_m, along_n = ceil_div(m.whole + m.tails, w.batch * splits), n.whole + n.tails
    count, total = (m.whole + m.tails) * along_n, _rows(sizes)
    rounds, leftover = (
        divmod(count, cores) if count > cores or (t.tailSplit and 2 * count <= cores) else (1, 0)
    )

    direction, width, copied = block_order(w, t, along_m, along_n)
    across, swept = (along_n, m) if direction else (along_m, n)

    # Where the cores keep their place in the band from round to round, some never get a small edge block.
    mixing = rounds > 0 and (across > width or w.group_kinds > 0 or math.gcd(across, cores) == 1)
    edges = mixing * min(rounds - 1, edge.number // cores)
    others = mixing * min(rounds - 1 - edges, other.number // cores)
    main = (
        _Pieces(rounds - edges - others, whole.m, whole.n),
        _Pieces(edges, edge.m, edge.n),
        _Pieces(others, other.m, other.n),
        _Pieces(0, 0, 0),
    )
    last = _Pieces(min(1, leftover), whole.m, whole.n)
    if leftover <= min(across, width) and swept.tails > 0 and rounds > 0:  # only the band's short end is left
        last = _Pieces(last.number, m.tail, whole.n) if direction else _Pieces(last.number, whole.m, n.tail)
    last_total = _Rows(
        leftover * min(last.m, total.a / count),
        leftover * min(last.n, total.b / count),
        leftover * min(last.m * last.n, total.out / count),
    )
    blocks_m = (m.whole + m.tails) / (w.batch * splits)
    tall = cores / min(width, along_n) if direction else min(width, cores)
    window_m = min(blocks_m, max(1.0, tall, cores / along_n))
    window_n = min(along_n, cores / window_m)
    sweeps_m, sweeps_n = blocks_m / window_m, along_n / window_n
    if copied < 1:
        copied = max(0.0, copied * count - cores) / max(1, count - cores)
    shares = _Copied(1.0, copied) if direction else _Copied(copied, 1.0)
    return _Deal(
        main,
        last,
        leftover,
        total,
        last_total,
        window_m,
        window_n,
        sweeps_m,
        sweeps_n,
        1,
        not direction,
        shares,
    )


@jit
def _hbm_reads(w: Workload, t: Tiling, deal: _Deal, k: int) -> tuple[float, float]:
    """Return how many times A and B are read from HBM.

    One operand's panel is used by consecutive windows, so it has to outlast one window's traffic. The other
    is swept whole between uses: A in the slab kernels, and in `tiles` the one that its bands span.
    """
    row_a, row_b = k * w.element_bytes, k * w.b_element_bytes
    rows_m, rows_n = min(w.M, deal.window_m * t.baseM), min(w.N, deal.window_n * t.baseN)
    near = spill(w, rows_m * row_a + rows_n * row_b + rows_m * rows_n * w.out_bytes)
    everything = spill(w, w.input_bytes)
    first = everything if w.warm else 1.0
    if deal.sweeps_b:
        far = spill(w, rows_m * row_a + w.N * row_b + rows_m * w.N * w.out_bytes)
        return first + near * (deal.sweeps_n - 1), first + far * (deal.sweeps_m - 1)
    swept = w.M / deal.passes
    far = spill(w, swept * row_a + rows_n * row_b + swept * rows_n * w.out_bytes)
    again_b = near * (deal.sweeps_m - 1) + everything * (deal.passes - 1)
    return first + far * (deal.sweeps_n - 1), first + again_b


@jit
def _traffics(
    w: Workload, cores: float, missed: float, total: float, rows: int, sharers: float, waiting: float
) -> tuple[Traffic, Traffic]:
    """Return the traffic of the first round, in which nothing was read before, and of the rest.

    Cores that share a miss all wait for it while they run in step. Rounds keep them so, and slabs do not.
    A stagger along K leaves only `waiting` of them to wait.
    """
    first_round = cores * rows
    rest = total - first_round
    first_missed = min(missed, max(first_round / sharers, missed - rest))
    first, later = min(1.0, first_missed / first_round), min(1.0, (missed - first_missed) / max(rest, 1e-9))
    later_waiters = waiting if w.kernel == TILES else 1.0
    return shared_traffic(cores, first, waiting), shared_traffic(cores, later, later_waiters)


@jit
def _thinned(traffic: Traffic, share: float) -> Traffic:
    return Traffic(share * traffic.cores, traffic.miss, traffic.waiting)


@jit
def _tail_cuts(w: Workload, last: _Pieces, spare: int) -> tuple[int, int]:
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
def _phase(
    t: Tiling, pieces: _Pieces, k: int, a: Traffic, b: Traffic, storing_cores: float, copied: _Copied
) -> Phase:
    number, m, n = pieces
    run = make_run(m, n, k, t.baseM, t.baseN, Hold(m, 1, copied.a), Hold(n, 1, copied.b))
    if run.along_m * run.along_n > 1:
        held_a, held_b = Hold(min(m, t.baseM), run.along_n, 1.0), Hold(min(n, t.baseN), run.along_m, 1.0)
        run = make_run(m, n, k, t.baseM, t.baseN, held_a, held_b)
    return Phase(number, run, a, b, storing_cores)


@jit
def _last_round(w: Workload, t: Tiling, deal: _Deal, cores: int, k: int, a: Traffic, b: Traffic) -> Phase:
    last, rows = deal.last, deal.last_total
    if not last.number:
        return _phase(t, last, k, a, b, 1.0, deal.copied)
    cuts_m, cuts_n = _tail_cuts(w, last, cores // deal.leftover) if t.tailSplit else (1, 1)
    m = min(last.m, round_up(ceil_div(last.m, cuts_m), w.unit_m))
    n = min(last.n, round_up(ceil_div(last.n, cuts_n), w.unit_n))
    a = Traffic(max(1.0, rows.a * cuts_n / m), a.miss / cuts_n, a.waiting)
    b = Traffic(max(1.0, rows.b * cuts_m / n), b.miss / cuts_m, b.waiting)
    return _phase(t, _Pieces(1, m, n), k, a, b, max(1.0, rows.out / (m * n)), deal.copied)


@jit
def _pipeline(w: Workload, t: Tiling, k: int) -> Pipeline:
    dealt, splits = w.kernel == TILES, t.singleCoreK < w.K
    stride_m = stride(w.M, w.M if dealt else t.singleCoreM, t.baseM)
    stride_n = stride(w.N, w.N if dealt else t.singleCoreN, t.baseN)
    return Pipeline(
        a=Feed(t.stepKa, t.scaleFactorKa, t.l1Buffers, True, False, stride_m),
        b=Feed(t.stepKb, t.scaleFactorKb, t.l1Buffers, True, w.b_nz == 1, stride_n),
        out=Output(4 if splits else w.out_bytes, w.N | stride_n, 0.0),
        baseK=t.baseK,
        stride_k=k if k < w.K else 0,
        scale_buffers=timed_scale_buffers(w, t),
        l0Buffers=t.l0Buffers,
        l0cBuffers=t.l0cBuffers,
        unitFlag=t.unitFlag,
        interpreted=False,
    )


@jit
def reduction_cycles(w: Workload, splits: int) -> float:
    """Return how long the vector cores take to add up split-K's partial results."""
    if splits == 1:
        return 0.0
    elements = float(w.rows) * w.N
    return w.reduce_start_cycles + elements * (4 * splits / w.l2_rate + w.out_bytes / w.store_rate)


@jit
def schedule(w: Workload, t: Tiling) -> Schedule:
    cores, (splits, k) = min(t.cores, w.cores), k_parts(w, t)
    repeat, mean_k = w.batch * splits, w.K / splits
    deal = _deal_blocks(w, t, cores, splits) if w.kernel == TILES else _deal_slabs(w, t, cores, repeat)
    whole, edge, other, corner = deal.sizes
    total, last_total = deal.total, deal.last_total
    busiest = _rows(deal.sizes)
    work = busiest.out
    if not whole.number:  # the only round is a split one
        busiest, last_total = _Rows(float(whole.m), float(whole.n), 1.0), _Rows(0.0, 0.0, 0.0)
    cores_a, cores_b = (total.a - last_total.a) / busiest.a, (total.b - last_total.b) / busiest.b
    storing = (total.out - last_total.out) / busiest.out

    reads_a, reads_b = _hbm_reads(w, t, deal, k)
    copied = deal.copied
    # Consecutive cores lie across a band, and so share the input that it sweeps.
    apart_a, apart_b = (deal.window_m, 1.0) if deal.sweeps_b else (1.0, deal.window_n)
    waiters_a, waiters_b = waiters(w, t, deal.window_n, apart_a), waiters(w, t, deal.window_m, apart_b)
    rows_a = total.a - (1 - copied.a) * max(0.0, total.a - cores_a * whole.m)
    rows_b = total.b - (1 - copied.b) * max(0.0, total.b - cores_b * whole.n)
    missed_a, missed_b = min(rows_a, reads_a * splits * w.rows), min(rows_b, reads_b * repeat * w.N)
    first_a, a = _traffics(w, cores_a, missed_a, rows_a, whole.m, deal.window_n, waiters_a)
    first_b, b = _traffics(w, cores_b, missed_b, rows_b, whole.n, deal.window_m, waiters_b)
    if splits > 1:  # the busiest core has the longest part of K
        fill = mean_k / k
        first_a, a = _thinned(first_a, fill), _thinned(a, fill)
        first_b, b = _thinned(first_b, fill), _thinned(b, fill)

    last = _last_round(w, t, deal, cores, k, a if whole.number else first_a, b if whole.number else first_b)
    first = _Pieces(min(1, whole.number), whole.m, whole.n)
    phases = (
        _phase(t, first, k, first_a, first_b, storing, _Copied(1.0, 1.0)),
        _phase(t, _Pieces(max(0, whole.number - 1), whole.m, whole.n), k, a, b, storing, copied),
        _phase(t, edge, k, a, b, storing, copied),
        _phase(t, other, k, a, b, storing, copied),
        _phase(t, corner, k, a, b, storing, copied),
        last,
    )
    row_a, row_b = mean_k * w.element_bytes, mean_k * w.b_element_bytes
    out_bytes = float(w.rows) * w.N * w.out_bytes
    return Schedule(
        _pipeline(w, t, k),
        phases,
        Overheads(launch_cycles(w, t.cores), reduction_cycles(w, splits), 0.0),
        read_bytes=rows_a * row_a + rows_b * row_b,
        hbm_read_bytes=missed_a * row_a + missed_b * row_b,
        hbm_write_bytes=out_bytes * spill(w, w.input_bytes + out_bytes),
        balance=total.out / (cores * (work + last.number * last.run.m * last.run.n)),
    )

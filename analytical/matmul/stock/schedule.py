"""What the busiest core does in each of MatMulV3's templates, and what the vector cores add.

Every template hands the Matmul API one piece of the problem after another. Each such call is one run.
"""

import math
from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, jit, round_up
from tilewright.analytical.matmul import aclnn
from tilewright.analytical.matmul.plan import (
    Feed,
    Hold,
    Output,
    Overheads,
    Phase,
    Pipeline,
    Run,
    Schedule,
    launch_cycles,
    make_run,
    shared_traffic,
    spill,
    stride,
)
from tilewright.analytical.matmul.records import Workload
from tilewright.analytical.matmul.stock.fields import (
    BY_COLUMNS,
    BY_ROWS,
    DETERMINISTIC_SPLIT_K,
    HOLD_A,
    HOLD_B,
    SINGLE_CORE_SPLIT_K,
    STAGGERED,
)
from tilewright.analytical.matmul.stock.records import (
    StockTiling,
    converted_inputs,
    splits_k,
    super_tile,
)

VECTOR_CORES = 2
"""For each Cube core."""
REDUCE_CHUNK = 12288
"""The partial results that a vector core adds at a time: a quarter of its buffer."""
WORKSPACE_ALIGNMENT = 64
"""In elements. After a conversion to NZ, single-core split-K pads the rows of its sums to this."""

for _function in (aclnn.has_few_rounds, aclnn.is_small_and_deep, aclnn.converts_both, aclnn.calls_v2):
    jit(_function)


class _Grid(NamedTuple):
    """The output, cut into tiles."""

    cores: int
    m: int
    n: int
    along_m: int
    along_n: int
    tail_m: int
    tail_n: int
    rounds: int


class _Calls(NamedTuple):
    number: int
    m: int
    n: int


class _Reuse(NamedTuple):
    """How one input is read again."""

    misses: float
    """How many more times it comes from HBM after the first."""
    sharers: float
    """The cores that read the same part of it at once."""


class _Work(NamedTuple):
    """A template's work. Each of the busiest core's calls is made `passes` times, and once for `tail_k`."""

    main: _Calls
    edge: _Calls
    passes: int
    tail_k: int
    a: _Reuse
    b: _Reuse
    workspace_bytes: float
    spilled_bytes: float
    """The partial results that go to HBM and back."""
    pitch: int
    """The distance between the rows that the Cube stores."""
    serial: float
    parallel: float
    """The vector cores' cycles after the Cube's last block, and beside the Cube."""


@jit
def make_grid(w: Workload, cores: int, tile_m: int, tile_n: int) -> _Grid:
    cores, m, n = min(cores, w.cores), min(tile_m, w.M), min(tile_n, w.N)
    along_m, along_n = ceil_div(w.M, m), ceil_div(w.N, n)
    tail_m, tail_n = w.M - (along_m - 1) * m, w.N - (along_n - 1) * n
    return _Grid(cores, m, n, along_m, along_n, tail_m, tail_n, ceil_div(along_m * along_n, cores))


@jit
def _panel_bytes(w: Workload, m: float, n: float) -> float:
    """Return the bytes of m rows of A and n rows of B."""
    return (m + n) * w.K * w.element_bytes


@jit
def dealt_calls(g: _Grid) -> tuple[_Calls, _Calls]:
    """Return the busiest core's whole tiles and those on an edge, if tiles are dealt to the cores in turn."""
    edges_m, edges_n = (g.tail_m < g.m) * g.along_n // g.cores, (g.tail_n < g.n) * g.along_m // g.cores
    edges = min(g.rounds - 1, edges_m + edges_n)
    edge = _Calls(edges, g.tail_m, g.n) if edges_m > edges_n else _Calls(edges, g.m, g.tail_n)
    return _Calls(g.rounds - edges, g.m, g.n), edge


@jit
def _dealt_tiles(w: Workload, t: StockTiling, g: _Grid) -> _Work:
    """Return the work of the plain and held-in-L1 templates, which deal tiles to the cores in turn."""
    main, edge = dealt_calls(g)
    # A held input is copied once, so all of a core's tiles make one run.
    if t.tilingEnable == HOLD_B:
        main, edge = _Calls(1, min(w.M, g.rounds * g.m), g.n), _Calls(0, g.m, g.n)
    elif t.tilingEnable == HOLD_A:
        main, edge = _Calls(1, g.m, min(w.N, g.rounds * g.n)), _Calls(0, g.m, g.n)

    block_m, block_n = super_tile(w, t)
    # Cores that a small super-tile leaves over start on the next ones, along N first.
    block_n = min(g.along_n, max(block_n, ceil_div(g.cores, min(block_m, g.along_m))))
    block_m = min(g.along_m, max(block_m, ceil_div(g.cores, block_n)))
    busy, turns = min(g.cores, block_m * block_n), ceil_div(block_m * block_n, g.cores)
    # By rows or by columns, each core takes consecutive tiles, so several may walk side by side.
    window_m = block_m // math.gcd(turns, block_m) if t.l2IterateOrder == BY_COLUMNS else block_m
    window_n = block_n // math.gcd(turns, block_n) if t.l2IterateOrder == BY_ROWS else block_n
    sharers_a, sharers_b = max(1.0, busy / window_m), max(1.0, busy / window_n)
    m, n = float(min(w.M, block_m * g.m)), float(min(w.N, block_n * g.n))
    near = spill(w, _panel_bytes(w, m, n) + m * n * w.out_bytes)
    far = spill(w, _panel_bytes(w, m, float(w.N)) + m * w.N * w.out_bytes)
    strips = g.along_m / block_m
    a = _Reuse(near * max(0.0, g.along_n / sharers_a - 1), sharers_a)
    b = _Reuse(far * (strips - 1) + near * max(0.0, g.along_m / sharers_b - strips), sharers_b)
    return _Work(main, edge, 1, 0, a, b, 0.0, 0.0, w.N, 0.0, 0.0)


@jit
def _single_core_split(w: Workload, t: StockTiling, g: _Grid, k: int, converted: bool) -> _Work:
    """Return the work of single-core split-K.

    Each core keeps `stepM` blocks of A in L1, streams its tile's B past them, and adds the results in GM.
    """
    m, edges = min(g.m, t.stepM * t.baseM), g.rounds // g.along_m
    whole, rest = divmod(g.m, m)
    edge_whole, edge_rest = divmod(g.tail_m, m)
    main = _Calls((g.rounds - edges) * whole + edges * edge_whole, m, g.n)
    short = (g.rounds - edges) * (rest > 0) + edges * (edge_rest > 0)
    short_m = ceil_div((g.rounds - edges) * rest + edges * edge_rest, short) if short else m

    tiles, strips = g.along_m * g.along_n, main.number + short
    busy, sums = min(g.cores, tiles), 4.0 * w.M * w.N
    window_m = min(busy, g.along_m if tiles % g.cores else g.along_m // math.gcd(g.rounds, g.along_m))
    window_n = min(busy, g.along_n)
    rows_m, rows_n = float(min(w.M, window_m * m)), float(min(w.N, window_n * g.n))
    near = spill(w, _panel_bytes(w, rows_m, rows_n) + 4.0 * busy * m * g.n)
    a = _Reuse(spill(w, w.input_bytes + sums) * max(0.0, strips * rows_m / w.M - 1), busy / window_m)
    b = _Reuse(near * max(0.0, strips * rows_n / w.N - 1), busy / window_n)

    # The vector cores narrow the sums strip by strip beside the Cube, but after a conversion all at the end.
    pitch, cast = w.N, 0.0
    if w.out_bytes < 4:
        pitch = round_up(w.N, WORKSPACE_ALIGNMENT) if converted else w.N
        elements = float(w.M) * w.N / g.cores if converted else float(m) * g.n
        cast = w.sync_cycles + elements * (4 + w.out_bytes) / (VECTOR_CORES * w.vector_bytes_per_cycle)
    return _Work(main, _Calls(short, short_m, g.n), w.K // k, w.K % k, a, b, sums, 0.0, pitch, cast, 0.0)


@jit
def _deterministic_split(w: Workload, t: StockTiling, g: _Grid, k: int) -> _Work:
    """Return the work of deterministic split-K.

    Every core works on every tile, for its share of K. The vector cores add up the results, a tile behind.
    """
    tiles, share = g.along_m * g.along_n, ceil_div(ceil_div(w.K, k), g.cores)
    main = _Calls((g.along_m - (g.tail_m < g.m)) * (g.along_n - (g.tail_n < g.n)), g.m, g.n)
    edge = _Calls(tiles - main.number, g.tail_m, g.tail_n)
    workspace = 4.0 * g.m * g.n * g.cores * min(2, tiles)
    far = spill(w, workspace + _panel_bytes(w, float(g.m), float(g.n)))
    a, b = _Reuse(far * (g.along_n - 1), 1.0), _Reuse(far * (g.along_m - 1), 1.0)
    elements = ceil_div(g.m * g.n, VECTOR_CORES * g.cores)
    copies = ceil_div(elements, REDUCE_CHUNK) * w.vector_copy_cycles
    adding = g.cores * (copies + 4 * elements / w.vector_bytes_per_cycle)
    return _Work(
        main,
        edge,
        min(share, w.K // k),
        w.K % k if share > w.K // k else 0,
        a,
        b,
        workspace,
        spilled_bytes=far * 4.0 * w.M * w.N * g.cores,
        pitch=t.singleCoreN,
        serial=w.sync_cycles + adding * g.tail_m * g.tail_n / (g.m * g.n),
        parallel=(w.sync_cycles + adding) * (tiles - 1),
    )


@jit
def _call(t: StockTiling, calls: _Calls, k: int) -> Run:
    """Return one call of the Matmul API. A copy that covers K stays in L1 for as long as the loops allow."""
    _, m, n = calls
    along_m, along_n = ceil_div(m, t.baseM), ceil_div(n, t.baseN)
    group_m, group_n = min(t.stepM, along_m), min(t.stepN, along_n)
    keeps_a, keeps_b = t.iterateOrder == 1 or group_m == along_m, t.iterateOrder == 0 or group_n == along_n
    serves_a = group_m * (along_n if keeps_a else group_n)
    serves_b = group_n * (along_m if keeps_b else group_m)
    group_m, serves_a = (group_m, serves_a) if t.stepKa * t.baseK >= k else (1, 1)
    group_n, serves_b = (group_n, serves_b) if t.stepKb * t.baseK >= k else (1, 1)
    a, b = Hold(min(m, group_m * t.baseM), serves_a, 1.0), Hold(min(n, group_n * t.baseN), serves_b, 1.0)
    return make_run(m, n, k, t.baseM, t.baseN, a, b)


@jit
def _copied(run: Run, side: int, hold: Hold) -> float:
    """Return the elements of one input that a run copies."""
    return ceil_div(run.along_m * run.along_n, hold.blocks) / ceil_div(side, hold.extent) * side * run.k


@jit
def _pipeline(w: Workload, t: StockTiling, work: _Work, k: int, nz_a: bool, nz_b: bool) -> Pipeline:
    """Return the pipeline. Split-K preloads its streamed input, and the others but HOLD_A use UnitFlag."""
    splits = splits_k(t)
    flags = not splits and t.tilingEnable != HOLD_A
    # The Matmul API takes a second buffer only from a depth of exactly two copies.
    buffers_a = 2 if t.depthA1 == 2 * t.stepM * t.stepKa else 1
    buffers_b = 2 if t.depthB1 == 2 * t.stepN * t.stepKb else 1
    preloads_a = t.tilingEnable == DETERMINISTIC_SPLIT_K and buffers_a > buffers_b
    preloads_b = splits and buffers_b > buffers_a
    offsets = work.pitch | stride(w.N, t.singleCoreN, t.baseN)
    return Pipeline(
        a=Feed(t.stepKa, 1, buffers_a, preloads_a, nz_a, stride(w.M, t.singleCoreM, t.stepM * t.baseM)),
        b=Feed(t.stepKb, 1, buffers_b, preloads_b, nz_b, stride(w.N, t.singleCoreN, t.stepN * t.baseN)),
        out=Output(4 if splits else w.out_bytes, offsets, 1 - 1 / (work.passes + (work.tail_k > 0))),
        baseK=t.baseK,
        stride_k=k if k < w.K else 0,
        scale_buffers=2,
        l0Buffers=min(t.dbL0A, t.dbL0B),
        l0cBuffers=1 if flags else t.dbL0C,
        unitFlag=int(flags),
        interpreted=True,
    )


@jit
def nz_inputs(w: Workload) -> tuple[bool, bool]:
    """Return whether A and B are rewritten as NZ before the Cube starts, by the operator or by aclnn."""
    if w.bits == 16 and not w.b_nz and aclnn.converts_both(w.M, w.N, w.K, w.a_km == 1, w.b_kn == 1, w.cores):
        return True, True
    return converted_inputs(w)


@jit
def start_cycles(w: Workload) -> float:
    """Return what MatMulV3 adds to a launch. A shape that aclnn gives to MatMulV2 is timed without it."""
    return 0.0 if aclnn.calls_v2(w.M, w.N, w.K, w.a_km == 1, w.b_kn == 1, w.cores) else w.stock_start_cycles


@jit
def conversion_cycles(w: Workload, cores: int, size_bytes: float, missing: float) -> float:
    """Return how long the vector cores take to rewrite inputs as NZ, of which `missing` is not in L2."""
    if not size_bytes:
        return 0.0
    own = size_bytes / (VECTOR_CORES * cores * w.convert_bytes_per_cycle)
    return w.convert_start_cycles + max(own, 2 * size_bytes * missing / w.hbm_rate)


@jit
def stock_schedule(w: Workload, t: StockTiling) -> Schedule:
    g = make_grid(w, t.usedCoreNum, t.singleCoreM, t.singleCoreN)
    k = min(t.singleCoreK, w.K) if splits_k(t) else w.K
    nz_a, nz_b = nz_inputs(w)
    nz_b = nz_b and t.tilingEnable != HOLD_B
    if t.tilingEnable == DETERMINISTIC_SPLIT_K:
        work = _deterministic_split(w, t, g, k)
    elif t.tilingEnable == SINGLE_CORE_SPLIT_K:
        work = _single_core_split(w, t, g, k, nz_a or nz_b)
    else:
        work = _dealt_tiles(w, t, g)

    main, edge, tails = work.main, work.edge, int(work.tail_k > 0)
    numbers = (main.number * work.passes, edge.number * work.passes, main.number * tails, edge.number * tails)
    tail_k = max(1, work.tail_k)
    runs = (_call(t, main, k), _call(t, edge, k), _call(t, main, tail_k), _call(t, edge, tail_k))
    own_a = own_b = products = 0.0
    for index in range(len(runs)):
        run, number = runs[index], float(numbers[index])
        own_a, own_b = (
            own_a + number * _copied(run, run.m, run.a),
            own_b + number * _copied(run, run.n, run.b),
        )
        products += number * run.m * run.n * run.k
    active = float(w.M) * w.N * w.K / products
    read_a, read_b = active * own_a * w.element_bytes, active * own_b * w.element_bytes

    a_bytes, b_bytes = _panel_bytes(w, float(w.M), 0.0), _panel_bytes(w, 0.0, float(w.N))
    converted, out_bytes = nz_a * a_bytes + nz_b * b_bytes, float(w.M) * w.N * w.out_bytes
    resident = w.input_bytes + converted + work.workspace_bytes
    gone = spill(w, resident)
    missed_a = min(read_a, a_bytes * ((gone if w.warm or nz_a else 1.0) + work.a.misses))
    missed_b = min(read_b, b_bytes * ((gone if w.warm or nz_b else 1.0) + work.b.misses))
    in_step = t.tilingEnable != STAGGERED
    a = shared_traffic(active, missed_a / read_a, work.a.sharers if in_step else 1.0)
    b = shared_traffic(active, missed_b / read_b, work.b.sharers if in_step else 1.0)
    idle = Phase(0, runs[0], a, b, active)
    serial = work.serial + conversion_cycles(w, g.cores, converted, gone)
    return Schedule(
        _pipeline(w, t, work, k, nz_a, nz_b or w.b_nz == 1),
        (
            Phase(numbers[0], runs[0], a, b, active),
            Phase(numbers[1], runs[1], a, b, active),
            Phase(numbers[2], runs[2], a, b, active),
            Phase(numbers[3], runs[3], a, b, active),
            idle,
            idle,
        ),
        Overheads(launch_cycles(w, g.cores) + start_cycles(w), serial, work.parallel),
        read_bytes=read_a + read_b,
        hbm_read_bytes=missed_a + missed_b + work.spilled_bytes,
        hbm_write_bytes=out_bytes * spill(w, resident + out_bytes) + work.spilled_bytes,
        balance=min(1.0, active / g.cores),
    )

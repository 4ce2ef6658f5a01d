"""The settings of a catlass kernel that follow from its tiling: the dispatch policy and the order of blocks.

The cost model times these choices and the export writes them, so both call this module. No choice depends on
a fitted constant, which keeps the export of a measured tiling the same under every calibration.
"""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple, cast

from tilewright.analytical.jit import ceil_div, jit
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import TILES, Tiling, Workload, named, workload

BAND = 4
"""Dealt blocks are numbered in bands this many blocks wide, so that one round shares its reads in L2."""
L2_SHARE = 0.5
"""The share of L2 that an order of blocks counts on, about as much as MatMulV3's super-tiles do."""
_L1_EVENTS = 8


class Order(NamedTuple):
    """How `GemmIdentityBlockSwizzle` numbers the blocks: band by band, and across a band first."""

    direction: int
    """0 if a band is some rows of blocks and spans N; 1 if it is some columns and spans M."""
    width: int
    copied: float
    """The share of a core's blocks that copy the band's own input, which is A in direction 0.

    It is below 1 if `enableL1Resident` lets the others find that input in L1.
    """


@jit
def preloads(w: Workload, t: Tiling) -> bool:
    """Return whether the tiling runs under the policy that preloads and staggers K."""
    # That policy leaves a block's last Mmads to SynchronizeBlock, which these kernels of catlass never call.
    if not w.staggers_k or (w.batch > 1 and not w.groups) or t.singleCoreK < w.K or t.tailSplit:
        return False
    # It loads one copy ahead, so it would wait for ever on a single buffer. A bias takes an event for each.
    return 2 <= t.l1Buffers <= _L1_EVENTS // (2 + w.bias)


@jit
def k_parts(w: Workload, t: Tiling) -> tuple[int, int]:
    """Return into how many parts K is split, and the K of the longest.

    catlass's split-K scheduler deals out whole copies, and reads past K if a part gets none. It has no
    kernel for MX types, so those are split as the tiling says.
    """
    if t.singleCoreK >= w.K:
        return 1, w.K
    parts, copy_k = ceil_div(w.K, t.singleCoreK), t.stepKa * t.baseK
    if w.mx or w.kernel != TILES:
        return parts, t.singleCoreK
    copies = ceil_div(w.K, copy_k)
    return min(parts, copies), min(w.K, ceil_div(copies, parts) * copy_k)


@jit
def waiters(w: Workload, t: Tiling, sharers: float, apart: float) -> float:
    """Return how many times its even share of an input's misses the slowest of its `sharers` waits for.

    The numbers of those cores lie `apart`. Cores in step all wait for every miss. Where K is staggered, core
    i starts at copy i, and misses until it reaches what the next sharer has fetched. The last one has the
    longest way to go, so a stagger gains little if there are many more copies than cores.
    """
    if not preloads(w, t):
        return sharers
    copies = ceil_div(w.K, t.stepKa * t.baseK)
    gap = max(copies - (sharers - 1) * apart, min(copies, apart))
    return max(1.0, sharers * gap / copies)


@jit
def _sweep_bytes(w: Workload, t: Tiling, direction: int, width: int) -> float:
    """Return the bytes that one band reads and writes. L2 has to keep them for the next band to hit."""
    m, n = (w.M, min(w.N, width * t.baseN)) if direction else (min(w.M, width * t.baseM), w.N)
    return w.K * (m * w.element_bytes + n * w.b_element_bytes) + float(m) * n * w.out_bytes


@jit
def _resident_order(w: Workload, t: Tiling, direction: int, across: int, along: int, loads: int) -> Order:
    """Return the order in which every core keeps its place across a band, and so its block of one input.

    `across` and `along` count the matrix's blocks, and a core makes `loads` copies of that block in a band.
    """
    width = math.gcd(across, t.cores)
    if width < min(across, BAND) and _sweep_bytes(w, t, direction, width) > L2_SHARE * w.l2_bytes:
        return Order(direction, width, 1.0)  # such narrow bands would read the other input from HBM again
    return Order(direction, width, min(1.0, loads * t.cores / (width * along)))


@jit
def block_order(w: Workload, t: Tiling, along_m: int, along_n: int) -> Order:
    """Return the order of a matrix with this many blocks along each side.

    An input stays in L1 if it can. Otherwise each band sweeps the smaller input, as in catlass's examples.
    """
    # The order is compiled in, so it cannot follow the rows of each group. BlockSchedulerAswt has only one.
    if w.groups or t.tailSplit:
        return Order(0, BAND, 1.0)
    # Copies take L1's buffers in turn, and catlass skips one whose buffer still holds the same data.
    # With a single buffer, the other input's copies could not overlap with the Cube anyway.
    copy_k, is_plain = t.stepKa * t.baseK, t.singleCoreK >= w.K and w.batch == 1
    if t.l1Buffers * copy_k >= w.K and t.l1Buffers > 1 and is_plain:
        loads, rest = divmod(t.l1Buffers, ceil_div(w.K, copy_k))
        if not rest and along_m * along_n > loads * t.cores:
            a = _resident_order(w, t, 0, along_m, along_n, loads)
            b = _resident_order(w, t, 1, along_n, along_m, loads)
            saved_a = (1 - a.copied) * min(w.M, t.baseM) * w.bits
            saved_b = (1 - b.copied) * min(w.N, t.baseN) * w.b_bits
            if max(saved_a, saved_b) > 0:
                return a if saved_a >= saved_b else b
    return Order(int(along_m > BAND and w.M <= w.N), BAND, 1.0)


def _plain_records(problem: Matmul, tiling: Mapping[str, int]) -> tuple[Workload, Tiling]:
    return named(workload(problem)), cast(Tiling, SimpleNamespace(**tiling))


def split_of_k(problem: Matmul, tiling: Mapping[str, int]) -> tuple[int, int]:
    """Return `k_parts` for a problem and a tiling."""
    parts, longest = k_parts(*_plain_records(problem, tiling))
    return int(parts), int(longest)


def settings(problem: Matmul, tiling: Mapping[str, int]) -> tuple[bool, Order]:
    """Return whether a tiling of kernel `tiles` preloads and staggers K, and the order of its blocks."""
    w, t = _plain_records(problem, tiling)
    return preloads(w, t), block_order(w, t, -(-w.M // t.baseM), -(-w.N // t.baseN))

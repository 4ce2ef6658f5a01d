"""What a kernel tells the cost model about a tiling: the busiest core's work, and the traffic around it.

Each kernel turns a tiling into a `Schedule`. The costs, the closed form and the simulator read nothing else,
so every mechanism in them serves every kernel. Times are cycles.
"""

from typing import NamedTuple

from tilewright.analytical.jit import ceil_div, jit
from tilewright.analytical.matmul.records import Workload


class Feed(NamedTuple):
    """How one input travels from GM to L1."""

    step: int
    """K steps in one copy."""
    scale_factor: int
    buffers: int
    prefetched: bool
    """Whether a copy is issued as soon as its buffer is free, and not only when the loop needs its data."""
    nz: bool
    stride: int
    """The OR of the distances between copies along M or N; 0 if there is one copy."""


class Output(NamedTuple):
    """How results travel from L0C to GM."""

    element_bytes: int
    offsets: int
    """The OR of the distances between the starts of stored rows, in elements."""
    atomic: float
    """The share of stores that add to what is in GM."""


class Pipeline(NamedTuple):
    """What stays the same for all of a core's blocks."""

    a: Feed
    b: Feed
    out: Output
    baseK: int
    stride_k: int
    """The K that one block covers, if that is less than the problem's; else 0."""
    scale_buffers: int
    l0Buffers: int
    l0cBuffers: int
    unitFlag: int
    interpreted: bool
    """Whether the kernel's loops read the tiling at run time, which keeps the scalar unit busy."""


class Hold(NamedTuple):
    """How long an input stays in L1."""

    extent: int
    """The side of one copy along M or N."""
    blocks: int
    """The consecutive blocks that one copy serves. More than one needs all of their K in that copy."""
    copied: float
    """The share of the copies that are made. The kernel skips the others, since L1 still has their data."""


class Run(NamedTuple):
    """Consecutive blocks that cover m x n x k and may share copies. Most runs are one block."""

    m: int
    n: int
    k: int
    along_m: int
    along_n: int
    a: Hold
    b: Hold


class Traffic(NamedTuple):
    """One matrix's traffic during a phase."""

    cores: float
    """Bytes moved by all cores for each byte moved by the busiest."""
    miss: float
    """The share that comes from HBM."""
    waiting: float
    """The share that the core waits on HBM for."""


class Phase(NamedTuple):
    """A number of equal runs."""

    number: int
    run: Run
    a: Traffic
    b: Traffic
    storing_cores: float


class Overheads(NamedTuple):
    """What takes time outside the Cube cores' pipeline."""

    launch: float
    serial: float
    """The work of the vector cores before the first block and after the last."""
    parallel: float
    """Their work beside the pipeline."""


class Schedule(NamedTuple):
    pipeline: Pipeline
    phases: tuple[Phase, Phase, Phase, Phase, Phase, Phase]
    overheads: Overheads
    read_bytes: float
    hbm_read_bytes: float
    hbm_write_bytes: float
    balance: float
    """The mean core's work over the busiest core's."""


@jit
def make_run(m: int, n: int, k: int, base_m: int, base_n: int, a: Hold, b: Hold) -> Run:
    along_m = ceil_div(m, base_m) if m > base_m else 1
    along_n = ceil_div(n, base_n) if n > base_n else 1
    return Run(m, n, k, along_m, along_n, a, b)


@jit
def is_serial(p: Pipeline) -> bool:
    """Return whether a copy waits for the last Mmad, as in hand-written kernels with no second buffers."""
    return p.a.buffers == 1 and p.l0Buffers == 1 and not p.interpreted


@jit
def shared_traffic(cores: float, miss: float, sharers: float) -> Traffic:
    """Return the traffic of a matrix whose blocks `sharers` cores read at once: all wait for one miss."""
    return Traffic(cores, miss, min(1.0, miss * sharers))


@jit
def spill(w: Workload, working_set_bytes: float) -> float:
    """Return the share of a working set that is gone from L2 when it is needed again."""
    return min(1.0, max(0.0, (working_set_bytes / w.l2_bytes - w.l2_kept_share) / w.l2_spill_range))


@jit
def stride(side: int, slab: int, block: int) -> int:
    """Return the OR of the distances between the starts of blocks, which lie in slabs, along one side."""
    return (slab if slab < side else 0) | (block if block < min(slab, side) else 0)


@jit
def launch_cycles(w: Workload, cores: int) -> float:
    return w.launch_cycles + w.core_launch_cycles * min(cores, w.cores)

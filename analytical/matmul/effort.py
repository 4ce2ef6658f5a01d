"""What steers the matmul search: how hard it looks, and the weights that tell it where to look first.

Neither changes any time that is shown. `efforts.py` has the values.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import jit, record_dtype
from tilewright.analytical.matmul.costs import cube_cycles
from tilewright.analytical.matmul.plan import launch_cycles
from tilewright.analytical.matmul.records import Workload

MOST_MOVES, MOST_FINISHING_MOVES = 160, 4
GOES_ON = 256
"""This is added to a move's number if the next move follows it in a chain, before the tiling is timed."""
REGIMES = ("short", "memory", "cube")
"""Problems are told apart by what limits them at the chip's peak rates: their launch, HBM, or the Cube."""
_SHORT_LAUNCHES = 1.5


class Weights:
    """The weights that stand in for the pipeline in a geometry's promise, and those of its first pipeline."""

    later_misses: float
    """The share of an input's first reads that a slab's later blocks wait for."""
    held_reads: float
    """What is left of the repeated reads of an input that stays in L1."""
    held_stall: float
    """The share of such an input's copies that the Cube waits for, as the other input queues behind them."""
    store_stall: float
    """How much longer the Cube's wait for L0C gets, because copies have to start again after it."""
    short_rows: float
    """How much shorter copies are than L1 has room for."""
    stagger_gain: float
    """The share of the waits for other cores' misses that a staggered K saves, if it has few copies."""
    block_copies: float
    """The copies that every block starts."""
    buffer_copies: float
    """The further copies for each L1 buffer that a block fills."""
    block_latencies: float
    """The latencies of a copy that every block waits for."""
    stalled_copies: float
    """The share of the Cube's wait for L0C in which copies wait too."""
    exposed: float
    """The share of the shorter of computing and copying that the longer never hides."""
    close: float
    close_exposed: float
    """The further share that it does not hide, of what the shorter takes beyond `close` of the longer."""
    first_row_bytes: float
    first_steps: float
    """The bytes of each row, and the K steps, that arrive before anything can be computed."""

    least_row_bytes: float
    """The shortest row that a first copy aims for."""
    copy_starts: float
    copy_latencies: float
    """What one more copy of A and of B costs, in the time to start a copy and in its latency."""
    latencies_covered: float
    """Once a copy lasts this many latencies and has rows of a whole burst, a longer one gains nothing."""
    unaligned_copy: float
    """How much longer a first copy is if its rows are unaligned."""
    streamed_row_bytes: float
    """The shortest rows that are worth copying for one input, so that the other can stay in L1."""
    unaligned_flaw: float
    straddling_flaw: float
    odd_flaw: float
    """What counts against a copy of the samples, beside its ratio to the wish: rows that start inside a
    sector of HBM, or of L2, and an odd number of copies."""


class Effort(Weights):
    slabs: int
    """The pairs of slabs that are cut into blocks."""
    patience: int
    """How many ever wider slabs may disappoint before the rest are left out."""
    longest_block: float
    """The longest side of a block that is worth a look."""
    small_block: float
    """The share of the largest block below which a block counts as small."""
    smaller_block: float
    """The same, where a small block has something to gain in L1."""
    small_blocks: float
    """The most small blocks that one core may get."""
    splittings: int
    """The ways to split K that are tried for each block, where split-K is allowed."""
    geometries: int
    slack: float
    """The most promising geometries are kept, unless they promise to trail the best by this share."""
    first_tilings: int
    pipelines: int
    """How many of them get pipelines at once, and how many each. A walk can move on to the others."""
    leap: float
    """It does so unless the next one promises to be slower than the walk's tiling by this factor."""
    walks: int
    moves: int
    length: int
    """The walks that the closed form guides, how many of the moves below they make, and how many tilings
    each may time."""
    gap_doubt: float
    gain_doubt: float
    surprise_doubt: float
    """A later pass is made if the doubts add up to 1. These count for all of the best tiling's distance
    from the chip's peak rates, for twice the first tiling's speed, and for half the promised one."""
    simulated: int
    doubt: float
    """The tilings that are simulated, unless the closed form has them slower than the best by this share."""
    simulated_walks: int
    """The walks that the simulator guides. The first pass sets these three for all."""

    if TYPE_CHECKING:  # these are arrays, which `EFFORT` adds to the record
        order: NDArray[np.int64]
        """The numbers of the moves, in the order in which a walk makes them."""
        finish: NDArray[np.int64]
        """The chain of moves that finishes a geometry's first pipeline."""


_CHAINS = ("order", np.int64, MOST_MOVES), ("finish", np.int64, MOST_FINISHING_MOVES)
EFFORT = np.dtype([*record_dtype(Effort).descr, *_CHAINS], align=True)


@jit
def _limits(w: Workload) -> tuple[float, float, float]:
    """Return the cycles of a launch, of reading the inputs, and of multiplying them, at peak rates."""
    memory = w.input_bytes / (w.l2_rate if w.warm else w.hbm_rate)
    memory = max(memory, float(w.rows) * w.N * w.out_bytes / w.store_rate)
    launch = launch_cycles(w, w.cores) + w.dequantises * w.dequant_start_cycles
    return launch, memory, cube_cycles(w, float(w.rows) * w.N / w.cores, float(w.K))


@jit
def peak_cycles(w: Workload) -> float:
    launch, memory, cube = _limits(w)
    return launch + max(memory, cube) * (w.dequant_slowdown if w.dequantises else 1.0)


@jit
def regime(w: Workload) -> int:
    """Return the place in `REGIMES` of what limits a problem."""
    launch, memory, cube = _limits(w)
    return 0 if max(memory, cube) < _SHORT_LAUNCHES * launch else 1 if memory > cube else 2

"""Scoring many tilings, and walking downhill from them, in compiled code."""

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.jit import entry, jit
from tilewright.analytical.matmul.closed_form import estimated_cycles
from tilewright.analytical.matmul.moves import move
from tilewright.analytical.matmul.records import TILING, Tiling, Tilings, Workload
from tilewright.analytical.matmul.rules import block_needs_fix, smallest_block
from tilewright.analytical.matmul.simulator import TRACE, simulate

_FIELDS = len(TILING.names or ())
_GAIN = 1 - 1e-4
"""A move that gains less is not worth another round of moves."""


@jit
def _score(w: Workload, t: Tiling, simulated: bool, no_trace: NDArray[np.void]) -> float:
    return simulate(w, t, no_trace).task if simulated else estimated_cycles(w, t)


@entry
def score(w: Workload, tilings: Tilings, simulated: bool) -> NDArray[np.float64]:
    """Return the cycles, by the simulator or else by the closed form."""
    cycles, no_trace = np.empty(len(tilings)), np.empty(0, TRACE)
    for index in range(len(tilings)):
        cycles[index] = _score(w, tilings[index], simulated, no_trace)
    return cycles


@entry
def needing_fixes(w: Workload, tilings: Tilings) -> NDArray[np.bool_]:
    """Return, for each tiling of kernel `basic`, whether it needs a fix to the kernel's source."""
    needy = np.empty(len(tilings), np.bool_)
    for index in range(len(tilings)):
        m, n = smallest_block(w, tilings[index])
        needy[index] = block_needs_fix(w, m, n, tilings[index].baseK)
    return needy


@entry
def climb(
    w: Workload, pins: Tiling, starts: Tilings, moves: int, simulated: bool, limit: int
) -> tuple[Tilings, NDArray[np.float64], Tilings]:
    """From each start, take every one of the first `moves` moves that gains, until none does or `limit`
    tilings are scored. Returns all that was scored, with its cycles, and where each walk ended."""
    seen, cycles = np.empty(len(starts) * limit, TILING), np.empty(len(starts) * limit)
    ends, no_trace = np.empty(len(starts), TILING), np.empty(0, TRACE)
    words, keys = seen.view(np.int64), np.empty(len(seen), np.int64)
    count = 0
    for walk in range(len(starts)):
        first = here = count
        seen[count] = starts[walk]
        index = idle = 0
        legal = True
        while idle <= moves and count < first + limit:
            if count > first:
                seen[count] = seen[here]
                legal, index = move(w, pins, seen[count], index), (index + 1) % moves
            idle += 1
            if not legal:
                continue
            key = 0
            for word in range(count * _FIELDS, (count + 1) * _FIELDS):
                key = key * 1_000_003 + words[word]
            known = False
            for earlier in range(first, count):
                known |= keys[earlier] == key
            if not known:
                keys[count], cycles[count] = key, _score(w, seen[count], simulated, no_trace)
                if cycles[count] < _GAIN * cycles[here]:
                    here, idle = count, 0
                count += 1
        ends[walk] = seen[here]
    return seen[:count], cycles[:count], ends

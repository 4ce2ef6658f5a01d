"""The 23 fields of an entry in MatMulV3's knowledge bank. This file does not import numba."""

from collections.abc import Mapping
from typing import Any

from tilewright.analytical.fields import size
from tilewright.analytical.parameters import Parameters

PLAIN, SINGLE_CORE_SPLIT_K, DETERMINISTIC_SPLIT_K, HOLD_A, HOLD_B = 0, 2, 3, 10, 20
"""The values of `tilingEnable` that name a template. CANN also reads 1 as the plain one."""
STAGGERED = 10000
"""The plain template, with each core starting at another place along K."""
DIAGONAL, BY_ROWS, BY_COLUMNS = range(3)
"""The values of `l2IterateOrder`."""

MOST_BLOCKS = 4096
"""No larger count of blocks fits L1."""

_FIELDS = (
    size("usedCoreNum", "Cube cores launched."),
    size("singleCoreM", "Rows of one tile."),
    size("singleCoreN", "Columns of one tile."),
    size("singleCoreK", "K of one pass over a tile; below K in the split-K templates."),
    size("baseM", "Rows of the Cube block."),
    size("baseN", "Columns of the Cube block."),
    size("baseK", "K of the Cube block."),
    size("depthA1", "Blocks of A that L1 has room for.", high=MOST_BLOCKS),
    size("depthB1", "Blocks of B that L1 has room for.", high=MOST_BLOCKS),
    size("stepM", "Blocks of A along M in one copy from GM to L1.", high=MOST_BLOCKS),
    size("stepN", "Blocks of B along N in one copy from GM to L1.", high=MOST_BLOCKS),
    size("iterateOrder", "0 keeps B in L1 and walks along M; 1 keeps A and walks along N.", low=0, high=1),
    size("stepKa", "Blocks of A along K in one copy from GM to L1.", high=MOST_BLOCKS),
    size("stepKb", "Blocks of B along K in one copy from GM to L1.", high=MOST_BLOCKS),
    size("dbL0A", "Buffers in L0A.", high=2),
    size("dbL0B", "Buffers in L0B.", high=2),
    size("dbL0C", "Buffers in L0C.", high=2),
    size("l2MTileCnt", "L2 super-tiles along M. The split-K templates ignore the l2 fields.", low=0),
    size("l2NTileCnt", "L2 super-tiles along N.", low=0),
    size("l2MTileBlock", "Tiles along M in a super-tile; 0 shares them evenly.", low=0),
    size("l2NTileBlock", "Tiles along N in a super-tile; 0 shares them evenly.", low=0),
    size("l2IterateOrder", "Order in a super-tile: 0 diagonal, 1 by rows, 2 by columns.", low=0, high=2),
    size(
        "tilingEnable",
        "Template: 0 plain, 2 single-core split-K, 3 deterministic split-K, 10 A in L1, 20 B in L1, "
        "10000 plain with a staggered start along K.",
        low=0,
    ),
)


def _derived_sizes(t: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the K of one copy of A and of B, and the elements that L1 has room for."""
    held = t["baseK"] * (t["depthA1"] * t["baseM"] + t["depthB1"] * t["baseN"])
    # Made odd, so that only its size counts: nothing depends on the alignment of a sum.
    return t["baseK"] * t["stepKa"], t["baseK"] * t["stepKb"], held >> 3 | 1


STOCK_PARAMETERS = Parameters(_FIELDS, _derived_sizes)
STOCK_NAMES = STOCK_PARAMETERS.names


def names_exact_size(template: int, order: int, m: int, n: int, k: int, bits: int) -> bool:
    """Return whether a template, with this `iterateOrder`, names an exact size that its bank key rounds.

    A key rounds sizes up to 16 (K to 8 for fp32), so its entry also runs the other sizes that round alike.
    """
    whole_k = template not in (SINGLE_CORE_SPLIT_K, DETERMINISTIC_SPLIT_K)
    whole_n = template == HOLD_B or (template == DETERMINISTIC_SPLIT_K and order == 1)
    return (whole_k and k * bits % 256 > 0) or (whole_n and n % 16 > 0) or (template == HOLD_A and m % 16 > 0)

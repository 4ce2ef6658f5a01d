"""Which core computes which part of a matmul's output."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from tilewright.analytical.matmul.catlass import Order, settings, split_of_k
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.model import Coverage, Part, Tiling, cuts

_MOST_ALONG = 24
"""More dealt blocks along a side would be too small to see."""


def coverage(problem: Matmul, w: Any, t: Tiling) -> Coverage:
    """Return the slabs or dealt blocks of the first matrix, each with its core."""
    m, n, copies = int(w["M"]), problem.N, int(w["batch"])
    cores, splits = t["cores"], split_of_k(problem, t)[0]
    block, used = f"{t['baseM']} x {t['baseN']}", f"{cores} of {problem.chip.cube_cores} cores"
    if problem.kernel == "tiles":
        parts = list(_dealt_blocks(m, n, t, settings(problem, t)[1]))
        down, across = -(-m // t["baseM"]), -(-n // t["baseN"])
        count = down * across * copies * splits
        caption = (
            f"Blocks of {block} are dealt in turn to {used}: {count:,} in all, "
            f"with {(count - 1) % cores + 1} in round {-(-count // cores):,}, the last. "
            "Each round has a colour. Point at a block for its core."
        )
        caption += " The last round's blocks are cut over the idle cores." * t["tailSplit"]
        caption += " Only the top left corner is shown." * (max(down, across) > _MOST_ALONG)
    else:
        parts = list(_slabs(m, n, t))
        caption = (
            f"{used} each take a numbered slab of up to {t['singleCoreM']:,} x {t['singleCoreN']:,}, "
            f"in blocks of {block} (thin lines)."
        )
    caption += f" This is the first of {copies:,} matrices." * (copies > 1)
    caption += f" K is split in {splits:,}; this is the first part." * (splits > 1)
    return Coverage(caption, "M (rows)", "N (columns)", parts, t["baseM"], t["baseN"])


def _part(rows: range, cols: range, core: int, group: int) -> Part:
    text = f"core {core}: rows {rows[0]:,} to {rows[-1]:,}, columns {cols[0]:,} to {cols[-1]:,}"
    return Part(rows, cols, group, text, str(core))


def _number(row: int, column: int, rows: int, columns: int, width: int) -> int:
    """Return a block's number in bands of rows, of which every second one runs backwards."""
    band, place = divmod(row, width)
    steps = columns - 1 - column if band % 2 else column
    return band * width * columns + steps * min(width, rows - band * width) + place


def _dealt_blocks(m: int, n: int, t: Tiling, order: Order) -> Iterator[Part]:
    down, across = -(-m // t["baseM"]), -(-n // t["baseN"])
    for i, rows in enumerate(islice(cuts(m, t["baseM"]), _MOST_ALONG)):
        for j, cols in enumerate(islice(cuts(n, t["baseN"]), _MOST_ALONG)):
            place = (j, i, across, down) if order.direction else (i, j, down, across)
            turn, core = divmod(_number(*place, order.width), t["cores"])
            yield _part(rows, cols, core, turn)


def _slabs(m: int, n: int, t: Tiling) -> Iterator[Part]:
    down = list(cuts(m, t["singleCoreM"]))
    for j, cols in enumerate(cuts(n, t["singleCoreN"])):
        for i, rows in enumerate(down):
            yield _part(rows, cols, j * len(down) + i, i + 2 * j)

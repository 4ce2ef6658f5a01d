"""How cores and blocks cover an operator's output. The imports inside functions would load numba."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, cast

from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.analytical.swiglu.problem import Kernel, Swiglu
from tilewright.service.pages.charts.plot import Axis, Chart, Plot

_MOST_ALONG = 24
"""More dealt blocks along a side would be too small to see."""
_MOST_GROUPS = 8
_SHADES = 6
_LEAST_PX = 3


class _Cell(NamedTuple):
    """A part of a matrix that one core computes."""

    rows: range
    cols: range
    core: int
    shade: int


def coverage(task: Task, tiling: Tiling) -> Chart:
    return _CHARTS[task.operator.name](task, tiling)


def _cuts(length: int, step: int) -> Iterator[range]:
    return (range(each, min(length, each + step)) for each in range(0, length, step))


def _matmul(task: Task, t: Tiling) -> Chart:
    from tilewright.analytical.matmul.records import workload

    problem = cast(Matmul, task.problem)
    work = workload(problem)
    m, n, copies = int(work["M"]), problem.N, int(work["batch"])
    cores, splits = t["cores"], -(-problem.K // t["singleCoreK"])
    block, used = f"{t['baseM']} x {t['baseN']}", f"{cores} of {problem.chip.cube_cores} cores"
    if problem.kernel == "tiles":
        cells, down, across = list(_dealt_blocks(m, n, t)), -(-m // t["baseM"]), -(-n // t["baseN"])
        count = down * across * copies * splits
        caption = (
            f"Blocks of {block} are dealt in turn to {used}: {count:,} in all, "
            f"with {(count - 1) % cores + 1} in round {-(-count // cores):,}, the last. "
            "Each round has a colour. Point at a block for its core."
        )
        caption += " The last round's blocks are cut over the idle cores." * t["tailSplit"]
        caption += " Only the top left corner is shown." * (max(down, across) > _MOST_ALONG)
    else:
        cells = list(_slabs(m, n, t))
        caption = (
            f"{used} each take a numbered slab of up to {t['singleCoreM']:,} x {t['singleCoreN']:,}, "
            f"in blocks of {block} (thin lines)."
        )
    caption += f" This is the first of {copies:,} matrices." * (copies > 1)
    caption += f" K is split in {splits:,}; this is the first part." * (splits > 1)
    return Chart(_matrix(cells, t["baseM"], t["baseN"]).svg(caption), {}, caption)


def _dealt_blocks(m: int, n: int, t: Tiling) -> Iterator[_Cell]:
    from tilewright.analytical.matmul.schedule import BAND

    down, across = -(-m // t["baseM"]), -(-n // t["baseN"])
    for i, rows in enumerate(islice(_cuts(m, t["baseM"]), _MOST_ALONG)):
        band = i - i % BAND
        for j, cols in enumerate(islice(_cuts(n, t["baseN"]), _MOST_ALONG)):
            turn, core = divmod(band * across + j * min(BAND, down - band) + i - band, t["cores"])
            yield _Cell(rows, cols, core, turn)


def _slabs(m: int, n: int, t: Tiling) -> Iterator[_Cell]:
    down = list(_cuts(m, t["singleCoreM"]))
    for j, cols in enumerate(_cuts(n, t["singleCoreN"])):
        for i, rows in enumerate(down):
            yield _Cell(rows, cols, j * len(down) + i, i + 2 * j)


def _matrix(cells: list[_Cell], block_rows: int, block_cols: int) -> Plot:
    across = Axis("N (columns)", 0, max(each.cols.stop for each in cells), whole=True)
    down = Axis("M (rows)", 0, max(each.rows.stop for each in cells), whole=True)
    plot, borders = Plot(across, down, downwards=True), []
    for cell in cells:
        top, bottom, left, right = cell.rows.start, cell.rows.stop, cell.cols.start, cell.cols.stop
        tip = f"core {cell.core}: rows {top:,} to {bottom - 1:,}, columns {left:,} to {right - 1:,}"
        plot.box((left, top), (right, bottom), f"cell shade{cell.shade % _SHADES}", tip)
        if plot.y(block_rows) - plot.y(0) >= _LEAST_PX:
            borders += [[(left, row), (right, row)] for row in cell.rows[block_rows::block_rows]]
        if plot.x(block_cols) - plot.x(0) >= _LEAST_PX:
            borders += [[(col, top), (col, bottom)] for col in cell.cols[block_cols::block_cols]]
    plot.lines(borders, "blocks")
    for cell in cells:
        if plot.x(len(cell.cols)) - plot.x(0) >= 12 and plot.y(len(cell.rows)) - plot.y(0) >= 12:
            middle = cell.cols.start + len(cell.cols) / 2, cell.rows.start + len(cell.rows) / 2
            plot.label(middle, str(cell.core), "middle core", dy=3.5)
    return plot


def _swiglu(task: Task, t: Tiling) -> Chart:
    """A core takes whole rows, so what matters is how many each one gets."""
    problem, tile_rows = cast(Swiglu, task.problem), t["UbFactorDimx"]
    chip_cores, groups = problem.chip.vector_cores, len(problem.group_rows)
    stacks: list[list[tuple[int, int]]] = [[] for _ in range(chip_cores)]
    for core, group, rows in _shares(problem, t):
        stacks[core].append((group, rows))
    loads = [sum(rows for _, rows in each) for each in stacks]
    if groups > _MOST_GROUPS:
        stacks = [[(0, load)] for load in loads]
    plot = Plot(
        Axis("Core", 0, chip_cores, whole=True), Axis("Rows of y", 0, 1.1 * max(1, *loads), whole=True)
    )
    borders = []
    for core, stack in enumerate(stacks):
        low = 0
        for group, rows in stack:
            tip = f"core {core}: {loads[core]:,} rows" + f", {rows:,} of group {group}" * (len(stack) > 1)
            plot.box((core, low), (core + 1, low + rows), f"cell shade{group % _SHADES}", tip)
            if groups <= _MOST_GROUPS and plot.y(0) - plot.y(tile_rows) >= _LEAST_PX:
                borders += [
                    [(core, row), (core + 1, row)] for row in range(low + tile_rows, low + rows, tile_rows)
                ]
            low += rows
    plot.lines(borders, "blocks")
    dealt = "Whole groups are dealt in turn to" if t["isSpecialCoreCut"] else "Rows are spread over"
    caption = (
        f"{dealt} {t['cores']} of {chip_cores} vector cores. The busiest computes "
        f"{max(loads):,} x {problem.width:,} of y, in tiles of {tile_rows} x {t['UbFactorDimy']:,}."
    )
    caption += " Each group has a colour." * (1 < groups <= _MOST_GROUPS)
    return Chart(plot.svg(caption), {}, caption)


def _shares(problem: Swiglu, t: Tiling) -> Iterator[tuple[int, int, int]]:
    """A core, a group, and how many of the group's rows the core takes."""
    from tilewright.analytical.swiglu.rules import slab

    cores = t["cores"]
    for group, count in enumerate(problem.group_rows):
        first, step = (group % cores, count) if t["isSpecialCoreCut"] else (0, -(-count // cores))
        if problem.kernel is Kernel.NON_LAST:
            outer, inner, _ = slab(problem, cores)
            step = int(outer * inner)
        for core, rows in enumerate(_cuts(count, max(1, step)), first):
            yield core, group, len(rows)


_CHARTS: dict[str, Callable[[Task, Tiling], Chart]] = {"matmul": _matmul, "swiglu": _swiglu}

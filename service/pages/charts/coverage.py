"""How cores and blocks cover an operator's output."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, cast

from analytical.matmul.problem import Matmul
from analytical.model import Tiling
from analytical.operator import Task
from analytical.swiglu.problem import Kernel, Swiglu
from service.pages.charts.plot import Axis, Chart, Plot

_MOST_ALONG = 32
"""More dealt blocks along a side would be too small to see."""
_MOST_CELLS = 1024
_SHADES = 6
_LEAST_PX = 3


class _Cell(NamedTuple):
    """A part of the output that one core computes."""

    rows: range
    cols: range
    core: int
    shade: int


class _Cover(NamedTuple):
    cells: list[_Cell]
    block: tuple[int, int]
    rows_title: str
    caption: str
    cores_across: int = 0
    """If not 0, a cell's `cols` is its core among so many."""


def coverage(task: Task, tiling: Tiling) -> Chart:
    cells, (block_rows, block_cols), rows_title, caption, cores = _COVERS[task.operator.name](task, tiling)
    rows = Axis(rows_title, 0, max((each.rows.stop for each in cells), default=1), whole=True)
    cols = cores or max(each.cols.stop for each in cells)
    plot = Plot(Axis("Core" if cores else "N (columns)", 0, cols, whole=True), rows, downwards=True)
    borders = []
    for cell in cells:
        top, bottom, left, right = cell.rows.start, cell.rows.stop, cell.cols.start, cell.cols.stop
        tip = f"core {cell.core}: rows {top:,} to {bottom - 1:,}"
        tip += "" if cores else f", columns {left:,} to {right - 1:,}"
        plot.box((left, top), (right, bottom), f"cell shade{cell.shade % _SHADES}", tip)
        if plot.y(block_rows) - plot.y(0) >= _LEAST_PX:
            borders += [[(left, row), (right, row)] for row in cell.rows[block_rows::block_rows]]
        if plot.x(block_cols) - plot.x(0) >= _LEAST_PX:
            borders += [[(col, top), (col, bottom)] for col in cell.cols[block_cols::block_cols]]
    plot.lines(borders, "blocks")
    for cell in cells:
        if plot.x(len(cell.cols)) - plot.x(0) >= 12 and plot.y(len(cell.rows)) - plot.y(0) >= 10:
            middle = cell.cols.start + len(cell.cols) / 2, cell.rows.start + len(cell.rows) / 2
            plot.label(middle, str(cell.core), "middle core", dy=3.5)
    return Chart(plot.svg(caption), {}, caption)


def _cuts(length: int, step: int, start: int = 0) -> Iterator[range]:
    end = start + length
    return (range(each, min(end, each + step)) for each in range(start, end, step))


def _matmul(task: Task, t: Tiling) -> _Cover:
    # These import numba, which a stored lookup must not wait for.
    from analytical.matmul.records import workload
    from analytical.matmul.schedule import BAND

    problem = cast(Matmul, task.problem)
    work = workload(problem)
    m, n, copies = int(work["M"]), problem.N, int(work["batch"])
    cores, splits = t["cores"], -(-problem.K // t["singleCoreK"])
    block, used = (t["baseM"], t["baseN"]), f"{cores} of {problem.chip.cube_cores} cores"
    if problem.kernel == "tiles":
        down, across = -(-m // block[0]), -(-n // block[1])
        cells = []
        for i, rows in enumerate(islice(_cuts(m, block[0]), _MOST_ALONG)):
            band = i - i % BAND
            for j, cols in enumerate(islice(_cuts(n, block[1]), _MOST_ALONG)):
                turn, core = divmod(band * across + j * min(BAND, down - band) + i - band, cores)
                cells.append(_Cell(rows, cols, core, turn))
        count = down * across * copies * splits
        caption = (
            f"Blocks of {block[0]} x {block[1]} are dealt in turn to {used}: {count:,} in all, "
            f"with {(count - 1) % cores + 1} in round {-(-count // cores):,}, the last. "
            "Each round has a colour, and each block its core's number."
        )
        caption += " The last round's blocks are cut over the idle cores." * t["tailSplit"]
        caption += " Only the top left corner is shown." * (max(down, across) > _MOST_ALONG)
    else:
        slabs = [
            (rows, cols, i + 2 * j)
            for j, cols in enumerate(_cuts(n, t["singleCoreN"]))
            for i, rows in enumerate(_cuts(m, t["singleCoreM"]))
        ]
        cells = [_Cell(rows, cols, core, shade) for core, (rows, cols, shade) in enumerate(slabs)]
        caption = (
            f"{used} each take a numbered slab of up to {t['singleCoreM']:,} x {t['singleCoreN']:,}, "
            f"in blocks of {block[0]} x {block[1]} (thin lines)."
        )
    caption += f" This is the first of {copies:,} matrices." * (copies > 1)
    caption += f" K is split in {splits:,}; this is the first part." * (splits > 1)
    return _Cover(cells, block, "M (rows)", caption)


def _swiglu(task: Task, t: Tiling) -> _Cover:
    """A core takes whole rows, so the picture has cores where a matrix has columns."""
    from analytical.swiglu.rules import slab

    problem, cores = cast(Swiglu, task.problem), t["cores"]

    def shares() -> Iterator[_Cell]:
        start = 0
        for group, count in enumerate(problem.group_rows):
            first, step = (group % cores, count) if t["isSpecialCoreCut"] else (0, -(-count // cores))
            if problem.kernel is Kernel.NON_LAST:
                outer, inner, _ = slab(problem, cores)
                step = int(outer * inner)
            for core, rows in enumerate(_cuts(count, max(1, step), start), first):
                yield _Cell(rows, range(core, core + 1), core, group)
            start += count

    cells = list(islice(shares(), _MOST_CELLS + 1))
    dealt = "Whole groups are dealt in turn to" if t["isSpecialCoreCut"] else "Rows are spread over"
    caption = (
        f"{dealt} {cores} of {problem.chip.vector_cores} vector cores, which work in tiles of "
        f"{t['UbFactorDimx']} x {t['UbFactorDimy']:,}; y has {problem.width:,} columns."
    )
    caption += " Each group has a colour." * (len(problem.group_rows) > 1)
    caption += " Only the first rows are shown." * (len(cells) > _MOST_CELLS)
    return _Cover(
        cells[:_MOST_CELLS], (t["UbFactorDimx"], 1), "Rows of y", caption, problem.chip.vector_cores
    )


_COVERS: dict[str, Callable[[Task, Tiling], _Cover]] = {"matmul": _matmul, "swiglu": _swiglu}

"""How many rows of the output each core computes."""

from tilewright.analytical.model import Coverage, Part, cuts
from tilewright.analytical.swiglu.problem import Swiglu
from tilewright.analytical.swiglu.schedule import Launch, share

_MOST_GROUPS = 8
"""More groups could not be told apart, so a core's rows are then shown as one."""


def coverage(problem: Swiglu, t: Launch) -> Coverage:
    """Return a bar for each core of the chip, on which its rows of each group are stacked."""
    chip_cores, groups = problem.chip.vector_cores, len(problem.group_rows)
    stacks: list[list[tuple[int, int]]] = [[] for _ in range(chip_cores)]
    for group, count in enumerate(problem.group_rows):
        first = group % t.cores if t.by_group else 0
        for core, rows in enumerate(cuts(count, max(1, share(t, first, group, count))), first):
            stacks[core].append((group, len(rows)))
    loads = [sum(rows for _, rows in each) for each in stacks]
    parts = []
    for core, stack in enumerate(stacks):
        shown, low = stack if len(stack) > 0 and groups <= _MOST_GROUPS else [(0, loads[core])], 0
        for group, count in shown:
            text = f"core {core}: {loads[core]:,} rows" + f", {count:,} of group {group}" * (len(shown) > 1)
            parts.append(Part(range(low, low + count), range(core, core + 1), group, text))
            low += count
    dealt = "Whole groups are dealt in turn to" if t.by_group else "Rows are spread over"
    caption = (
        f"{dealt} {t.cores} of {chip_cores} vector cores. The busiest computes "
        f"{max(loads):,} x {problem.width:,} of y, in tiles of {t.rows} x {t.cols:,}."
    )
    caption += " Each group has a colour." * (1 < groups <= _MOST_GROUPS)
    tile_rows = t.rows if groups <= _MOST_GROUPS else max(1, *loads)
    return Coverage(caption, "Rows of y", "Core", parts, tile_rows, 1, is_bars=True)

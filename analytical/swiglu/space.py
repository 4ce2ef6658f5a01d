"""The tilings of one task: the values that each field may take, and their legal combinations."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.swiglu import rules
from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.analytical.swiglu.rules import Tile
from tilewright.analytical.swiglu.vendor import has_small_groups

Rows = NDArray[np.int64]
"""Tilings, one to a row."""


def core_counts(p: Swiglu, pins: Tile) -> Sequence[int]:
    """Return the numbers of cores worth launching, in ascending order."""
    counts = range(1, p.chip.vector_cores + 1)
    if p.kernel is Variant.NON_LAST:
        return _pinned(sorted(set(rules.slab(p, np.array(counts))[2].tolist())), pins.cores)
    # By group, a core more than there are rows can still part two groups.
    return _pinned(counts, pins.cores) if pins.cores else counts[: max(p.rows, p.groups or 0)]


def cuts(p: Swiglu, pins: Tile) -> Sequence[int]:
    """Return the values that `by_group` may take, in ascending order."""
    # Giving large groups a core each wins a little if they are even, and loses severalfold if not.
    is_safe = pins.by_group or p.group_index or has_small_groups(p)
    return _pinned((0, 1) if is_safe and rules.can_cut_by_group(p) else (0,), pins.by_group)


def tiles(p: Swiglu, pins: Tile) -> Rows:
    """Return the tiles that fit the buffer when all cores are used, as (rows, cols) in ascending order."""
    cores = p.chip.vector_cores
    widest, unit = rules.widest_piece(p), rules.piece_unit(p)
    one, two = (rules.ub_bytes(p, Tile(cores, rows, widest, 0)) for rows in (1, 2))
    most = min(rules.row_limit(p)[0], 1 + (p.chip.ub_bytes - one) // max(1, two - one))
    pieces = np.arange(0)
    if unit:
        # Every kernel takes over 16 bytes for each column.
        pieces = np.arange(unit, min(widest, p.chip.ub_bytes // 16), unit)
        pieces = pieces[rules.ub_bytes(p, Tile(cores, 1, pieces, 0)) <= p.chip.ub_bytes]
    found = np.empty((len(pieces) + max(0, most), 2), np.int64)
    found[: len(pieces), 0], found[: len(pieces), 1] = 1, pieces
    found[len(pieces) :, 0], found[len(pieces) :, 1] = np.arange(1, most + 1), widest
    found = found[found[:, 0] >= rules.fewest_rows(p)]
    for column, pin in enumerate((pins.rows, pins.cols)):
        found = found[found[:, column] == pin] if pin else found
    return found


class Grid:
    """The values that each field may take.

    `pins` has None for each free field. `cores`, `tiles` and `cuts` ascend; a tile is (rows, cols).
    """

    def __init__(self, problem: Swiglu, pins: Tile, default: Tile) -> None:
        self._problem = problem
        self.cores = core_counts(problem, pins)
        self.cuts = cuts(problem, pins)
        self.tiles = tiles(problem, pins)
        self._default_rows = default.rows

    def combine(self, cores: Sequence[int], tiles: Rows, cuts: Sequence[int]) -> Rows:
        """Return the legal tilings among all combinations."""
        grid = np.empty((len(cuts), len(cores), len(tiles), 4), np.int64)
        grid[..., 0] = np.array(cores)[:, None]
        grid[..., 1:3] = tiles
        grid[..., 3] = np.array(cuts)[:, None, None]
        rows = grid.reshape(-1, 4)
        # Elsewhere, what fits does not depend on the cores.
        if self._problem.kernel is not Variant.A2_UNGROUPED:
            return rows
        return cast(Rows, rows[rules.ub_bytes(self._problem, Tile(*rows.T)) <= self._problem.chip.ub_bytes])

    def everything(self) -> Rows:
        return self.combine(self.cores, self.tiles, self.cuts)

    def distinct(self, rows: Rows) -> Rows:
        """Drop the tilings that run just as another does, because no core has rows to fill their tile.

        Of those, the one nearest the vendor's stays: it suits groups that turn out larger than expected.
        """
        p, t = self._problem, Tile(*rows.T)
        if p.kernel is Variant.NON_LAST:
            outer, inner, _ = rules.slab(p, t.cores)
            filled = outer * inner
        else:
            largest = max(p.group_rows)
            filled = np.where(t.by_group, largest, rules.ceil_div(largest, t.cores))
        kept = np.clip(np.maximum(filled, self._default_rows), self.tiles[0, 0], self.tiles[-1, 0])
        return cast(Rows, rows[(t.rows < filled) | (t.rows == kept)])

    def around(self, t: Tile) -> Rows:
        """Return tilings whose cores and tile are each within one place of these."""
        core = int(np.searchsorted(self.cores, t.cores))
        tile = int(np.abs(self.tiles[:, 0] * self.tiles[:, 1] - t.rows * t.cols).argmin())
        cores = self.cores[max(0, core - 1) : core + 2]
        return self.combine(cores, self.tiles[max(0, tile - 1) : tile + 2], self.cuts)


def _pinned(values: Sequence[int], pin: Any) -> Sequence[int]:
    return values if pin is None else [each for each in values if each == pin]

"""The tilings of one task: the values that each field may take, and their legal combinations."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.swiglu import rules
from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.analytical.swiglu.rules import Tile
from tilewright.analytical.swiglu.vendor import has_small_groups

Rows = NDArray[np.int64]
"""Tilings, one to a row."""


class Grid:
    """The values that each field may take.

    `pins` has None for each free field. `cores`, `tiles` and `cuts` ascend; a tile is (rows, cols).
    """

    def __init__(self, problem: Swiglu, pins: Tile, default: Tile) -> None:
        self._problem = problem
        self.cores = _pinned(self._core_counts(pins), pins.cores)
        self.cuts = _pinned(self._cuts(pins), pins.by_group)
        self.tiles = self._tiles(pins)
        self._default_rows = default.rows

    def _core_counts(self, pins: Tile) -> Iterable[int]:
        p = self._problem
        counts = range(1, p.chip.vector_cores + 1)
        if p.kernel is Variant.NON_LAST:
            return sorted(set(rules.slab(p, np.array(counts))[2].tolist()))
        # By group, a core more than there are rows can still part two groups.
        return counts if pins.cores else counts[: max(p.rows, p.groups or 0)]

    def _cuts(self, pins: Tile) -> Iterable[int]:
        # Giving large groups a core each wins a little if they are even, and loses severalfold if not.
        p = self._problem
        is_safe = pins.by_group or p.group_index or has_small_groups(p)
        return (0, 1) if is_safe and rules.can_cut_by_group(p) else (0,)

    def _tiles(self, pins: Tile) -> Rows:
        p, cores = self._problem, self._problem.chip.vector_cores
        widest, unit = rules.widest_piece(p), rules.piece_unit(p)
        one, two = (rules.ub_bytes(p, Tile(cores, rows, widest, 0)) for rows in (1, 2))
        most = min(rules.row_limit(p)[0], 1 + (p.chip.ub_bytes - one) // max(1, two - one))
        pieces = np.arange(0)
        if unit:
            # Every kernel takes over 16 bytes for each column.
            pieces = np.arange(unit, min(widest, p.chip.ub_bytes // 16), unit)
            pieces = pieces[rules.ub_bytes(p, Tile(cores, 1, pieces, 0)) <= p.chip.ub_bytes]
        tiles = np.empty((len(pieces) + max(0, most), 2), np.int64)
        tiles[: len(pieces), 0], tiles[: len(pieces), 1] = 1, pieces
        tiles[len(pieces) :, 0], tiles[len(pieces) :, 1] = np.arange(1, most + 1), widest
        tiles = tiles[tiles[:, 0] >= rules.fewest_rows(p)]
        for column, pin in enumerate((pins.rows, pins.cols)):
            tiles = tiles[tiles[:, column] == pin] if pin else tiles
        return tiles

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


def _pinned(values: Iterable[int], pin: Any) -> list[int]:
    return [each for each in values if pin is None or each == pin]


def spread(count: int, most: int) -> list[int]:
    """Return up to `most` places among `count`, with both ends, and denser near the start."""
    if count <= most:
        return list(range(count))
    return sorted({round(count ** (step / (most - 1))) - 1 for step in range(most)})

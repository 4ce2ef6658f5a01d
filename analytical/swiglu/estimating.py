"""Instant estimates, which share all that does not depend on the number of rows."""

from functools import cached_property, lru_cache

import numpy as np

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import MAX_SIZE
from tilewright.analytical.model import Estimate, Shortcut
from tilewright.analytical.operator import Task
from tilewright.analytical.parameters import tiling_type
from tilewright.analytical.swiglu import records, rules, space, vendor
from tilewright.analytical.swiglu.operator import SWIGLU
from tilewright.analytical.swiglu.problem import MAX_ELEMENTS, Swiglu, Variant, check
from tilewright.analytical.swiglu.rules import Tile
from tilewright.analytical.swiglu.search import fastest

_EVEN = np.empty((0, 2), np.int64)
_NO_PINS = Tile(None, None, None, None)


class Layer:
    """The problems that differ only in their rows, under the same pins."""

    def __init__(self, one_row: Swiglu, pins: Tile) -> None:
        self.w = records.workload(one_row, SWIGLU.calibration(one_row.chip).constants)
        self._workloads, self.one_row, self._pins = self.w[None], one_row, pins
        self._cores = np.zeros((one_row.chip.vector_cores, 3), np.int64)
        self._cores[:, 0] = np.arange(1, len(self._cores) + 1)
        self._legal_up_to: dict[tuple[int, ...], int] = {}
        """By tiling, a number of rows at which it breaks no rule."""

    @cached_property
    def _tiles(self) -> space.Rows:
        return space.tiles(self.one_row, self._pins)

    def is_legal(self, p: Swiglu, tiling: tuple[int, ...]) -> bool:
        """Return whether a tiling breaks no rule, for a problem that halves the last axis.

        Fewer rows break no further rule, so one check at many rows answers for most problems of the layer.
        """
        if p.rows > self._legal_up_to.get(tiling, 0):
            for rows in (MAX_SIZE, 2 * p.rows, p.rows):
                if not any(rules.violations(p.with_rows(rows), Tile(*tiling))):
                    self._legal_up_to[tiling] = rows
                    return True
            return False
        return True

    def estimate(self, p: Swiglu, baseline: Tile) -> tuple[tuple[int, ...], float]:
        """Return a fast legal tiling and its microseconds, given a legal one to beat."""
        counts, cuts, slab = space.core_counts(p, self._pins), space.cuts(p, self._pins), (0, 0)
        cores, tiles = self._cores[counts[0] - 1 : counts[-1]], self._tiles
        if p.kernel is Variant.NON_LAST:
            cores, slab = np.array([(each, *_slab(p, each)) for each in counts]), _slab(p, baseline.cores)
        groups = records.groups(p.group_rows) if p.group_index else _EVEN
        while True:
            row, cycles = fastest(
                self._workloads, groups, p.out_rows, cores, tiles, (cuts[0], cuts[-1]), baseline + slab
            )
            # Only here does the buffer also hold something for each of a core's rows.
            if p.kernel is not Variant.A2_UNGROUPED or self.is_legal(p, row):
                return row, cycles / p.chip.mhz
            fitting = tiles[rules.ub_bytes(p, Tile(row[0], tiles[:, 0], tiles[:, 1], 0)) <= p.chip.ub_bytes]
            cores, tiles = (cores, fitting) if len(fitting) else (cores[cores[:, 0] > row[0]], tiles)


def _slab(p: Swiglu, cores: int) -> tuple[int, int]:
    outer, inner, _ = rules.slab(p, cores)
    return outer * inner, inner


@lru_cache(maxsize=1024)
def _layer(one_row: Swiglu, pins: Tile) -> Layer:
    return Layer(one_row, pins)


def layer_of(problem: Swiglu, pins: Tile) -> Layer:
    return _layer(problem.with_rows(1), pins)


def shortcut(task: Task, problem: Swiglu) -> Shortcut | None:
    """Return `Cost.shortcut`. The vendor's default is the baseline only without pins, and if it is legal."""
    if (
        task.pins
        or problem.row_shape
        or problem.group_index
        or problem.group_pairs
        or problem.activate_dim != -1
    ):
        return None
    kind = tiling_type(task.parameters.names, ())

    @lru_cache(maxsize=1024)
    def layer_for(cols: int) -> Layer | None:
        one_row = problem.changed(rows=1, cols=cols)
        try:
            check(one_row)
        except InputError:
            return None
        return _layer(one_row, _NO_PINS)

    def estimate(rows: int, cols: int) -> Estimate | None:
        is_size = type(rows) is type(cols) is int and 0 < rows <= MAX_SIZE and 0 < cols <= MAX_SIZE
        if not (is_size and rows * cols <= MAX_ELEMENTS and (layer := layer_for(cols))):
            return None
        p = layer.one_row.with_rows(rows)
        default = vendor.default_tile(p)
        if not layer.is_legal(p, default):
            return None
        row, time_us = layer.estimate(p, default)
        return tuple.__new__(kind, row), time_us

    return estimate

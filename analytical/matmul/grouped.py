"""The model of a grouped matmul, whose experts get unequal numbers of rows.

The compiled search sees even groups, for which a block as low as one expert's share is enough. Under skew
such a block reads a hot expert's weights many times over. So the search also runs with taller blocks, and
what it finds is timed on the real groups or, if those are unknown, has to stand up to skewed ones.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.matmul.local_search import score
from tilewright.analytical.matmul.model import MatmulModel
from tilewright.analytical.matmul.problem import MAX_GROUPS
from tilewright.analytical.matmul.records import as_records, uneven_workload
from tilewright.analytical.model import FALLING_GROUPS, Explanation, Model, Pick, Shortlist, Tiling
from tilewright.analytical.operator import Task

Rows = NDArray[np.int64]

MOST_SKEW_LOSS = 0.05
"""How much slower than the baseline a tiling may be on skewed groups, when their sizes are unknown."""
_HEIGHTS = (32, 64, 128, 256)


class GroupedModel(MatmulModel):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._even = MatmulModel(task)
        if self._problem.group_index:
            self._w = uneven_workload(self._problem, self._problem.group_rows)

    def _rows(self, *tilings: Tiling) -> Rows:
        return np.array([[each[name] for name in self._names] for each in tilings], np.int64)

    def _with_height(self, base_m: int) -> MatmulModel:
        """Return the model for even groups with baseM pinned, unless the user's pins already decide it."""
        pins = dict(self.task.pins)
        if pins.keys().isdisjoint(("baseM", "singleCoreM")):
            unit = int(self._w["unit_m"])
            pins["baseM"] = min(base_m, -(-self._problem.M // unit) * unit)
        return MatmulModel(replace(self.task, pins=tuple(sorted(pins.items()))))

    def _searches(self) -> Iterator[MatmulModel]:
        """Yield the free search, and one for each height between an even share and the largest group."""
        yield self._even
        largest = max(self._problem.group_rows) if self._problem.group_index else self._problem.M
        for height in _HEIGHTS:
            if self._even._w["M"] < height < 2 * largest:
                yield self._with_height(height)

    @cached_property
    def _skews(self) -> list[Any]:
        """The workloads in which the nth expert's rows go as 1/n, and in which one expert has them all."""
        problem = self._problem
        if problem.group_index:
            return []
        ends = np.cumsum(1 / np.arange(1, min(problem.groups or 1, problem.M, MAX_GROUPS) + 1))
        falling = np.diff(np.rint(problem.M * ends / ends[-1]), prepend=0)
        return [uneven_workload(problem, falling), uneven_workload(problem, [problem.M])]

    @cached_property
    def _reference(self) -> Tiling:
        """The sample's block, cut to all of M, since one expert may get every row."""
        try:
            return self._with_height(self._problem.chip.l0c_bytes // (4 * 256)).baseline()
        except NoTilingError:
            return self._even.baseline()

    def bears_skew(self, rows: Rows) -> NDArray[np.bool_]:
        """Return which tilings lose at most `MOST_SKEW_LOSS` to the baseline on skewed groups."""
        bears = np.ones(len(rows), bool)
        for skewed in self._skews:
            cycles = score(skewed, as_records(np.vstack([self._rows(self._reference), rows[bears]])), True)
            bears[bears] = cycles[1:] <= cycles[0] * (1 + MOST_SKEW_LOSS)
        return bears

    def _ranked(self, rows: Rows) -> tuple[Rows, NDArray[np.float64]]:
        """Return the distinct rows that stand up to skew with their times, fastest first."""
        rows = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]
        rows = rows[self.bears_skew(rows)]
        times_us = self.simulate_rows(rows)
        order = np.argsort(times_us, kind="stable")
        return rows[order], times_us[order]

    def _polished(self, found: Rows) -> tuple[Rows, NDArray[np.float64]]:
        rows, _ = self._ranked(np.vstack([self._rows(self._reference), found]))
        best = self._tiling(as_records(rows)[0])
        return self._ranked(np.vstack([rows, self._even.neighbours(best)]))

    def _estimates(self) -> Iterator[Tiling]:
        for search in self._searches():
            with suppress(NoTilingError):
                yield search.estimate().tiling

    def baseline(self) -> Tiling:
        return self._reference

    def estimate(self) -> Pick:
        rows, times_us = self._polished(self._rows(self._reference, *self._estimates()))
        return Pick(self._tiling(as_records(rows)[0]), float(times_us[0]))

    def prune(self, margin: float, limit: int) -> Shortlist:
        found, stages = [self._rows(self.estimate().tiling)], dict[str, int]()
        for search in self._searches():
            with suppress(NoTilingError):
                shortlist = search.prune(margin, limit)
                found.append(shortlist.rows)
                stages = stages or shortlist.stages
        rows, times_us = self._polished(np.vstack(found))
        kept = min(limit, int(np.searchsorted(times_us, times_us[0] * (1 + margin), side="right")))
        return Shortlist(rows[:kept], times_us[:kept], stages | {"shortlist": kept})

    def neighbours(self, tiling: Tiling) -> Rows:
        return self._ranked(self._even.neighbours(tiling))[0]

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        return self._even.sample(count, rng)

    def refit(self, tiling: Tiling) -> Tiling | None:
        found = self._even.refit(tiling)
        return found and (found if len(self._ranked(self._rows(found))[0]) else self._reference)

    def refitted(self, tilings: Sequence[Tiling]) -> list[Pick | None]:
        return Model.refitted(self, tilings)

    def explain(self, tiling: Tiling) -> Explanation:
        explanation = super().explain(tiling)
        if not self._skews:
            return explanation
        falling, hot = (
            score(each, as_records(self._rows(tiling)), True)[0] / self._mhz for each in self._skews
        )
        skew = (
            f"if {FALLING_GROUPS}, this tiling takes {falling:.2f} us, and "
            f"{hot:.2f} us if one group has them all, simulated"
        )
        skewed_us = {FALLING_GROUPS: float(falling), "one group has all the rows": float(hot)}
        return replace(explanation, details={**explanation.details, "skew": skew}, skewed_us=skewed_us)

"""The model of a grouped matmul, whose experts get unequal numbers of rows.

The search cuts even groups, with blocks of several heights. What it finds is timed on the real groups or, if
those are unknown, has to stand up to skewed ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.matmul.model import MatmulModel
from tilewright.analytical.matmul.pool import score
from tilewright.analytical.matmul.records import WORKLOAD, as_records, as_rows, uneven_workload
from tilewright.analytical.matmul.robustness import bear_skew
from tilewright.analytical.matmul.skew import skews_of
from tilewright.analytical.model import FALLING_GROUPS, Explanation, Model, Pick, Tiling
from tilewright.analytical.operator import Task

Rows = NDArray[np.int64]


class GroupedModel(MatmulModel):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._even = MatmulModel(task)
        if self._problem.group_index:
            self._w = uneven_workload(self._problem, self._problem.group_rows)

    @cached_property
    def _like(self) -> NDArray[Any]:
        return np.array([self._even._w, self._w], WORKLOAD) if self._problem.group_index else self._even._like

    def bears_skew(self, rows: Rows) -> NDArray[np.bool_]:
        """Return which tilings lose at most `MOST_SKEW_LOSS` to the baseline on skewed groups."""
        if self._problem.group_index:
            return np.ones(len(rows), bool)
        return bear_skew(
            np.repeat(self._like, len(rows)), self._pins[None], self._problem.K, as_records(rows)
        )

    def neighbours(self, tiling: Tiling) -> Rows:
        rows = self._even.neighbours(tiling)
        return rows[self.bears_skew(rows)]

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        return self._even.sample(count, rng)

    def refit(self, tiling: Tiling) -> Tiling | None:
        found = self._even.refit(tiling)
        return found and (found if self.bears_skew(as_rows(self._records(found)))[0] else self.baseline())

    def refitted(self, tilings: Sequence[Tiling]) -> list[Pick | None]:
        return Model.refitted(self, tilings)

    def explain(self, tiling: Tiling) -> Explanation:
        explanation = super().explain(tiling)
        if self._problem.group_index:
            return explanation
        records = self._records(tiling)
        falling, hot = (score(each, records, True)[0] / self._mhz for each in skews_of(self._like))
        skew = (
            f"if {FALLING_GROUPS}, this tiling takes {falling:.2f} us, and "
            f"{hot:.2f} us if one group has them all, simulated"
        )
        skewed_us = {FALLING_GROUPS: float(falling), "one group has all the rows": float(hot)}
        return replace(explanation, details={**explanation.details, "skew": skew}, skewed_us=skewed_us)

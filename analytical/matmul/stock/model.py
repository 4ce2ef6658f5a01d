"""The model of kernel `stock`, behind the operator-neutral interface."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.matmul import roofline
from tilewright.analytical.matmul.advice import advice
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import named, workload
from tilewright.analytical.matmul.rules import MAX_BLOCK
from tilewright.analytical.matmul.simulator import TRACE
from tilewright.analytical.matmul.stock import space, timing, violations
from tilewright.analytical.matmul.stock.fields import MOST_BLOCKS, PLAIN, STOCK_NAMES, fits_one_size
from tilewright.analytical.matmul.stock.records import STOCK_TILING
from tilewright.analytical.matmul.stock.templates import Columns, Rows, fill
from tilewright.analytical.matmul.timeline import NO_TRACE, as_spans, as_timing
from tilewright.analytical.model import (
    Advice,
    Explanation,
    Model,
    Pick,
    Shortlist,
    Span,
    Tiling,
    Timing,
    Violation,
)
from tilewright.analytical.operator import Task

_INSTANT, _THOROUGH = (2, 2), (12, 6)
"""How many tilings a search walks downhill from, and for how many steps."""


def _records(rows: Rows) -> NDArray[Any]:
    return np.ascontiguousarray(rows, np.int64).view(STOCK_TILING).reshape(-1)


def as_record(tiling: Tiling) -> Any:
    return np.array([tuple(tiling[name] for name in STOCK_NAMES)], STOCK_TILING)[0]


def _tiling(row: Rows) -> Tiling:
    return dict(zip(STOCK_NAMES, row.tolist(), strict=True))


class StockModel(Model):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._problem = cast(Matmul, task.problem)
        self._pins = dict(task.pins)
        self._mhz = self._problem.chip.mhz
        self._w = workload(self._problem)
        self._sizes = named(self._w)

    def _filled(self, choices: Iterable[Columns], pins: Tiling) -> Rows:
        """Return the whole tilings that these choices give under the pins, legal or not."""
        none = np.empty((0, len(STOCK_NAMES)), np.int64)
        return np.concatenate([none, *(fill(self._sizes, each | pins) for each in choices)])

    def _wanted(self, rows: Rows) -> NDArray[np.bool_]:
        """Return which rows honour the pins and the fields' ranges.

        Unless its template is pinned, a tiling that could never go into a bank is not wanted either.
        """
        columns = dict(zip(STOCK_NAMES, rows.T, strict=True))
        wanted = np.maximum(columns["depthA1"], columns["depthB1"]) <= MOST_BLOCKS
        for name, value in self._pins.items():
            wanted &= columns[name] == value
        if "tilingEnable" not in self._pins:
            wanted &= ~fits_one_size(vars(self._problem), self._problem.dtype, columns)
        return cast(NDArray[np.bool_], wanted)

    def _allowed(self, rows: Rows) -> tuple[Rows, NDArray[np.float64]]:
        """Return the rows that are legal and wanted with their times, fastest first."""
        rows = rows[self._wanted(rows)]
        times_us = self.simulate_rows(rows)
        order = np.argsort(times_us, kind="stable")[: np.isfinite(times_us).sum()]
        return rows[order], times_us[order]

    def _search(self, walks: int, steps: int) -> tuple[Rows, NDArray[np.float64], int]:
        """Return the legal tilings that were simulated, fastest first, and how many were looked at.

        Of tilings that the model cannot tell apart, only the first is kept.
        """
        choices = [*self._own_choices, *space.spread(self._sizes, self._pins.get("tilingEnable"))]
        starts = self._filled(choices, self._pins)
        rows, times_us = self._allowed(starts)
        if not len(rows):
            raise NoTilingError(self._why_nothing_fits(starts))
        seen, walked = len(starts), set[bytes]()
        for _ in range(steps + 1):
            times_us, first = np.unique(times_us, return_index=True)
            rows = rows[first]
            origins = [row for row in rows[:walks] if row.tobytes() not in walked]
            if not origins or len(walked) >= walks * steps:
                break
            walked.update(row.tobytes() for row in origins)
            moves = [move for row in origins for move in space.around(self._sizes, _tiling(row))]
            around = self._filled(moves, self._pins)
            more, more_us = self._allowed(around)
            rows, times_us, seen = np.vstack([rows, more]), np.append(times_us, more_us), seen + len(around)
        times_us, first = np.unique(times_us, return_index=True)
        return rows[first], times_us, seen

    def _why_nothing_fits(self, rows: Rows) -> str:
        broken = min((self.violations(_tiling(row)) for row in rows), key=len)
        reasons = "; ".join(each.message for each in broken) or (
            "those that run this size would be wrong for the other sizes that share its bank key; "
            "pad K to a multiple of 16, or set tilingEnable to search them anyway"
        )
        pins = ", ".join(f"{name}={value}" for name, value in self._pins.items())
        return (
            f"no legal tiling has {pins}: {reasons}" if pins else f"no tiling can go into a bank: {reasons}"
        )

    @cached_property
    def _own_choices(self) -> list[Columns]:
        template = self._pins.get("tilingEnable")
        return [
            each for each in space.vendor_choices(self._sizes) if template in (None, each["tilingEnable"])
        ]

    def baseline(self) -> Tiling:
        rows, _ = self._allowed(self._filled(self._own_choices, self._pins))
        return _tiling(rows[0]) if len(rows) else self.estimate().tiling

    def legal(self, rows: Rows) -> NDArray[np.bool_]:
        return self._wanted(rows) & timing.obey_rules(self._w, _records(rows))

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        rows = self._search(*_INSTANT)[0]
        origins = rng.permutation(rows)[:count]
        rows = np.unique(np.vstack([rows, *(self.neighbours(_tiling(row)) for row in origins)]), axis=0)
        return rng.permutation(rows)[:count]

    def estimate(self) -> Pick:
        rows, times_us, _ = self._search(*_INSTANT)
        return Pick(_tiling(rows[0]), float(times_us[0]))

    def prune(self, margin: float, limit: int) -> Shortlist:
        rows, times_us, seen = self._search(*_THOROUGH)
        kept = min(limit, int(np.searchsorted(times_us, times_us[0] * (1 + margin), side="right")))
        return Shortlist(
            rows[:kept], times_us[:kept], {"weighed": seen, "simulated": len(rows), "shortlist": kept}
        )

    def neighbours(self, tiling: Tiling) -> Rows:
        rows, _ = self._allowed(
            np.unique(self._filled(space.around(self._sizes, tiling), self._pins), axis=0)
        )
        return cast(Rows, rows[(rows != as_record(tiling).item()).any(axis=1)])

    def refit(self, tiling: Tiling) -> Tiling | None:
        if self.legal(np.array([as_record(tiling).item()]))[0]:
            return tiling
        kept = {name: value for name, value in space.free_fields(tiling).items() if "Tile" not in name}
        rows, _ = self._allowed(self._filled([kept], self._pins))
        try:
            return _tiling(rows[0]) if len(rows) else self.baseline()
        except NoTilingError:
            return None

    def complete(self, partial: Tiling) -> Tiling:
        if len(partial) == len(STOCK_NAMES):
            return {name: partial[name] for name in STOCK_NAMES}
        if not partial:
            raise InputError("a tiling of kernel stock needs at least one field, such as tilingEnable")
        return _tiling(self._filled([{"tilingEnable": PLAIN}], partial)[0])

    def violations(self, tiling: Tiling) -> list[Violation]:
        return violations.violations(self._w, as_record(tiling))

    def _timeable(self, tiling: Tiling) -> Any:
        """Return a tiling's record. CANN accepts one that overflows a buffer, so that is timed too."""
        if max(tiling["baseM"], tiling["baseN"], tiling["baseK"]) > MAX_BLOCK:
            raise InputError(f"baseM, baseN and baseK must be at most {MAX_BLOCK}")
        return as_record(tiling)

    def simulate(self, tiling: Tiling) -> Timing:
        return as_timing(timing.simulate(self._w, self._timeable(tiling), NO_TRACE), self._mhz)

    def simulate_rows(self, rows: Rows) -> NDArray[np.float64]:
        return timing.score(self._w, _records(rows)) / self._mhz

    def bound_us(self) -> float:
        return roofline.bound_us(self._problem, self._w)

    def library_tiling(self) -> Tiling:
        rows = self._filled(space.vendor_choices(self._sizes), {})
        return _tiling(rows[self.simulate_rows(rows).argmin()])

    def library_us(self, tiling: Tiling | None = None) -> float:
        return self.simulate(tiling or self.library_tiling()).task_us

    def explain(self, tiling: Tiling) -> Explanation:
        record, simulated = self._timeable(tiling), self.simulate(tiling)
        cycles, moved = timing.estimate(self._w, record)
        cores, buffers = tiling["usedCoreNum"], violations.buffer_use(self._w, record)
        return roofline.explanation(self._problem, self._w, cores, simulated, cycles, moved, buffers)

    def timeline(self, tiling: Tiling, limit: int) -> list[Span]:
        trace = np.zeros(limit, TRACE)
        timing.simulate(self._w, self._timeable(tiling), trace)
        return as_spans(trace, self._mhz)

    def advice(self) -> list[Advice]:
        return advice(self.task)

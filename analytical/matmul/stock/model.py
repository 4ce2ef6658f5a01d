"""The model of kernel `stock`, behind the operator-neutral interface."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import MAX_SIZE
from tilewright.analytical.interpreting import interpreting
from tilewright.analytical.matmul import roofline
from tilewright.analytical.matmul.advice import advice
from tilewright.analytical.matmul.problem import MAX_ELEMENTS, Matmul
from tilewright.analytical.matmul.records import FREE, workload
from tilewright.analytical.matmul.rules import MAX_BLOCK
from tilewright.analytical.matmul.simulator import TRACE
from tilewright.analytical.matmul.stock import moves, pool, timing, violations
from tilewright.analytical.matmul.stock.fields import PLAIN, STOCK_NAMES
from tilewright.analytical.matmul.stock.records import STOCK_TILING
from tilewright.analytical.matmul.stock.search import FOUND, INSTANT, NO_ROOM, THOROUGH, search
from tilewright.analytical.matmul.stock.templates import fill_all
from tilewright.analytical.matmul.stock.vendor import own_pick
from tilewright.analytical.matmul.timeline import NO_TRACE, as_spans, as_timing
from tilewright.analytical.model import (
    Advice,
    Estimate,
    Explanation,
    Model,
    Pick,
    Shortcut,
    Shortlist,
    Span,
    Tiling,
    Timing,
    Violation,
)
from tilewright.analytical.operator import Task
from tilewright.analytical.parameters import tiling_type

Rows = NDArray[np.int64]


def _records(rows: Rows) -> NDArray[Any]:
    return np.ascontiguousarray(rows, np.int64).view(STOCK_TILING).reshape(-1)


def _rows(records: NDArray[Any]) -> Rows:
    return np.ascontiguousarray(records).view(np.int64).reshape(-1, len(STOCK_NAMES))


def _drafts(*tilings: Tiling) -> NDArray[Any]:
    """Return tilings as records, in which the fields that they leave out are free."""
    return np.array([tuple(each.get(name, FREE) for name in STOCK_NAMES) for each in tilings], STOCK_TILING)


def _tiling(row: Sequence[int]) -> Tiling:
    return dict(zip(STOCK_NAMES, row, strict=True))


_NO_PINS = _drafts({})


class StockModel(Model):
    """Unless its template is pinned, a tiling that could never go into a bank is not in the space."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._problem = cast(Matmul, task.problem)
        self._pins = dict(task.pins)
        self._pinned = _drafts(self._pins) if self._pins else _NO_PINS
        self._for_bank = "tilingEnable" not in self._pins
        self._mhz = self._problem.chip.mhz
        self._w = workload(self._problem)
        self._library_pick: Pick | None = None

    def _filled(self, *partials: Tiling) -> Rows:
        """Return the whole tilings that these fields give, legal or not."""
        records = _drafts(*partials)
        fill_all(self._w, records)
        return _rows(records)

    def _search(self, effort: Any, *seeds: Tiling) -> tuple[Rows, NDArray[np.float64], int]:
        """Return the tilings that a search simulated, fastest first, their times, and how many it looked at.

        Of tilings that the model cannot tell apart, only the first is kept.
        """
        p, report = self._problem, np.empty(effort["room"][0], FOUND)
        with interpreting(False):
            *_, seen = search(self._w[None], _drafts(self._pins, *seeds), effort, p.M, p.N, p.K, report)
        found = report[:seen][report["cycles"][:seen] < math.inf]
        if not len(found):
            raise NoTilingError(self._why_nothing_fits())
        cycles, first = np.unique(found["cycles"], return_index=True)
        return _rows(found["tiling"][first]), cycles / self._mhz, seen

    def _why_nothing_fits(self) -> str:
        smallest = {"baseM": 16, "baseN": 16}
        tried = [{"tilingEnable": template} | block for template in moves.CHOSEN for block in ({}, smallest)]
        rows = self._filled(*(each | self._pins for each in tried))
        broken = min((self.violations(_tiling(row)) for row in rows.tolist()), key=len)
        reasons = "; ".join(each.message for each in broken) or (
            "free one of them"
            if self.legal(rows).any()
            else "those that run this size would be wrong for the other sizes that share its bank key; "
            "pad K to a multiple of 16, or set tilingEnable to search them anyway"
        )
        pins = ", ".join(f"{name}={value}" for name, value in self._pins.items())
        return (
            f"no legal tiling has {pins}: {reasons}" if pins else f"no tiling can go into a bank: {reasons}"
        )

    def baseline(self) -> Tiling:
        row, cycles = own_pick(self._w[None], self._pinned, self._for_bank)
        return _tiling(row) if cycles < math.inf else self.estimate().tiling

    def legal(self, rows: Rows) -> NDArray[np.bool_]:
        pins = _rows(self._pinned)
        honours_pins: NDArray[np.bool_] = ((rows == pins) | (pins == FREE)).all(axis=1)
        return honours_pins & pool.are_wanted(self._w, _records(rows), self._for_bank)

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        rows = self._search(THOROUGH)[0]
        if len(rows) < count:
            rows = np.unique(np.vstack([rows, *(self.neighbours(_tiling(row)) for row in rows)]), axis=0)
        return rng.permutation(rows)[:count]

    def estimate(self) -> Pick:
        p = self._problem
        row, cycles, _ = search(self._w[None], self._pinned, INSTANT, p.M, p.N, p.K, NO_ROOM)
        if cycles < math.inf:
            return Pick(_tiling(row), cycles / self._mhz)
        rows, times_us, _ = self._search(THOROUGH)  # pins can rule out all of the most promising entries
        return Pick(_tiling(rows[0].tolist()), float(times_us[0]))

    def shortcut(self) -> Shortcut | None:
        w, pins, mhz, kind = self._w[None], self._pinned, self._mhz, tiling_type(STOCK_NAMES, ())
        limit = min(MAX_SIZE, math.isqrt(MAX_ELEMENTS))

        def estimate(m: int, n: int, k: int) -> Estimate | None:
            if type(m) is type(n) is type(k) is int and 0 < m <= limit and 0 < n <= limit and 0 < k <= limit:
                row, cycles, _ = search(w, pins, INSTANT, m, n, k, NO_ROOM)
                if cycles < math.inf:
                    return tuple.__new__(kind, row), cycles / mhz
            return None

        return estimate

    def prune(self, margin: float, limit: int) -> Shortlist:
        # With these two among its tilings, a search can never lose to them.
        rows, times_us, seen = self._search(THOROUGH, self.baseline(), self.estimate().tiling)
        kept = min(limit, int(np.searchsorted(times_us, times_us[0] * (1 + margin), side="right")))
        return Shortlist(
            rows[:kept], times_us[:kept], {"weighed": seen, "simulated": len(rows), "shortlist": kept}
        )

    def neighbours(self, tiling: Tiling) -> Rows:
        origin = _drafts(tiling)
        rows = _rows(moves.neighbours(self._w, self._pinned, origin, self._for_bank))
        return cast(Rows, rows[(rows != _rows(origin)).any(axis=1)])

    def refit(self, tiling: Tiling) -> Tiling | None:
        chosen = ("tilingEnable", *moves.CHOSEN.get(tiling["tilingEnable"], moves.CHOSEN[PLAIN]))
        kept = {name: tiling[name] for name in chosen if "Tile" not in name}
        rows = np.vstack([_rows(_drafts(tiling)), self._filled(kept | self._pins)])
        if len(rows := rows[self.legal(rows)]):
            return _tiling(rows[0].tolist())
        try:
            return self.baseline()
        except NoTilingError:
            return None

    def complete(self, partial: Tiling) -> Tiling:
        if len(partial) == len(STOCK_NAMES):
            return {name: partial[name] for name in STOCK_NAMES}
        if not partial:
            raise InputError("a tiling of kernel stock needs at least one field, such as tilingEnable")
        return _tiling(self._filled(partial)[0].tolist())

    def violations(self, tiling: Tiling) -> list[Violation]:
        return violations.violations(self._w, _drafts(tiling)[0])

    def _timeable(self, tiling: Tiling) -> Any:
        """Return a tiling's record. CANN accepts one that overflows a buffer, so that is timed too."""
        if max(tiling["baseM"], tiling["baseN"], tiling["baseK"]) > MAX_BLOCK:
            raise InputError(f"baseM, baseN and baseK must be at most {MAX_BLOCK}")
        return _drafts(tiling)[0]

    def simulate(self, tiling: Tiling) -> Timing:
        return as_timing(timing.simulate(self._w, self._timeable(tiling), NO_TRACE), self._mhz)

    def simulate_rows(self, rows: Rows) -> NDArray[np.float64]:
        return timing.score(self._w, _records(rows)) / self._mhz

    def bound_us(self) -> float:
        return roofline.bound_us(self._problem, self._w)

    def library_tiling(self) -> Tiling:
        if not self._library_pick:
            row, cycles = own_pick(self._w[None], _NO_PINS, False)
            self._library_pick = Pick(_tiling(row), cycles / self._mhz)
        return dict(self._library_pick.tiling)

    def library_us(self, tiling: Tiling | None = None) -> float:
        tiling, pick = tiling or self.library_tiling(), self._library_pick
        return pick.time_us if pick and pick.tiling == tiling else self.simulate(tiling).task_us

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

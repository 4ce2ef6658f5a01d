"""The space, costs, explanations and library time of DequantSwigluQuant."""

from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.model import (
    FALLING_GROUPS,
    BufferUse,
    Coverage,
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
from tilewright.analytical.swiglu import estimating, records, roofline, rules, vendor
from tilewright.analytical.swiglu.coverage import coverage
from tilewright.analytical.swiglu.keys import tiling_key
from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.analytical.swiglu.rules import Tile
from tilewright.analytical.swiglu.schedule import Launch, schedule, traffic
from tilewright.analytical.swiglu.search import MOST_SKEW_LOSS
from tilewright.analytical.swiglu.simulator import TRACE, Outcome, simulate, task_cycles
from tilewright.analytical.swiglu.space import Grid, Rows, cuts

_INSTRUCTIONS = (("mte2", "copy parameters"), ("mte2", "copy x"), ("vec", "compute"), ("mte3", "store"))
_NO_TRACE = np.empty(0, TRACE)


class SwigluModel(Model):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._names = task.parameters.names
        self._problem = p = cast(Swiglu, task.problem)
        self._mhz = p.chip.mhz
        self._pins = Tile(*map(dict(task.pins).get, self._names))
        self._layer = estimating.layer_of(p, self._pins)
        self._w, self._default = self._layer.w, vendor.default_tile(p)

    @cached_property
    def _groups(self) -> records.Groups:
        return records.groups(self._problem.group_rows)

    def _tile(self, tiling: Tiling) -> Tile:
        return Tile(*(tiling[name] for name in self._names))

    def _tiling(self, values: Tile | Rows) -> Tiling:
        return dict(zip(self._names, map(int, values), strict=True))

    def _launch(self, t: Tile) -> Launch:
        if self._problem.kernel is not Variant.NON_LAST:
            return Launch(*t, 0 * t.cores, 0 * t.cores)
        outer, inner, _ = rules.slab(self._problem, t.cores)
        return Launch(*t, outer * inner, inner)

    @cached_property
    def _space(self) -> Grid:
        if hopeless := rules.problem_violation(self._problem):
            raise NoTilingError(hopeless.message)
        space = Grid(self._problem, self._pins, self._default)
        if not len(space.combine(space.cores[-1:], space.tiles[:1], space.cuts)):
            raise NoTilingError(self._why_nothing_fits())
        return space

    def _why_nothing_fits(self) -> str:
        p, pins = self._problem, dict(self.task.pins)
        cols = rules.piece_unit(p) if pins.get("UbFactorDimx", 1) == 1 else None
        tile = Tile(self._default.cores, rules.fewest_rows(p), cols or rules.widest_piece(p), 0)
        smallest = self._tiling(tile) | pins
        reasons = "; ".join(each.message for each in self.violations(smallest))
        pinned = ", ".join(f"{name}={value}" for name, value in pins.items())
        return f"no legal tiling has {pinned}: {reasons or 'free one of them'}" if pins else reasons

    def _times_us(self, groups: records.Groups, rows: Rows) -> NDArray[np.float64]:
        return task_cycles(self._w, groups, np.array(self._launch(Tile(*rows.T)))) / self._mhz

    @cached_property
    def _skewed(self) -> records.Groups | None:
        p = self._problem
        return records.skewed_groups(p.rows, p.groups or 1) if p.assumes_even_groups else None

    def bears_skew(self, rows: Rows) -> NDArray[np.bool_]:
        """Times are for even groups, but the tiling will serve every routing of its shape."""
        if self._skewed is None:
            return np.ones(len(rows), bool)
        times_us = self._times_us(self._skewed, np.vstack([self._baseline, rows]))
        return np.asarray(times_us[1:] <= times_us[0] * (1 + MOST_SKEW_LOSS))

    def _nearest(self, t: Tile) -> Tile:
        if t.by_group in cuts(self._problem, self._pins) and self._is_allowed(t):
            return t
        space = self._space
        ways = [t.by_group] if t.by_group in space.cuts else space.cuts
        rows = space.combine([min(space.cores, key=lambda each: abs(each - t.cores))], space.tiles, ways)
        if not len(rows):  # so few cores that the scales of their rows overflow the buffer
            rows = space.combine(space.cores[-1:], space.tiles, ways)
        return Tile(*rows[np.abs(rows[:, 1] * rows[:, 2] - t.rows * t.cols).argmin()].tolist())

    def _is_allowed(self, t: Tile) -> bool:
        tiling = self._tiling(t)
        return all(tiling[name] == pin for name, pin in self.task.pins) and not self.violations(tiling)

    @cached_property
    def _baseline(self) -> Tile:
        """The vendor's default, unless that breaks a pin or a rule."""
        return self._nearest(self._tile(self.complete(dict(self.task.pins))))

    def baseline(self) -> Tiling:
        return self._tiling(self._baseline)

    def legal(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        tiles = (Tile(*row) for row in rows.tolist())
        return np.array([t.by_group in self._space.cuts and self._is_allowed(t) for t in tiles], bool)

    def sample(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        rows = self._space.everything()
        return rows[rng.choice(len(rows), min(count, len(rows)), replace=False)]

    def estimate(self) -> Pick:
        row, time_us = self._layer.estimate(self._problem, self._baseline)
        return Pick(self._tiling(Tile(*row)), time_us)

    def shortcut(self) -> Shortcut | None:
        return estimating.shortcut(self.task, self._problem)

    def prune(self, margin: float, limit: int) -> Shortlist:
        """Simulate the whole space, which is small enough, and return the best of it."""
        legal = self._space.everything()
        rows = self._space.distinct(legal)
        # First, so that a tie goes to the baseline.
        rows = np.vstack([self._baseline, rows[(rows != self._baseline).any(axis=1)]])
        times_us = self.simulate_rows(rows)
        order = np.argsort(times_us, kind="stable")
        order = order[self.bears_skew(rows[order])][:limit]
        order = order[times_us[order] <= times_us[order[0]] * (1 + margin)]
        stages = {"legal": max(len(legal), len(rows)), "simulated": len(rows), "shortlist": len(order)}
        return Shortlist(rows[order], times_us[order], stages)

    def neighbours(self, tiling: Tiling) -> NDArray[np.int64]:
        t = self._tile(tiling)
        rows = self._space.distinct(self._space.around(t))
        return cast(Rows, rows[(rows != t).any(axis=1) & self.bears_skew(rows)])

    def refit(self, tiling: Tiling) -> Tiling | None:
        try:
            t = self._nearest(self._tile(tiling))
        except NoTilingError:
            return None
        return self._tiling(t if self.bears_skew(np.array([t]))[0] else self._baseline)

    def complete(self, partial: Tiling) -> Tiling:
        """Fill blank fields with the vendor's values, so that a row with no tiling means its default."""
        t = self._tile(self._tiling(self._default) | partial)
        if "UbFactorDimx" not in partial and t.cols < self._problem.width:
            t = t._replace(rows=1)
        if "UbFactorDimy" not in partial:
            t = t._replace(cols=vendor.default_cols(self._problem, t.rows))
        cores = partial.get("cores") or vendor.default_cores(self._problem, t.rows, t.by_group)
        return self._tiling(t._replace(cores=cores))

    def violations(self, tiling: Tiling) -> list[Violation]:
        return list(rules.violations(self._problem, self._tile(tiling)))

    def _timeable(self, tiling: Tiling) -> Launch:
        """Return a tiling as the simulator takes it.

        It may break its kernel's rules, but one that overflows the chip raises `InputError`.
        """
        for each in self.violations(tiling):
            if each.rule in ("ub", "cores"):
                raise InputError(each.message)
        return self._launch(self._tile(tiling))

    def _timing(self, outcome: Outcome) -> Timing:
        pipes = {pipe: getattr(outcome, pipe) / self._mhz for pipe in ("aicore", "vec", "mte2", "mte3")}
        return Timing(outcome.task / self._mhz, pipes)

    def simulate(self, tiling: Tiling) -> Timing:
        return self._timing(simulate(self._w, self._groups, self._timeable(tiling), _NO_TRACE))

    def simulate_rows(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return self._times_us(self._groups, rows)

    def bound_us(self) -> float:
        return roofline.bound_us(self._problem)

    def library_tiling(self) -> Tiling:
        if full := rules.overflow(self._problem, self._default):
            raise NoTilingError(full.message)
        return self._tiling(self._default)

    def library_us(self, tiling: Tiling | None = None) -> float:
        return self.simulate(tiling or self.library_tiling()).task_us

    def explain(self, tiling: Tiling) -> Explanation:
        p, t = self._problem, self._timeable(tiling)
        outcome = simulate(self._w, self._groups, t, _NO_TRACE)
        timing = self._timing(outcome)
        moved = traffic(self._w, self._groups, t, schedule(self._w, self._groups, t))
        counts = {
            "read": round(moved.read),
            "hbm": round(moved.hbm_read),
            "l2": round(moved.read - moved.hbm_read),
            "written": round(moved.written),
            "hbm_written": round(moved.hbm_written),
        }
        parts = rules.buffers(p, self._tile(tiling))
        sizes = {"UB": sum(parts.values()), **{f"UB {name}": size for name, size in parts.items() if size}}
        limit, bottleneck = roofline.bottleneck(
            p, t.cores, timing, moved.core_read * t.cores / moved.read, counts
        )
        return Explanation(
            estimated_us=outcome.closed_form / self._mhz,
            simulated=timing,
            roofline_us=roofline.times_us(p, counts),
            traffic_bytes=counts,
            buffers=[BufferUse(name, size, p.chip.ub_bytes) for name, size in sizes.items()],
            operations=roofline.operations(p),
            limit=limit,
            bottleneck=bottleneck,
            details={
                "kernel": f"{p.kernel}, tiling key {tiling_key(p, self._tile(tiling))}",
                "vendor": self._describe_default(),
                **self._describe_skew(self._tile(tiling)),
            },
            skewed_us={}
            if self._skewed is None
            else {FALLING_GROUPS: float(self._times_us(self._skewed, np.array([self._tile(tiling)]))[0])},
        )

    def _describe_default(self) -> str:
        tiling = self._tiling(self._default)
        text = " ".join(f"{name}={value}" for name, value in tiling.items())
        if broken := self.violations(tiling):
            return f"its default, {text}, looks unsafe: {broken[0].message}"
        return f"its default, {text}, takes {self.simulate(tiling).task_us:.2f} us, simulated"

    def _describe_skew(self, t: Tile) -> dict[str, str]:
        if self._skewed is None:
            return {}
        own_us, default_us = self._times_us(self._skewed, np.array([t, self._default]))
        return {
            "skew": f"if {FALLING_GROUPS}, this tiling takes {own_us:.2f} us and "
            f"the vendor's {default_us:.2f} us, simulated"
        }

    def coverage(self, tiling: Tiling) -> Coverage:
        return coverage(self._problem, Launch(*map(int, self._launch(self._tile(tiling)))))

    def timeline(self, tiling: Tiling, limit: int) -> list[Span]:
        """Return the busiest core's first instructions. Groups are shown largest first."""
        trace = np.zeros(limit, TRACE)
        simulate(self._w, self._groups, self._timeable(tiling), trace)
        spans = trace[trace["end"] > 0].tolist()
        return [Span(*_INSTRUCTIONS[kind], start / self._mhz, end / self._mhz) for kind, start, end in spans]

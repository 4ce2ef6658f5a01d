"""The space, costs, explanations and library time of a matmul."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import MAX_SIZE
from tilewright.analytical.matmul import moves, pruning, roofline, space, variants, violations
from tilewright.analytical.matmul.advice import advice
from tilewright.analytical.matmul.closed_form import estimated_cycles
from tilewright.analytical.matmul.coverage import coverage
from tilewright.analytical.matmul.efforts import Efforts, efforts
from tilewright.analytical.matmul.legalize import fit
from tilewright.analytical.matmul.library import library_task, tiles_to_library_us
from tilewright.analytical.matmul.pool import score
from tilewright.analytical.matmul.problem import MAX_ELEMENTS, Matmul
from tilewright.analytical.matmul.records import FREE, TILING, Tilings, as_records, as_rows, workload
from tilewright.analytical.matmul.refitting import refit
from tilewright.analytical.matmul.sample_fixes import fix_names
from tilewright.analytical.matmul.simulator import TRACE, simulate
from tilewright.analytical.matmul.stock.model import StockModel
from tilewright.analytical.matmul.timeline import NO_TRACE, as_spans, as_timing
from tilewright.analytical.model import (
    Advice,
    Coverage,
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

_TWINS = (("stepKa", "stepKb"), ("scaleFactorKa", "scaleFactorKb"))


class MatmulModel(Model):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._names = task.parameters.names
        self._problem = cast(Matmul, task.problem)
        self._mhz = self._problem.chip.mhz
        self._mx = DTYPES[self._problem.dtype].mx
        self._library_pick: Pick | None = None

    @cached_property
    def _w(self) -> Any:
        return workload(self._problem)

    @cached_property
    def _like(self) -> NDArray[Any]:
        """The workloads that the search takes."""
        return cast(NDArray[Any], self._w[None])

    def _records(self, tiling: Tiling) -> Tilings:
        return np.array([itemgetter(*self._names)(tiling)], TILING)

    def _tiling(self, record: Any) -> Tiling:
        return dict(zip(self._names, record.item(), strict=True))

    @cached_property
    def _pins(self) -> Any:
        problem, pins = self._problem, dict(self.task.pins)
        if problem.kernel == "api-norm":
            raise NoTilingError("api-norm, the Matmul API's slow default, is only predicted; use kernel api")
        if problem.kernel == "tiles" or (problem.kernel == "basic" and self._mx):
            _mirror_twins(pins)
        if problem.kernel == "tiles":
            for axis in "MN":
                if slab := pins.get(f"singleCore{axis}"):
                    unit = int(self._w[f"unit_{axis.lower()}"])
                    pins.setdefault(f"base{axis}", -(-slab // unit) * unit)
        fixed = space.fixed_fields(problem, self._mx, self.task.allow)
        if self._w["no_unit_flag"]:
            fixed["unitFlag"] = 0
        return self._records(dict.fromkeys(self._names, FREE) | fixed | pins)[0]

    @property
    def _efforts(self) -> Efforts:
        problem = self._problem
        return efforts("grouped" if (problem.groups or 1) > 1 else problem.kernel, problem.chip.traits.priors)

    @cached_property
    def _baseline(self) -> Tilings:
        return space.baseline(self._like[0], self._pins)

    def _prune(self, *searches: Any) -> pruning.Pruned:
        pruned, thorough = pruning.prune(self._like, self._pins, *searches), self._efforts.thorough
        if not len(pruned.tilings) and searches[-1] is not thorough:
            return self._prune(thorough)  # pins can rule out all of the most promising geometries
        if not len(pruned.tilings):
            raise NoTilingError(self._why_nothing_fits())
        return pruned

    def _why_nothing_fits(self) -> str:
        smallest = dict.fromkeys(self._names, 1)
        smallest |= {f"singleCore{axis}": getattr(self._problem, axis) for axis in "MNK"}
        record = self._records(smallest)[0]
        fit(self._w, self._pins, record)
        reasons = "; ".join(each.message for each in violations.violations(self._w, record))
        pins = ", ".join(f"{name}={value}" for name, value in self.task.pins)
        return f"no legal tiling has {pins}: {reasons or 'free one of them'}" if pins else reasons

    def baseline(self) -> Tiling:
        return self._tiling(self._baseline[0]) if len(self._baseline) else self.estimate().tiling

    def legal(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        pins = np.array(self._pins.item())
        honours_pins: NDArray[np.bool_] = ((rows == pins) | (pins == FREE)).all(axis=1)
        return honours_pins & space.obey_rules(self._w, as_records(rows))

    def sample(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        drawn, _ = space.draw(self._w, self._pins, rng, max(space.DRAWS, 50 * count))
        # Where legal tilings are rare, the draws may all miss. Pruning finds some by construction.
        found = np.concatenate([drawn, self._prune(self._efforts.instant).tilings])
        rows = as_rows(found[pruning.first_occurrences(found)])
        return rows[self.legal(rows)][:count]

    def estimate(self) -> Pick:
        p, w, pins = self._problem, self._like, self._pins[None]
        row, cycles, _, counts = pruning.search(
            w, pins, self._efforts.instant, p.M, p.N, p.K, pruning.NO_ROOM
        )
        if counts[0] == pruning.HOPELESS:
            raise NoTilingError(self._why_nothing_fits())
        if cycles == math.inf:
            pruned = self._prune(self._efforts.thorough)
            row, cycles = pruned.tilings[0].item(), float(pruned.cycles[0])
        return Pick(dict(zip(self._names, row, strict=True)), cycles / self._mhz)

    def shortcut(self) -> Shortcut | None:
        problem = self._problem
        if problem.group_index or "singleCoreK" in dict(self.task.pins):
            return None
        w, pins, mhz = self._like, self._pins[None], self._mhz
        instant = self._efforts.instant
        search, no_room = pruning.search, pruning.NO_ROOM
        limit = min(MAX_SIZE, math.isqrt(MAX_ELEMENTS // (problem.groups or problem.batch)))
        kinds = {
            fixes: tiling_type(self._names, fix_names(problem, *fixes))
            for fixes in product((False, True), repeat=2)
        }

        def estimate(m: int, n: int, k: int) -> Estimate | None:
            if type(m) is type(n) is type(k) is int and 0 < m <= limit and 0 < n <= limit and 0 < k <= limit:
                row, cycles, fixes, _ = search(w, pins, instant, m, n, k, no_room)
                if cycles < math.inf:
                    return tuple.__new__(kinds[fixes], row), cycles / mhz
            return None

        return estimate

    def searched(self, is_thorough: bool) -> pruning.Pruned:
        """Return the tilings of a thorough or a moderate search. The instant answer is among them."""
        instant, moderate, thorough = self._efforts
        return self._prune(instant, thorough if is_thorough else moderate)

    def prune(self, margin: float, limit: int) -> Shortlist:
        pruned = self.searched(True)
        kept = np.flatnonzero(pruned.cycles <= pruned.cycles[0] * (1 + margin))[:limit]
        legal = max(space.legal_count(self._like[0], self._pins), len(pruned.tilings))
        stages = {"legal": legal, **pruned.stages, "shortlist": len(kept)}
        return Shortlist(as_rows(pruned.tilings[kept]), pruned.cycles[kept] / self._mhz, stages)

    def neighbours(self, tiling: Tiling) -> NDArray[np.int64]:
        origin = self._records(tiling)
        found = np.concatenate(
            [origin, moves.neighbours(self._w, self._efforts.instant[0, 0], self._pins, origin)]
        )
        return as_rows(found[pruning.first_occurrences(found)[1:]])

    def refit(self, tiling: Tiling) -> Tiling | None:
        (pick,) = MatmulModel.refitted(self, [tiling])
        return pick.tiling if pick else None

    def refitted(self, tilings: Sequence[Tiling]) -> list[Pick | None]:
        records = np.array(list(map(itemgetter(*self._names), tilings)), TILING)
        cycles = refit(self._w[None], self._pins[None], records).tolist()
        return [
            Pick(dict(zip(self._names, row, strict=True)), each / self._mhz) if each < math.inf else None
            for row, each in zip(records.tolist(), cycles, strict=True)
        ]

    def complete(self, partial: Tiling) -> Tiling:
        problem, given = self._problem, _mirror_twins(dict(partial))
        if missing := [name for name in ("baseM", "baseN", "baseK") if name not in given]:
            raise InputError(f"a tiling needs {', '.join(missing)} too")
        tiling = dict.fromkeys(self._names, 1) | {"unitFlag": 0} | space.fixed_fields(problem, self._mx, ())
        if problem.kernel == "api-norm":
            tiling |= {"l1Buffers": 1, "unitFlag": 1}
        tiling |= given
        if problem.kernel in variants.KERNELS and given.keys().isdisjoint(variants.WORKED_OUT):
            return variants.whole_tiling(self._w, tiling)
        cores = given.get("cores", problem.chip.cube_cores)
        if problem.kernel == "tiles":
            slab = {
                "singleCoreM": min(tiling["baseM"], problem.M),
                "singleCoreN": min(tiling["baseN"], problem.N),
            }
            return tiling | {"cores": cores} | slab | given
        slab_m, slab_n = space.whole_block_slabs(self._w, tiling["baseM"], tiling["baseN"], cores)
        tiling |= {"singleCoreM": slab_m, "singleCoreN": slab_n} | given
        slabs = -(-problem.M // tiling["singleCoreM"]) * -(-problem.N // tiling["singleCoreN"])
        return tiling | {"cores": given.get("cores", slabs)}

    def violations(self, tiling: Tiling) -> list[Violation]:
        return violations.violations(self._w, self._records(tiling)[0])

    def _timeable(self, tiling: Tiling) -> Any:
        """Return a tiling as the simulator takes it.

        It may break its kernel's rules, but one that overflows the chip raises `InputError`.
        """
        record = self._records(tiling)[0]
        if overflow := violations.chip_overflow(self._w, record):
            raise InputError(overflow)
        return record

    def simulate(self, tiling: Tiling) -> Timing:
        return as_timing(simulate(self._w, self._timeable(tiling), NO_TRACE), self._mhz)

    def simulate_rows(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return score(self._w, as_records(rows), True) / self._mhz

    def bound_us(self) -> float:
        return roofline.bound_us(self._problem, self._w)

    @cached_property
    def _library(self) -> "MatmulModel | StockModel":
        task = library_task(self.task)
        if task.problem.kernel_name == "stock":
            return StockModel(task)
        model = type(self)(task) if self._problem.group_index else MatmulModel(task)
        model._w["no_unit_flag"] = 0  # that limit is catlass's own
        return model

    def library_tiling(self) -> Tiling:
        if isinstance(library := self._library, StockModel):
            return library.library_tiling()
        self._library_pick = self._library_pick or library.estimate()
        return dict(self._library_pick.tiling)

    def library_us(self, tiling: Tiling | None = None) -> float:
        if isinstance(self._library, StockModel):
            return self._library.library_us(tiling)
        tiling, pick = tiling or self.library_tiling(), self._library_pick
        time_us = pick.time_us if pick and pick.tiling == tiling else self._library.simulate(tiling).task_us
        constants = self.task.operator.calibration(self._problem.chip).constants
        return float(tiles_to_library_us(constants, time_us))

    def library_shortcut(self) -> Shortcut | None:
        if isinstance(self._library, StockModel) or not (estimate := self._library.shortcut()):
            return None
        constants = self.task.operator.calibration(self._problem.chip).constants

        def library(*sizes: int) -> Estimate | None:
            found = estimate(*sizes)
            return found and (found[0], tiles_to_library_us(constants, found[1]))

        return library

    def explain(self, tiling: Tiling) -> Explanation:
        w, record = self._w, self._timeable(tiling)
        moved, buffers = roofline.moved_bytes(w, record), violations.buffer_use(w, record)
        timing, cycles = self.simulate(tiling), estimated_cycles(w, record)
        return roofline.explanation(self._problem, w, tiling["cores"], timing, cycles, moved, buffers)

    def coverage(self, tiling: Tiling) -> Coverage:
        return coverage(self._problem, self._w, tiling)

    def timeline(self, tiling: Tiling, limit: int) -> list[Span]:
        trace = np.zeros(limit, TRACE)
        simulate(self._w, self._timeable(tiling), trace)
        return as_spans(trace, self._mhz)

    def advice(self) -> list[Advice]:
        return advice(self.task)


def _mirror_twins(fields: Tiling) -> Tiling:
    """Return the fields, with A's step or scale factor copied to B, or the reverse, if only one is given."""
    for a, b in _TWINS:
        if value := fields.get(a) or fields.get(b):
            fields.setdefault(a, value)
            fields.setdefault(b, value)
    return fields

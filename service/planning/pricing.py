"""The kernel that a plan takes each problem to run on, and its time: the stored best, else the model's."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from tilewright.analytical.capacity.costs import Price
from tilewright.analytical.capacity.work import Call
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.matmul.library import library_task
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.operator import Task
from tilewright.analytical.operators import OPERATORS
from tilewright.service.lookup import pick_avoiding, stored_best
from tilewright.service.request import Options
from tilewright.storage.best import EVIDENCE_RANK, Stored
from tilewright.storage.store import Store

MEASURED_BAND = 0.035
"""How far published repeats of one run differ."""

_ALWAYS_VALID = 1 << 17
"""No matmul of a model whose sides are within this is too large for the operator."""
_EVERY_ALLOWANCE = tuple(sorted(MATMUL.allowances))


@dataclass(frozen=True)
class LibraryOptions(Options):
    """A matmul runs on a library's kernel, unless its row or an option names a kernel or allowances."""

    def task(self, row: Mapping[str, object]) -> Task:
        values = dict(self.values)
        if self.catalogue.operator_of({**values, **row}) is not MATMUL:
            # Pins, allowances and dtypes that only a matmul has are meant for a table's matmuls.
            if values.get("dtype") not in ("fp16", "bf16"):
                values.pop("dtype", None)
            return Options(self.catalogue, values).task(row)
        allow = self.allow if self.allow or values.get("kernel") or row.get("kernel") else _EVERY_ALLOWANCE
        return Options(self.catalogue, {"kernel": "tiles", **values}, self.pins, allow).task(row)

    def call_task(self, call: Call) -> Task:
        row = {"op": call.op, "dtype": call.dtype, **dict(call.fields)}
        row |= zip(OPERATORS[call.op].shape_fields, call.sizes, strict=True)
        for wishes in ({name: each for name, each in call.wishes if name not in self.values}, {}):
            with suppress(InputError):
                return self.task(row | wishes)
        # The named kernel cannot run it, as `api` cannot run groups, so the library does.
        values = {name: raw for name, raw in self.values.items() if name != "kernel"}
        return LibraryOptions(self.catalogue, values).task(row)


def _is_library(task: Task) -> bool:
    if task.operator is not MATMUL:
        return not task.pins
    return not task.pins and task.allow == _EVERY_ALLOWANCE and task.problem.kernel_name == "tiles"


@lru_cache(maxsize=1 << 15)
def estimated_price(task: Task) -> Price:
    """Return the model's time for a task. Raises `NoTilingError`."""
    model = task.model()
    if not _is_library(task):
        tiling, time_us = model.estimate()
        return Price(time_us, Evidence.ESTIMATED.value, task.error_band, task, tiling)
    tiling = model.library_tiling()
    runs = library_task(task) if task.operator is MATMUL else task
    return Price(model.library_us(tiling), Evidence.ESTIMATED.value, task.library_error_band, runs, tiling)


class Prices:
    """The times of one request's calls. With no store, every time is the model's."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._has_tasks = cache(lambda *kind: store is not None and store.listing.has_tasks(*kind))
        self._calls: dict[tuple[int, Call], Price] = {}
        """Prices by call and by the identity of the options, which must outlive this object's use."""
        self._kinds: dict[object, Task] = {}
        self.stale: set[str] = set()
        """The keys of the tasks whose stored results were passed over."""
        self._unfit: set[str] = set()
        """The kernel that was asked for, if it cannot run some matmul."""

    def of_call(self, options: LibraryOptions, call: Call) -> Price:
        if (price := self._calls.get((id(options), call))) is None:
            task = self._task(options, call)
            try:
                price = self._calls[id(options), call] = self.of_task(task)
            except NoTilingError as error:
                raise NoTilingError(f"{call.op} {task.shape}: {error}") from None
        return price

    def _task(self, options: LibraryOptions, call: Call) -> Task:
        """Return a call's task. Matmuls that differ only in their sizes are validated once."""
        kind = (id(options), call.dtype, call.fields, call.wishes)
        if call.op != MATMUL.name or max(call.sizes) > _ALWAYS_VALID:
            return options.call_task(call)
        if (first := self._kinds.get(kind)) is None:
            first = self._kinds[kind] = options.call_task(call)
            if (kernel := options.values.get("kernel")) not in (None, first.problem.kernel_name):
                self._unfit.add(str(kernel))
        sizes: dict[str, Any] = dict(zip(MATMUL.shape_fields, call.sizes, strict=True))
        return Task(MATMUL, type(first.problem)(**vars(first.problem) | sizes), first.pins, first.allow)

    def of_task(self, task: Task) -> Price:
        if self._store is None or not self._has_tasks(
            task.operator.name, task.problem.chip, task.problem.value("dtype")
        ):
            return estimated_price(task)
        if not (found := self._stored(self._store, task)):
            price = estimated_price(task)
            # A library chooses its own tiling, whatever became of ours.
            if _is_library(task) or price.tiling not in (suspects := self._store.suspect_tilings(task)):
                return price
            tiling, time_us = pick_avoiding(task, suspects)
            return Price(time_us, Evidence.ESTIMATED.value, task.error_band, task, tiling)
        tuned, best = min(
            found, key=lambda each: (-EVIDENCE_RANK[each[1].evidence], not each[1].checked, each[1].time_us)
        )
        band = MEASURED_BAND if best.evidence == Evidence.MEASURED else task.error_band
        return Price(best.time_us, best.evidence, band, tuned, json.loads(best.document)["tiling"])

    def _stored(self, store: Store, task: Task) -> list[tuple[Task, Stored]]:
        tasks = _same_problem(task) if task.operator is MATMUL and _is_library(task) else [task]
        found = []
        for each, record in zip(tasks, store.records_of(tasks), strict=True):
            if record.results and (best := stored_best(each, record)):
                if best.is_stale(task.model_version):
                    self.stale.add(task.key)
                else:
                    found.append((each, best))
        return found

    def notes(self) -> list[str]:
        stale = f"Stored results from another version of the simulator are not used: {len(self.stale)}."
        unfit = (f"Matmuls that kernel {each} cannot run are taken on a library's." for each in self._unfit)
        return [*([stale] if self.stale else []), *unfit]


def _same_problem(task: Task) -> list[Task]:
    """Return a library's task, and the same problem as `tune` takes it on each kernel."""
    kernels = ("tiles", "api", "basic", "stock")
    return [task, *(Task(MATMUL, replace(task.problem, kernel=each)) for each in kernels)]  # type: ignore[call-arg]

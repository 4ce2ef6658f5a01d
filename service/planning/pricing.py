"""The kernel that a plan takes each problem to run on, and its time: the stored best, else the model's."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import cast

from tilewright.analytical.capacity.costs import Price
from tilewright.analytical.capacity.work import Call, Fields
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.matmul.library import library_task
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.model import Library, Pick, Shortcut
from tilewright.analytical.operator import Problem, Task, TaskMaker
from tilewright.analytical.operators import OPERATORS
from tilewright.service.lookup import pick_avoiding, stored_best
from tilewright.service.request import Options
from tilewright.storage.best import EVIDENCE_RANK, Stored
from tilewright.storage.store import Store

MEASURED_BAND = 0.035
"""How far published repeats of one run differ."""

_ALWAYS_VALID = 1 << 17
"""No matmul of a model whose sides are within this is too large for the operator."""
_ESTIMATED = Evidence.ESTIMATED.value
_EVERY_ALLOWANCE = tuple(sorted(MATMUL.allowances))


@dataclass(frozen=True)
class LibraryOptions(Options):
    """A matmul runs on a library's kernel, unless its row or an option names a kernel or allowances."""

    _firsts: dict[object, Task] = field(default_factory=dict, init=False, compare=False)

    def task(self, row: Mapping[str, object]) -> Task:
        return self._for_row(row).task(row)

    def _for_row(self, row: Mapping[str, object]) -> Options:
        values = dict(self.values)
        if self.catalogue.operator_of({**values, **row}) is not MATMUL:
            # Pins, allowances and dtypes that only a matmul has are meant for a table's matmuls.
            if values.get("dtype") not in ("fp16", "bf16"):
                values.pop("dtype", None)
            return Options(self.catalogue, values)
        allow = self.allow if self.allow or values.get("kernel") or row.get("kernel") else _EVERY_ALLOWANCE
        return Options(self.catalogue, {"kernel": "tiles", **values}, self.pins, allow)

    def call_task(self, call: Call) -> Task:
        """Return a call's task. Matmuls that differ only in their sizes are validated once."""
        if call.op != MATMUL.name or max(call.sizes) > _ALWAYS_VALID:
            return self._validated(call)
        if (first := self._firsts.get(kind := (call.dtype, call.fields, call.wishes))) is None:
            first = self._firsts[kind] = self._validated(call)
        m, n, k = call.sizes
        return Task(MATMUL, first.problem.changed(M=m, N=n, K=k), first.pins, first.allow)

    def _validated(self, call: Call) -> Task:
        sizes = dict(zip(OPERATORS[call.op].shape_fields, call.sizes, strict=True))
        for wishes in (call.wishes, ()):
            try:
                return self._makers(call.op, call.dtype, call.fields, wishes)(sizes)
            except InputError:
                continue
        # The named kernel cannot run it, as `api` cannot run groups, so the library does.
        return self._library._makers(call.op, call.dtype, call.fields, ())(sizes)

    @cached_property
    def _library(self) -> "LibraryOptions":
        return LibraryOptions(
            self.catalogue, {name: raw for name, raw in self.values.items() if name != "kernel"}
        )

    @cached_property
    def _makers(self) -> Callable[[str, str, Fields, Fields], TaskMaker]:
        """Calls that differ only in their sizes have their other fields validated once."""

        @cache
        def maker(op: str, dtype: str, fields: Fields, wishes: Fields) -> TaskMaker:
            row = {"op": op, "dtype": dtype, **dict(fields)}
            row |= {name: each for name, each in wishes if name not in self.values}
            options = self._for_row(row)
            return OPERATORS[op].task_maker(
                {**options.values, **row}, self.catalogue, options.pins, options.allow
            )

        return maker


def _is_library(task: Task) -> bool:
    if task.operator is not MATMUL:
        return not task.pins
    return not task.pins and task.allow == _EVERY_ALLOWANCE and task.problem.kernel_name == "tiles"


@lru_cache(maxsize=1 << 15)
def estimated_price(task: Task) -> Price:
    """Return the model's time for a task. Raises `NoTilingError`."""
    if not _is_library(task):
        tiling, time_us = task.model().estimate()
        return Price(time_us, _ESTIMATED, task.error_band, task, tiling)
    runs = library_task(task) if task.operator is MATMUL else task
    tiling, time_us = _library_pick(runs)
    return Price(time_us, _ESTIMATED, task.library_error_band, runs, tiling)


def _library_pick(task: Task) -> Pick:
    """Return the library's tiling and time for a task that is on the kernel that the library runs."""
    problem = task.problem
    # A plan's grouped matmuls seldom share their number of groups, so a shortcut would not pay.
    if problem.kernel_name == "tiles" and not problem.value("groups"):
        shortcut = _library_shortcut(problem.changed(M=1, N=1, K=1))
        if found := shortcut and shortcut(*task.sizes):
            return Pick(found[0]._asdict(), found[1])
    # Not `task.model()`, which keeps the model: nothing else will ask for this one.
    model = cast(Library, task.operator.make_space(task))
    return Pick(tiling := model.library_tiling(), model.library_us(tiling))


@lru_cache(maxsize=256)
def _library_shortcut(problem: Problem) -> Shortcut | None:
    return Task(MATMUL, problem).model().library_shortcut()


class Prices:
    """The times of one request's calls. With no store, every time is the model's."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        if store:
            self._shape_test = cache(store.listing.shape_test)
        self._calls: dict[tuple[int, Call], Price] = {}
        """Prices by call and by the identity of the options, which must outlive this object's use."""
        self.stale: set[str] = set()
        """The keys of the tasks whose stored results were passed over."""
        self._unfit: set[str] = set()
        """The kernel that was asked for, if it cannot run some matmul."""

    def of_call(self, options: LibraryOptions, call: Call) -> Price:
        if (price := self._calls.get((id(options), call))) is None:
            task = options.call_task(call)
            kernel = options.values.get("kernel")
            if task.operator is MATMUL and kernel not in (None, task.problem.kernel_name):
                self._unfit.add(str(kernel))
            try:
                price = self._calls[id(options), call] = self.of_task(task)
            except NoTilingError as error:
                raise NoTilingError(f"{call.op} {task.shape}: {error}") from None
        return price

    def of_task(self, task: Task) -> Price:
        problem = task.problem
        kind = task.operator.name, problem.chip, problem.value("dtype")
        if self._store is None or not self._shape_test(*kind)(task.sizes):
            return estimated_price(task)
        if not (found := self._stored(self._store, task)):
            price = estimated_price(task)
            # A library chooses its own tiling, whatever became of ours.
            if _is_library(task) or not (suspects := self._store.suspect_tilings(task, parts=True)):
                return price
            tiling, time_us = pick_avoiding(task, suspects)
            return Price(time_us, _ESTIMATED, task.error_band, task, tiling)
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
    return [task, *(Task(MATMUL, task.problem.changed(kernel=each)) for each in kernels)]

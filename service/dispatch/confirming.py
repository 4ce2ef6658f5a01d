"""Use case: spend a budget of device runs on the choices of a dispatch table, wherever its store is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.service.dispatch.documents import Dispatch
from tilewright.service.dispatch.options import RangeOptions
from tilewright.service.request import parse_options
from tilewright.service.study_store import StudyStore
from tilewright.service.tuning import StoredStudy, require_distinct_shapes
from tilewright.tuner.runners.base import PassesSomeFields, RefusesSomeTilings, Runner
from tilewright.tuner.search import drive
from tilewright.tuner.study import Budget, Plan

Ask = Callable[[Mapping[str, Any]], list[Dispatch]]
"""Returns the tables of a request."""

_ROUNDS = 4
"""The tables are chosen anew after each such part of the budget."""
_SEARCH_SHARE, _RUNS_PER_SHAPE, _MOST_SEARCHED = 0.75, 12, 16
"""How a kernel with no cost model and no runs is first searched, at a few of its shapes."""


class Confirmation:
    """Runs the tilings that tables rest on beside their closest rivals, and stores every run as it comes."""

    def __init__(
        self,
        ask: Ask,
        store: StudyStore,
        catalogue: Catalogue,
        runner: Runner,
        on_run: Callable[[Measurement], None] = lambda run: None,
    ) -> None:
        self._ask, self._store, self._catalogue, self._runner, self._on_run = (
            ask,
            store,
            catalogue,
            runner,
            on_run,
        )
        self._spent, self._label = 0, ""
        self._tried = set[tuple[str, str]]()

    def tables(self, values: Mapping[str, Any], runs: int) -> list[Dispatch]:
        """Return the request's tables after at most `runs` runs. Raises what `ask` and the runner raise."""
        self._label = str(values.get("label") or "")
        tables = self._ask({**values, "next_runs": True})
        if not (pending := self._pending(tables)):
            return self._ask(values)
        require_distinct_shapes(self._runner, (task for task, _ in pending))
        task = pending[0][0]
        setting = self._runner.setting(task)
        if setting.evidence is Evidence.SIMULATED:
            raise InputError("runs confirm a table on a device: give a runner other than the simulator")
        request = {**values, "label": self._label or setting.identity, "toolchain": setting.toolchain}
        if held := self._unseen_fields(task, tables[0]):
            request["set"] = {**parse_options(values, self._catalogue, RangeOptions).pins, **held}
        while self._spent < runs:
            tables, before = self._ask({**request, "next_runs": True}), self._spent
            if unknown := [each for each in tables if each["error_band"] is None and not each["known_runs"]]:
                self._search(self._pending(unknown), int(_SEARCH_SHARE * (runs - before)))
            if self._spent == before:
                self._run(self._pending(tables)[: min(runs - before, max(6, -(-runs // _ROUNDS)))])
            if self._spent == before:
                break
        return self._ask(request)

    def _unseen_fields(self, task: Task, table: Dispatch) -> Tiling:
        """Return the busiest variant's values of the fields that the runner never passes to its kernel."""
        if not isinstance(self._runner, PassesSomeFields):
            return {}
        seen, variants = self._runner.passed_fields(task), table["variants"]
        busiest = variants[table["shares"].index(max(table["shares"]))]
        fixed = set(busiest).difference(table["launches"]["fields"], seen)
        return {name: value for name, value in busiest.items() if name in fixed}

    def _pending(self, tables: Sequence[Dispatch]) -> list[tuple[Task, Tiling]]:
        """Return the runs that the tables ask for and that the runner can make, taking the tables in turn."""
        lists = [
            [
                (self._catalogue.task(run["problem"], each["pins"], each["allow"]), run["tiling"])
                for run in each["next_runs"]
            ]
            for each in tables
        ]
        runner = self._runner
        return [
            (task, tiling)
            for task, tiling in filter(None, chain.from_iterable(zip_longest(*lists)))
            if (task.key, task.parameters.key(tiling)) not in self._tried
            and not (isinstance(runner, RefusesSomeTilings) and runner.refusal(task, tiling))
        ]

    def _search(self, pending: list[tuple[Task, Tiling]], runs: int) -> None:
        tasks = list(dict.fromkeys(task for task, _ in pending))
        if tasks := tasks[: min(_MOST_SEARCHED, runs // _RUNS_PER_SHAPE or runs // 2)]:
            plan = Plan(Budget(runs // len(tasks)))
            drive(StoredStudy(self._store, tasks, plan, self._runner, self._label, self._count), self._runner)

    def _run(self, pending: list[tuple[Task, Tiling]]) -> None:
        for task, tiling in pending:
            self._tried.add((task.key, task.parameters.key(tiling)))
            setting, run = self._runner.setting(task), self._runner.run(task, tiling)
            # The run is filed under a request for just this tiling. Filed under the task itself, with no
            # result, it would pass for part of an interrupted search, and use up the next search's budget.
            pinned = replace(task, pins=tuple(sorted(tiling.items())))
            self._store.record(pinned, replace(setting, identity=self._label or setting.identity), run)
            self._count(run)

    def _count(self, run: Measurement) -> None:
        self._spent += 1
        self._on_run(run)

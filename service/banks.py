"""Use case: the tuned tilings of the stock MatMulV3 that deserve a place in its knowledge bank.

An entry serves every problem that shares its key, so it is judged by all that the store knows of any of them.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.service.gains import Library, beats_library, measured_library
from tilewright.service.lookup import stored_json
from tilewright.service.request import Wanted, attempt
from tilewright.service.results import Failure, Result
from tilewright.service.views.results import library_text
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.storage.serving import refusal
from tilewright.tuner.bank import format as bank

_Place = tuple[str, bytes]
"""A file of the bank, and a key in it."""


class BankEntry(TypedDict):
    """One line of a bank, and the result that it comes from."""

    file: str
    """Its path below the bank's folder."""
    record: dict[str, Any]
    problem: dict[str, Any]
    time_us: float
    evidence: Evidence
    library: Library
    caution: str | None
    replaces: list[Tiling]
    """The store's other results and runners-up for this key. Any other line with it is the user's own."""


class Retired(TypedDict):
    """A line that an earlier export may have written, and that must leave the bank."""

    file: str
    record: dict[str, Any]
    problem: dict[str, Any]
    reason: str


class Bank(TypedDict):
    entries: list[BankEntry]
    left_out: list[Failure]
    retired: list[Retired]


class _Candidate(NamedTuple):
    task: Task
    result: Result
    least_gain: float


def make_bank(workspace: Workspace, items: Iterable[Wanted | Failure], filters: Filters) -> Bank:
    """Return an entry for each key of these problems that has a good one, and the reasons for the others."""
    if filters.evidence not in (None, Evidence.MEASURED, Evidence.SIMULATED):
        raise InputError(f"a bank takes evidence measured or simulated, not {filters.evidence}")
    known: dict[_Place, dict[str, Task]] = {}
    wanted: dict[_Place, list[Wanted]] = {}
    made: Bank = {"entries": [], "left_out": [], "retired": []}
    for definition in workspace.store.device_runs.definitions("matmul", bank.KERNEL):
        # Its chip may have been redefined since.
        with suppress(InputError):
            task = workspace.task({**definition, "pins": {}, "allow": []})
            known.setdefault(_place(task), {})[task.problem_key] = task
    for item in items:
        place = attempt(_place, item)
        if isinstance(place, dict):
            made["left_out"].append(place)
        elif isinstance(item, Wanted):
            wanted.setdefault(place, []).append(item)
            known.setdefault(place, {}).setdefault(item.task.problem_key, replace(item.task, pins=()))
    for place in sorted(known):
        key = _Key(workspace, place[0], list(known[place].values()), filters)
        made["retired"] += key.retired()
        if place in wanted:
            key.choose(wanted[place], made)
    return made


def _place(task: Task) -> _Place:
    key = bank.key_bytes(bank.info_dict(task))
    return bank.file_name(task), key


def _name(task: Task) -> str:
    return f"{task.shape} {task.problem.value('dtype')}"


class _Key:
    """The known problems that share one key on one chip."""

    def __init__(self, workspace: Workspace, file: str, tasks: list[Task], filters: Filters) -> None:
        self._workspace, self._file, self._filters = workspace, file, filters
        self._records = dict(zip(tasks, workspace.store.records_of(tasks), strict=True))
        self._runs = cache(partial(workspace.store.device_runs.against_library, toolchain=filters.toolchain))
        # A record has only the marks of its own results' tilings.
        self._marks = cache(workspace.store.records.marks)
        self._library_us = cache(lambda task: task.model().library_us())
        self._tilings = {
            each.tiling_key: (task, json.loads(each.document)["tiling"])
            for task, record in self._records.items()
            for each in record.results
        }
        # An earlier export may have written a runner-up, which is no stored result.
        for task in tasks:
            self._tilings |= {key: (task, each) for key, each in self._runs(task).contenders.items()}

    def retired(self) -> Iterator[Retired]:
        for task, tiling in self._tilings.values():
            if reason := self._known_fault(tiling):
                record = bank.record(task, tiling)
                yield {"file": self._file, "record": record, "problem": task.fields(), "reason": reason}

    def choose(self, wanted: list[Wanted], made: Bank) -> None:
        """Add the key's best entry to the bank or, if it has none, a reason for each problem."""
        asked = {item.task: attempt(self._candidate, item) for item in wanted}
        others = () if any(task.pins for task in asked) else self._records.keys() - asked.keys()
        found = [*asked.values(), *(attempt(self._candidate, Wanted(task)) for task in others)]
        if not (candidates := [each for each in found if isinstance(each, _Candidate)]):
            made["left_out"] += [each for each in asked.values() if isinstance(each, dict)]
            return
        task, result, _ = max(
            candidates, key=lambda x: (x.result["evidence"] == Evidence.MEASURED, x.least_gain, x.task.key)
        )
        entry: BankEntry = {
            "file": self._file,
            "record": bank.record(task, result["tiling"]),
            "problem": task.fields(),
            "time_us": result["time_us"] or 0.0,
            "evidence": result["evidence"],
            "library": result["library"],
            "caution": result.get("caution"),
            "replaces": [tiling for _, tiling in self._tilings.values() if tiling != result["tiling"]],
        }
        made["entries"].append(entry)

    def _candidate(self, task: Task) -> _Candidate:
        """Return the task's result if it may be the key's entry, or else the best runner-up that may.

        Raises `NoTilingError` with the reason against the result.
        """
        result = self._result(task)
        try:
            return self._judged(task, result)
        except NoTilingError:
            for runner_up in self._runners_up(task, result):
                with suppress(NoTilingError):
                    return self._judged(task, runner_up)
            raise

    def _runners_up(self, task: Task, result: Result) -> Iterator[Result]:
        """Yield the other tilings that were checked and beat the library in its setting, best first."""
        setting = Setting(result["evidence"], result["toolchain"], result["label"], result["cache"])
        runs = [each for each in self._workspace.store.measurements(task, setting) if each.checked]
        found = [
            (tiling, library)
            for tiling in self._runs(task).contenders.values()
            if tiling != result["tiling"] and (library := measured_library(runs, tiling))
        ]
        for tiling, library in sorted(found, key=lambda each: each[1]["speedup"] or 0, reverse=True):
            if beats_library(library):
                time_us = library["time_us"] / (library["speedup"] or 1)
                yield {**result, "tiling": tiling, "time_us": time_us, "library": library}

    def _judged(self, task: Task, result: Result) -> _Candidate:
        """Return a result as a candidate for the whole key. Raises `NoTilingError` if it cannot be."""
        tiling, library = result["tiling"], result["library"]
        if fault := self._known_fault(tiling):
            raise NoTilingError(fault)
        extremes = list(bank.extremes(task))
        for other in extremes:
            if broken := other.space().violations(tiling):
                raise NoTilingError(
                    f"it is illegal for {_name(other)}, which shares its key: {broken[0].message}"
                )
        # The model only carries the known gain over to the other sizes, so its own error mostly cancels.
        scale = (library["speedup"] or 0) / self._predicted_gain(task, tiling)
        gains = {
            other: self._measured_gain(other, tiling) or scale * self._predicted_gain(other, tiling)
            for other in (*extremes, *self._records)
            if not self._runs(other).out_of_reach
        }
        if (least := min(gains.values(), default=0)) < 1:
            slower = _name(min(gains, key=gains.__getitem__))
            raise NoTilingError(f"its predicted gain is {least:.2f}x for {slower}, which shares its key")
        return _Candidate(task, result, least)

    def _result(self, task: Task) -> Result:
        if reason := self._runs(task).out_of_reach:
            raise NoTilingError(reason)
        text = stored_json(self._workspace, task, self._filters._replace(evidence=Evidence.MEASURED))
        if text is None and self._filters.evidence == Evidence.SIMULATED:
            text = stored_json(self._workspace, task, self._filters)
            if text is None:
                raise NoTilingError("it has no result; tune it")
        if text is None:
            raise NoTilingError("it has no measured result; tune it with --runner torch")
        result: Result = json.loads(text)
        if result["stale"]:
            raise NoTilingError(f"its result is stale: {result['stale_reason']}; tune it again")
        if result["evidence"] == Evidence.MEASURED and not result["checked"]:
            raise NoTilingError("nothing checked its output; tune it with --runner torch")
        if result.get("held"):
            raise NoTilingError("its benchmark was not given the whole tiling; tune it with --runner torch")
        if "library" not in result:
            raise NoTilingError("the library's time is unknown; tune it with --runner torch")
        if not beats_library(result["library"]):
            raise NoTilingError(f"it is not known to beat the library, which takes {library_text(result)}")
        return result

    def _known_fault(self, tiling: Tiling) -> str | None:
        """Return why a tiling must not serve this key, by what is stored of any of its problems."""
        for task, record in self._records.items():
            key = task.parameters.key(tiling)
            own = max((each for each in record.results if each.tiling_key == key), default=None)
            if why := refusal(self._marks(task.problem_key).get(key, ()), self._filters, own):
                return f"for {_name(task)}, which has this key, {why.reason}"
            if (gain := self._measured_gain(task, tiling)) and gain < 1:
                return f"for {_name(task)}, which has this key, it measured {gain:.2f}x the library's speed"
        return None

    def _measured_gain(self, task: Task, tiling: Tiling) -> float | None:
        gains = self._runs(task).gains.get(task.parameters.key(tiling))
        return median(gains) if gains else None

    def _predicted_gain(self, task: Task, tiling: Tiling) -> float:
        return float(self._library_us(task) / task.model().simulate(tiling).task_us)

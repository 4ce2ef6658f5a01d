"""The one rule that decides whether a tiling may be handed out.

`refusal` is that rule. Lookups, estimates, neighbours, exports, job results, plans, lists and pages all
reach it, most of them through `servable`. Nothing here reads the database or loads a model.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.analytical.evidence import Evidence, Outcome
from tilewright.analytical.fields import Value
from tilewright.analytical.operator import Task
from tilewright.storage.best import ANY, EVIDENCE_RANK, Filters, Stored

WITHDRAWN = "withdrawn"

_FAILURES = {
    Outcome.WRONG.value: "it gave a wrong output",
    Outcome.BUILD_FAILED.value: "it failed to build",
    Outcome.CRASHED.value: "it crashed",
    Outcome.TIMEOUT.value: "it timed out",
}


class Mark(NamedTuple):
    """Something that speaks for or against a tiling: a withdrawal, a failed run, or a checked pass."""

    outcome: str
    """A run's `Outcome`, or `WITHDRAWN`."""
    id: int
    evidence: str
    toolchain: str
    identity: str
    reason: str
    given: str | None = None
    """In JSON, the only part of a failed tiling that reached the kernel."""


Marks = Mapping[str, Sequence[Mark]]
"""By the key of a tiling."""


class Record(NamedTuple):
    """All that the store holds of one problem, whatever the request that it came from."""

    results: Sequence[Stored]
    marks: Marks
    """At least those of the results' tilings."""

    def is_judged(self, rules_version: str) -> bool:
        return all(each.rules == rules_version for each in self.results)


class Refusal(NamedTuple):
    state: str
    """`withdrawn`, `wrong`, `failed`, `illegal` or `implausible`."""
    reason: str


def refusal(marks: Sequence[Mark], caller: Filters = ANY, result: Stored | None = None) -> Refusal | None:
    """Return why a tiling with these marks may not be handed out, or None if it may.

    `result` is the stored result that offers it. Without one it is the model's pick, which is legal.
    """
    for mark in marks:
        if mark.outcome == WITHDRAWN:
            return Refusal(WITHDRAWN, f"it was withdrawn: {mark.reason}")
    if result and result.state:
        return Refusal(result.state, result.reason)
    for mark in marks:
        if mark.outcome in _FAILURES and not _has_passed_since(mark, marks, caller, result):
            state = "wrong" if mark.outcome == Outcome.WRONG else "failed"
            label = f" under the label {mark.identity}" if mark.identity else ""
            detail = mark.reason.strip().partition("\n")[0][:200]
            return Refusal(state, _FAILURES[mark.outcome] + label + (detail and f": {detail}"))
    return None


def _has_passed_since(failure: Mark, marks: Sequence[Mark], caller: Filters, result: Stored | None) -> bool:
    """Whether a later checked run passed in the caller's setting, on evidence as strong as the failure's.

    A caller who does not name a toolchain or a label is taken to have that of the device result on offer,
    which the answer states, or else that of the failure.
    """
    assumed = result if result and result.evidence != Evidence.SIMULATED else failure
    toolchain = assumed.toolchain if caller.toolchain is None else caller.toolchain
    label = assumed.identity if caller.label is None else caller.label
    return any(
        each.outcome == Outcome.OK
        and each.id > failure.id
        and (each.toolchain, each.identity) == (toolchain, label)
        and EVIDENCE_RANK[each.evidence] >= EVIDENCE_RANK[failure.evidence]
        for each in marks
    )


class Narrowing(NamedTuple):
    """A request, as far as it narrows what may be answered."""

    key: str
    """Its `Task.key`."""
    pins: Collection[tuple[str, Value]]
    allow: Collection[str]

    def admits(self, result: Stored) -> bool:
        """Whether the result's tiling has the pinned values, and needs nothing that is not allowed."""
        if result.task_key == self.key:
            return True
        document = json.loads(result.document)
        if any(document["tiling"].get(name) != value for name, value in self.pins):
            return False
        if result.needs is not None and set(result.needs.split(",")) <= {"", *self.allow}:
            return True
        return set(document["pins"].items()) <= set(self.pins) and set(document["allow"]) <= set(self.allow)

    def is_covered_by(self, result: Stored) -> bool:
        """Whether the result's search could choose every tiling that this request admits."""
        if result.task_key == self.key:
            return True
        document = json.loads(result.document)
        return set(document["pins"].items()) <= set(self.pins) and set(self.allow) <= set(document["allow"])


def narrowing(task: Task) -> Narrowing:
    return Narrowing(task.key, task.pins, task.allow)


def servable(record: Record, request: Narrowing, caller: Filters = ANY) -> list[Stored]:
    """Return the results of a judged record that may answer the request, in any setting."""
    return [
        each
        for each in record.results
        if not refusal(record.marks.get(each.tiling_key, ()), caller, each) and request.admits(each)
    ]


def refused_tilings(marks: Marks, caller: Filters = ANY) -> Iterable[str]:
    """Return the keys of the tilings that no estimate may offer."""
    return (key for key, theirs in marks.items() if refusal(theirs, caller))


def failed_parts(marks: Iterable[Mark]) -> list[dict[str, Any]]:
    """Return the parts of a tiling that failed without the rest of it reaching the kernel."""
    return [json.loads(each.given) for each in marks if each.given]


def with_failed_parts(results: Sequence[Stored], marks: Marks) -> Marks:
    """Return the marks, with those of each failed part also on the simulated results that have that part.

    A tiling that has a device's result is left to its own runs.
    """
    parts = [(part, theirs) for theirs in marks.values() for part in failed_parts(theirs)]
    proven = {each.tiling_key for each in results if each.evidence != Evidence.SIMULATED}
    extended = dict(marks)
    for each in results if parts else ():
        tiling = json.loads(each.document)["tiling"]
        for part, theirs in parts:
            if each.tiling_key not in proven and part.items() <= tiling.items():
                runs = (mark for mark in theirs if mark.outcome != WITHDRAWN)
                extended[each.tiling_key] = [*extended.get(each.tiling_key, ()), *runs]
    return extended

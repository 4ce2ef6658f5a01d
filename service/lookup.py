"""Use case: the best known tiling of a task, at once. A lookup never measures.

Which tilings may be handed out is decided by `tilewright.storage.serving`; this module chooses among them.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import Value
from tilewright.analytical.fixes import ranking_time
from tilewright.analytical.model import Model, Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.results import Result, Withheld, result, subject
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Filters, Stored, nearest_of
from tilewright.storage.documents import compact
from tilewright.storage.serving import Record, narrowing, refusal, servable

_NEIGHBOURS = 4
_MOST_HINTS = 3

_Frozen = tuple[tuple[str, int], ...]


class Answer(NamedTuple):
    text: str
    """A `Result` in JSON."""
    source: str
    """Its `origin`, or `stale`."""
    result_id: int | None = None
    """That of the stored result, if it is one."""


class _Loan(NamedTuple):
    shape: str
    evidence: Evidence
    tiling: _Frozen


def lookup_json(workspace: Workspace, task: Task, filters: Filters = ANY, *, counted: bool = False) -> str:
    """The stored best, else an estimate, as a `Result` in JSON. Raises `NoTilingError`.

    `counted` says that somebody wants to run this problem, so that a miss joins the list of those to tune.
    """
    record = workspace.record(task)
    answer = full_answer(workspace, task, record, filters)
    if counted:
        count_miss(workspace, task, record, answer)
    return answer.text


def lookup(workspace: Workspace, task: Task, filters: Filters = ANY, *, counted: bool = False) -> Result:
    document: Result = json.loads(lookup_json(workspace, task, filters, counted=counted))
    return document


def stored_json(workspace: Workspace, task: Task, filters: Filters = ANY) -> str | None:
    answer = stored_answer(task, workspace.record(task), filters)
    return answer.text if answer else None


def stored_best(task: Task, record: Record, filters: Filters = ANY) -> Stored | None:
    """The best result of a judged record that may answer the task.

    A simulated search that was narrower than the task does not count, since an estimate may well beat it.
    """
    request = narrowing(task)
    results = [
        each
        for each in servable(record, request, filters)
        if each.evidence != Evidence.SIMULATED or request.is_covered_by(each)
    ]
    return nearest_of(results, task.model_version, filters)


def stored_answer(task: Task, record: Record, filters: Filters = ANY) -> Answer | None:
    """`stored_best` as an answer. It needs no model."""
    best = stored_best(task, record, filters)
    return as_answer(task, best, filters) if best else None


def as_answer(task: Task, stored: Stored, filters: Filters = ANY) -> Answer:
    """A result of the task's problem, worded for this request and marked if it is stale."""
    text = stored.document
    if stored.task_key != task.key:
        text = compact({**json.loads(text), **subject(task)})
    if reason := _why_stale(stored, task.model_version, filters):
        return Answer(marked_stale(text, reason), "stale", stored.id)
    return Answer(text, "stored", stored.id)


def marked_stale(document: str, reason: str) -> str:
    return compact({**json.loads(document), "stale": True, "stale_reason": reason})


def _why_stale(best: Stored, model_version: str, filters: Filters) -> str | None:
    if best.is_stale(model_version):
        return "simulated under another version of the model"
    if filters.label not in (None, best.identity):
        return f"tuned for the label {best.identity!r}, not {filters.label!r}"
    if filters.toolchain not in (None, best.toolchain) and best.evidence != Evidence.SIMULATED:
        return f"tuned with the toolchain {best.toolchain!r}, not {filters.toolchain!r}"
    return None


def count_miss(workspace: Workspace, task: Task, record: Record, answer: Answer) -> None:
    """Only in memory. A stale answer counts too: it needs tuning as much."""
    if answer.source != "stored":
        workspace.store.misses.count(task, max((each.id for each in record.results), default=0))


def full_answer(workspace: Workspace, task: Task, record: Record, filters: Filters = ANY) -> Answer:
    """The stored best of a judged record, else an estimate. Raises `NoTilingError`.

    The estimate is the fastest of the model's pick, tuned neighbours' tilings re-fitted, and what narrower
    searches of the problem found.
    """
    if answer := stored_answer(task, record, filters):
        return answer
    suspects = frozenset(map(_frozen, workspace.store.suspect_tilings(task, filters)))
    pick, answer = _fastest(task, tuple(_loans(workspace, task, filters)), suspects)
    narrower = nearest_of(servable(record, narrowing(task), filters), task.model_version, filters)
    if narrower and not narrower.is_stale(task.model_version):
        tuned = Pick(json.loads(narrower.document)["tiling"], narrower.time_us)
        if _ranking_time(task, tuned) <= _ranking_time(task, pick):
            return as_answer(task, narrower, filters)
    hints: dict[str, list[Any]] = {
        "withheld": _withheld(task, record, filters),
        "tuned_with": _tuned_with(workspace, task),
    }
    if given := {name: each[:_MOST_HINTS] for name, each in hints.items() if each}:
        return answer._replace(text=compact({**json.loads(answer.text), **given}))
    return answer


def estimate(task: Task) -> Result:
    """The model's own pick, whatever the store holds."""
    model = task.model()
    return result(task, model.estimate(), Evidence.ESTIMATED)


def pick_avoiding(task: Task, suspects: Iterable[Tiling]) -> Pick:
    """The model's best tiling that is none of `suspects`. Raises `NoTilingError`."""
    return _fastest(task, (), frozenset(map(_frozen, suspects)))[0]


def _withheld(task: Task, record: Record, filters: Filters) -> list[Withheld]:
    """Newest first, and each tiling once."""
    found: dict[str, Withheld] = {}
    for each in sorted(filter(narrowing(task).admits, record.results), reverse=True):
        if why := refusal(record.marks.get(each.tiling_key, ()), filters, each):
            tiling = json.loads(each.document)["tiling"]
            found.setdefault(each.tiling_key, Withheld(tiling=tiling, state=why.state, reason=why.reason))
    return list(found.values())


def _tuned_with(workspace: Workspace, task: Task) -> list[dict[str, Value]]:
    """For each tuned task of this shape, the parameters in which it differs; the closest come first."""
    found: list[dict[str, Value]] = []
    for other in workspace.store.nearby.variants(task):
        changes = {
            name: theirs
            for name, ours in task.fields().items()
            if name != "chip" and (theirs := other["problem"].get(name, ours)) != ours
        }
        if other["pins"] != dict(task.pins):
            changes["set"] = ",".join(f"{name}={value}" for name, value in other["pins"].items())
        if tuple(other["allow"]) != task.allow:
            changes["allow"] = ",".join(other["allow"])
        if changes and changes not in found:
            found.append(changes)
    return sorted(found, key=len)


def _neighbours(workspace: Workspace, task: Task) -> Iterator[Task]:
    operator = task.operator
    for sizes in workspace.store.nearby.shapes(task)[:_NEIGHBOURS]:
        values: dict[str, Any] = task.fields() | dict(zip(operator.shape_fields, sizes, strict=True))
        # It was valid when it was stored, but today's checks may refuse it.
        with suppress(InputError):
            yield operator.task(values, workspace.catalogue, dict(task.pins), task.allow).on_chip(
                task.problem.chip
            )


def _loans(workspace: Workspace, task: Task, filters: Filters) -> Iterator[_Loan]:
    others = list(_neighbours(workspace, task))
    for other, record in zip(others, workspace.store.records_of(others) if others else (), strict=True):
        if best := nearest_of(servable(record, narrowing(other), filters), task.model_version, filters):
            tiling = json.loads(best.document)["tiling"]
            yield _Loan(other.shape, Evidence(best.evidence), tuple(tiling.items()))


# A fleet that starts up asks for the same untuned shapes from every machine.
@lru_cache(maxsize=4096)
def _fastest(task: Task, loans: tuple[_Loan, ...], suspects: frozenset[_Frozen]) -> tuple[Pick, Answer]:
    model = task.model()
    offers: list[tuple[Pick, _Loan | None]] = []
    for loan in loans:
        if (tiling := model.refit(dict(loan.tiling))) and _frozen(tiling) not in suspects:
            offers.append((Pick(tiling, model.simulate(tiling).task_us), loan))
    offers += ((pick, None) for pick in _own_picks(task, model, suspects))
    if not offers:
        raise NoTilingError("the model's picks were all withdrawn, or failed on a device; see their history")
    # At equal times, a tiling whose like has run on a device is the safer one.
    pick, lender = min(offers, key=lambda offer: (_ranking_time(task, offer[0]), _doubt(offer[1])))
    document = result(task, pick, Evidence.ESTIMATED)
    if lender:
        document["origin"] = "neighbour"
        document["neighbour"] = {"shape": lender.shape, "evidence": lender.evidence}
    return pick, Answer(compact(document), document["origin"])


def _ranking_time(task: Task, pick: Pick) -> float:
    return ranking_time(pick.time_us, task.problem.requires(pick.tiling))


def _doubt(loan: _Loan | None) -> int:
    return 1 if loan is None else 0 if loan.evidence == Evidence.MEASURED else 2


def _own_picks(task: Task, model: Model, suspects: frozenset[_Frozen]) -> Iterator[Pick]:
    """The model's pick or, if that is under suspicion, the tilings one move from it that are not."""
    pick = model.estimate()
    if _frozen(pick.tiling) not in suspects:
        yield pick
        return
    rows = model.neighbours(pick.tiling)
    for row, time_us in zip(rows.tolist(), model.simulate_rows(rows).tolist(), strict=True):
        tiling = dict(zip(task.parameters.names, row, strict=True))
        if _frozen(tiling) not in suspects:
            yield Pick(tiling, time_us)


def _frozen(tiling: Tiling) -> _Frozen:
    return tuple(sorted(tiling.items()))

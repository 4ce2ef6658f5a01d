"""Use case: the best known tiling of a task, at once. A lookup never measures, and never waits on a write."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from analytical.errors import NoTilingError
from analytical.evidence import Evidence
from analytical.model import Model, Pick, Tiling
from analytical.operator import Task
from service.results import Result, result
from service.workspace import Workspace
from storage.ladder import ANY, Filters, Stored, nearest_of

_NEIGHBOURS = 4

_Frozen = tuple[tuple[str, int], ...]


class Answer(NamedTuple):
    text: str
    """A `Result` in JSON."""
    source: str
    """Its `origin`, or `stale`."""


class _Loan(NamedTuple):
    shape: str
    evidence: Evidence
    tiling: _Frozen


def lookup_json(workspace: Workspace, task: Task, filters: Filters = ANY, *, counted: bool = False) -> str:
    """The stored best, else an estimate, as a `Result` in JSON. Raises `NoTilingError`.

    `counted` says that somebody wants to run this problem, so that a miss joins the list of those to tune.
    """
    results = workspace.store.results(task)
    answer = stored_answer(task, results, filters) or estimated_answer(workspace, task, filters)
    if counted:
        count_miss(workspace, task, results, answer)
    return answer.text


def lookup(workspace: Workspace, task: Task, filters: Filters = ANY, *, counted: bool = False) -> Result:
    document: Result = json.loads(lookup_json(workspace, task, filters, counted=counted))
    return document


def stored_json(workspace: Workspace, task: Task, filters: Filters = ANY) -> str | None:
    answer = stored_answer(task, workspace.store.results(task), filters)
    return answer.text if answer else None


def stored_answer(task: Task, results: Sequence[Stored], filters: Filters = ANY) -> Answer | None:
    """From the task's `Store.results`."""
    version = task.model_version
    best = nearest_of(results, version, filters)
    if best is None:
        return None
    if reason := _why_stale(best, version, filters):
        return Answer(marked_stale(best.document, reason), "stale")
    return Answer(best.document, "stored")


def marked_stale(document: str, reason: str) -> str:
    return _compact({**json.loads(document), "stale": True, "stale_reason": reason})


def _why_stale(best: Stored, model_version: str, filters: Filters) -> str | None:
    if best.is_stale(model_version):
        return "simulated under another version of the model"
    if filters.label not in (None, best.identity):
        return f"tuned for the label {best.identity!r}, not {filters.label!r}"
    if filters.toolchain not in (None, best.toolchain) and best.evidence != Evidence.SIMULATED:
        return f"tuned with the toolchain {best.toolchain!r}, not {filters.toolchain!r}"
    return None


def count_miss(workspace: Workspace, task: Task, results: Sequence[Stored], answer: Answer) -> None:
    """Only in memory. A stale answer counts too: it needs tuning as much."""
    if answer.source != "stored":
        workspace.store.misses.count(task, max((each.id for each in results), default=0))


def estimated_answer(workspace: Workspace, task: Task, filters: Filters = ANY) -> Answer:
    """The fastest of the model's pick and tuned neighbours' tilings, re-fitted. Raises `NoTilingError`."""
    suspects = frozenset(map(_frozen, workspace.store.suspect_tilings(task)))
    return _fastest(task, tuple(_loans(workspace, task, filters)), suspects)


def estimate(task: Task) -> Result:
    """The model's own pick, whatever the store holds."""
    model = task.model()
    return result(task, model, model.estimate(), Evidence.ESTIMATED)


def _loans(workspace: Workspace, task: Task, filters: Filters) -> Iterator[_Loan]:
    keys = workspace.store.nearby(task)[:_NEIGHBOURS]
    for results in workspace.store.results_of(keys) if keys else ():
        if best := nearest_of(results, task.model_version, filters):
            document = json.loads(best.document)
            shape = task.operator.shape_text(document["problem"])
            yield _Loan(shape, Evidence(best.evidence), tuple(document["tiling"].items()))


# A fleet that starts up asks for the same untuned shapes from every machine.
@lru_cache(maxsize=4096)
def _fastest(task: Task, loans: tuple[_Loan, ...], suspects: frozenset[_Frozen]) -> Answer:
    model = task.model()
    offers: list[tuple[Pick, _Loan | None]] = []
    for loan in loans:
        if (tiling := model.refit(dict(loan.tiling))) and _frozen(tiling) not in suspects:
            offers.append((Pick(tiling, model.simulate(tiling).task_us), loan))
    offers += ((pick, None) for pick in _own_picks(task, model, suspects))
    if not offers:
        raise NoTilingError("the model's picks were all withdrawn, or failed on a device; see their history")
    # At equal times, a tiling whose like has run on a device is the safer one.
    pick, lender = min(offers, key=lambda offer: (offer[0].time_us, _doubt(offer[1])))
    document = result(task, model, pick, Evidence.ESTIMATED)
    if lender:
        document["origin"] = "neighbour"
        document["neighbour"] = {"shape": lender.shape, "evidence": lender.evidence}
    return Answer(_compact(document), document["origin"])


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
        tiling = dict(zip(task.operator.tiling_names, row, strict=True))
        if _frozen(tiling) not in suspects:
            yield Pick(tiling, time_us)


def _frozen(tiling: Tiling) -> _Frozen:
    return tuple(sorted(tiling.items()))


def _compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))

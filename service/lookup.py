"""Use case: the best known tiling of a task, at once. A lookup never measures.

Which tilings may be handed out is decided by `tilewright.storage.serving`; this module chooses among them.
"""

import json
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import Value
from tilewright.analytical.fixes import ranking_time
from tilewright.analytical.model import Model, Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.neighbours import Borrowed, Frozen, borrowed
from tilewright.service.prior_runs import learnt_estimate
from tilewright.service.results import Result, Withheld, result, subject, untimed_result
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Filters, Stored, nearest_of
from tilewright.storage.documents import compact
from tilewright.storage.serving import Record, narrowing, refusal, servable

_MOST_HINTS = 3
_encode = msgspec.json.Encoder(enc_hook=lambda number: number.item()).encode
"""Writes an estimate, in a tenth of the time of `compact`. The hook is for numpy's numbers."""


class Answer(NamedTuple):
    text: str
    """A `Result` in JSON."""
    source: str
    """Its `origin`, or `stale`."""
    result_id: int | None = None
    """That of the stored result, if it is one."""


def lookup_json(workspace: Workspace, task: Task, filters: Filters = ANY, *, counted: bool = False) -> str:
    """Return the stored best, or else an estimate, as a `Result` in JSON. Raises `NoTilingError`.

    `counted` says that somebody wants to run this problem, so that a miss joins the list of those to tune.
    """
    record = workspace.record(task)
    answer = (wanted_answer if counted else full_answer)(workspace, task, record, filters)
    if counted:
        count_miss(workspace, task, record, answer, filters)
    return answer.text


def lookup(workspace: Workspace, task: Task, filters: Filters = ANY, *, counted: bool = False) -> Result:
    document: Result = msgspec.json.decode(lookup_json(workspace, task, filters, counted=counted))
    return document


def stored_json(workspace: Workspace, task: Task, filters: Filters = ANY) -> str | None:
    answer = stored_answer(task, workspace.record(task), filters)
    return answer.text if answer else None


def stored_best(task: Task, record: Record, filters: Filters = ANY) -> Stored | None:
    """Return the best result of a judged record that may answer the task.

    A simulated search that was narrower than the task does not count, since an estimate may well beat it.
    """
    if not record.results:
        return None
    request = narrowing(task)
    results = [
        each
        for each in servable(record, request, filters)
        if each.evidence != Evidence.SIMULATED or request.is_covered_by(each)
    ]
    return nearest_of(results, task.model_version, filters)


def stored_answer(task: Task, record: Record, filters: Filters = ANY) -> Answer | None:
    """Return `stored_best` as an answer, without loading a model."""
    best = stored_best(task, record, filters)
    return as_answer(task, best, filters) if best else None


def as_answer(task: Task, stored: Stored, filters: Filters = ANY) -> Answer:
    """Return a stored result of the task's problem, worded for this request and marked if it is stale."""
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


def count_miss(
    workspace: Workspace, task: Task, record: Record, answer: Answer | None, filters: Filters
) -> None:
    """Count a miss in memory. A stale answer counts too, since it needs tuning as much."""
    if not answer or answer.source != "stored":
        workspace.store.misses.count(task, max((each.id for each in record.results), default=0), filters)


def wanted_answer(workspace: Workspace, task: Task, record: Record, filters: Filters) -> Answer:
    """Return `full_answer`. Its refusal counts as a miss if there is no cost model: only tuning ends it."""
    try:
        return full_answer(workspace, task, record, filters)
    except NoTilingError:
        if task.cost() is None:
            count_miss(workspace, task, record, None, filters)
        raise


def full_answer(workspace: Workspace, task: Task, record: Record, filters: Filters = ANY) -> Answer:
    """Return the stored best of a judged record, or else an estimate. Raises `NoTilingError`.

    The estimate is the fastest of the model's pick, tuned neighbours' tilings re-fitted, and what narrower
    searches of the problem found.
    """
    if answer := stored_answer(task, record, filters):
        return answer
    stamp, has_marks, has_variants = workspace.store.nearby.survey(task)
    suspects = frozenset(
        map(_frozen, workspace.store.suspect_tilings(task, filters, parts=True) if has_marks else ())
    )
    lent = None if task.cost() else _learnt(workspace, task, filters, suspects)
    lent = borrowed(workspace, task, filters, stamp) if lent is None else lent
    pick, answer = _estimate(task, lent, suspects)
    if not (record.results or has_variants):
        return answer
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
    """Return the model's own pick, whatever the store holds."""
    return result(task, task.model().estimate(), Evidence.ESTIMATED)


def pick_avoiding(task: Task, suspects: Iterable[Tiling]) -> Pick:
    """Return the model's best tiling that is none of `suspects`. Raises `NoTilingError`."""
    return _estimate(task, (), frozenset(map(_frozen, suspects)))[0]


def _withheld(task: Task, record: Record, filters: Filters) -> list[Withheld]:
    """Return the stored tilings that may not be served, newest first and each once."""
    found: dict[str, Withheld] = {}
    for each in sorted(filter(narrowing(task).admits, record.results), reverse=True):
        if why := refusal(record.marks.get(each.tiling_key, ()), filters, each):
            tiling = json.loads(each.document)["tiling"]
            found.setdefault(each.tiling_key, Withheld(tiling=tiling, state=why.state, reason=why.reason))
    return list(found.values())


def _tuned_with(workspace: Workspace, task: Task) -> list[dict[str, Value]]:
    """Return how each tuned task of this shape differs from the task. The closest come first."""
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


def _learnt(
    workspace: Workspace, task: Task, filters: Filters, suspects: frozenset[Frozen]
) -> tuple[Borrowed, ...] | None:
    """Return the tiling that the runs of other shapes suggest, if any; None if there are no such runs."""
    if not (learnt := learnt_estimate(workspace, task, filters)):
        return None
    estimate, evidence = learnt

    def suggestions() -> Iterator[tuple[Tiling, str | None]]:
        yield from estimate.proven(task)
        # The kernel's own baseline is safer than a tiling that has never run.
        if not any(_own_picks(task, suspects)):
            yield from estimate.untried(task)

    offers = (
        Borrowed(shape, evidence, tuple(tiling.items()))
        for tiling, shape in suggestions()
        if not _is_suspect(tiling, suspects)
    )
    return tuple(islice(offers, 1))


def _refitted(task: Task, tilings: list[Tiling]) -> list[Pick | None]:
    """Return each tiling re-fitted to the task, with its time. An unknown time counts as infinite."""
    space, cost = task.space(), task.cost()
    if isinstance(space, Model):
        return space.refitted(tilings)
    found = map(space.refit, tilings)
    return [Pick(each, cost.simulate(each).task_us if cost else math.inf) if each else None for each in found]


# A fleet that starts up asks for the same untuned shapes from every machine.
@lru_cache(maxsize=4096)
def _estimate(task: Task, lent: tuple[Borrowed, ...], suspects: frozenset[Frozen]) -> tuple[Pick, Answer]:
    """Choose among the operator's own pick and the neighbours' tilings. Raises `NoTilingError`."""
    cost = task.cost()
    refitted = _refitted(task, [dict(each.tiling) for each in lent]) if lent else []
    candidates: list[tuple[Pick, Borrowed | None]] = [
        (pick, each)
        for pick, each in zip(refitted, lent, strict=True)
        if pick and not _is_suspect(pick.tiling, suspects)
    ]
    candidates += ((pick, None) for pick in _own_picks(task, suspects))
    if not candidates and (cost or suspects):
        raise NoTilingError("every tiling to offer was withdrawn, or failed on a device; see their history")
    if not candidates:
        raise NoTilingError(f"{task.operator.name} has no cost model and no baseline for it; tune it first")
    # At equal or unknown times, a tiling whose like has run on a device is the safer one.
    if len(candidates) > 1:
        candidates.sort(key=lambda each: (_ranking_time(task, each[0]), _risk(each[1])))
    pick, neighbour = candidates[0]
    document = result(task, pick, Evidence.ESTIMATED) if cost else untimed_result(task, pick.tiling)
    if neighbour and neighbour.shape:
        document["origin"] = "neighbour"
        document["neighbour"] = {"shape": neighbour.shape, "evidence": neighbour.evidence}
    return pick, Answer(_encode(document).decode(), document["origin"])


def _ranking_time(task: Task, pick: Pick) -> float:
    return ranking_time(pick.time_us, task.problem.requires(pick.tiling))


def _risk(neighbour: Borrowed | None) -> int:
    return 1 if neighbour is None else 0 if neighbour.evidence == Evidence.MEASURED else 2


def _own_picks(task: Task, suspects: frozenset[Frozen]) -> Iterator[Pick]:
    """Yield the cost model's pick or, if that is under suspicion, the tilings one move from it that are not.

    With no cost model, the only pick is the baseline, whose unknown time counts as infinite.
    """
    space, cost = task.space(), task.cost()
    if cost is None:
        if (baseline := space.baseline()) and not _is_suspect(baseline, suspects):
            yield Pick(baseline, math.inf)
    elif not _is_suspect((pick := cost.estimate()).tiling, suspects):
        yield pick
    else:
        rows = space.neighbours(pick.tiling)
        picks = map(Pick, map(task.parameters.tiling, rows.tolist()), cost.simulate_rows(rows).tolist())
        yield from (each for each in picks if not _is_suspect(each.tiling, suspects))


def _is_suspect(tiling: Tiling, suspects: frozenset[Frozen]) -> bool:
    """Whether the tiling is a suspect, or contains one that is only part of a tiling."""
    return any(all(tiling.get(name) == value for name, value in each) for each in suspects)


def _frozen(tiling: Tiling) -> Frozen:
    return tuple(sorted(tiling.items()))

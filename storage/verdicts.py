"""What today's rules say of a stored result. Asking them loads the model, so the store keeps the answer."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.storage.documents import compact


class Verdict(NamedTuple):
    """The columns of `verdicts`."""

    rules: str
    """The `Operator.rules_version` that gave it."""
    state: str
    """`illegal`, `implausible`, or empty if the rules have nothing against the result."""
    reason: str
    needs: str | None
    """The allowances that a search needs to reach the tiling, with commas between; None if it needs pins."""
    document: str | None
    """The result as it would be written today, if that differs from the stored text."""


def judge(task: Task, evidence: str, text: str) -> Verdict:
    """Return the verdict on a result of the task's problem. `text` is the result in JSON."""
    operator, document = task.operator, json.loads(text)
    tiling = task.parameters.whole(document["tiling"])
    state, reason, needs = "illegal", illegality(task, tiling), None
    if not reason:
        reason = "" if evidence == Evidence.SIMULATED else implausibility(task, document["time_us"])
        state = "implausible" if reason else ""
        needs = _needed_allowances(task, tiling)
        document = _up_to_date(task, document, tiling)
    today = compact(document)
    return Verdict(operator.rules_version, state, reason, needs, None if today == text else today)


def illegality(task: Task, tiling: Tiling) -> str:
    """Return why today's rules forbid the tiling, or an empty text if they allow it."""
    if differing := tiling.keys() ^ set(task.parameters.names):
        return f"its fields are not today's, and have no default: {', '.join(sorted(differing))}"
    broken = "; ".join(each.message for each in task.space().violations(tiling))
    return broken and f"today's rules forbid it: {broken}"


def implausibility(task: Task, time_us: float) -> str:
    """Return why a device cannot have taken this time, or an empty text if it can."""
    if not (cost := task.cost()) or time_us >= (bound_us := cost.bound_us()):
        return ""
    return (
        f"its time, {time_us:.4g} us, is under the physical bound of {bound_us:.4g} us; "
        "check that the benchmark prints microseconds"
    )


def in_space(task: Task, tiling: Tiling) -> bool:
    """Whether a search of the task may choose the tiling."""
    if any(tiling.get(name) != value for name, value in task.pins) or illegality(task, tiling):
        return False
    try:
        return task.space().refit(tiling) == tiling
    except (InputError, NoTilingError):
        return False


def _needed_allowances(task: Task, tiling: Tiling) -> str | None:
    if in_space(replace(task, pins=(), allow=()), tiling):
        return ""
    needed = sorted(task.operator.allowances)
    if not in_space(replace(task, pins=(), allow=tuple(needed)), tiling):
        return None
    for allowance in list(needed):
        if in_space(replace(task, pins=(), allow=tuple(set(needed) - {allowance})), tiling):
            needed.remove(allowance)
    return ",".join(needed)


def _up_to_date(task: Task, document: Mapping[str, Any], tiling: Tiling) -> dict[str, Any]:
    today = {**document, "tiling": tiling, "requires": list(task.problem.requires(tiling))}
    today["problem"] = {**task.fields(), "chip": document["problem"]["chip"]}
    if caution := task.problem.result_caution(tiling, document["evidence"]):
        today["caution"] = caution
    else:
        today.pop("caution", None)
    if baseline := today.get("baseline"):
        theirs = task.parameters.whole(baseline["tiling"])
        today["baseline"] = {**baseline, "tiling": theirs, "requires": list(task.problem.requires(theirs))}
    return today

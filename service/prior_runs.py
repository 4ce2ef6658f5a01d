"""What the store knows of a kernel that has no cost model: runs for a search, and estimates for a lookup."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.operator import Task
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.tuner.history import PriorRuns

if TYPE_CHECKING:
    from tilewright.storage.kernel_runs import BriefRun, ProblemRuns
    from tilewright.tuner.sampling.estimate import LearntEstimate

_RELATED, _ESTIMATED_FROM = 24, 48
"""How many problems a search and an estimate take times from. The others tell only of their failures."""
_FASTEST, _FIRST = 16, 16
"""How many of a problem's fastest tilings are read, and how many of its first, which are the most varied."""
_MOST_KEPT = 32

_Learnt = tuple["LearntEstimate", Evidence] | None
_LEARNT = WeakKeyDictionary[Workspace, dict[tuple[Any, ...], tuple[Any, _Learnt]]]()
_LEARNING = threading.Lock()


def related_runs(workspace: Workspace, task: Task, setting: Setting) -> list[PriorRuns]:
    """Return the most telling runs of the kernel's other problems, the most similar problem first."""
    from tilewright.storage.nearby import distance  # `--help` must not load SQLAlchemy

    problems = workspace.store.kernel_runs.by_problem(task, setting)
    problems.pop(task.problem_key, None)
    ordered = sorted(
        problems.values(), key=lambda each: (each.kind != task.problem_kind, distance(each.sizes, task.sizes))
    )
    return list(_read(workspace, task, ordered, _RELATED))


def learnt_estimate(workspace: Workspace, task: Task, filters: Filters) -> _Learnt:
    """Return what the kernel's runs have taught, and their evidence. New results make it learn again."""
    if not (stamp := workspace.store.kernel_runs.stamp(task)):
        return None
    key = (task.operator, task.problem.chip, task.problem_kind, filters)
    kept = _LEARNT.setdefault(workspace, {})
    if (found := kept.get(key)) and found[0] == stamp:
        return found[1]
    # Many lookups may miss at once, and one of them is enough to do the learning.
    with _LEARNING:
        if not (found := kept.pop(key, None)) or found[0] != stamp:
            found = stamp, _learn(workspace, task, filters)
        kept[key] = found
        if len(kept) > _MOST_KEPT:
            del kept[next(iter(kept))]
    return found[1]


def _learn(workspace: Workspace, task: Task, filters: Filters) -> _Learnt:
    from tilewright.tuner.sampling.estimate import LearntEstimate  # scipy takes long to import

    stored = workspace.store.kernel_runs
    if not (setting := stored.latest_setting(task, filters)):
        return None
    # A tiling that ran with another dtype may not even build with this one.
    problems = [each for each in stored.by_problem(task, setting).values() if each.kind == task.problem_kind]
    step = max(1, len(problems) / _ESTIMATED_FROM)
    spread = dict.fromkeys(
        [*(int(each * step) for each in range(min(len(problems), _ESTIMATED_FROM))), *range(len(problems))]
    )
    problems.sort(key=lambda each: each.sizes)
    runs = list(_read(workspace, task, [problems[each] for each in spread], _ESTIMATED_FROM))
    estimate = LearntEstimate.of(runs, stored.withdrawn(task))
    return (estimate, setting.evidence) if estimate else None


def _read(
    workspace: Workspace, task: Task, problems: Sequence[ProblemRuns], timed: int
) -> Iterator[PriorRuns]:
    """Yield the chosen runs of the first `timed` problems, and each further tiling's first failure."""
    failures = set[tuple[str, str, str]]()
    for place, problem in enumerate(problems):
        failed = {
            (problem.kind, each.tiling_key, each.outcome)
            for each in problem.runs
            if each.outcome != Outcome.OK
        }
        chosen = {key for _, key, _ in failed - failures} | (
            _most_telling(problem.runs) if place < timed else set()
        )
        failures |= failed
        if chosen:
            # An edit of the kernel's declaration may have left the problem or a tiling behind.
            with suppress(InputError):
                values = json.loads(problem.definition)["problem"] | {"chip": task.problem.chip.name}
                other = task.operator.task(values, workspace.catalogue)
                yield PriorRuns(
                    other, _legal_runs(other, [each for each in problem.runs if each.tiling_key in chosen])
                )


def _most_telling(runs: list[BriefRun]) -> set[str]:
    times_us = {each.tiling_key: each.time_us for each in runs if each.time_us}
    return {*sorted(times_us, key=times_us.__getitem__)[:_FASTEST], *list(times_us)[:_FIRST]}


def _legal_runs(task: Task, runs: list[BriefRun]) -> list[Measurement]:
    import numpy as np

    parameters, found, rows = task.parameters, [], []
    for key, outcome, time_us, checked in runs:
        with suppress(KeyError, ValueError):
            tiling = parameters.whole(json.loads(key))
            if len(tiling) == len(parameters.names):
                rows.append(parameters.row(tiling))
                found.append(Measurement(tiling, Outcome(outcome), time_us, bool(checked)))
    return list(compress(found, task.space().legal(np.array(rows, np.int64)))) if rows else []

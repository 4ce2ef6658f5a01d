"""Use case: keep the study that a client runs on its own machine. What the client says is checked first.

The classes are the messages between the two. A run's time cannot be checked beyond the physical bound.
"""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.fields import text_field
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.service.results import Result
from tilewright.service.study_store import Begun, StudyStore
from tilewright.service.workspace import Workspace
from tilewright.storage.documents import definition
from tilewright.storage.verdicts import illegality, implausibility, in_space
from tilewright.tuner.agenda import SearchResult
from tilewright.tuner.runners.base import cache_state, excerpt

_Count = Annotated[int, Field(ge=0, lt=2**31)]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class About(Message):
    """A task, and the setting in which the client times it."""

    problem: dict[str, Any]
    pins: dict[str, Any]
    allow: list[str]
    problem_key: str
    setting: Setting

    @classmethod
    def of(cls, task: Task, setting: Setting, **more: Any) -> Self:
        return cls(**definition(task), problem_key=task.problem_key, setting=setting, **more)


class Question(About):
    trials: _Count | None = None
    timeout_s: float = 0


class Recalled(Message):
    """A `Known` without its related runs, and the rest of a `Begun`."""

    runs: list[Measurement]
    interrupted: list[Measurement]
    incumbent: Tiling | None
    seeds: list[Tiling]
    banned: list[Tiling]
    suspects: list[Tiling]
    supersedes: int
    ended_runs: int


class Related(Message):
    definition: dict[str, Any]
    runs: list[Measurement]


class NewRun(About):
    run: Measurement


class NewResult(About):
    found: SearchResult
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    supersedes: _Count
    ended_runs: _Count


def finished(workspace: Workspace, asked: Question) -> Result | None:
    """Return the setting's result, unless its search got less far than this one would."""
    return StudyStore(workspace).finished(_task(workspace, asked), asked.setting, asked.trials)


def recall(workspace: Workspace, asked: Question) -> Recalled:
    """Return what the store knows of a task whose search begins."""
    task = _task(workspace, asked)
    known, begun = StudyStore(workspace).recall(task, asked.setting, asked.trials, asked.timeout_s)
    lists = {name: value for name, value in vars(known).items() if name != "related"}
    return Recalled(**lists, supersedes=begun.supersedes, ended_runs=begun.ended_runs)


def related(workspace: Workspace, asked: Question) -> list[Related]:
    """Return the runs of the other tasks that a search learns from."""
    others = StudyStore(workspace).related(_task(workspace, asked), asked.setting)
    return [Related(definition=definition(each.task), runs=list(each.runs)) for each in others]


def record(workspace: Workspace, told: NewRun) -> None:
    """Store one device run. Raises `InputError` if its tiling is illegal."""
    task = _task(workspace, told)
    if told.setting.evidence is not Evidence.MEASURED:
        raise InputError("only a device's runs are stored one by one")
    StudyStore(workspace).record(task, told.setting, _checked_run(task, told.run))


def conclude(workspace: Workspace, told: NewResult) -> Result:
    """Store a search's winner, and return the result. Raises `InputError` or `NoTilingError`."""
    task, found = _task(workspace, told), told.found
    found = replace(found, tiling=_legal(task, found.tiling))
    if not in_space(task, found.tiling):
        raise InputError("the winner is outside the task's pins and allowances")
    if found.baseline:
        _legal(task, found.baseline.tiling)
    if told.setting.evidence is Evidence.SIMULATED:
        runs = [replace(_checked_run(task, each), checked=False) for each in found.measurements]
        time_us = task.model().simulate(found.tiling).task_us
        found = replace(found, time_us=time_us, checked=False, measurements=runs)
    else:
        _require_runs(workspace, task, told.setting, found)
    begun = Begun(told.setting, told.supersedes, told.ended_runs)
    return StudyStore(workspace).conclude(task, begun, found, told.seed)


def _task(workspace: Workspace, about: About) -> Task:
    task, setting = workspace.task(vars(about)), about.setting
    text_field("toolchain", "").parse(setting.toolchain)
    text_field("label", "").parse(setting.identity)
    if setting.evidence not in (Evidence.SIMULATED, Evidence.MEASURED) or setting.cache != cache_state(task):
        raise InputError("a client's runs are simulated or measured, with L2 in the problem's own state")
    other_model = setting.evidence is Evidence.SIMULATED and setting.toolchain != task.model_version
    if other_model or task.problem_key != about.problem_key:
        raise InputError(
            "the server's chip or model differs from this client's; install the server's version"
        )
    return task


def _legal(task: Task, given: Tiling) -> Tiling:
    tiling = task.parameters.whole(task.parameters.parse(given))
    if reason := illegality(task, tiling):
        raise InputError(f"the server refuses this tiling: {reason}")
    return tiling


def _checked_run(task: Task, run: Measurement) -> Measurement:
    if not ((run.time_us or 0) > 0 if run.outcome is Outcome.OK else run.time_us is None):
        raise InputError("a good run has a positive time, and a failed run has none")
    return replace(run, tiling=_legal(task, run.tiling), reason=excerpt(run.reason))


def _require_runs(workspace: Workspace, task: Task, setting: Setting, found: SearchResult) -> None:
    """Refuse a winner that the stored runs do not bear out."""
    if reason := implausibility(task, found.time_us):
        raise InputError(f"the server refuses this result: {reason}")
    times_us = [
        each.time_us
        for each in workspace.store.measurements(task, setting)
        if each.time_us and each.tiling == found.tiling and each.checked >= found.checked
    ]
    if not (times_us and min(times_us) <= found.time_us <= max(times_us)):
        raise InputError("the server refuses this result: no stored runs of its tiling bear it out")

"""Use case: search the tilings of a batch of tasks, and store what was learnt."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, cast

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.lookup import as_answer
from tilewright.service.results import Result, result
from tilewright.service.workspace import Workspace
from tilewright.storage.best import EVIDENCE_RANK, Filters, Stored, best_of
from tilewright.tuner.agenda import SearchResult
from tilewright.tuner.history import Known, PriorRuns
from tilewright.tuner.runners.base import HasTimeout, Runner, ShouldStop, cache_state
from tilewright.tuner.search import drive
from tilewright.tuner.study import DEFAULT_TRIALS, Budget, Plan, Study

_RELATED_TASKS = 12
"""How many other tasks a device search learns from."""


class StoredStudy(Study):
    """A study that starts from the store, and stores each device run and each result as it comes.

    Device runs that led to no result yet are those of an interrupted search: they count against the budget.
    `label` stands in for the kernel's hash. `on_run` hears of each device run once it is stored.
    """

    def __init__(
        self,
        workspace: Workspace,
        tasks: Iterable[Task],
        plan: Plan,
        runner: Runner | None = None,
        label: str = "",
        on_run: Callable[[Measurement], None] = lambda run: None,
    ) -> None:
        super().__init__(tasks, plan, runner)
        self._workspace, self._store = workspace, workspace.store
        self._label, self._on_run = label, on_run
        self._begun: dict[Task, _Begun] = {}
        self._documents: dict[Task, Result] = {}

    def document(self, task: Task) -> Result:
        """Return a finished task's stored result, or raise the error that ended the task."""
        self.result(task)
        return self._documents[task]

    def recall(self, task: Task) -> Known:
        store, setting = self._store, _setting(task, self.runner, self._label)
        stored = store.results(task)
        if setting.evidence == Evidence.SIMULATED:
            # Simulated runs are cheap and repeatable: one write for all, and no history to sway the seed.
            self._begun[task] = _Begun(setting)
            return Known(seeds=_seeds(task, stored), banned=store.suspect_tilings(task))
        unclaimed = store.measurements(task, setting, own=True)[
            store.device_runs.count_claimed(task, setting) :
        ]
        # A whole budget of failures was a search that ended, with an error.
        trials = self.plan.budget.trials or DEFAULT_TRIALS
        ended = _opening_failures(unclaimed) // trials * trials
        self._begun[task] = _Begun(setting, max((each.id for each in stored), default=0), ended)
        incumbent = best_of(stored, task.model_version, Filters(*astuple(setting)))
        return Known(
            runs=_without_short_timeouts(store.measurements(task, setting), self.runner),
            interrupted=unclaimed[ended:],
            incumbent=json.loads(incumbent.document)["tiling"] if incumbent else None,
            seeds=_seeds(task, [each for each in stored if each.setting != astuple(setting)]),
            banned=store.withdrawn_tilings(task),
            suspects=store.suspect_tilings(task, setting),
            related=partial(_related, self._workspace, task, setting),
        )

    def record(self, task: Task, run: Measurement) -> None:
        if (setting := self._begun[task].setting).evidence != Evidence.SIMULATED:
            self._store.add_measurement(task, setting, run)
            self._on_run(run)

    def conclude(self, task: Task, found: SearchResult) -> None:
        setting, supersedes, ended_runs = self._begun.pop(task)
        simulated = setting.evidence == Evidence.SIMULATED
        if not simulated and found.tiling in self._store.suspect_tilings(task, setting):
            raise NoTilingError(
                "the winner was withdrawn, or failed elsewhere, during the search; tune again"
            )
        # Every run belongs to one result, so that the next search can tell which ones were interrupted.
        document = _document(task, setting, found, found.runs + ended_runs, self.plan.seed)
        self._store.add_result(task, setting, document, found.measurements if simulated else (), supersedes)
        self._documents[task] = document


class _Begun(NamedTuple):
    setting: Setting
    supersedes: int = 0
    """The newest result that the search takes into account."""
    ended_runs: int = 0
    """The runs of earlier searches that ended in an error."""


def tune(
    workspace: Workspace,
    task: Task,
    runner: Runner,
    budget: Budget,
    *,
    seed: int = 0,
    label: str = "",
    should_stop: ShouldStop = lambda: False,
    resume_since: datetime | None = None,
) -> Result:
    """Tune one task, and return its stored result. Raises `NoTilingError`, and what `drive` raises.

    A caller that may repeat a finished call passes `resume_since`, the database's time before its first
    try, and gets back a device result stored since then without any further run.
    """
    if resume_since and (
        text := workspace.store.result_since(task, _setting(task, runner, label), resume_since)
    ):
        return cast(Result, json.loads(text))
    study = StoredStudy(workspace, [task], Plan(budget, seed=seed), runner, label)
    drive(study, runner, should_stop=should_stop)
    return study.document(task)


def finished_result(
    workspace: Workspace, task: Task, runner: Runner, trials: int | None, label: str
) -> str | None:
    """Return the setting's result in JSON, unless its search got less far than `trials` would."""
    filters = Filters(*astuple(_setting(task, runner, label)))
    if not (stored := workspace.store.best(task, filters, covering=True)):
        return None
    found = json.loads(stored.document).get("search")
    # A search leaves its last run unspent if no finalist needs it: a new tiling takes two to win.
    if found and found["cut_short"] and not 0 < (trials or 0) <= found["runs"] + (found["runs"] > 2):
        return None
    return as_answer(task, stored).text


def finished_part(
    workspace: Workspace, tasks: Iterable[Task], runner: Runner, trials: int | None, label: str
) -> dict[Task, Result]:
    """Return the results that a batch has, if it stopped part of the way. A finished one is tuned anew."""
    results: dict[Task, str | None] = {}
    for task in tasks:
        # What cannot be tuned at all does not make a batch unfinished.
        with suppress(InputError, NoTilingError):
            task.model().baseline()
            results[task] = finished_result(workspace, task, runner, trials, label)
    if all(results.values()):
        return {}
    return {task: json.loads(text) for task, text in results.items() if text}


def _setting(task: Task, runner: Runner | None, label: str) -> Setting:
    setting = runner.setting(task) if runner else Setting(Evidence.MEASURED, "", "", cache_state(task))
    return replace(setting, identity=label or setting.identity)


def _seeds(task: Task, stored: list[Stored]) -> list[Tiling]:
    """Return the tilings that the present model might not find by itself, strongest evidence first."""
    foreign = (
        each for each in stored if each.evidence != Evidence.SIMULATED or each.is_stale(task.model_version)
    )
    ranked = sorted(foreign, key=lambda each: (EVIDENCE_RANK[each.evidence], each.id), reverse=True)
    return [json.loads(each.document)["tiling"] for each in ranked]


def _related(workspace: Workspace, task: Task, setting: Setting) -> list[PriorRuns]:
    store, related = workspace.store, []
    for each in store.device_runs.related_problems(task, setting, _RELATED_TASKS):
        # A chip's name may since have gone to hardware that lacks the task's dtype.
        with suppress(InputError):
            other = workspace.task(each)
            related.append(PriorRuns(other, store.measurements(other, setting)))
    return related


def _without_short_timeouts(runs: list[Measurement], runner: Runner | None) -> list[Measurement]:
    """Drop the timeouts that came before any good run, and under a shorter limit than the runner's.

    That limit may have been too short for any tiling, and those tilings are the model's best.
    """
    early, limit_s = _opening_failures(runs), runner.timeout_s if isinstance(runner, HasTimeout) else 0
    return [each for each in runs[:early] if (each.timeout_s or limit_s) >= limit_s] + runs[early:]


def _opening_failures(runs: list[Measurement]) -> int:
    return next((i for i, each in enumerate(runs) if each.outcome is Outcome.OK), len(runs))


def _document(task: Task, setting: Setting, found: SearchResult, runs: int, seed: int) -> Result:
    document: Result = {
        **result(task, Pick(found.tiling, found.time_us), setting.evidence),
        "checked": found.checked,
        "toolchain": setting.toolchain,
        "label": setting.identity,
        "cache": setting.cache,
        "pipes_us": found.pipes_us,
    }
    if baseline := found.baseline:
        document["baseline"] = {
            "tiling": baseline.tiling,
            "time_us": baseline.time_us,
            "evidence": found.baseline_evidence,
            "requires": list(task.problem.requires(baseline.tiling)),
            "speedup": baseline.time_us / found.time_us
            if found.baseline_evidence == setting.evidence
            else None,
        }
    document["search"] = {"stages": found.stages, "runs": runs, "seed": seed, "cut_short": found.cut_short}
    if found.held:
        document["held"] = found.held
    return document

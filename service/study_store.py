"""What a study reads from the store and writes to it."""

import json
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.gains import measured_library
from tilewright.service.lookup import as_answer
from tilewright.service.prior_runs import related_runs
from tilewright.service.results import Result, result
from tilewright.service.workspace import Workspace
from tilewright.storage.best import EVIDENCE_RANK, Filters, Stored, best_of
from tilewright.tuner.agenda import SearchResult
from tilewright.tuner.history import Known, PriorRuns
from tilewright.tuner.study import DEFAULT_TRIALS

_RELATED_TASKS = 12
"""How many other tasks a device search learns from."""


class Begun(NamedTuple):
    """What the store must be told again when a task's search ends."""

    setting: Setting
    supersedes: int = 0
    """The newest result that the search takes into account."""
    ended_runs: int = 0
    """The runs of earlier searches that ended in an error."""


class StudyStore:
    """It keeps nothing between calls, so a study may reach it over a network."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, workspace.store

    def recall(
        self, task: Task, setting: Setting, trials: int | None, timeout_s: float
    ) -> tuple[Known, Begun]:
        """Return what a search starts from. Device runs that led to no result are an interrupted search's."""
        store, stored = self._store, self._store.results(task)
        if setting.evidence == Evidence.SIMULATED:
            # Simulated runs are cheap and repeatable: one write for all, and no history to sway the seed.
            banned = store.suspect_tilings(task, parts=True)
            return Known(seeds=_seeds(task, stored), banned=banned), Begun(setting)
        claimed = store.device_runs.count_claimed(task, setting)
        unclaimed = store.measurements(task, setting, own=True)[claimed:]
        # A whole budget of failures was a search that ended, with an error.
        trials = trials or DEFAULT_TRIALS
        ended = _opening_failures(unclaimed) // trials * trials
        incumbent = best_of(stored, task.model_version, Filters(*astuple(setting)))
        known = Known(
            runs=_without_short_timeouts(store.measurements(task, setting), timeout_s),
            interrupted=unclaimed[ended:],
            incumbent=json.loads(incumbent.document)["tiling"] if incumbent else None,
            seeds=_seeds(task, [each for each in stored if each.setting != astuple(setting)]),
            banned=store.withdrawn_tilings(task),
            suspects=store.suspect_tilings(task, setting),
            related=partial(self.related, task, setting),
        )
        return known, Begun(setting, max((each.id for each in stored), default=0), ended)

    def related(self, task: Task, setting: Setting) -> list[PriorRuns]:
        """Return the runs of the most similar other tasks in the setting, the nearest first."""
        if task.cost() is None:
            return related_runs(self._workspace, task, setting)
        related = []
        for each in self._store.device_runs.related_problems(task, setting, _RELATED_TASKS):
            # A chip's name may since have gone to hardware that lacks the task's dtype.
            with suppress(InputError):
                other = self._workspace.task(each)
                related.append(PriorRuns(other, self._store.measurements(other, setting)))
        return related

    def record(self, task: Task, setting: Setting, run: Measurement) -> None:
        self._store.add_measurement(task, setting, run)

    def conclude(self, task: Task, begun: Begun, found: SearchResult, seed: int) -> Result:
        """Store a search's result and return it. Raises `NoTilingError` if it could not be served."""
        setting, supersedes, ended_runs = begun
        simulated = setting.evidence == Evidence.SIMULATED
        if not simulated and found.tiling in self._store.suspect_tilings(task, setting):
            raise NoTilingError("the winner was withdrawn or failed elsewhere during the search; tune again")
        # Every run belongs to one result, so that the next search can tell which ones were interrupted.
        document = _document(task, setting, found, found.runs + ended_runs, seed)
        if any(run.library_us for run in found.measurements) and (
            library := measured_library(self._store.measurements(task, setting), found.tiling)
        ):
            document["library"] = library
        self._store.add_result(task, setting, document, found.measurements if simulated else (), supersedes)
        return document

    def finished(self, task: Task, setting: Setting, trials: int | None) -> Result | None:
        """Return the setting's result, unless its search got less far than `trials` would."""
        if not (stored := self._store.best(task, Filters(*astuple(setting)), covering=True)):
            return None
        document: Result = json.loads(as_answer(task, stored).text)
        found = document.get("search")
        if not (found and found["cut_short"]):
            return document
        # A search leaves its last run unspent if no finalist needs it: a new tiling takes two to win.
        allowed = found.get("trials") or found["runs"] + (found["runs"] > 2)
        return document if 0 < (trials or 0) <= allowed else None


def _seeds(task: Task, stored: list[Stored]) -> list[Tiling]:
    """Return the tilings that the present model might not find by itself, strongest evidence first."""
    foreign = (
        each for each in stored if each.evidence != Evidence.SIMULATED or each.is_stale(task.model_version)
    )
    ranked = sorted(foreign, key=lambda each: (EVIDENCE_RANK[each.evidence], each.id), reverse=True)
    return [json.loads(each.document)["tiling"] for each in ranked]


def _without_short_timeouts(runs: list[Measurement], limit_s: float) -> list[Measurement]:
    """Drop the timeouts that came before any good run, and under a shorter limit than `limit_s`.

    That limit may have been too short for any tiling, and those tilings are the model's best.
    """
    early = _opening_failures(runs)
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
        comparable = found.baseline_evidence == setting.evidence
        document["baseline"] = {
            "tiling": baseline.tiling,
            "time_us": baseline.time_us,
            "evidence": found.baseline_evidence,
            "requires": list(task.problem.requires(baseline.tiling)),
            "speedup": baseline.time_us / found.time_us if comparable else None,
        }
    document["search"] = {"stages": found.stages, "runs": runs, "seed": seed, "cut_short": found.cut_short}
    document["search"]["builds"] = found.builds
    if found.trials:
        document["search"]["trials"] = found.trials
    if found.held:
        document["held"] = found.held
    return document

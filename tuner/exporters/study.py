"""Stored runs as Optuna studies, in a journal file that optuna-dashboard opens."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from tilewright.analytical.declared.values import fits
from tilewright.analytical.operator import Task
from tilewright.tuner.exporters.entry import Document, kind_text

optuna.logging.set_verbosity(optuna.logging.WARNING)


def journal(task: Task, searches: Mapping[str, Sequence[Document]]) -> str:
    """Return one study for each setting's runs, because only their times compete."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "study.log")
        storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
        for setting, stored in searches.items():
            # Runs from before an edit of a declared kernel may have other parameters.
            if not (runs := [each for each in stored if fits(task.parameters, each["tiling"])]):
                continue
            name = f"{task.operator.name} {task.shape}, {setting}"
            study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
            study.set_user_attr("problem", kind_text(task))
            study.set_user_attr("value", f"microseconds, {runs[0]['evidence']}")
            space = _space(task, runs)
            study.add_trials(_trial(each, space) for each in runs)
        return path.read_text(encoding="utf-8")


def _space(task: Task, runs: Sequence[Document]) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {}
    for field in task.parameters.fields:
        values = sorted({each["tiling"][field.name] for each in runs})
        is_ordered = field.kind == "integer" and not field.is_category
        space[field.name] = (
            IntDistribution(values[0], values[-1]) if is_ordered else CategoricalDistribution(values)
        )
    return space


def _trial(run: Document, space: dict[str, BaseDistribution]) -> FrozenTrial:
    trial = create_trial(
        state=TrialState.COMPLETE if run["time_us"] else TrialState.FAIL,
        value=run["time_us"] or None,
        params=run["tiling"],
        distributions=space,
        user_attrs={name: run[name] for name in ("outcome", "checked", "reason", "pipes_us")},
    )
    # Optuna keeps local times without a zone.
    stored_at = datetime.fromisoformat(run["created_at"]).astimezone().replace(tzinfo=None)
    trial.datetime_start = trial.datetime_complete = stored_at
    return trial

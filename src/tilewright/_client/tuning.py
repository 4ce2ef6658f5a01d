"""A study in the caller's process, on either backend's store."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from tilewright._client.progress import progress_bar
from tilewright._client.record import Document
from tilewright.analytical.evidence import Measurement
from tilewright.analytical.operator import Task
from tilewright.errors import InputError
from tilewright.service.jobs.settings import parse_submission
from tilewright.service.request import Wanted, attempt
from tilewright.service.results import Failure
from tilewright.service.study_store import StudyStore
from tilewright.service.tuning import StoredStudy, finished_part
from tilewright.tuner.runners.base import Runner
from tilewright.tuner.runners.callable import Benchmark, CallableRunner
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import drive
from tilewright.tuner.study import Budget, Plan


def parse_plan(sampler: Any, retry_failed: bool, **settings: object) -> tuple[Plan, str]:
    """Return a study's plan and its label, from settings that are checked as a job's are."""
    given = parse_submission(settings).settings
    budget = Budget(given["trials"], given["time_limit"])
    return Plan(budget, sampler, given["seed"], retry_failed), given["label"]


def tune_all(
    store: StudyStore,
    items: Sequence[Wanted | Failure],
    benchmark: Benchmark | None,
    plan: Plan,
    label: str,
    progress: bool | None,
) -> list[Document]:
    """Return a result or a failure for each item. Without a benchmark, our simulator times the tilings."""
    if not (benchmark is None or callable(benchmark)):
        raise InputError("run must be a function of a problem and a tiling that returns microseconds")
    runner: Runner = SimulatorRunner() if benchmark is None else CallableRunner(benchmark)
    tasks = [each.task for each in items if isinstance(each, Wanted)]
    resumable = [] if plan.retry_failed or benchmark is None else tasks
    kept = finished_part(store, resumable, runner, plan.budget.trials, label)
    numbers, documents = count(1), []
    with progress_bar("Tuning", len(items), progress) as bar:

        def show(run: Measurement) -> None:
            ending = f"{run.time_us:.4g} us" if run.time_us else run.outcome
            bar.set_postfix_str(f"run {next(numbers)}: {ending}", refresh=False)
            bar.update(0)

        study = StoredStudy(store, [each for each in tasks if each not in kept], plan, runner, label, show)

        def tuned(task: Task) -> Any:
            if task in kept:
                return kept[task]
            drive(study, runner, until=task)
            return study.document(task)

        for item in items:
            documents.append(dict(attempt(tuned, item)))
            bar.update()
    return documents

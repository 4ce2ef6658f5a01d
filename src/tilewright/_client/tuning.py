"""A study in the caller's process, on either backend's store."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from tilewright._client.progress import progress_bar
from tilewright._client.record import Document
from tilewright.analytical.evidence import Measurement
from tilewright.service.jobs.settings import parse_submission
from tilewright.service.request import Wanted
from tilewright.service.results import Failure
from tilewright.service.study_store import StudyStore
from tilewright.service.tuning import tune_batch
from tilewright.tuner.runners.base import Runner
from tilewright.tuner.runners.callable import Benchmark, CallableRunner
from tilewright.tuner.runners.simulator import SimulatorRunner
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
    runner: Runner = SimulatorRunner() if benchmark is None else CallableRunner(benchmark)
    numbers, documents = count(1), []
    with progress_bar("Tuning", len(items), progress) as bar:

        def show(run: Measurement) -> None:
            ending = f"{run.time_us:.4g} us" if run.time_us else run.outcome
            bar.set_postfix_str(f"run {next(numbers)}: {ending}", refresh=False)
            bar.update(0)

        for document in tune_batch(store, items, runner, plan, label, show):
            documents.append(dict(document))
            bar.update()
    return documents

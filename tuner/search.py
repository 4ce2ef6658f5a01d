"""The loop that drives a study with a runner. It uses nothing but the study's public calls."""

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.operator import Task
from tilewright.tuner.agenda import SearchResult
from tilewright.tuner.history import Known
from tilewright.tuner.runners.base import BuildsAhead, Interrupted, Runner, ShouldStop
from tilewright.tuner.study import Budget, Plan, Study


def drive(
    study: Study, runner: Runner, until: Task | None = None, should_stop: ShouldStop = lambda: False
) -> None:
    """Run a study's trials to its end, or `until` one task is finished.

    Raises `HostFault`, or `Interrupted` if `should_stop()`. Every finished run has been told by then.
    """
    builder = runner if isinstance(runner, BuildsAhead) else None
    while not (until and study.is_finished(until)) and (trial := study.ask()):
        if should_stop():
            raise Interrupted
        try:
            if builder and (likely := study.likely_after(trial)):
                builder.prepare(trial.task, likely)
            run = runner.run(trial.task, trial.tiling)
        except (InputError, NoTilingError) as error:
            study.fail(trial.task, error)
        else:
            study.tell(trial, run)


def search(
    task: Task, runner: Runner, budget: Budget | None = None, known: Known | None = None, seed: int = 0
) -> SearchResult:
    """Return one task's fastest tiling, with no store. Raises `NoTilingError`, and what `drive` raises."""
    study = Study([task], Plan(budget or Budget(), seed=seed), runner, {task: known or Known()})
    drive(study, runner)
    return study.result(task)

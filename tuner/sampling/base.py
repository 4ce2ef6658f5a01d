"""The contract between a study and a sampler, which chooses the new tilings that are worth a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fixes import ranking_time
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Known, Point, RunHistory


def random_rows(task: Task, count: int, seed: int) -> NDArray[np.int64]:
    """Return up to `count` random legal tilings, as rows. Raises `NoTilingError` if there is none."""
    if not len(rows := task.space().sample(count, np.random.default_rng(seed))):
        raise NoTilingError("no tiling is legal for this problem and its pins")
    return rows


def any_tiling(task: Task) -> Tiling:
    """Return the baseline, or else some legal tiling. Raises `NoTilingError` if there is none."""
    return task.space().baseline() or task.parameters.tiling(random_rows(task, 1, seed=0)[0])


class SearchState:
    """All that a sampler may know of one task. The study adds each run to `history` as it is told."""

    def __init__(self, task: Task, known: Known, evidence: Evidence, seed: int) -> None:
        """Raises `NoTilingError` if no tiling is legal."""
        self.task, self.evidence, self.seed, self.related = task, evidence, seed, known.related
        self.space, self.cost = task.space(), task.cost()
        self.history = history = RunHistory(task.parameters)
        self._banned_parts = [each for each in known.banned if len(each) < len(task.parameters.names)]
        self.closed = {history.point(each) for each in known.banned if each not in self._banned_parts}
        """The tilings that this search must not run."""
        self.admits: Callable[[Point], bool] = lambda point: True
        """A further condition that the next proposal must meet."""
        for run in compress(known.runs, self._holds([each.tiling for each in known.runs])):
            history.add(run)
        for point in map(history.point, compress(known.suspects, self._holds(known.suspects))):
            history.distrust(point)
        baseline = self.space.baseline()
        self.baseline = history.point(baseline) if baseline else None
        starts = filter(None, [baseline, *map(self.space.refit, known.seeds)])
        self.starts = list(dict.fromkeys(map(history.point, starts)))
        """The baseline, if the kernel names one, and then the winners of other settings."""

    def is_open(self, point: Point) -> bool:
        """Whether a legal tiling may be proposed: it has no verdict yet, and nothing forbids it."""
        settled = (self.history.timed, self.history.failed, self.history.uncounted, self.closed)
        has_part = (each.items() <= self.history.tiling(point).items() for each in self._banned_parts)
        return not (any(point in each for each in settled) or any(has_part)) and self.admits(point)

    def neighbours(self, point: Point) -> list[Point]:
        return list(map(tuple, self.space.neighbours(self.history.tiling(point)).tolist()))

    def predicted_us(self, point: Point) -> float:
        """Return the cost model's time for a tiling, or 0 if there is no cost model."""
        return self.cost.simulate(self.history.tiling(point)).task_us if self.cost else 0.0

    def handicap(self, point: Point) -> float:
        """Return the factor on a tiling's time when it competes, which is above 1 if it needs a fix."""
        return ranking_time(1.0, self.task.problem.requires(self.history.tiling(point)))

    def _holds(self, tilings: Sequence[Tiling]) -> list[bool]:
        """Return, for each stored tiling, whether it is legal today and this search may use it."""
        points = list(map(self.history.point, tilings))
        legal = self.space.legal(np.array(points, np.int64)).tolist() if points else []
        return [is_legal and point not in self.closed for point, is_legal in zip(points, legal, strict=True)]


class Proposer(ABC):
    """A sampler's work on one task. It proposes only legal tilings that are open."""

    knows_times = False
    """Whether it knows each time before the run, so that not even the baseline needs one."""

    def __init__(self, state: SearchState) -> None:
        self.state = state

    @abstractmethod
    def proposal(self) -> Point | None:
        """Return the tiling to run next, or None if nothing is left to gain. Asking again changes nothing."""

    @abstractmethod
    def stages(self) -> dict[str, int]:
        """Return how many candidates each stage of the pruning kept."""

    def likely_after(self, running: Point) -> list[Point]:
        """Return the proposals that may follow the run in progress, for a runner that builds ahead."""
        return []

    def rules_out(self, point: Point) -> bool:
        """Whether a run of this tiling is known to be in vain, from the runs of other tasks."""
        return False

    def favourites(self) -> list[Point]:
        """Return the timed tilings, best first."""
        return sorted(self.state.history.timed, key=self.state.history.time_us)


Sampler = Callable[[SearchState], Proposer]
"""A study calls its sampler once for each task. It tunes the tasks in turn, each with its own budget."""


@runtime_checkable
class BatchSampler(Protocol):
    """A sampler that also chooses which task gets the next run. The tasks then share their budgets."""

    def __call__(self, state: SearchState) -> Proposer:
        """Take on a task. Every task of a batch is taken on before the first choice or proposal."""

    def choose(self, states: Sequence[SearchState], progress: float) -> SearchState:
        """Return the task where a run gains most. `progress` is the share of the choices that were made."""

"""How the tasks of a batch share their budgets."""

import math
import time
from collections.abc import Callable, Collection

from tilewright.analytical.operator import Task
from tilewright.tuner.agenda import Agenda
from tilewright.tuner.finals import LEAST_FOR_FINALS, reserve
from tilewright.tuner.history import Point
from tilewright.tuner.sampling.base import BatchSampler

RunsLeft = Callable[[int, int, float, int], float]
"""Takes what `Budget.runs_left` takes."""

_SPARE = 1 / 40
"""The share of a batch's runs that is kept for the finals, besides one run for each task."""


class Batch:
    """Tasks that share their budgets. Each is sure of a first run, of the runs that it owes, and of a final.

    `chooser` gives out the rest. A batch of one task needs none.
    """

    def __init__(
        self, runs_left: RunsLeft, agendas: dict[Task, Agenda], chooser: BatchSampler | None, started: float
    ) -> None:
        self._budget, self._chooser, self._started = runs_left, chooser, started
        self.unfinished = dict(agendas)
        self._all = list(agendas.values())
        self.is_lone = len(agendas) == 1

    def next_run(self, busy: Collection[Task]) -> tuple[Task, Point | None] | None:
        """Return a task that is not busy, with its next run or with None if it is finished."""
        if not (idle := {task: each for task, each in self.unfinished.items() if task not in busy}):
            return None
        if self._chooser is None or self.is_lone:
            task, agenda = next(iter(idle.items()))
            return task, agenda.next_run(*self.allowance(task, busy))
        runs, left = self._runs_left(busy)
        share = (runs + left) / len(self._all)
        for task, agenda in idle.items():
            # Like a lone task, one that has spent its share on failures has failed.
            if len(agenda.runs) >= share and not agenda.state.history.timed:
                return task, None
        if (free := left - self._debts(share) - self._spare(runs + left)) > 0:
            tasks = {each.state: task for task, each in idle.items()}
            task = tasks[self._chooser.choose(list(tasks), runs / (runs + free))]
            return task, idle[task].next_run(math.inf, 0)
        # Debts come first. Then come the finals that took an unexpected turn, and last the close ones.
        debts = {task: each.debt(share) for task, each in idle.items()}
        task = max(idle, key=lambda each: (not idle[each].runs, debts[each] > 0, idle[each].is_upset()))
        allowed = left - self._debts(share) + debts[task]
        if not (debts[task] or idle[task].is_upset()):
            allowed = math.ceil(allowed / len(idle))
        elif left > 0 and debts[task]:
            allowed = max(1, allowed)
        # A slow run may have used up a time limit. Each task still gets its first run, as a lone one does.
        return task, idle[task].next_run(
            max(1, allowed) if share and not idle[task].runs else allowed, math.inf
        )

    def allowance(self, task: Task, busy: Collection[Task]) -> tuple[float, float]:
        """Return how many more runs a task may have, and how many of those are kept for its finals."""
        runs, left = self._runs_left(set(busy) - {task})
        if self.is_lone:
            return left, reserve(runs + left, self.unfinished[task].state.cost is not None)
        return left, self._debts((runs + left) / len(self._all)) + self._spare(runs + left)

    def _runs_left(self, busy: Collection[Task]) -> tuple[int, float]:
        told = sum(len(each.runs) for each in self._all)
        runs = told + sum(each in busy for each in self.unfinished)
        timed_runs = told - sum(each.resumed_runs for each in self._all)
        return runs, self._budget(runs, timed_runs, time.monotonic() - self._started, len(self._all))

    def _debts(self, share: float) -> int:
        return sum(each.debt(share) for each in self.unfinished.values())

    def _spare(self, total: float) -> int:
        return (
            math.ceil(_SPARE * min(total, 200 * len(self._all)))
            if total >= 2 * LEAST_FOR_FINALS * len(self._all)
            else 0
        )

"""All that the runs of a kernel's tasks have shown: how fast tilings are, and which ones fail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median_high

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright.analytical.evidence import Outcome
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Point, RunHistory, noise
from tilewright.tuner.sampling.failures import FailureModel
from tilewright.tuner.sampling.features import Describer, Features, Floats, Rows, octaves
from tilewright.tuner.sampling.surrogate import Sample, Site, Surrogate

_MOST_SEEN, _MOST_OF_ONE = 400, 160
"""The most tilings that the Gaussian process sees, in all and of one task."""
_MOST_GOOD_RUNS, _MOST_SCALED = 400, 512
"""The failure model sees about so many tilings that worked at once, and takes its scales from so many."""

# On matrices this small, BLAS threads triple the CPU time and save none.
# `Surrogate` has loaded scipy's BLAS by now, so that is limited too.
_BLAS = ThreadpoolController()


@contextmanager
def on_one_thread() -> Iterator[None]:
    with _BLAS.limit(limits=1):
        yield


class Record:
    """One task's runs, and what has been made of them."""

    def __init__(self, task: Task, history: RunHistory, is_related: bool = False) -> None:
        self.task, self.history, self.is_related = task, history, is_related
        self.ranked: list[Point] = []
        """Timed tilings, best first by all that is known of them and of their like."""
        self.best = np.inf
        """The likely value of the first of them, on the surrogate's scale."""
        self.runs = 0
        """How many of the history's runs have been learnt."""
        self._timings: dict[Point, tuple[float, int]] = {}
        self._telling: dict[int, tuple[list[Point], Floats, Floats]] = {}
        self._failed = set[Point]()

    def __len__(self) -> int:
        return len(self._timings)

    def update(self) -> tuple[list[Point], list[Point]]:
        """Take in the history's new runs, and return the tilings that newly worked and that newly failed."""
        history, old = self.history, self._timings
        self.runs, self._telling = history.runs, {}
        # Of two middle runs the slower counts, so that one lucky run cannot lower a time.
        self._timings = {
            point: old[point]
            if point in old and old[point][1] == len(runs)
            else (median_high(history.times_us(point)), len(runs))
            for point, runs in history.timed.items()
        }
        failed = [each for each in history.failed if each not in self._failed]
        self._failed.update(failed)
        return [each for each in self._timings if each not in old], failed

    def timings(self, count: int) -> tuple[list[Point], Floats, Floats]:
        """Return the most telling tilings, with their log times and their numbers of runs."""
        if count not in self._telling:
            self._telling = {count: self._most_telling(count)}
        return self._telling[count]

    def _most_telling(self, count: int) -> tuple[list[Point], Floats, Floats]:
        points = list(self._timings)
        if len(points) > count:
            fastest = dict.fromkeys(sorted(points, key=self._timings.__getitem__)[: (count + 1) // 2])
            rest, room = [each for each in points if each not in fastest], count - len(fastest)
            # A search must remember where it has just been. Another's first tilings are its most varied.
            points = [*fastest, *(rest[:room] if self.is_related else rest[len(rest) - room :])]
        times_us, runs = np.array([self._timings[each] for each in points]).T
        return points, np.log(times_us), runs


def _shares(counts: list[int], room: int) -> list[int]:
    """Return the counts, with the greatest cut down until the sum fits the room. Each keeps at least two."""
    limits = np.arange(2, _MOST_OF_ONE + 1)
    fitting = limits[np.minimum(np.array(counts)[:, None], limits).sum(axis=0) <= room]
    return [min(each, int(fitting.max(initial=2))) for each in counts]


class Experience:
    """Learns from `records`. `spread` holds varied legal tilings.

    The Gaussian process sees `room` stored tilings, and new ones up to a limit. So a run's time is bounded.
    """

    def __init__(
        self, describer: Describer, records: Sequence[Record], spread: Rows, room: int, seed: int
    ) -> None:
        self.describer, self.records, self._room = describer, records, room
        self._kinds = list(dict.fromkeys(each.task.problem_kind for each in records))
        sizes, rng = np.array([each.task.sizes for each in records]), np.random.default_rng(abs(seed))
        self._middle = octaves(sizes).mean(axis=0)
        self._sites = {each: self.site(each.task) for each in records}
        self.surrogate = Surrogate(describer, self._sites[records[0]])
        spread = spread[rng.integers(len(spread), size=_MOST_SCALED)]
        self._spread, self._rng = np.hstack([spread, rng.choice(sizes, len(spread))]), rng
        self._failures: dict[str, FailureModel] = {}
        self._described: dict[Record, tuple[list[Point], Rows, Features]] = {}
        self.worked: dict[str, set[Point]] = {each: set() for each in self._kinds}
        self._unbuilt: dict[str, set[Point]] = {each: set() for each in self._kinds}
        """For each kind of problem, the tilings that had a good run, and those whose build failed."""
        self.version = 0
        """It changes whenever something was learnt."""

    def site(self, task: Task) -> Site:
        """Return where a task lies: by its sizes, by their product, and by its other fields."""
        sizes = np.array(task.sizes)
        levels = octaves(sizes) - self._middle
        kind = [2.0 * (task.problem_kind == each) for each in self._kinds]
        return Site(sizes, np.array([*levels / 2, levels.sum() / 2 * (len(sizes) > 1), *kind], np.float32))

    def chance_to_work(self, task: Task, rows: Rows) -> Floats:
        if not (failures := self._failures.get(task.problem_kind)):
            return np.ones(len(rows))
        return failures.chance_to_work(_with_sizes(task, rows))

    def unbuildable(self, task: Task) -> set[Point]:
        """Return the tilings whose builds failed for this kind of task, unless the shape has mattered."""
        unbuilt = self._unbuilt[task.problem_kind]
        return unbuilt if unbuilt.isdisjoint(self.worked[task.problem_kind]) else set()

    def learn(self, fits: int = 1) -> None:
        """Take in every run that was added to a history since the last call."""
        if not (changed := [each for each in self.records if each.runs != each.history.runs]):
            return
        self.version += 1
        new = sum(each.history.runs - each.runs for each in changed)
        for record in changed:
            self._note_outcomes(record, *record.update(), most=max(4, _MOST_GOOD_RUNS // len(changed)))
            record.ranked = []
        self._room = min(_MOST_SEEN, self._room + new * (self.version > 1))
        variance = noise(each.history for each in self.records) ** 2
        samples: dict[Record, Sample] = {}
        own, related = (
            [each for each in self.records if len(each) and each.is_related == flag] for flag in (False, True)
        )
        counts = _shares(list(map(len, own)), self._room - min(3 * len(related), self._room // 4))
        counts += _shares(list(map(len, related)), self._room - sum(counts))
        for record, count in zip(own + related, counts, strict=True):
            samples[record] = self._sample(record, count, variance)
        for record, values in zip(
            samples, self.surrogate.learn(list(samples.values()), new, fits), strict=True
        ):
            points = self._described[record][0]
            record.ranked, record.best = (
                [points[each] for each in np.argsort(values, kind="stable")],
                values.min(),
            )

    def _note_outcomes(self, record: Record, worked: list[Point], failed: list[Point], most: int) -> None:
        task, kind = record.task, record.task.problem_kind
        if kind not in self._failures:
            self._failures[kind] = FailureModel(self._spread, len(task.sizes), self._rng)
        self.worked[kind].update(worked)
        self._unbuilt[kind].update(
            each for each in failed if record.history.failed[each].outcome is Outcome.BUILD_FAILED
        )
        for points, have_failed in ((worked, False), (failed, True)):
            if points:
                rows = np.array(points[:: -(-len(points) // most)])
                self._failures[kind].add(_with_sizes(task, rows), have_failed)

    def _sample(self, record: Record, count: int, variance: float) -> Sample:
        points, log_us, runs = record.timings(count)
        if record not in self._described or self._described[record][0] != points:
            rows = np.array(points, np.int64)
            self._described[record] = points, rows, self.describer.describe(record.task, rows)
        return Sample(self._sites[record], *self._described[record][1:], log_us, variance / runs)


def _with_sizes(task: Task, rows: Rows) -> Rows:
    return np.hstack([rows, np.broadcast_to(task.sizes, (len(rows), len(task.sizes)))])

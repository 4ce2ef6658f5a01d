"""The likely time of a variant at a shape: the model's or a learnt one, put right by the runs of a device."""

from collections.abc import Sequence
from functools import cached_property
from statistics import median_high
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.analytical.variants import OPEN, Floats, Rows, Variants
from tilewright.tuner.dispatch.shapes import Places, Shapes, distances, nearest

if TYPE_CHECKING:
    from tilewright.tuner.sampling.estimate import LearntEstimate

Key = tuple[int, ...]

_REACH_OCTAVES = 1.0
"""How far from a run's shape its surprise has fallen to 1/e."""
_CHUNK_CELLS = 1 << 17


class Stored(NamedTuple):
    """What the store holds of one problem of the table's kind, which may lie outside its ranges."""

    task: Task
    runs: Sequence[Measurement]
    """Those of one device setting."""
    refused: Sequence[Tiling]
    """The tilings that may not be served: withdrawn, or failed and not cleared since.

    A partial one, from a command that took only some fields, stands for all that contain it.
    """


class Times:
    """Its times compare only within one shape. They are infinite where a variant may not be served."""

    def __init__(self, variants: Variants, shapes: Shapes, stored: Sequence[Stored]) -> None:
        self._variants, self._shapes, self._stored = variants, shapes, stored
        self.is_modelled = variants.task.cost() is not None
        parameters, places = variants.task.parameters, shapes.places(each.task.sizes for each in stored)
        self._suspects, self._proven = set[Key](), set[Key]()
        self._failed_parts: list[Key] = []
        self.refused: dict[int, Rows] = {}
        """By a shape's place, the tilings that may not be served there. `OPEN` stands for any value."""
        self.timed: list[tuple[Task, Rows, Floats]] = []
        """Each problem that has good runs, with their tilings and median times."""
        for task, runs, refused in stored:
            rows = {row for each in refused if (row := _row(task, each))}
            self._failed_parts += [row for row in rows if OPEN in row]
            if whole := [row for row in rows if OPEN not in row]:
                self._suspects.update(map(tuple, variants.of_tilings(task, np.array(whole)).tolist()))
            if rows and task.sizes in places:
                self.refused[places[task.sizes]] = np.array(list(rows))
            times_us: dict[Key, list[float]] = {}
            for run in runs:
                if run.outcome is Outcome.OK and run.time_us and parameters.row(run.tiling) not in rows:
                    times_us.setdefault(parameters.row(run.tiling), []).append(run.time_us)
            if times_us:
                self._proven.update(times_us)
                medians = np.array(list(map(median_high, times_us.values())))
                self.timed.append((task, np.array(list(times_us)), medians))
        self.measured_places = [places[each[0].sizes] for each in self.timed if each[0].sizes in places]
        """The places of the table's shapes that have good runs."""
        self._learnt_at: Places = np.zeros(1, np.intp)
        self._learnt: dict[tuple[int, bytes], Floats] = {}

    def is_suspect(self, variant: Key) -> bool:
        """Return whether a variant was refused at any shape or, with no cost model, has never run."""
        is_untried = not self.is_modelled and bool(self._proven) and variant not in self._proven
        shared = (
            [a == b for a, b in zip(variant, part, strict=True) if OPEN not in (a, b)]
            for part in self._failed_parts
        )
        return is_untried or variant in self._suspects or any(each and all(each) for each in shared)

    def learn_at(self, places: Places) -> None:
        """Without a cost model, predict at these shapes only. Every other takes after the nearest of them."""
        self._learnt_at = places

    def of(self, places: Places, variants: Rows, margin: float = np.inf) -> Floats:
        """Return each variant's time at each shape. With a third axis, `variants` has rows for each shape.

        A time that is more than `margin` above the shape's least may be rough.
        """
        rows = np.broadcast_to(variants, (len(places), *variants.shape[-2:]))
        # A device can make any variant the fastest.
        margin = np.inf if self._stored else margin
        step = max(1, _CHUNK_CELLS // rows.shape[1])
        parts = (slice(start, start + step) for start in range(0, len(places), step))
        return np.vstack([self._chunk(places[part], rows[part], margin) for part in parts])

    def _chunk(self, places: Places, rows: Rows, margin: float) -> Floats:
        sizes = self._shapes.sizes[places]
        times = self._variants.times_us(sizes, rows, margin)
        if not self.is_modelled:
            sites = self._learnt_at[nearest(sizes, self._shapes.sizes[self._learnt_at])]
            for site in np.unique(sites).tolist():
                times[sites == site] *= np.exp(self._learnt_log_us(site, rows[0]))
        elif self.timed:
            times *= np.exp(self._surprises(sizes, rows))
        for index in np.flatnonzero(np.isin(places, list(self.refused))):
            tilings = self._variants.tilings(np.tile(sizes[index], (rows.shape[1], 1)), rows[index])
            refused = self.refused[places[index]][:, None]
            times[index, ((refused == tilings) | (refused == OPEN)).all(axis=2).any(axis=0)] = np.inf
        return times

    @cached_property
    def _errors(self) -> dict[Key, list[tuple[int, float]]]:
        """For each tiling and variant that ran: its index in `timed`, and its log time over the model's.

        What the tilings of a shape have in common is taken out, since it favours none of them.
        """
        found: dict[Key, list[tuple[int, float]]] = {}
        for index, (task, rows, times_us) in enumerate(self.timed):
            errors = np.log(times_us / task.model().simulate_rows(rows))
            by_key: dict[Key, list[float]] = {}
            for row, error in zip(rows, (errors - np.median(errors)).tolist(), strict=True):
                for key in {tuple(row), *map(tuple, self._variants.of_tilings(task, row[None]).tolist())}:
                    by_key.setdefault(key, []).append(error)
            for key, theirs in by_key.items():
                found.setdefault(key, []).append((index, float(np.mean(theirs))))
        return found

    def _surprises(self, sizes: Rows, rows: Rows) -> Floats:
        """Return the log of how much slower than the model's each time is likely to be.

        It is a variant's own error where it ran, and fades with the distance from there.
        """
        surprises = np.zeros(rows.shape[:2])
        apart = distances(sizes, np.array([task.sizes for task, _, _ in self.timed])) / _REACH_OCTAVES
        for key in self._errors.keys() & set(map(tuple, rows.reshape(-1, rows.shape[2]).tolist())):
            where, columns = np.nonzero((rows == key).all(axis=2))
            indices, errors = map(list, zip(*self._errors[key], strict=True))
            near = apart[np.ix_(where, indices)]
            pull = 1 / (near + 1e-6) ** 2
            surprises[where, columns] = pull @ errors / pull.sum(axis=1) * np.exp(-(near.min(axis=1) ** 2))
        return surprises

    @cached_property
    def _estimate(self) -> "LearntEstimate | None":
        from tilewright.tuner.history import PriorRuns
        from tilewright.tuner.sampling.estimate import LearntEstimate

        return LearntEstimate.of(
            [PriorRuns(each.task, list(each.runs)) for each in self._stored if each.runs]
        )

    def _learnt_log_us(self, place: int, variants: Rows) -> Floats:
        if (key := (place, variants.tobytes())) not in self._learnt:
            task = self._variants.task_at(self._shapes.sizes[place])
            self._learnt[key] = self._measured_or_learnt(task, variants)
        return self._learnt[key]

    def _measured_or_learnt(self, task: Task, variants: Rows) -> Floats:
        """Return log times on one scale: those of the runs where there are some, and else predictions."""
        if not (self.timed and self._estimate):
            prior_us = task.space().prior_us(variants)
            return np.zeros(len(variants)) if prior_us is None else np.log(prior_us)
        log_us = self._predicted(self._estimate, task, variants)
        for other, rows, times_us in self.timed:
            if other.sizes == task.sizes:
                # Predictions understate great slowdowns, so only the faster runs set the scale.
                fast = times_us <= np.median(times_us)
                shift = np.median(np.log(times_us[fast]) - self._predicted(self._estimate, task, rows[fast]))
                measured = dict(zip(map(tuple, rows.tolist()), np.log(times_us) - shift, strict=True))
                pairs = zip(map(tuple, variants.tolist()), log_us, strict=True)
                return np.array([measured.get(row, predicted) for row, predicted in pairs])
        return log_us

    def _predicted(self, estimate: "LearntEstimate", task: Task, rows: Rows) -> Floats:
        """Return log times over that of one and the same tiling, so that any two calls compare."""
        log_us = np.log(estimate.slowdowns(task, np.vstack([self.timed[0][1][:1], rows])))
        return np.asarray(log_us[1:] - log_us[0])


def _row(task: Task, tiling: Tiling) -> Key | None:
    """Return the codes of a stored tiling, with `OPEN` for the fields that it lacks.

    It is None if the kernel no longer has its values.
    """
    fields = task.parameters.fields
    try:
        row = tuple(each.encode(tiling[each.name]) if each.name in tiling else OPEN for each in fields)
    except (KeyError, ValueError):
        return None
    return None if set(row) == {OPEN} else row

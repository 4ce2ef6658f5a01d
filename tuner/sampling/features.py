"""Numbers that describe a tiling to the Gaussian process, for any operator and alike for every shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.model import Model, Shortlist
from tilewright.analytical.operator import Task

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]

# How far a device's log time is expected to stray from the simulator's, as standard deviations:
_SLOPE = 0.15
"""in proportion to what the simulator says that a change costs;"""
_PER_HALF_OCTAVE, _OVER_RANGE, _TREND = 0.006, 0.05, 0.04
"""with a field's size: at each step, and over the range of good tilings, both wandering and steadily;"""
_ALIGNED, _DIVIDES_SHAPE, _DIVIDES_FIELD = 0.012, 0.015, 0.005
"""and with each power of two that divides a field, and each size that the field divides."""
_COUNT_SHARE = 0.4
"""Alignment means less for a count, such as of cores or buffers, than for an extent in memory."""
_ROUNDNESS = 0.004
"""What each factor of two in an extent is expected to save. Hardware likes round sizes."""
_REACH_OCTAVES = 3.0
"""Tilings whose fields lie further apart than this say little of each other."""

_GOOD = 1.5
_HALF_OCTAVES, _STEPS_OVER_RANGE = np.arange(30), 8
_ALIGNMENTS = 1 << np.arange(1, 11)
_USEFUL_ALIGNMENTS = 7


class Features(NamedTuple):
    """The numbers that describe some tilings, with a row for each tiling."""

    log_us: Floats
    """The time to expect before any run."""
    effects: NDArray[np.float32]
    """Each column may add to the device's log time in proportion, and is scaled to its likely size."""
    place: Floats
    """Tilings that lie close together here are likely to surprise the simulator alike."""


def _octaves(values: Rows) -> Floats:
    return np.asarray(np.log2(np.maximum(values, 0.5)) + 1)


def _divides(part: Rows, whole: Rows) -> NDArray[np.bool_]:
    return np.asarray((whole % np.maximum(part, 1) == 0) | (whole < part))


def _with_derived(task: Task, rows: Rows) -> Rows:
    columns = dict(zip(task.parameters.names, rows.T, strict=True))
    return np.column_stack([rows, *task.parameters.derived_sizes(columns)])


class Describer:
    """Turns tilings into features. Its scales come from one task's shortlist, and serve related tasks too."""

    def __init__(self, task: Task, shortlist: Shortlist) -> None:
        rows = _with_derived(task, shortlist.rows)
        varied = np.flatnonzero(np.ptp(rows, axis=0))
        # Derived sizes count as fields. Fields that the kernel ties together count once.
        self._fields = np.array(list({rows[:, each].tobytes(): each for each in varied}.values()), int)
        good = rows[shortlist.times_us <= _GOOD * shortlist.times_us[0]][:, self._fields]
        self._low, high = np.percentile(_octaves(good), [1, 99], axis=0)[:, :, None]
        self._range = np.maximum(high - self._low, 0.4)
        self._is_extent = (np.median(good % 8, axis=0) == 0) & (np.median(good, axis=0) > 32)
        self.families = np.empty(0, np.intp)
        """The family of each column of effects, once a tiling is described. A family matters as a whole."""
        count = len(self._fields)
        self.kin = np.hstack([np.zeros((count, 2)), np.tile(np.eye(count), 3)])
        """For each field, the families that are about it."""

    def describe(self, task: Task, models: Sequence[Model], rows: Rows, origin: Rows) -> Features:
        """Return the rows' features, with times relative to `origin`. The perturbed `models` follow ours."""
        with_origin = np.vstack([origin, rows])
        log_us = np.log([each.simulate_rows(with_origin) for each in models]).T
        change = log_us[1:] - log_us[0]
        # A blend of the perturbed models' disagreements with ours is roughly ours with other constants.
        doubts = (change[:, 1:] - change[:, :1]) / np.sqrt(len(models) - 1)

        values = _with_derived(task, rows)[:, self._fields, None]
        octaves = _octaves(values)
        position = (octaves - self._low) / self._range
        steps = np.clip(_STEPS_OVER_RANGE * position - np.arange(-2, _STEPS_OVER_RANGE + 2), 0, 1)
        size = [
            _PER_HALF_OCTAVE * np.clip(2 * octaves - _HALF_OCTAVES, 0, 1),
            _OVER_RANGE / np.sqrt(_STEPS_OVER_RANGE) * steps,
            _TREND * np.clip(position, -0.5, 1.5),
        ]
        share = np.where(self._is_extent, 1, _COUNT_SHARE)[:, None]
        aligned = values & (_ALIGNMENTS - 1) == 0
        alignment = [share * _ALIGNED * aligned, share * _ALIGNED * (values & (values - 1) == 0)]
        shape = np.array(task.sizes)
        fit = [
            share * _DIVIDES_SHAPE * _divides(values, shape),
            share * _DIVIDES_FIELD * _divides(values, values.swapaxes(1, 2)),
        ]
        by_field = (np.concatenate(each, axis=2).swapaxes(0, 1) for each in (size, alignment, fit))
        families = [doubts, _SLOPE * change[:, :1], *(field for each in by_field for field in each)]
        self.families = np.repeat(np.arange(len(families)), [each.shape[1] for each in families])
        roundness = _ROUNDNESS * aligned[:, self._is_extent, :_USEFUL_ALIGNMENTS].sum(axis=(1, 2))
        effects = np.concatenate(families, axis=1, dtype=np.float32)
        return Features(log_us[1:, 0] - roundness, effects, octaves[:, :, 0] / _REACH_OCTAVES)

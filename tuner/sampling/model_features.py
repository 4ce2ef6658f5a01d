"""Features of a kernel that has a model: the ways in which a device may stray from the simulator."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.chips import Calibration, Chip
from tilewright.analytical.model import Model, Shortlist
from tilewright.analytical.operator import Operator, Task
from tilewright.tuner.sampling.features import Families, Features, Floats, Prior, Rows, octaves

_PERTURBED_CHIPS = 24
_DOUBT = 0.25
"""The standard deviation of the logarithm of each constant and rate among the perturbed chips."""
_RATES = ("l2_mib", "hbm_tb_per_s", "l2_bytes_per_cycle", "l0a_bytes_per_cycle", "l0b_bytes_per_cycle")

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

_SHARED, _LOCAL, _QUIRK, _CLIFF = 0.02, 0.015, 0.007, 0.08
_SHARED_EFFECTS, _LOCAL_EFFECTS = 0.75, 0.33
"""The share of each effect's variance that all problems have in common, and the local part beside that."""
_FIELD_FREEDOM, _FAMILY_FREEDOM = 1.2, 1.0
"""Standard deviations of the log weight of all the families of one field, and of one family alone."""


@lru_cache(maxsize=8)
def _perturbed_chips(operator: Operator, chip: Chip, seed: int) -> list[Chip]:
    """Return chips that the device might really be: the same buffers, with other constants and rates."""
    rng = np.random.default_rng(abs(seed))
    bounds, chips = operator.priors(chip), []
    for _ in range(_PERTURBED_CHIPS):
        rates = {name: getattr(chip, name) * rng.lognormal(0, _DOUBT) for name in _RATES}
        constants = {
            name: min(max(value * rng.lognormal(0, _DOUBT), bounds[name].low), bounds[name].high)
            for name, value in operator.calibration(chip).constants.items()
        }
        chips.append(replace(chip, **rates, calibrations={operator.name: Calibration(constants, {})}))
    return chips


def perturbed_models(task: Task, chip: Chip, seed: int) -> list[Model]:
    """Return the task's model on each perturbed chip. All tasks share these, so learning carries over."""
    return [task.on_chip(each).model() for each in _perturbed_chips(task.operator, chip, seed)]


def _octaves(values: Rows) -> Floats:
    return octaves(values) + 1


def _divides(part: Rows, whole: Rows) -> NDArray[np.bool_]:
    return np.asarray((whole % np.maximum(part, 1) == 0) | (whole < part))


def _with_derived(task: Task, rows: Rows) -> Rows:
    columns = dict(zip(task.parameters.names, rows.T, strict=True))
    return np.column_stack([rows, *task.parameters.derived_sizes(columns)])


class ModelFeatures:
    """The scales come from the shortlists of a batch's tasks, and serve related tasks too."""

    def __init__(self, task: Task, shortlists: Sequence[Shortlist], seed: int) -> None:
        self._chip, self._seed = task.problem.chip, seed
        self._models: dict[Task, tuple[list[Model], Floats]] = {}
        rows = _with_derived(task, np.concatenate([each.rows for each in shortlists]))
        varied = np.flatnonzero(np.ptp(rows, axis=0))
        # Derived sizes count as fields. Fields that the kernel ties together count once.
        self._fields = np.array(list({rows[:, each].tobytes(): each for each in varied}.values()), int)
        is_good = np.concatenate([each.times_us <= _GOOD * each.times_us[0] for each in shortlists])
        good = rows[is_good][:, self._fields]
        self._low, high = np.percentile(_octaves(good), [1, 99], axis=0)[:, :, None]
        self._range = np.maximum(high - self._low, 0.4)
        self._is_extent = (np.median(good % 8, axis=0) == 0) & (np.median(good, axis=0) > 32)
        self.extents: list[int] = []
        count, widths = (
            len(self._fields),
            [each.shape[1] for each in self._effects(task, rows[:1, : len(task.parameters.names)])[1]],
        )
        of_field = np.hstack([np.zeros((count, 2)), np.tile(np.eye(count), 3)])
        effects = Families(
            np.repeat(np.arange(len(widths)), widths),
            np.full(len(widths), _SHARED_EFFECTS),
            np.vstack([_FIELD_FREEDOM * of_field, _FAMILY_FREEDOM * np.eye(len(widths))]),
        )
        place = Families(np.arange(count), np.ones(count), np.empty((0, count)))
        self.prior = Prior(
            effects, place, _SHARED, _LOCAL, _QUIRK, _LOCAL_EFFECTS, 1.0, _CLIFF, is_modelled=True
        )

    def describe(self, task: Task, rows: Rows) -> Features:
        log_us, families = self._effects(task, rows)
        place = _octaves(_with_derived(task, rows)[:, self._fields]) / _REACH_OCTAVES
        return Features(log_us, np.concatenate(families, axis=1, dtype=np.float32), place.astype(np.float32))

    def _simulated(self, task: Task, rows: Rows) -> tuple[Floats, Floats]:
        """Return the model's log times, and each model's change from the task's first tiling."""
        models, origin = self._models.get(task) or (
            [task.model(), *perturbed_models(task, self._chip, self._seed)],
            None,
        )
        log_us = np.log([each.simulate_rows(rows) for each in models]).T
        origin = log_us[0] if origin is None else origin
        self._models[task] = models, origin
        return log_us[:, 0], log_us - origin

    def _effects(self, task: Task, rows: Rows) -> tuple[Floats, list[Floats]]:
        """Return the log times to expect, and the columns of each family of effects."""
        log_us, change = self._simulated(task, rows)
        # A blend of the perturbed models' disagreements with ours is roughly ours with other constants.
        doubts = (change[:, 1:] - change[:, :1]) / np.sqrt(_PERTURBED_CHIPS)

        values = _with_derived(task, rows)[:, self._fields, None]
        levels = _octaves(values)
        position = (levels - self._low) / self._range
        steps = np.clip(_STEPS_OVER_RANGE * position - np.arange(-2, _STEPS_OVER_RANGE + 2), 0, 1)
        size = [
            _PER_HALF_OCTAVE * np.clip(2 * levels - _HALF_OCTAVES, 0, 1),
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
        roundness = _ROUNDNESS * aligned[:, self._is_extent, :_USEFUL_ALIGNMENTS].sum(axis=(1, 2))
        return log_us - roundness, families

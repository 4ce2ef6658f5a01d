"""Where a device search starts: legal tilings that would be good if the model were wrong in some way."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.chips import Calibration, Chip
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.model import Model, Shortlist
from tilewright.analytical.operator import Operator, Task
from tilewright.tuner.history import Point

_PERTURBED_CHIPS, _ASKED_CHIPS = 24, 8
_DOUBT = 0.25
"""The standard deviation of the logarithm of each constant and rate among the perturbed chips."""
_RATES = ("l2_mib", "hbm_tb_per_s", "l2_bytes_per_cycle", "l0a_bytes_per_cycle", "l0b_bytes_per_cycle")
_HEAD, _PER_VALUE, _VALUES_PER_FIELD = 120, 3, 9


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


def first_pool(task: Task, shortlist: Shortlist, perturbed: list[Model]) -> list[Point]:
    """Return the first candidates: the model's own picks, fastest first, and then more varied ones."""
    rows = shortlist.rows
    picks = [*_spread(rows).tolist(), *(each.estimate().tiling.values() for each in perturbed[:_ASKED_CHIPS])]
    return list(dict.fromkeys(map(tuple, [*picks, *_best_per_value(task, rows)])))


def _spread(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The head of the shortlist is near copies of one tiling, so add the first few with each value."""
    keep = np.arange(len(rows)) < _HEAD
    for column in rows.T:
        for value in np.unique(column):
            keep[np.flatnonzero(column == value)[:_PER_VALUE]] = True
    return rows[keep]


def _best_per_value(task: Task, rows: NDArray[np.int64]) -> Iterator[Point]:
    """Yield the model's picks with one field held at a value that the device may like better."""
    model, names = task.model(), task.parameters.names
    best = dict(zip(names, rows[0].tolist(), strict=True))
    for name, column in zip(names, rows.T, strict=True):
        for value in _values_to_hold(column):
            held = replace(task, pins=(*task.pins, (name, value))).model()
            # Proving that no tiling has a value takes ten times as long as finding the best that has it.
            with suppress(NoTilingError):
                if held.refit(best) and (legal := model.refit(held.estimate().tiling)):
                    yield tuple(legal.values())


def _values_to_hold(column: NDArray[np.int64]) -> list[int]:
    """Return round values around those in the shortlist, the nearest to the best tiling's first."""
    low, high, best = int(column.min()), int(column.max()), int(column[0])
    if low == high:
        return []
    if high <= 2:
        return sorted({low, high} - {best})
    round_values = {odd << shift for odd in (1, 3, 5, 7) for shift in range(high.bit_length() + 1)}
    unit = int(np.gcd.reduce(column))
    near = [each for each in round_values - {best} if low / 2 <= each <= 2 * high and each % unit == 0]
    return sorted(near, key=lambda each: (abs(np.log2(each / max(1, best))) + each.bit_count() / 2, each))[
        :_VALUES_PER_FIELD
    ]

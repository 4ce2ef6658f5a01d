"""Fitting an operator's constants to one chip family's timings, and judging the fit on rows left out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from tilewright.analytical.chips import Calibration
from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling, Timing
from tilewright.analytical.operator import Task

SWEEP = "sweep"
"""Groups whose names start with this carry one unknown cost of their harness. They teach differences only."""
MIN_ROWS, MIN_GROUPS = 6, 3
LEAST_BAND = 0.03
"""Repeats of one run differ by about this much."""

# The relative error that a row is expected to have under the right constants.
_TASK_ERROR, _PIPE_ERROR, _LIBRARY_ERROR, _SWEEP_ERROR = 0.02, 0.06, 0.15, 0.10
_BAND_ROWS = 5
_ROWS_TIMES_FOLDS = 3000
"""Bounds the work. A small table leaves out each group in turn; in a large one, groups share folds."""

Constants = dict[str, float]


@dataclass(frozen=True)
class Observation:
    task: Task
    tiling: Tiling | None
    """Complete; None for a library's run."""
    task_us: float
    pipes_us: Mapping[str, float] = field(default_factory=dict)
    group: str = ""

    @property
    def is_sweep(self) -> bool:
        return self.group.lower().startswith(SWEEP)

    @property
    def side(self) -> str:
        """Rows that share this stay on one side of a split. With no group, it is the shape."""
        return SWEEP if self.is_sweep else self.group or self.task.shape


class Validated(NamedTuple):
    calibration: Calibration
    before_us: list[float]
    """Each row's time under the constants that the fit started from."""
    fitted_us: list[float]
    left_out_us: list[float]


def _with_constants(rows: Sequence[Observation], constants: Constants) -> list[Task]:
    # One chip for all of its rows: the model's caches go by a chip's identity.
    tasks = {row.task.problem.chip: row.task for row in rows}
    chips = {chip: task.with_constants(constants).problem.chip for chip, task in tasks.items()}
    return [row.task.on_chip(chips[row.task.problem.chip]) for row in rows]


def _timings(rows: Sequence[Observation], constants: Constants, picks: Sequence[Tiling]) -> list[Timing]:
    return [
        task.model().simulate(pick) if row.tiling else Timing(task.model().library_us(pick), {})
        for row, task, pick in zip(rows, _with_constants(rows, constants), picks, strict=True)
    ]


def _picks(rows: Sequence[Observation], constants: Constants) -> list[Tiling]:
    tasks = _with_constants(rows, constants)
    return [row.tiling or task.model().library_tiling() for row, task in zip(rows, tasks, strict=True)]


def predict_us(rows: Sequence[Observation], constants: Constants) -> list[float]:
    return [each.task_us for each in _timings(rows, constants, _picks(rows, constants))]


def _misfits(rows: Sequence[Observation], timings: Sequence[Timing]) -> NDArray[np.float64]:
    """Return the errors over what is expected, shrunk so that their squares grow like absolute errors."""
    gaps = [row.task_us - each.task_us for row, each in zip(rows, timings, strict=True) if row.is_sweep]
    offset_us = max(0.0, float(np.mean(gaps))) if gaps else 0.0
    ratios, expected = [], []
    for row, timing in zip(rows, timings, strict=True):
        ratios.append((timing.task_us + offset_us * row.is_sweep) / row.task_us)
        expected.append(_SWEEP_ERROR if row.is_sweep else _TASK_ERROR if row.tiling else _LIBRARY_ERROR)
        for pipe, time_us in timing.pipes_us.items():
            if pipe != "aicore" and time_us > 0 and row.pipes_us.get(pipe):
                ratios.append(time_us / row.pipes_us[pipe])
                expected.append(_PIPE_ERROR)
    return shrunk(np.log(ratios) / expected)


def shrunk(errors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Errors whose squares grow like absolute errors, so that an outlier cannot pull a fit far."""
    found: NDArray[np.float64] = np.sign(errors) * np.sqrt(2 * (np.sqrt(1 + errors**2) - 1))
    return found


def fit(rows: Sequence[Observation], start: Constants) -> Constants:
    """Return the most probable constants within their bounds, given a log-normal belief around `start`."""
    task = rows[0].task
    bounds = task.operator.priors(task.problem.chip)
    low, high = np.log([(each.low, each.high) for each in bounds.values()]).T
    centre = np.clip(np.log([start[name] for name in bounds]), low, high)
    spread = (high - low) / 4

    def constants(place: NDArray[np.float64]) -> Constants:
        # Places are counted from 10, because scipy's difference step is relative.
        return dict(zip(bounds, np.exp(centre + (place - 10) * spread).tolist(), strict=True))

    def residuals(place: NDArray[np.float64], picks: Sequence[Tiling]) -> NDArray[np.float64]:
        return np.concatenate([_misfits(rows, _timings(rows, constants(place), picks)), place - 10])

    place = np.full(len(bounds), 10.0)
    limits = (10 + (low - centre) / spread, 10 + (high - centre) / spread)
    # The model has kinks: long steps first, to see past them. A library's pick moves with the constants.
    for step in (0.03, 0.003):
        picks = _picks(rows, constants(place))
        place = least_squares(
            residuals, place, bounds=limits, diff_step=step, ftol=1e-3, max_nfev=15, args=(picks,)
        ).x
    return {
        name: min(max(float(f"{value:.4g}"), bounds[name].low), bounds[name].high)
        for name, value in constants(place).items()
    }


def errors(rows: Sequence[Observation], times_us: Sequence[float]) -> list[float]:
    """Return the absolute relative errors of all but sweeps."""
    return [abs(us / row.task_us - 1) for row, us in zip(rows, times_us, strict=True) if not row.is_sweep]


def _bands(rows: Sequence[Observation], left_out_us: Sequence[float]) -> dict[str, float]:
    """Return what nine in ten left-out errors stay within, by band.

    With few rows it is at least the family's.
    """
    family = float(np.quantile(errors(rows, left_out_us), 0.9))
    bands = {}
    for name in sorted({row.task.problem.band_name for row in rows if not row.is_sweep}):
        places = [place for place, row in enumerate(rows) if row.task.problem.band_name == name]
        own = errors([rows[place] for place in places], [left_out_us[place] for place in places])
        floor = LEAST_BAND if len(own) >= _BAND_ROWS else max(LEAST_BAND, family)
        bands[name] = round(max(floor, float(np.quantile(own, 0.9))), 3)
    return bands


def split(rows: Sequence[Observation], folds: int | None = None) -> list[int]:
    """Return each row's fold. Raises `InputError` if there are too few rows to fit and to check."""
    sides = {side: place for place, side in enumerate(dict.fromkeys(row.side for row in rows))}
    scored = sum(not row.is_sweep for row in rows)
    if scored < MIN_ROWS or len(sides) < MIN_GROUPS:
        task = rows[0].task
        raise InputError(
            f"too few rows to fit {task.operator.name} on the {task.problem.chip.family} family: {scored} in "
            f"{len(sides)} shapes or groups; it takes {MIN_ROWS} in {MIN_GROUPS}"
        )
    folds = folds or max(5, _ROWS_TIMES_FOLDS // len(rows))
    return [sides[row.side] % folds for row in rows]


def cross_validate(
    rows: Sequence[Observation],
    folds: Sequence[int],
    start: Constants,
    progress: Callable[[list[int]], Iterable[int]] = iter,
) -> Validated:
    """Fit all rows, and predict each fold from a fit of the others."""
    fold_of, left_out_us = np.array(folds), np.empty(len(rows))
    for fold in progress(sorted(set(folds))):
        out = fold_of == fold
        constants = fit([row for row, left in zip(rows, out, strict=True) if not left], start)
        left_out_us[out] = predict_us([row for row, left in zip(rows, out, strict=True) if left], constants)
    constants = fit(rows, start)
    calibration = Calibration(constants, _bands(rows, left_out_us.tolist()))
    return Validated(calibration, predict_us(rows, start), predict_us(rows, constants), left_out_us.tolist())

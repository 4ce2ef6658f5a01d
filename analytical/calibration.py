"""Fitting an operator's constants to one chip family's timings, and judging the fit on rows left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from tilewright.analytical.chips import Calibration
from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling, Timer
from tilewright.analytical.operator import Task

SWEEP = "sweep"
"""Groups whose names start with this carry one unknown cost of their harness. They teach differences only."""
MIN_ROWS, MIN_GROUPS = 6, 3
BAND_SHARE = 0.93
"""A little over nine in ten, so that the band holds that many of the runs on new shapes too."""
LEAST_BAND = 0.03
"""Repeats of one run differ by about this much."""

# The relative error that a row is expected to have under the right constants.
_TASK_ERROR, _PIPE_ERROR, _LIBRARY_ERROR, _SWEEP_ERROR = 0.04, 0.06, 0.12, 0.10
_GROUP_ROWS, _KIND_ROWS = 8, 80
"""One group, and one kind of row, weighs at most as much as this many rows."""
_BAND_ROWS = 10
_ROWS_TIMES_FOLDS, _LEAST_FOLDS = 3000, 10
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
    def band_name(self) -> str:
        return self.task.problem.band_name if self.tiling else self.task.problem.library_band_name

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


def _with_constants(tasks: Sequence[Task], constants: Mapping[str, float]) -> list[Task]:
    # One chip for all of its rows: the model's caches go by a chip's identity.
    examples = {task.problem.chip: task for task in tasks}
    chips = {chip: task.with_constants(constants).problem.chip for chip, task in examples.items()}
    return [task.on_chip(chips[task.problem.chip]) for task in tasks]


class _ModelTimer:
    """The `Timer` of an operator that brings none: it asks each run's model."""

    def __init__(self, runs: Sequence[tuple[Task, Tiling | None]]) -> None:
        self._tasks = [task for task, _ in runs]
        self._tilings = [tiling or task.model().library_tiling() for task, tiling in runs]

    def __call__(self, constants: Mapping[str, float]) -> dict[str, NDArray[np.float64]]:
        tasks = _with_constants(self._tasks, constants)
        timings = [task.model().simulate(tiling) for task, tiling in zip(tasks, self._tilings, strict=True)]
        pipes = {pipe: np.array([each.pipes_us[pipe] for each in timings]) for pipe in timings[0].pipes_us}
        return {"task": np.array([each.task_us for each in timings]), **pipes}


def _timer(rows: Sequence[Observation], constants: Constants) -> Timer:
    """Return a timer of the rows. A library's tiling is picked now, under these constants."""
    tasks = _with_constants([row.task for row in rows], constants)
    make_timer = tasks[0].operator.make_timer or _ModelTimer
    return make_timer([(task, row.tiling) for task, row in zip(tasks, rows, strict=True)])


def predict_us(rows: Sequence[Observation], constants: Constants) -> list[float]:
    return list(_timer(rows, constants)(constants)["task"].tolist())


def _weights(rows: Sequence[Observation]) -> list[float]:
    """Return how much each row counts. The errors of one group go together, and so do those of one kind."""
    sizes, kinds = Counter(row.side for row in rows), defaultdict[str, float](float)
    weights = [1.0 if row.is_sweep else min(1.0, _GROUP_ROWS / sizes[row.side]) for row in rows]
    for row, weight in zip(rows, weights, strict=True):
        kinds[row.band_name] += weight
    return [
        weight * min(1.0, _KIND_ROWS / kinds[row.band_name])
        for row, weight in zip(rows, weights, strict=True)
    ]


class _Misfit:
    """How far predictions are from a table's times, as the residuals of a least-squares fit."""

    def __init__(self, rows: Sequence[Observation]) -> None:
        self._sweep = np.array([row.is_sweep for row in rows])
        self._task_us = np.array([row.task_us for row in rows])
        self._expected = np.where(
            self._sweep, _SWEEP_ERROR, [_TASK_ERROR if row.tiling else _LIBRARY_ERROR for row in rows]
        )
        self._weights = np.sqrt(_weights(rows))
        pipes = sorted({pipe for row in rows for pipe in row.pipes_us} - {"aicore"})
        self._pipes_us = {
            pipe: np.array([row.pipes_us.get(pipe, 0.0) if row.tiling else 0.0 for row in rows])
            for pipe in pipes
        }

    def __call__(self, times_us: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return the weighted errors of the task times and the pipes', in units of what is expected."""
        gaps = (self._task_us - times_us["task"])[self._sweep]
        task_us = times_us["task"] + self._sweep * (max(0.0, gaps.mean()) if len(gaps) else 0.0)
        misfits = [self._weights * shrunk(np.log(task_us / self._task_us) / self._expected)]
        for pipe in sorted(self._pipes_us.keys() & times_us.keys()):
            timed = (self._pipes_us[pipe] > 0) & (times_us[pipe] > 0)
            ratios = times_us[pipe][timed] / self._pipes_us[pipe][timed]
            misfits.append(self._weights[timed] * shrunk(np.log(ratios) / _PIPE_ERROR))
        return np.concatenate(misfits)


def shrunk(errors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return errors whose squares grow like absolute errors, so that an outlier cannot pull a fit far."""
    found: NDArray[np.float64] = np.sign(errors) * np.sqrt(2 * (np.sqrt(1 + errors**2) - 1))
    return found


def fit(rows: Sequence[Observation], start: Constants) -> Constants:
    """Return the most probable constants within their bounds, given a log-normal belief around `start`."""
    task = rows[0].task
    bounds = task.operator.priors(task.problem.chip)
    low, high = np.log([(each.low, each.high) for each in bounds.values()]).T
    centre = np.clip(np.log([start[name] for name in bounds]), low, high)
    spread, misfit = (high - low) / 4, _Misfit(rows)

    def constants(place: NDArray[np.float64]) -> Constants:
        # Places are counted from 10, because scipy's difference step is relative.
        return dict(zip(bounds, np.exp(centre + (place - 10) * spread).tolist(), strict=True))

    def residuals(place: NDArray[np.float64], timer: Timer) -> NDArray[np.float64]:
        return np.concatenate([misfit(timer(constants(place))), place - 10])

    place = np.full(len(bounds), 10.0)
    limits = (10 + (low - centre) / spread, 10 + (high - centre) / spread)
    # The model has kinks: long steps first, to see past them. A library's pick moves with the constants.
    for step in (0.03, 0.003):
        timer = _timer(rows, constants(place))
        place = least_squares(
            residuals, place, bounds=limits, diff_step=step, ftol=1e-3, max_nfev=15, args=(timer,)
        ).x
    return {
        name: min(max(float(f"{value:.4g}"), bounds[name].low), bounds[name].high)
        for name, value in constants(place).items()
    }


def errors(rows: Sequence[Observation], times_us: Sequence[float]) -> list[float]:
    """Return the absolute relative errors of all but sweeps."""
    return [abs(us / row.task_us - 1) for row, us in zip(rows, times_us, strict=True) if not row.is_sweep]


def error_bands(rows: Sequence[Observation], left_out_us: Sequence[float]) -> dict[str, float]:
    """Return by name what most left-out errors stay within; with few rows, at least the family's band."""
    scored = [row for row in rows if not row.is_sweep]
    each = np.array(errors(rows, left_out_us))
    names = np.array([row.band_name for row in scored])
    family = float(np.quantile(each, BAND_SHARE))
    bands = {}
    for name in sorted(set(names.tolist())):
        own = each[names == name]
        floor = LEAST_BAND if len(own) >= _BAND_ROWS else max(LEAST_BAND, family)
        bands[name] = round(max(floor, float(np.quantile(own, BAND_SHARE, method="higher"))), 3)
    return bands


def split(rows: Sequence[Observation], folds: int | None = None) -> list[int]:
    """Each row's fold. Raises `InputError` if there are too few rows to fit and to check."""
    # A row with no group goes with the group that has its shape, so that the shape is left out whole.
    homes = {(row.task.problem.chip, row.task.shape): row.side for row in rows if row.group}
    names = [
        row.side if row.group else homes.get((row.task.problem.chip, row.task.shape), row.side)
        for row in rows
    ]
    sides = {side: place for place, side in enumerate(dict.fromkeys(names))}
    scored = sum(not row.is_sweep for row in rows)
    if scored < MIN_ROWS or len(sides) < MIN_GROUPS:
        task = rows[0].task
        raise InputError(
            f"too few rows to fit {task.operator.name} on the {task.problem.chip.family} family: {scored} in "
            f"{len(sides)} shapes or groups; it takes {MIN_ROWS} in {MIN_GROUPS}"
        )
    folds = folds or max(_LEAST_FOLDS, _ROWS_TIMES_FOLDS // len(rows))
    return [sides[name] % folds for name in names]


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
    calibration = Calibration(constants, error_bands(rows, left_out_us.tolist()))
    return Validated(calibration, predict_us(rows, start), predict_us(rows, constants), left_out_us.tolist())

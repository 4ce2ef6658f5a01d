"""Use case: fit the model to timings, and keep the fit as a chip profile if it predicts better."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

from tilewright.analytical import calibration
from tilewright.analytical.calibration import Observation, Validated
from tilewright.analytical.chips import Calibration, Chip
from tilewright.analytical.custom_chips import chip_name
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Outcome
from tilewright.service.planning.calibrating import ServersFit
from tilewright.service.request import Options
from tilewright.service.timings import parse_timed_row
from tilewright.service.workspace import Workspace
from tilewright.storage.device_runs import DeviceRun
from tilewright.storage.verdicts import implausibility
from tilewright.tuner.readers.table import Row

MAX_ROWS = 2000
"""Per fit. A larger table is thinned evenly: a few dozen constants gain nothing from more."""
_NOT_OK = {"failed", *(each.value for each in Outcome if each is not Outcome.OK)}


def table_observations(rows: Iterable[Row], options: Options, name: str) -> list[Observation]:
    """Return a table's runs, less those whose `outcome` is not ok. A bad row raises `InputError`."""
    observations = []
    for row in rows:
        if (row.values.get("outcome") or "").strip().lower() in _NOT_OK:
            continue
        try:
            timed = parse_timed_row(row, options)
            if timed.task_us is None:
                raise InputError("task_us is missing: a fit needs each row's measured time")
            model = timed.task.model()
            tiling = timed.completed(model)
            model.simulate(tiling) if tiling else model.library_tiling()
        except (InputError, NoTilingError) as error:
            raise InputError(f"{name}, line {row.line}: {error}") from None
        observations.append(Observation(timed.task, tiling, timed.task_us, timed.pipes_us, timed.group))
    return observations


def stored_observations(workspace: Workspace, options: Options, label: str | None) -> list[Observation]:
    """Return the median time of each tiling that ran and never failed. `options` may name a chip."""
    chip = options.catalogue.find(options.values["chip"]) if "chip" in options.values else None
    repeats: dict[object, list[DeviceRun]] = {}
    for run in workspace.store.device_runs.all():
        if label in (None, run.identity) and run.outcome is not Outcome.REJECTED:
            key = (run.problem_key, run.toolchain, run.identity, run.cache, *sorted(run.tiling.items()))
            repeats.setdefault(key, []).append(run)
    observations = []
    for runs in repeats.values():
        last = runs[-1]
        values = {**last.problem, "chip": chip.name} if chip else last.problem
        try:
            # The profiles of one device share its runs. Those of other hardware have another key.
            if options.catalogue.task(values).problem_key != last.problem_key:
                continue
        except InputError:
            continue
        task = options.catalogue.task({**values, "l2": last.cache})
        times_us = [run.time_us for run in runs if run.time_us and not implausibility(task, run.time_us)]
        if times_us and all(run.outcome is Outcome.OK for run in runs):
            tiling = task.parameters.whole(last.tiling)
            observations.append(Observation(task, tiling, median(times_us), last.pipes_us))
    if not observations:
        raise InputError("the store has no such device measurements; give a FILE, or tune on a device first")
    return observations


@dataclass(frozen=True)
class Fit:
    """One operator on one chip family."""

    rows: list[Observation]
    validated: Validated

    @property
    def op(self) -> str:
        return self.rows[0].task.operator.name

    @property
    def family(self) -> str:
        return self.rows[0].task.problem.chip.family

    @property
    def calibration(self) -> Calibration:
        return self.validated.calibration

    @property
    def chips(self) -> list[Chip]:
        return list(dict.fromkeys(row.task.problem.chip for row in self.rows))

    def error(self, times_us: Sequence[float]) -> dict[str, float]:
        errors = calibration.errors(self.rows, times_us)
        return {"mean": fmean(errors), "median": median(errors), "worst": max(errors)}

    @property
    def is_better(self) -> bool:
        return self.error(self.validated.left_out_us)["mean"] < self.error(self.validated.before_us)["mean"]

    def to_json(self) -> dict[str, Any]:
        validated = self.validated
        return {
            "op": self.op,
            "family": self.family,
            "rows": len(self.rows),
            "before": self.error(validated.before_us),
            "fitted": self.error(validated.fitted_us),
            "left_out": self.error(validated.left_out_us),
            "better": self.is_better,
            **vars(validated.calibration),
        }


def fit_families(
    observations: Iterable[Observation],
    *,
    from_priors: bool = False,
    folds: int | None = None,
    progress: Callable[[list[int]], Iterable[int]] = iter,
) -> list[Fit]:
    """Fit each operator on each chip family. Raises `InputError` first if one has too few rows."""
    families: dict[tuple[str, str], list[Observation]] = {}
    for each in observations:
        families.setdefault((each.task.operator.name, each.task.problem.chip.family), []).append(each)
    tables = [rows[:: -(-len(rows) // MAX_ROWS)] for _, rows in sorted(families.items())]
    splits = [calibration.split(rows, folds) for rows in tables]
    fits = []
    for rows, split in zip(tables, splits, strict=True):
        operator, chip = rows[0].task.operator, rows[0].task.problem.chip
        priors = {name: each.prior for name, each in operator.priors(chip).items()}
        start = priors if from_priors else dict(operator.calibration(chip).constants)
        fits.append(Fit(rows, calibration.cross_validate(rows, split, start, progress)))
    return fits


def profile_names(fitted: Iterable[Chip], name: str | None) -> dict[Chip, str]:
    """Return the name that each chip's profile will get. Raises `InputError`."""
    chips = dict.fromkeys(fitted)
    if name is None:
        return {chip: chip_name(chip.name.removesuffix("-calibrated") + "-calibrated") for chip in chips}
    return {chip: chip_name(name if len(chips) == 1 else f"{name}-{chip.name}") for chip in chips}


def save_profiles(
    workspace: Workspace, fits: Iterable[Fit | ServersFit], names: dict[Chip, str]
) -> list[Chip]:
    """Store a profile for each chip that has a better fit."""
    # By name: a chip and its earlier profile, both with runs, make one new profile.
    profiles: dict[str, Chip] = {}
    for fit in (each for each in fits if each.is_better):
        for chip in fit.chips:
            earlier = (
                each for each in workspace.catalogue if (each.name, each.soc) == (names[chip], chip.soc)
            )
            # The profile keeps what an earlier run fitted for other operators.
            kept = (profiles.get(names[chip]) or next(earlier, chip)).calibrations
            calibrations = {**chip.calibrations, **kept, fit.op: fit.calibration}
            profiles[names[chip]] = replace(chip, name=names[chip], calibrations=calibrations)
    for profile in profiles.values():
        workspace.store.add_chip(profile)
    return list(profiles.values())

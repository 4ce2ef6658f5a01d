"""Fitting the serving model's constants to runs of servers and kernels, and judging it on groups left out."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from tilewright.analytical.calibration import shrunk
from tilewright.analytical.capacity.constants import CONSTANTS, ENGINES, PER_ENGINE, SLOWDOWNS
from tilewright.analytical.capacity.rates import Rates
from tilewright.analytical.capacity.serving import NOT_RUN, Point, Replica
from tilewright.analytical.capacity.work import Fitted
from tilewright.analytical.chips import Calibration, Chip

COVERED = 0.9
"""The share of the left-out errors that a band holds."""

_PUBLISHED_ERROR, _OWN_ERROR = 0.12, 0.05
"""The relative error that a run is expected to have of its own, and again in common with its group."""
_SERVER_LIKENESS = 0.25
"""vLLM and SGLang launch the same kernels in the same way, so their constants are expected this close."""
_UNTESTED_WIDENING = 1.5
_MAX_FOLDS = 16

Constants = dict[str, float]
RatesOf = Callable[[Chip, str], Rates]


class ServerRun:
    """A replica at its batch, and its measured `ttft_ms`, `tpot_ms` or `tokens_per_s`."""

    def __init__(self, group: str, replica: Replica, measured: Mapping[str, float]) -> None:
        self.group, self.replica, self.measured = group, replica, measured
        self._batch, phase = replica.demand.batch or 1, replica.demand.phase
        self._prompts = replica.prompts(self._batch)
        self._work = (
            None if phase == "decode" else replica.prefill_work(self._prompts),
            None if phase == "prefill" else replica.decode_work(self._batch),
        )

    def planned(self, rates_of: RatesOf) -> dict[str, float]:
        old = self.replica
        replica = Replica(old.shard, rates_of(old.chip, old.rates.engine), old.demand, old.price)
        prefill, decode = (replica.cost(each) if each else NOT_RUN for each in self._work)
        point = Point(replica, self._batch, self._prompts, prefill, decode)
        return {name: getattr(point, name) for name in self.measured}


class KernelRun(NamedTuple):
    """Kernels that were timed on their own, under vLLM."""

    group: str
    chip: Chip
    tiled_us: float
    """The time of their matmuls and SwiGLUs, which other models give."""
    work: Sequence[Fitted]
    measured: Mapping[str, float]
    """Has only `time_us`."""

    def planned(self, rates_of: RatesOf) -> dict[str, float]:
        rates = rates_of(self.chip, "vllm")
        return {"time_us": self.tiled_us + sum([rates.price(each)[1].time_us for each in self.work])}


Run = ServerRun | KernelRun


class Comparison(NamedTuple):
    run: Run
    figure: str
    ratio: float
    """The planned figure over the measured one."""


class ServingFit(NamedTuple):
    calibration: Calibration
    before: list[Comparison]
    fitted: list[Comparison]
    left_out: list[Comparison]
    """Empty if there was only one group."""


def compare(runs: Iterable[Run], constants: Constants) -> list[Comparison]:
    rates_of = cache(lambda chip, engine: Rates(chip, engine, constants, {}))
    return [
        Comparison(run, name, planned / run.measured[name])
        for run in runs
        for name, planned in run.planned(rates_of).items()
    ]


def band(comparisons: Iterable[Comparison]) -> float:
    """Return the relative error, as a factor up or down, that holds `COVERED` of the servers' figures."""
    errors = [abs(math.log(each.ratio)) for each in comparisons if isinstance(each.run, ServerRun)]
    return round(math.expm1(float(np.quantile(errors, COVERED))), 3)


def _fit(runs: Sequence[Run], start: Constants, own: bool) -> Constants:
    """Return the most probable constants within their bounds, given a log-normal belief around `start`.

    The runs of a group share a set-up and so a part of their error. Their mean counts about as one run does,
    which keeps a large group from bending the constants to whatever is peculiar to it.
    """
    engines = {run.replica.rates.engine for run in runs if isinstance(run, ServerRun)}
    free = [
        f"{engine}.{name}" for engine in sorted(engines) for name in PER_ENGINE | (SLOWDOWNS if own else {})
    ]
    names = [name for name in CONSTANTS if "." not in name] + free
    low, high = np.log([(CONSTANTS[name].low, CONSTANTS[name].high) for name in names]).T
    centre = np.clip(np.log([start[name] for name in names]), low, high)
    # A team's few runs should first move what is particular to its servers.
    firm = [own and name.partition(".")[2] not in SLOWDOWNS for name in names]
    spread = (high - low) / np.where(firm, 12, 4)
    sides = [f"{run.group} {figure == 'ttft_ms'}" for run in runs for figure in run.measured]
    _, side_of, sizes = np.unique(sides, return_inverse=True, return_counts=True)
    discount = (1 - 1 / np.sqrt(1 + sizes)) / sizes
    alike = [name for name in PER_ENGINE if name != "idle_share" and not own]

    def constants(place: NDArray[np.float64]) -> Constants:
        return start | dict(zip(names, np.exp(centre + place * spread).tolist(), strict=True))

    def residuals(place: NDArray[np.float64]) -> NDArray[np.float64]:
        now = constants(place)
        errors = np.log([each.ratio for each in compare(runs, now)])
        errors -= (np.bincount(side_of, errors) * discount)[side_of]
        gaps = [math.log(now[f"vllm.{name}"] / now[f"sglang.{name}"]) / _SERVER_LIKENESS for name in alike]
        return np.concatenate([shrunk(errors / (_OWN_ERROR if own else _PUBLISHED_ERROR)), gaps, place])

    limits = ((low - centre) / spread - 1e-9, (high - centre) / spread + 1e-9)
    place = least_squares(residuals, np.zeros(len(names)), bounds=limits, ftol=3e-3, max_nfev=15).x
    return {name: float(f"{value:.4g}") for name, value in constants(place).items()}


def _cross_validate(
    runs: Sequence[Run], start: Constants, own: bool, progress: Callable[[list[int]], Iterable[int]]
) -> ServingFit:
    """Fit all runs, and predict each group from a fit of the others. Kernels share the servers' folds."""
    servers = dict.fromkeys(run.group for run in runs if isinstance(run, ServerRun))
    folds = min(len(servers), _MAX_FOLDS)
    fold_of = {
        group: at % folds for at, group in enumerate(servers | dict.fromkeys(run.group for run in runs))
    }
    left_out = []
    for fold in progress(list(range(folds)) if folds > 1 else []):
        constants = _fit([run for run in runs if fold_of[run.group] != fold], start, own)
        left_out += compare([run for run in runs if fold_of[run.group] == fold], constants)
    constants = _fit(runs, start, own)
    return ServingFit(Calibration(constants, {}), compare(runs, start), compare(runs, constants), left_out)


def fit_published(runs: Sequence[Run]) -> ServingFit:
    """Return the fit that is shipped, from the priors.

    An engine that has no runs gets the mean of the servers'.
    """
    fit = _cross_validate(runs, {name: each.prior for name, each in CONSTANTS.items()}, False, iter)
    constants, bands = dict(fit.calibration.constants), dict.fromkeys(ENGINES, band(fit.left_out))
    for engine in set(ENGINES) - {run.replica.rates.engine for run in runs if isinstance(run, ServerRun)}:
        bands[engine] = round(bands[engine] * _UNTESTED_WIDENING, 3)
        for name in PER_ENGINE:
            mean = math.sqrt(constants[f"vllm.{name}"] * constants[f"sglang.{name}"])
            constants[f"{engine}.{name}"] = float(f"{mean:.4g}")
    return fit._replace(calibration=Calibration(constants, bands))


def fit_own(
    runs: Sequence[ServerRun], start: Calibration, progress: Callable[[list[int]], Iterable[int]] = iter
) -> ServingFit:
    """Return a team's runs, on top of an earlier fit.

    It takes runs of three models to narrow an engine's band.
    """
    fit, bands = _cross_validate(runs, dict(start.constants), True, progress), dict(start.bands)
    for engine in {run.replica.rates.engine for run in runs} if fit.left_out else ():
        own = [run for run in runs if run.replica.rates.engine == engine]
        least = _OWN_ERROR if len({run.replica.shard.model.parameters for run in own}) >= 3 else bands[engine]
        bands[engine] = max(least, band(each for each in fit.left_out if each.run in own))
    return fit._replace(calibration=Calibration(fit.calibration.constants, bands))

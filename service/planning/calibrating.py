"""Use case: fit the serving model to a team's own runs of inference servers."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import Any

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.constants import SERVING, serving_calibration
from tilewright.analytical.capacity.fitting import Comparison, ServerRun, fit_own
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import quote, real_number
from tilewright.service.planning import fields
from tilewright.service.planning.pricing import Prices
from tilewright.service.planning.replicas import Planner
from tilewright.service.planning.request import parse_request
from tilewright.tuner.readers.model_config import parse_config
from tilewright.tuner.readers.model_config.checkpoint import read_checkpoint
from tilewright.tuner.readers.server_runs import FIGURES, read_server_runs

EAGER = "eager"
"""Groups whose names start with this ran without graph mode, which is not modelled. They are not fitted."""
MAX_RUNS = 1000

_SET_UP = (
    "chip",
    "dtype",
    "batch",
    "prefill_batch",
    "chunk_tokens",
    *(each.name for each in fields.RUN_FIELDS),
)
_LEAST_FIGURE, _MOST_FIGURE = 1e-3, 1e9


def server_runs(file: Path, defaults: Mapping[str, Any], chips: Catalogue) -> list[ServerRun] | None:
    """Return the runs in a file, or None if it holds something else.

    `defaults` holds a `config` and a plan's options, for what a row does not say.
    Raises `InputError` at the first row that cannot be used.
    """
    if (rows := read_server_runs(file)) is None:
        return None
    model_at, runs = cache(_model), []
    for row in rows:
        try:
            config = _config_path(row.values, file, defaults.get("config"))
            values = {**defaults, **row.values}
            runs.append(_run(values.get("group") or f"{file}:{row.line}", model_at(config), values, chips))
        except (InputError, NoTilingError) as error:
            raise InputError(f"{file}, line {row.line}: {error}") from None
        if len(runs) > MAX_RUNS:
            raise InputError(
                f"{file} holds over {MAX_RUNS:,} runs; a few dozen constants gain nothing from more"
            )
    return runs


def _config_path(values: Mapping[str, str], file: Path, given: str | None) -> Path:
    """Return the path of a run's config.

    A row's config lies beside its file, or in `models` there. A server's own model is the last resort.
    """
    if named := values.get("config"):
        places = [file.parent / named, file.parent / "models" / named, Path(named)]
    else:
        places = [Path(each) for each in (given or values.get("model"),) if each]
    if (found := next((each for each in places if os.path.exists(each)), None)) is None:  # noqa: PTH110
        lacking = f"there is no config at {quote(str(places[0]))}" if places else "the run names no model"
        raise InputError(f"{lacking}; give config, the model's config.json or its folder")
    return found


def _model(path: Path) -> Architecture:
    if (config := read_checkpoint(path)) is None:
        raise InputError(f"{path} is not a model's config")
    return parse_config(config)


def _run(group: str, model: Architecture, values: Mapping[str, Any], chips: Catalogue) -> ServerRun:
    needed = ("chip", "tp", "batch", "prompt", *(["output"] if values.get("phase") != "prefill" else []))
    if missing := [name for name in needed if name not in values]:
        where = "a column" if "output" in missing else "a column or an option"
        raise InputError(f"the run does not say its {', '.join(missing)}; give each as {where}")
    request = parse_request({"ep": 1} | {name: values[name] for name in _SET_UP if name in values}, chips)
    planner = Planner(model, request, Prices(None), chips)
    variant, *others = planner.variants()
    if others or planner.phase == "split":
        raise InputError("a run has one value of each option, and the phase both, prefill or decode")
    if fault := planner.fault(variant):
        raise InputError(fault)
    (replica,) = planner.replicas(variant, *variant.pools)
    if replica.weight_bytes > replica.chip.hbm_gib * 2**30:
        raise InputError(
            f"the weights do not fit {replica.shard.layout} on {replica.chip.name}; check tp, ep and dtype"
        )
    lacking = {"prefill": "tpot_ms", "decode": "ttft_ms"}.get(planner.phase) or (
        replica.demand.output == 1 and "tpot_ms"
    )
    measured = {name: _figure(name, values[name]) for name in FIGURES if name in values and name != lacking}
    if not measured:
        raise InputError(f"the run has none of {', '.join(each for each in FIGURES if each != lacking)}")
    return ServerRun(group, replica, measured)


def _figure(name: str, raw: object) -> float:
    if not _LEAST_FIGURE <= (number := real_number(name, raw)) <= _MOST_FIGURE:
        raise InputError(f"{name} must be from {_LEAST_FIGURE:g} to {_MOST_FIGURE:g}, not {quote(raw)}")
    return number


def _errors(comparisons: Sequence[Comparison]) -> dict[str, float]:
    errors = [abs(each.ratio - 1) for each in comparisons]
    return {"mean": fmean(errors), "median": median(errors), "worst": max(errors)}


class ServersFit:
    """The serving model, fitted to a team's runs on all of their chips at once.

    It starts from the constants of the chip that the runs name, so the same runs always give the same fit.
    Raises `InputError` if no run can be fitted.
    """

    op = SERVING

    def __init__(
        self, runs: Sequence[ServerRun], progress: Callable[[list[int]], Iterable[int]] = iter
    ) -> None:
        self._runs = [run for run in runs if not run.group.lower().startswith(EAGER)]
        if not self._runs:
            raise InputError(f"every group starts with {EAGER}, and runs without graph mode are not fitted")
        self.chips = list(dict.fromkeys(run.replica.chip for run in self._runs))
        self._fit = fit = fit_own(self._runs, serving_calibration(self.chips[0]), progress)
        self.calibration = fit.calibration
        # One group has no others to be predicted from, and is taken on trust.
        self.is_better = _errors(fit.left_out or fit.fitted)["mean"] < _errors(fit.before)["mean"]
        self.family = ", ".join(sorted({chip.family for chip in self.chips}))

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "family": self.family,
            "rows": len(self._runs),
            "before": _errors(self._fit.before),
            "fitted": _errors(self._fit.fitted),
            "left_out": _errors(self._fit.left_out) if self._fit.left_out else None,
            "better": self.is_better,
            **vars(self.calibration),
        }

"""Other ways to tune, for comparison. Illegal and repeated proposals cost them nothing."""

import random
import warnings
from contextlib import suppress
from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from numba import njit
from numpy.typing import NDArray

from benchmarks.stand_in_chips import StandInRunner
from tilewright.analytical.matmul.records import as_records, workload
from tilewright.analytical.matmul.rules import broken_rules
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

PEER_RUNS = 200
_MOST_PROPOSALS = 1000

Config = tuple[int, ...]


@njit
def _are_legal(w: Any, tilings: Any) -> NDArray[np.bool_]:
    return np.array([broken_rules(w, tilings[index]) == 0 for index in range(len(tilings))])


class ExpertSpace:
    """The lists of values that an engineer would write for a tuner, cut down to the legal combinations."""

    def __init__(self, task: Task, runner: StandInRunner) -> None:
        self._task, self._runner = task, runner
        problem: Any = task.problem
        w = workload(problem)
        cores, mx, dealt = int(w["cores"]), bool(w["mx"]), problem.kernel == "tiles"
        blocks = (16, 32, 64, 96, 128, 192, 256, 512)
        lists = {
            "cores": (3 * cores // 4, cores),
            "gridM": (1,) if dealt else sorted({1, 2, 4, 8, cores // 2, cores}),
            "baseM": [each for each in blocks if each >= min(64, problem.M // 2)],
            "baseN": blocks[2:],
            "baseK": [int(w["unit_k"]) << shift for shift in range(1, 5)],
            "step": (1, 2, 4, 8),
            "scale": (1, 2, 4, 16) if mx else (1,),
            "drain": (1 - mx,) if problem.kernel == "basic" else (0, 1, 2),
        }
        configs = np.array(list(product(*lists.values())))
        t = SimpleNamespace(**dict(zip(lists, configs.T, strict=True)))
        slab_m = t.baseM if dealt else -(-problem.M // (16 * t.gridM)) * 16
        slab_n = t.baseN if dealt else -(-problem.N // (16 * np.maximum(1, t.cores // t.gridM))) * 16
        columns = vars(t) | {
            "cores": t.cores if dealt else -(-problem.M // slab_m) * -(-problem.N // slab_n),
            "singleCoreM": np.minimum(problem.M, slab_m),
            "singleCoreN": np.minimum(problem.N, slab_n),
            "singleCoreK": problem.K,
            "stepKa": t.step,
            "stepKb": t.step,
            "scaleFactorKa": t.scale,
            "scaleFactorKb": t.scale,
            "l1Buffers": 2,
            "l0Buffers": 2,
            "l0cBuffers": np.maximum(1, t.drain),
            "unitFlag": t.drain == 1,
            "tailSplit": 0,
        }
        rows = np.column_stack(np.broadcast_arrays(*(columns[name] for name in task.parameters.names)))
        legal = _are_legal(w, as_records(rows)) & (t.gridM <= np.minimum(t.cores, -(-problem.M // 16)))
        self.rows = dict(
            zip(map(tuple, configs[legal].tolist()), map(tuple, rows[legal].tolist()), strict=True)
        )
        self.values = {
            name: np.unique(each).tolist() for name, each in zip(lists, configs[legal].T, strict=True)
        }
        self._most_runs = min(PEER_RUNS, len(set(self.rows.values())))
        self.times_us: dict[Config, float] = {}

    def _tiling(self, row: Config) -> Tiling:
        return dict(zip(self._task.parameters.names, row, strict=True))

    def time_us(self, config: Config) -> float:
        row = self.rows[config]
        if row not in self.times_us:
            self.times_us[row] = self._runner.run(self._task, self._tiling(row)).time_us
        return self.times_us[row]

    def is_spent(self) -> bool:
        return len(self.times_us) >= self._most_runs

    def best(self) -> Tiling:
        return self._tiling(min(self.times_us, key=self.times_us.__getitem__))


def top_picks(task: Task, runner: StandInRunner, seed: int) -> Tiling:
    rows = task.model().prune(task.error_band, 16).rows.tolist()
    tilings = (dict(zip(task.parameters.names, row, strict=True)) for row in rows)
    return min(tilings, key=lambda each: runner.run(task, each).time_us)


def random_search(task: Task, runner: StandInRunner, seed: int) -> Tiling:
    space = ExpertSpace(task, runner)
    for config in random.Random(seed).sample(list(space.rows), len(space.rows)):
        if not space.is_spent():
            space.time_us(config)
    return space.best()


def tpe(task: Task, runner: StandInRunner, seed: int) -> Tiling:
    """An illegal or repeated proposal runs the nearest configuration that is neither, so none is wasted."""
    space = ExpertSpace(task, runner)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    ranges = {
        name: optuna.distributions.IntDistribution(0, len(each) - 1) for name, each in space.values.items()
    }
    configs = random.Random(seed).sample(list(space.rows), len(space.rows))
    columns = zip(space.values.values(), np.array(configs).T, strict=True)
    places = np.column_stack([np.searchsorted(values, column) for values, column in columns])
    taken = np.zeros(len(configs))
    while not space.is_spent() and not taken.all():
        trial = study.ask(ranges)
        nearest = (np.abs(places - [trial.params[name] for name in ranges]).sum(axis=1) + taken).argmin()
        taken[nearest] = np.inf
        study.tell(trial, space.time_us(configs[nearest]))
    return space.best()


def kernel_tuner_bayes(task: Task, runner: StandInRunner, seed: int) -> Tiling:
    """Kernel Tuner's `bayes_opt` strategy with its defaults, and the stand-in in place of its runner."""
    from kernel_tuner.interface import Options
    from kernel_tuner.searchspace import Searchspace
    from kernel_tuner.strategies import bayes_opt
    from kernel_tuner.util import StopCriterionReached

    space = ExpertSpace(task, runner)

    def stop_if_spent() -> None:
        if space.is_spent():
            raise StopCriterionReached

    def run(configs: list[Config], _: object) -> list[dict[str, float]]:
        timed = [{"time": space.time_us(tuple(each))} for each in configs]
        stop_if_spent()  # it cannot cope with running out of candidates
        return timed

    cache = {each: dict(zip(space.values, each, strict=True)) for each in space.rows}
    searchspace = Searchspace(None, None, None, from_cache={"tune_params": space.values, "cache": cache})
    options = Options(
        tune_params=space.values,
        strategy_options=Options(max_fevals=_MOST_PROPOSALS),
        objective=["time"],
        objective_higher_is_better=[False],
        verbose=False,
        budget=SimpleNamespace(raise_exception_if_done=stop_if_spent, get_fraction_consumed=lambda: 0.0),
    )
    device = SimpleNamespace(run=run, add_strategy_time=lambda _: None, dev=SimpleNamespace(max_threads=1024))
    random.seed(seed)
    np.random.seed(seed)
    with warnings.catch_warnings(action="ignore"), suppress(StopCriterionReached):
        bayes_opt.tune(searchspace, device, options)
    return space.best()


PEERS = {
    f"random search, {PEER_RUNS} runs": random_search,
    f"Optuna's TPE, {PEER_RUNS} runs": tpe,
    f"Kernel Tuner's Bayesian search, {PEER_RUNS} runs": kernel_tuner_bayes,
}

"""Other tuners. Illegal and repeated proposals cost them nothing, and a failed build costs a run."""

import math
import random
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import optuna

Config = tuple[int, ...]

_MOST_PROPOSALS = 1000

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Trials:
    """One search of some legal configurations. `run` gives a time, which is infinite if the run fails."""

    def __init__(self, configs: Sequence[Config], run: Callable[[Config], float], runs: int) -> None:
        self.configs, self._run, self._runs = configs, run, min(runs, len(configs))
        self.values = {
            f"p{index}": sorted(set(each)) for index, each in enumerate(zip(*configs, strict=True))
        }
        self.times: dict[Config, float] = {}

    def time(self, config: Config) -> float:
        if config not in self.times:
            self.times[config] = self._run(config)
        return self.times[config]

    def is_spent(self) -> bool:
        return len(self.times) >= self._runs

    def best(self, runs: int | None = None) -> Config:
        """The configuration that seemed fastest after so many runs."""
        return min(list(self.times)[:runs], key=self.times.__getitem__)


Peer = Callable[[Trials, int], None]
"""Spends the trials, given a seed."""


def random_search(trials: Trials, seed: int) -> None:
    for config in random.Random(seed).sample(trials.configs, len(trials.configs)):
        if trials.is_spent():
            break
        trials.time(config)


def tpe(trials: Trials, seed: int) -> None:
    """An illegal or repeated proposal runs the nearest configuration that is neither, so none is wasted."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    ranges = {
        name: optuna.distributions.IntDistribution(0, len(each) - 1) for name, each in trials.values.items()
    }
    configs = random.Random(seed).sample(trials.configs, len(trials.configs))
    columns = zip(trials.values.values(), np.array(configs).T, strict=True)
    places = np.column_stack([np.searchsorted(values, column) for values, column in columns])
    taken = np.zeros(len(configs))
    while not trials.is_spent():
        trial = study.ask(ranges)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        nearest = (np.abs(places - [trial.params[name] for name in ranges]).sum(axis=1) + taken).argmin()
        taken[nearest] = np.inf
        # TPE is told of the configuration that ran, and not of the one that it asked for.
        ran = dict(zip(ranges, places[nearest].tolist(), strict=True))
        study.add_trial(
            optuna.create_trial(params=ran, distributions=ranges, value=trials.time(configs[nearest]))
        )


def kernel_tuner(strategy: str, trials: Trials, seed: int) -> None:
    """One of Kernel Tuner's strategies with its defaults, and `trials` in place of its runner."""
    from kernel_tuner.interface import Options
    from kernel_tuner.searchspace import Searchspace
    from kernel_tuner.util import CompilationFailedConfig, StopCriterionReached

    def stop_if_spent() -> None:
        if trials.is_spent():
            raise StopCriterionReached

    def run(configs: list[Config], _: object) -> list[dict[str, object]]:
        results: list[dict[str, object]] = []
        for config in configs:
            time = trials.time(tuple(config))
            results.append(
                {"time": time} if math.isfinite(time) else {"__error__": CompilationFailedConfig()}
            )
            stop_if_spent()
        return results

    cache = {each: dict(zip(trials.values, each, strict=True)) for each in trials.configs}
    searchspace = Searchspace(None, None, None, from_cache={"tune_params": trials.values, "cache": cache})
    options = Options(
        tune_params=trials.values,
        strategy_options=Options(max_fevals=_MOST_PROPOSALS),
        objective=["time"],
        objective_higher_is_better=[False],
        verbose=False,
        budget=SimpleNamespace(raise_exception_if_done=stop_if_spent, get_fraction_consumed=lambda: 0.0),
    )
    device = SimpleNamespace(
        run=run, add_strategy_time=lambda _: None, dev=SimpleNamespace(max_threads=1 << 30)
    )
    random.seed(seed)
    np.random.seed(seed)
    with warnings.catch_warnings(action="ignore"), suppress(StopCriterionReached):
        import_module(f"kernel_tuner.strategies.{strategy}").tune(searchspace, device, options)


PEERS: dict[str, Peer] = {
    "Random search": random_search,
    "Optuna, multivariate TPE": tpe,
    "Kernel Tuner, genetic": partial(kernel_tuner, "genetic_algorithm"),
    "Kernel Tuner, Bayesian": partial(kernel_tuner, "bayes_opt"),
}

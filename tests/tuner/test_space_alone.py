"""A study on an operator that brings only a space: no cost model, no baseline, and values of every kind."""

from contextlib import closing
from itertools import product

import numpy as np
import optuna
import pytest

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import Field, choice, size
from tilewright.analytical.model import Space, Violation
from tilewright.analytical.operator import Operator
from tilewright.analytical.parameters import Parameters
from tilewright.service.runners import RunnerOptions, open_runner
from tilewright.service.tuning import tune
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.callable import CallableRunner
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.sampling.for_optuna import TilingSampler
from tilewright.tuner.search import search
from tilewright.tuner.study import Budget

ROWS = np.array(list(product((8, 16, 32, 64), (0, 1), (0, 1))))


class Blocks(Space):
    def violations(self, tiling):
        return [Violation("fits", "too large")] if tiling["block"] > self.task.sizes[0] else []

    def legal(self, rows):
        tilings = map(self.task.parameters.tiling, rows)
        return np.array([not self.violations(t) and t | dict(self.task.pins) == t for t in tilings], bool)

    def sample(self, count, rng):
        return rng.permutation(ROWS[self.legal(ROWS)])[:count]

    def neighbours(self, tiling):
        return ROWS[self.legal(ROWS) & ((self.task.parameters.row(tiling) != ROWS).sum(axis=1) == 1)]


FIELDS = (size("block", ""), Field("fused", "boolean", "", bool), choice("order", "", ("rows", "cols")))
SCAN = Operator("scan", ("length",), (size("length", ""),), Parameters(FIELDS), Blocks)
TASK = SCAN.task({"length": 32}, Catalogue())
BEST = {"block": 32, "fused": True, "order": "cols"}


def time_it(problem, tiling):
    if tiling["block"] == 8:
        raise RuntimeError("too many programs")
    return problem["length"] / tiling["block"] + (tiling["fused"] is False) + (tiling["order"] == "rows")


def test_a_small_space_is_searched_to_its_end_and_the_winner_is_stored(sqlite_url):
    with closing(Workspace(sqlite_url)) as workspace:
        found = tune(workspace, TASK, CallableRunner(time_it), Budget(30))
        again = tune(workspace, TASK, CallableRunner(time_it), Budget(30))
    assert (found["tiling"], found["time_us"], found["evidence"]) == (BEST, 1, "measured")
    assert "baseline" not in found and not found["search"]["cut_short"]
    assert (again["tiling"], again["search"]["runs"]) == (BEST, 1)


def test_a_command_gets_the_values_and_the_fields_that_it_lacks_are_held():
    with open_runner(RunnerOptions("command", "sh -c 'test $0 = cols && echo {block}' {order}")) as runner:
        found = search(TASK, runner, Budget(10))
    assert (found.tiling["block"], found.tiling["order"], list(found.held)) == (8, "cols", ["fused"])


def test_the_simulator_and_an_empty_space_are_refused_with_the_reason():
    with pytest.raises(InputError, match="no cost model"):
        search(TASK, SimulatorRunner())
    with pytest.raises(NoTilingError, match="no tiling is legal"):
        search(SCAN.task({"length": 4}, Catalogue()), CallableRunner(time_it))


def test_our_optuna_sampler_goes_on_when_the_space_is_used_up():
    study = optuna.create_study(sampler=(sampler := TilingSampler(TASK)))
    study.optimize(lambda trial: time_it(TASK.fields(), sampler.suggest(trial)), 14, catch=RuntimeError)
    assert study.best_params == BEST
    assert len({str(each.params) for each in study.trials[:12]}) == 12
    assert all(each.params["block"] <= 32 for each in study.trials)

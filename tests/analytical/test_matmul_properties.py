import math
import random
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.long_search import true_best
from tests.support.legality import faults, kernel_faults, sample_fixes
from tests.support.matmul_tasks import random_tasks
from tests.support.results import timed_baseline
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.matmul.operator import MATMUL


def rank(task, tiling, time_us):
    """A tiling that needs a fix has to win by 1%."""
    return time_us * (1.01 if sample_fixes(task.problem, tiling) else 1)


def tilings(rows):
    return [dict(zip(MATMUL.parameters.names, row, strict=True)) for row in rows.tolist()]


@pytest.fixture(scope="module")
def solved():
    """Random tasks that have a tiling, each with its model and its instant answer."""
    found = []
    for task in random_tasks(900, seed=0):
        model = task.model()
        try:
            found.append((task, model, model.estimate()))
        except NoTilingError as error:
            assert str(error), task.key
    assert len(found) > 450
    return found


def test_the_estimate_is_legal_and_lies_between_the_bound_and_the_baseline(solved):
    for task, model, estimate in solved:
        baseline = timed_baseline(model)
        assert not faults(task, estimate.tiling), task.key
        assert not faults(task, baseline.tiling), task.key
        assert 0 < model.bound_us() <= estimate.time_us, task.key
        assert rank(task, *estimate) <= 1.000001 * rank(task, *baseline) < math.inf, task.key
        assert estimate.time_us == model.simulate(estimate.tiling).task_us


def test_the_shortlist_is_legal_distinct_sorted_and_no_slower_than_the_estimate(solved):
    for task, model, estimate in solved[:150]:
        shortlist = model.prune(0.2, 64)
        times = shortlist.times_us
        assert not any(faults(task, each) for each in tilings(shortlist.rows)), task.key
        assert len(np.unique(shortlist.rows, axis=0)) == len(times) == shortlist.stages["shortlist"] <= 64
        assert np.array_equal(times, model.simulate_rows(shortlist.rows))
        ranks = np.array([rank(task, *each) for each in zip(tilings(shortlist.rows), times, strict=True)])
        assert np.all(ranks[:-1] <= 1.000001 * ranks[1:]), task.key
        assert model.bound_us() <= times.min() <= ranks[0] <= 1.000001 * rank(task, *estimate), task.key
        assert times.max() <= 1.2001 * times[0]


def test_the_estimate_comes_near_the_best_that_tune_finds(solved):
    shares = [model.prune(0, 1).times_us[0] / estimate.time_us for _, model, estimate in solved[:150]]
    assert np.mean(shares) > 0.985


def test_the_closed_form_follows_the_simulator(solved):
    explained = [model.explain(each) for _, model, pick in solved for each in (pick.tiling, model.baseline())]
    errors = np.array([abs(each.estimated_us / each.simulated.task_us - 1) for each in explained])
    assert errors.mean() < 0.01
    assert errors.max() < 0.2


def test_neighbours_are_legal_and_differ_from_their_origin(solved):
    for task, model, estimate in solved:
        found = tilings(model.neighbours(estimate.tiling))
        assert not any(faults(task, each) for each in found), task.key
        assert estimate.tiling not in found


def test_a_tiling_of_any_other_task_is_refitted_to_a_legal_one(solved):
    for (task, model, estimate), (_, _, foreign) in pairwise(solved):
        assert model.refit(estimate.tiling) == estimate.tiling
        refitted = model.refit(foreign.tiling)
        assert refitted or task.pins, (task.key, foreign)
        assert not (refitted and faults(task, refitted)), task.key


def test_the_product_and_the_restated_rules_agree_on_perturbed_tilings(solved):
    rng, verdicts = random.Random(0), []
    for task, model, estimate in solved:
        for _ in range(12):
            tiling = dict(estimate.tiling)
            for field in rng.sample(MATMUL.parameters.fields, rng.randint(1, 2)):
                value = tiling[field.name]
                value = rng.choice((2 * value, value // 2, value + 1, value - 1, value + 16, value + 64))
                with suppress(InputError):
                    tiling[field.name] = field.parse(value)
            expected = kernel_faults(task.problem, tiling)
            assert bool(model.violations(tiling)) == bool(expected), (task.key, tiling, expected)
            assert expected or set(task.problem.requires(tiling)) == sample_fixes(task.problem, tiling)
            verdicts.append(bool(expected))
    assert 0.2 < np.mean(verdicts) < 0.8


def test_a_task_is_refused_only_if_a_random_search_finds_no_tiling_either():
    refused = 0
    for task in random_tasks(250, seed=1, pin_share=1):
        try:
            task.model().estimate()
        except NoTilingError:
            refused += 1
            with pytest.raises(NoTilingError):
                true_best(task, chains=1, rounds=1)
    assert refused > 20

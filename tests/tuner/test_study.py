"""Ask and tell, batches, a Python function as the device, and Optuna on both sides."""

import math
from collections import Counter

import numpy as np
import optuna
import pytest

from tests.support.devices import Device, failed
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Outcome
from tilewright.tuner.runners.base import BuildFailed, HostFault
from tilewright.tuner.runners.callable import CallableRunner
from tilewright.tuner.sampling.for_optuna import TilingSampler
from tilewright.tuner.sampling.learning import LearningSampler
from tilewright.tuner.search import drive, search
from tilewright.tuner.study import Budget, Plan, Study

TASK, OTHER = matmul(128, 512, 2048), matmul(256, 512, 1024)
BASELINE = TASK.model().baseline()


def is_legal(task, tiling):
    return not task.model().violations(tiling)


def test_asking_and_telling_makes_the_same_runs_as_the_loop():
    by_hand, driven = Device(noise=0.02), Device(noise=0.02)
    study = Study([TASK], Plan(Budget(8)))
    while trial := study.ask():
        study.tell(trial, by_hand.run(trial.task, trial.tiling))
    assert study.result(TASK) == search(TASK, driven, Budget(8))
    assert by_hand.tried == driven.tried


def test_each_task_has_one_trial_out_and_each_trial_is_told_once():
    study = Study([TASK, OTHER], Plan(Budget(2)))
    first, second = study.ask(), study.ask()
    assert (first.task, second.task, study.ask()) == (TASK, OTHER, None)
    study.tell(second, 50.0)
    with pytest.raises(InputError, match="told already"):
        study.tell(second, 50.0)
    with pytest.raises(InputError, match="not finished"):
        study.result(OTHER)
    assert study.ask().task == OTHER


def test_a_task_that_cannot_be_tuned_fails_alone():
    impossible, device = matmul(128, 512, 1000), Device()
    drive(study := Study([impossible, TASK], Plan(Budget(3)), device), device)
    assert study.result(TASK).runs == 3
    with pytest.raises(NoTilingError):
        study.result(impossible)


def test_no_run_is_spent_on_a_tiling_that_the_runner_refuses():
    device = Device()
    device.refusal = lambda task, tiling: "needs a barrier" if tiling["baseM"] < 128 else None
    search(TASK, device, Budget(6))
    assert {each["baseM"] for each in device.tried} == {128}
    with pytest.raises(NoTilingError, match="needs a barrier"):
        search(matmul(16, 512, 2048), device)


class Partial:
    """A batch sampler that gives every run that it can to the last task."""

    def __call__(self, state):
        return LearningSampler()(state)

    def choose(self, states, progress):
        return states[-1]


def test_a_batch_sampler_shares_the_budget_and_every_task_keeps_its_finals():
    tasks, device = [TASK, OTHER, matmul(1024, 4096, 7168)], Device(noise=0.03)
    drive(study := Study(tasks, Plan(Budget(8), Partial()), device), device)
    runs = [study.result(each).runs for each in tasks]
    assert sum(runs) <= 24 and runs[-1] > 8 and min(runs) >= 2


@pytest.mark.parametrize("sampler", ["tpe", "random", optuna.samplers.NSGAIISampler(population_size=4)])
def test_any_sampler_gets_our_legal_space_checks_and_finals(sampler):
    pinned = matmul(256, 512, 1024, {"baseK": 128})
    device = Device(lambda each: failed(each) if each.tiling["stepKa"] == 2 else each, noise=0.01)
    drive(study := Study([TASK, pinned], Plan(Budget(14), sampler), device), device)
    for task in (TASK, pinned):
        found = study.result(task)
        counts = Counter(tuple(each.tiling.values()) for each in found.measurements)
        assert all(task.model().refit(each.tiling) == each.tiling for each in found.measurements)
        assert len(counts) >= 10 and counts[tuple(found.tiling.values())] > 1
        assert found.tiling["stepKa"] != 2


def test_optunas_sampler_is_what_chooses():
    class Extreme(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            return getattr(distribution, end)

    device = Device()
    for end in ("low", "high"):  # noqa: B007
        drive(Study([TASK], Plan(Budget(1), Extreme()), device), device)
    small, large = (each["baseM"] * each["baseN"] for each in device.tried)
    assert 4 * small < large


@pytest.mark.parametrize(
    ("sampler", "reason"),
    [
        ("grid", "allowed: default, tpe, random"),
        (optuna.samplers.TPESampler, "not its class"),
        (optuna.samplers.GridSampler({"baseM": [16, 32]}), "Fix values with pins"),
    ],
)
def test_a_sampler_that_cannot_search_our_space_is_refused(sampler, reason):
    with pytest.raises(InputError, match=reason):
        Study([TASK], Plan(sampler=sampler))


def true_us(tiling):
    return Device(roughness=0.02).true_us(TASK, tiling)


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_our_sampler_works_in_a_users_own_study(direction):
    sampler = TilingSampler(TASK)
    study = optuna.create_study(sampler=sampler, direction=direction)

    def objective(trial):
        trial.suggest_float("unrelated", 0, 1)
        time_us = true_us(sampler.suggest(trial))
        return time_us if direction == "minimize" else 1 / time_us

    study.optimize(objective, n_trials=8)
    tilings = [{name: each.params[name] for name in BASELINE} for each in study.trials]
    assert all(is_legal(TASK, each) for each in tilings) and len(set(map(str, tilings))) == 8
    assert min(map(true_us, tilings)) < 1.03 * TASK.model().estimate().time_us


def test_our_sampler_keeps_to_the_users_own_ranges_and_fixed_values():
    study = optuna.create_study(sampler=TilingSampler(matmul(128, 512, 2048, kernel="api")))
    study.enqueue_trial({"baseN": 32})

    def objective(trial):
        m, n = trial.suggest_categorical("baseM", [16, 32, 64]), trial.suggest_int("baseN", 16, 64, step=16)
        return 100 / m / n

    study.optimize(objective, n_trials=8)
    assert study.trials[0].params["baseN"] == 32
    assert all(each.value and each.params["baseN"] in (16, 32, 48, 64) for each in study.trials)
    assert len({str(each.params) for each in study.trials}) > 2


def test_our_sampler_prunes_a_trial_whose_range_has_no_legal_tiling():
    study = optuna.create_study(sampler=TilingSampler(TASK))
    study.optimize(lambda trial: trial.suggest_int("baseM", 3, 7), n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED


def test_our_sampler_repeats_nothing_that_is_running_or_that_an_earlier_process_ran():
    storage, first, second = optuna.storages.InMemoryStorage(), TilingSampler(TASK), TilingSampler(TASK)
    study = optuna.create_study(sampler=first, storage=storage, study_name="s")
    trials = [study.ask() for _ in range(3)]
    tilings = list(map(first.suggest, trials))
    for trial, tiling in zip(trials, tilings, strict=True):
        study.tell(trial, true_us(tiling))
    resumed = optuna.load_study(sampler=second, storage=storage, study_name="s")
    assert len({str(each) for each in (*tilings, second.suggest(resumed.ask()))}) == 4


def raising(error):
    def benchmark(problem, tiling):
        raise error

    return benchmark


@pytest.mark.parametrize(
    ("benchmark", "outcome", "time_us"),
    [
        (lambda problem, tiling: problem["M"] + tiling["l0Buffers"], Outcome.OK, 130),
        (lambda *_: np.float32(7.5), Outcome.OK, 7.5),
        (lambda *_: {"time_us": 7, "correct": np.True_}, Outcome.OK, 7),
        (lambda *_: {"time_us": 7, "correct": False}, Outcome.WRONG, None),
        (raising(ZeroDivisionError("oops")), Outcome.CRASHED, None),
        (raising(BuildFailed("UB overflow")), Outcome.BUILD_FAILED, None),
        (raising(TimeoutError()), Outcome.TIMEOUT, None),
        *(
            (lambda *_, each=each: each, Outcome.CRASHED, None)
            for each in (None, math.inf, math.nan, 0, True, "7", [7, 8], 10**400)
        ),
    ],
)
def test_a_function_gives_a_time_or_a_failed_run(benchmark, outcome, time_us):
    run = CallableRunner(benchmark).run(TASK, BASELINE)
    assert (run.outcome, run.time_us, bool(run.reason)) == (outcome, time_us, not time_us)


@pytest.mark.parametrize("error", [KeyboardInterrupt, HostFault])
def test_what_is_no_tilings_fault_stops_the_search(error):
    with pytest.raises(error):
        search(TASK, CallableRunner(raising(error())))


def test_another_function_is_another_kernel():
    def slow(problem, tiling):
        return 2.0

    def fast(problem, tiling):
        return 1.0

    first, again, other = (CallableRunner(each).setting(TASK) for each in (slow, slow, fast))
    assert first == again != other

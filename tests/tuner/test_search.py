import random
import time
from dataclasses import replace

import pytest

from analytical.chips import Catalogue
from analytical.errors import NoTilingError
from analytical.evidence import Evidence, Measurement, Outcome, Setting
from analytical.operators import parse_task
from tuner.runners.simulator import SimulatorRunner
from tuner.search import DEFAULT_TRIALS, Budget, search


def make_task(m=1024, n=4096, k=7168, pins=None):
    return parse_task({"M": m, "N": n, "K": k}, Catalogue(), pins)


def points(tilings):
    return [tuple(tiling.values()) for tiling in tilings]


class Device:
    """A chip that is up to 20% off the simulator, each tiling in its own way."""

    def __init__(self, change=lambda measurement: measurement):
        self.change = change
        self.tried = []

    def setting(self, task):
        return Setting(Evidence.MEASURED, "9.0", "", "cold")

    def run(self, task, tiling):
        self.tried.append(tiling)
        time_us = task.model().simulate(tiling).task_us * random.Random(str(tiling)).uniform(1, 1.2)
        return self.change(Measurement(tiling, Outcome.OK, time_us, checked=True))


def failed(measurement, outcome=Outcome.WRONG):
    return Measurement(measurement.tiling, outcome, reason="block 3 differs")


@pytest.mark.parametrize("runner", [SimulatorRunner(), Device()], ids=["simulator", "device"])
def test_runs_are_legal_and_distinct_and_the_winner_is_no_slower_than_the_baseline(runner):
    rng = random.Random(0)
    for _ in range(12):
        task = make_task(int(2 ** rng.uniform(0, 14)), rng.randint(1, 20_000), 256 * rng.randint(1, 64))
        runs = []
        result = search(task, runner, Budget(trials=8), record=runs.append)
        assert not any(task.model().violations(each.tiling) for each in runs)
        assert len(set(points(each.tiling for each in runs))) == len(runs) == result.runs <= 8
        assert result.time_us == min(each.time_us for each in runs) <= result.baseline.time_us
        assert tuple(result.tiling) == task.operator.tiling_names
        assert result.baseline_evidence is runner.setting(task).evidence


def test_the_simulator_stops_once_no_candidate_or_neighbour_is_faster():
    task = make_task()
    result, model = search(task, SimulatorRunner(), Budget(trials=100)), task.model()
    assert result.runs < 10
    assert not result.cut_short
    assert not result.checked
    assert result.pipes_us == model.simulate(result.tiling).pipes_us
    assert result.time_us <= model.simulate_rows(model.neighbours(result.tiling)).min()


def test_the_seed_decides_the_trials():
    devices = [Device() for _ in range(3)]
    results = [search(make_task(), each, seed=seed) for each, seed in zip(devices, (1, 1, 2), strict=True)]
    assert results[0] == results[1]
    assert devices[0].tried == devices[1].tried != devices[2].tried
    assert 1 < results[0].runs <= DEFAULT_TRIALS and not results[0].cut_short


def test_a_space_smaller_than_the_budget_ends_cleanly():
    pins = make_task().model().baseline().tiling
    result = search(make_task(pins=pins), Device(), Budget(trials=50))
    assert (result.tiling, result.runs, result.cut_short) == (pins, 1, False)


def test_the_baseline_wins_where_the_device_prefers_it():
    baseline = make_task().model().baseline().tiling
    device = Device(lambda each: replace(each, time_us=1.0) if each.tiling == baseline else each)
    result = search(make_task(), device, Budget(trials=2))
    assert (result.tiling, result.time_us) == result.baseline == (baseline, 1.0)


def test_a_baseline_that_was_not_run_is_called_simulated():
    result = search(make_task(), Device(), Budget(trials=1))
    assert (result.baseline, result.baseline_evidence) == (make_task().model().baseline(), Evidence.SIMULATED)
    assert result.cut_short


def test_a_time_limit_holds_to_within_one_run(monkeypatch):
    device = Device()
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(device.tried))
    result = search(make_task(), device, Budget(seconds=25))
    assert (result.runs, result.cut_short) == (3, True)


def test_a_resumed_search_repeats_nothing_and_ends_where_a_whole_one_does():
    whole, resumed, history = Device(), Device(), []
    expected = search(make_task(), whole, Budget(trials=10))
    search(make_task(), resumed, Budget(trials=4), record=history.append)
    result = search(make_task(), resumed, Budget(trials=6), history=history)
    assert len(set(points(resumed.tried))) == 10
    assert result.time_us == expected.time_us


def test_a_finished_simulated_search_needs_no_further_run():
    history = []
    first = search(make_task(), SimulatorRunner(), record=history.append)
    assert search(make_task(), SimulatorRunner(), history=history) == replace(first, runs=0)


def test_a_tiling_that_ever_failed_is_neither_run_nor_returned():
    top = search(make_task(), SimulatorRunner()).tiling
    fast, device = Measurement(top, Outcome.OK, 1.0), Device()
    result = search(make_task(), device, Budget(trials=4), history=[fast, failed(fast)])
    assert top not in [result.tiling, *device.tried]


def test_a_rejected_profile_is_not_held_against_its_tiling():
    first, second = Device(), Device()
    search(make_task(), first, Budget(trials=1))
    rejected = Measurement(first.tried[0], Outcome.REJECTED)
    search(make_task(), second, Budget(trials=1), history=[rejected])
    assert second.tried == first.tried


def test_stored_runs_count_by_their_median():
    tiling = make_task().model().baseline().tiling
    history = [Measurement(tiling, Outcome.OK, time_us) for time_us in (0.1, 2.0, 3.0)]
    assert search(make_task(), Device(), Budget(trials=1), history=history).time_us == 2.0


def test_tilings_of_other_shapes_are_refitted_before_they_run():
    other = search(make_task(8192, 8192, 8192), SimulatorRunner()).tiling
    task, device = make_task(1, 512, 768), Device()
    search(task, device, seeds=[other], history=[Measurement(other, Outcome.OK, 0.1)])
    assert not any(map(task.model().violations, device.tried))


def test_when_every_run_fails_the_error_gives_the_reason():
    with pytest.raises(NoTilingError, match=r"failed \(3\), the last as wrong: block 3 differs"):
        search(make_task(), Device(failed), Budget(trials=3))


def test_a_shape_that_the_kernel_cannot_run_costs_no_run():
    device = Device()
    with pytest.raises(NoTilingError):
        search(make_task(k=1000), device)
    assert not device.tried

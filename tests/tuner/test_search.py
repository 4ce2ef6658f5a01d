import random
import time
from dataclasses import replace
from statistics import median

import pytest

from tests.support.devices import SETTING, Device, failed
from tests.support.matmul_tasks import random_tasks
from tests.support.results import timed_baseline
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome
from tilewright.tuner.history import Known, PriorRuns
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import search
from tilewright.tuner.study import DEFAULT_TRIALS, Budget


def make_task(m=1024, n=4096, k=7168, pins=None, **fields):
    return Catalogue().task({"M": m, "N": n, "K": k, **fields}, pins)


def test_simulated_runs_are_legal_and_distinct_and_the_winner_is_no_slower_than_the_baseline():
    rng = random.Random(0)
    for _ in range(12):
        task = make_task(int(2 ** rng.uniform(0, 14)), rng.randint(1, 20_000), 256 * rng.randint(1, 64))
        result = search(task, SimulatorRunner(), Budget(trials=8))
        runs = result.measurements
        assert not any(task.model().violations(each.tiling) for each in runs)
        assert len({str(each.tiling) for each in runs}) == len(runs) == result.runs <= 8
        assert result.time_us <= 1.01 * min(result.baseline.time_us, *(each.time_us for each in runs))
        assert tuple(result.tiling) == task.parameters.names


def test_device_runs_are_legal_and_keep_pins_and_budget_and_only_finalists_repeat():
    swiglu = [Catalogue().task({"op": "swiglu", "rows": rows, "cols": 4096}) for rows in (1, 2048)]
    searched = 0
    for task in [*random_tasks(14, seed=3), *swiglu]:
        model, device = task.model(), Device(noise=0.03)
        try:
            model.estimate()
        except NoTilingError:
            continue
        result = search(task, device, Budget(trials=8))
        runs = result.measurements
        searched += 1
        assert all(model.refit(each) == each and not model.violations(each) for each in device.tried)
        assert result.runs == len(runs) <= 8
        assert sum(count > 1 for count in device.counts().values()) <= 4
        own = [each.time_us for each in runs if each.tiling == result.tiling]
        assert len(own) > 1 and result.time_us == median(own)
        assert result.baseline_evidence is Evidence.MEASURED
    assert searched > 8


def test_the_simulator_stops_once_no_candidate_or_neighbour_is_faster():
    task = make_task()
    result, model = search(task, SimulatorRunner(), Budget(trials=100)), task.model()
    assert result.runs < 10
    assert not result.cut_short
    assert not result.checked
    assert result.pipes_us == model.simulate(result.tiling).pipes_us
    assert result.time_us <= model.simulate_rows(model.neighbours(result.tiling)).min()


def test_the_same_seed_gives_the_same_trials_and_the_default_budget_is_not_called_short():
    first, second = Device(), Device()
    result = search(make_task(), first, seed=1)
    assert search(make_task(), second, seed=1) == result
    assert first.tried == second.tried
    assert 1 < result.runs <= DEFAULT_TRIALS and not result.cut_short


def test_a_space_smaller_than_the_budget_ends_cleanly():
    pins = make_task().model().baseline()
    result = search(make_task(pins=pins), Device(), Budget(trials=50))
    assert (result.tiling, result.runs, result.cut_short) == (pins, 2, False)


def test_the_baseline_wins_where_the_device_prefers_it():
    baseline = make_task().model().baseline()
    device = Device(lambda each: replace(each, time_us=35.0) if each.tiling == baseline else each)
    result = search(make_task(), device, Budget(trials=3))
    assert (result.tiling, result.time_us) == result.baseline == (baseline, 35.0)


def test_a_baseline_that_was_not_run_is_called_simulated():
    result = search(make_task(), Device(), Budget(trials=1))
    assert (result.baseline, result.baseline_evidence) == (
        timed_baseline(make_task().model()),
        Evidence.SIMULATED,
    )
    assert result.cut_short


def test_a_time_limit_holds_to_within_one_run(monkeypatch):
    device = Device()
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(device.tried))
    result = search(make_task(), device, Budget(seconds=25))
    assert (result.runs, result.cut_short) == (3, True)


def test_a_time_limit_leaves_room_to_re_time_the_winner(monkeypatch):
    device = Device()
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(device.tried))
    result = search(make_task(), device, Budget(seconds=95))
    assert result.runs <= 10 and device.tried.count(result.tiling) > 1


def test_a_finished_simulated_search_needs_no_further_run():
    first = search(make_task(), SimulatorRunner())
    again = search(make_task(), SimulatorRunner(), known=Known(first.measurements))
    assert again == replace(first, measurements=[])


def test_a_tiling_that_ever_failed_is_neither_run_nor_returned():
    top = search(make_task(), SimulatorRunner()).tiling
    fast, device = Measurement(top, Outcome.OK, 1.0), Device()
    result = search(make_task(), device, Budget(trials=4), Known([fast, failed(fast)]))
    assert top not in [result.tiling, *device.tried]


def test_a_rejected_profile_is_not_held_against_its_tiling():
    first, second = Device(), Device()
    search(make_task(), first, Budget(trials=1))
    rejected = Measurement(first.tried[0], Outcome.REJECTED)
    search(make_task(), second, Budget(trials=1), Known([rejected]))
    assert second.tried == first.tried


def test_stored_runs_count_by_their_median():
    tiling = make_task().model().baseline()
    history = [Measurement(tiling, Outcome.OK, time_us) for time_us in (40.0, 200.0, 300.0)]
    assert (
        search(make_task(), Device(), Budget(trials=3), Known(history, interrupted=history)).time_us == 200.0
    )


def test_tilings_of_other_shapes_are_refitted_before_they_run():
    other = search(make_task(8192, 8192, 8192), SimulatorRunner()).tiling
    task, device = make_task(1, 512, 768), Device()
    search(task, device, known=Known([Measurement(other, Outcome.OK, 0.1)], seeds=[other]))
    assert not any(map(task.model().violations, device.tried))


def test_when_every_run_fails_the_error_gives_the_reason():
    with pytest.raises(NoTilingError, match=r"failed \(3\), the last as wrong: block 3 differs"):
        search(make_task(), Device(failed), Budget(trials=3))


def test_a_shape_that_the_kernel_cannot_run_costs_no_run():
    device = Device()
    with pytest.raises(NoTilingError):
        search(make_task(k=1000), device)
    assert not device.tried


def test_when_every_profile_is_rejected_the_error_gives_the_reason_and_no_tiling_runs_thrice():
    device = Device(lambda each: failed(each, Outcome.REJECTED))
    with pytest.raises(NoTilingError, match="rejected: block 3 differs"):
        search(make_task(), device, Budget(trials=6))
    assert list(device.counts().values()) == [2, 2, 2]


def test_a_device_that_agrees_with_the_model_ends_the_search_early():
    task = make_task(8192, 8192, 8192)
    result = search(task, Device(roughness=0), Budget(trials=100))
    assert result.runs < 50 and not result.cut_short
    assert result.time_us < 1.005 * search(task, SimulatorRunner()).time_us


def test_the_search_leaves_the_models_favourites_when_the_device_disagrees():
    task = make_task(4096, 7168, 2048)
    device = Device(slowdown=lambda tiling: (tiling["baseK"] / 64) ** 0.5, roughness=0.01, noise=0.01)
    result, model = search(task, device, Budget(trials=16)), task.model()
    near_best = [dict(zip(result.tiling, row, strict=True)) for row in model.prune(0.05, 512).rows.tolist()]
    assert device.true_us(task, result.tiling) < 0.85 * min(device.true_us(task, each) for each in near_best)


def test_what_other_shapes_taught_shows_in_the_first_run():
    def device():
        return Device(slowdown=lambda tiling: 1.3 if tiling["unitFlag"] else 1.0, roughness=0.01)

    related = [PriorRuns(make_task(m, kernel="api"), []) for m in (512, 2048, 4096)]
    for task, runs in related:
        runs += search(task, device(), Budget(trials=10)).measurements
    task = make_task(3072, 8192, 4096, kernel="api")
    assert search(task, device(), Budget(trials=1)).tiling["unitFlag"] == 1
    assert search(task, device(), Budget(trials=1), Known(related=lambda: related)).tiling["unitFlag"] == 0


def test_the_search_steers_away_from_values_that_fail():
    task = make_task()
    usual = task.model().estimate().tiling["baseK"]
    device = Device(lambda each: failed(each, Outcome.CRASHED) if each.tiling["baseK"] == usual else each)
    assert search(task, device, Budget(trials=16)).tiling["baseK"] != usual
    assert sum(each["baseK"] == usual for each in device.tried[8:]) <= 2


@pytest.mark.parametrize("lucky_run", range(1, 12, 2))
def test_one_lucky_run_cannot_win(lucky_run):
    task = make_task()
    best = task.model().baseline()
    device = Device(
        lambda each: replace(each, time_us=each.time_us / 3) if len(device.tried) == lucky_run else each,
        slowdown=lambda tiling: 3.5 if tiling == best else 5.0,
        noise=0.03,
    )
    assert search(task, device, Budget(trials=12)).tiling == best


def test_equal_times_go_to_the_tiling_that_the_model_prefers():
    task, device = make_task(), Device(lambda each: replace(each, time_us=100.0))
    result = search(task, device, Budget(trials=20))
    finalists = [each for each in device.tried if device.tried.count(each) > 1]
    assert len({str(each) for each in finalists}) > 1
    assert result.tiling == min(
        finalists, key=lambda each: (task.model().simulate(each).task_us, *each.values())
    )


def test_a_simulator_of_instructions_is_never_asked_twice():
    device = Device(setting=replace(SETTING, evidence=Evidence.CANN_SIM))
    search(make_task(), device, Budget(trials=8))
    assert list(device.counts().values()) == [1] * 8


def test_a_runner_that_builds_ahead_is_told_of_most_tilings_before_they_run():
    task, device, told = make_task(), Device(roughness=0.02, noise=0.01), []
    device.prepare = lambda task, tilings: told.extend(each for each in tilings if each not in device.tried)
    search(task, device, Budget(trials=16))
    assert not any(map(task.model().violations, told))
    assert len({str(each) for each in device.tried if each in told}) >= len(device.counts()) / 2


def test_wild_times_in_prior_and_own_runs_still_give_a_winner():
    rng = random.Random(0)

    def wild():
        return Device(slowdown=lambda tiling: 10 ** random.Random(str(tiling)).uniform(0, 12))

    related = [PriorRuns(make_task(rng.randint(1, 4096)), []) for _ in range(2)]
    for task, runs in related:
        runs += search(task, wild(), Budget(trials=8), Known(related=lambda: related)).measurements
    task, device = make_task(), wild()
    result = search(task, device, Budget(trials=10), Known(related=lambda: related))
    assert result.time_us == min(device.true_us(task, each) for each in device.tried)

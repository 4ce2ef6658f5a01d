"""What a device search takes from the store, and leaves in it."""

from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.devices import SETTING, Device, failed
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Outcome
from tilewright.service.lookup import lookup
from tilewright.service.study_store import StudyStore
from tilewright.service.tuning import StoredStudy, tune
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import HostFault, Interrupted
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import drive
from tilewright.tuner.study import Budget, Plan

TASK = matmul(1024, 4096, 7168)


@pytest.fixture
def local(sqlite_url):
    """One backend is enough where the queries are not the point."""
    with closing(Workspace(sqlite_url)) as workspace:
        yield workspace


def wrong_on(tiling):
    return lambda each: failed(each) if each.tiling == tiling else each


def test_a_fast_but_wrong_tiling_is_never_served_or_run_again(local):
    fastest = tune(local, TASK, SimulatorRunner(), Budget())["tiling"]
    baseline = TASK.model().baseline()
    first, second = Device(wrong_on(baseline), slowdown=lambda each: 1 if each == baseline else 10), Device()
    assert tune(local, TASK, first, Budget(6))["tiling"] != baseline
    tune(local, TASK, second, Budget(6))
    assert baseline not in [lookup(local, TASK)["tiling"], *second.tried]
    (run,) = (each for each in local.store.measurements(TASK, SETTING) if each.outcome is Outcome.WRONG)
    assert run.reason == "block 3 differs"
    local.store.add_measurement(TASK, SETTING, replace(run, tiling=fastest))
    assert tune(local, TASK, SimulatorRunner(), Budget())["tiling"] != fastest


def test_a_result_that_nothing_checked_says_so(local):
    assert not tune(local, TASK, Device(lambda each: replace(each, checked=False)), Budget(3))["checked"]


def test_a_winner_that_is_found_wrong_later_stops_being_served_at_once(workspace):
    incumbent = tune(workspace, TASK, Device(), Budget(6))["tiling"]
    device = Device(wrong_on(incumbent))
    with pytest.raises(Interrupted):
        tune(workspace, TASK, device, Budget(6), should_stop=lambda: bool(device.tried))
    assert device.tried == [incumbent] != [lookup(workspace, TASK)["tiling"]]
    result = tune(workspace, TASK, device, Budget(6))
    assert len(device.tried) == result["search"]["runs"] >= 5
    assert lookup(workspace, TASK)["tiling"] == result["tiling"] != incumbent


@pytest.mark.parametrize("runner", [SimulatorRunner, Device])
def test_a_withdrawn_tiling_is_never_chosen(local, runner):
    first = tune(local, TASK, runner(), Budget(6))["tiling"]
    local.store.withdraw(TASK, first, "hangs in production")
    assert tune(local, TASK, runner(), Budget(6))["tiling"] != first


def test_withdrawing_the_only_tiling_is_an_error_that_says_so(local):
    task = matmul(1024, 4096, 7168, TASK.model().baseline())
    local.store.withdraw(task, TASK.model().baseline(), "hangs")
    with pytest.raises(NoTilingError, match="withdrawn"):
        tune(local, task, Device(), Budget(4))


@pytest.mark.parametrize("trials", [2, 3, 8])
def test_lucky_first_runs_cannot_unseat_the_incumbent(local, trials):
    incumbent = tune(local, TASK, Device(noise=0.03), Budget(12))["tiling"]

    def luck(run):
        fluke = run.tiling != incumbent and device.tried.count(run.tiling) == 1
        return replace(run, time_us=run.time_us / 5.5) if fluke else run

    device = Device(luck, slowdown=lambda each: 1 if each == incumbent else 5, noise=0.03, seed=1)
    assert tune(local, TASK, device, Budget(trials))["tiling"] == lookup(local, TASK)["tiling"] == incumbent


def test_a_challenger_wins_once_it_and_the_incumbent_were_both_re_timed(local):
    incumbent = tune(local, TASK, Device(slowdown=lambda each: 2), Budget(6))["tiling"]
    device = Device(slowdown=lambda each: 2 if each == incumbent else 1.2, noise=0.03)
    winner = tune(local, TASK, device, Budget(6))["tiling"]
    assert lookup(local, TASK)["tiling"] == winner != incumbent
    assert incumbent in device.tried and device.tried.count(winner) > 1


def test_under_noise_the_incumbent_stays_among_equals(local):
    def device(seed):
        flat = Device(lambda each: replace(each, time_us=100 * flat.rng.lognormvariate(0, 0.03)), seed=seed)
        return flat

    winners = [tune(local, TASK, device(seed), Budget(10))["tiling"] for seed in range(6)]
    assert len({str(each) for each in winners}) == 1


def test_a_host_fault_blames_no_tiling_and_the_search_resumes_within_its_budget(local):
    def lose_device(run):
        if len(first.tried) == 5:
            raise HostFault("the device is gone")
        return run

    first, second = Device(lose_device), Device()
    with pytest.raises(HostFault):
        tune(local, TASK, first, Budget(12))
    result = tune(local, TASK, second, Budget(12))
    assert result["search"]["runs"] == 4 + len(second.tried) <= 12
    assert not any(each in first.tried[:4] for each in second.tried[:6])
    assert {each.outcome for each in local.store.measurements(TASK, SETTING)} == {Outcome.OK}


@pytest.mark.parametrize("change", [{"toolchain": "9.1"}, {"identity": "v2"}, {"cache": "warm"}])
def test_another_settings_winner_seeds_a_search_but_its_times_do_not_compete(local, change):
    old = tune(local, TASK, Device(slowdown=lambda each: 1 + each["baseK"] / 1e4), Budget(10))
    device = Device(slowdown=lambda each: 20, setting=replace(SETTING, **change))
    new = tune(local, TASK, device, Budget(4))
    assert old["tiling"] in device.tried
    assert new["time_us"] == device.true_us(TASK, new["tiling"]) > 10 * old["time_us"]
    assert new["cache"] == device.setting(TASK).cache


def test_a_stale_simulated_result_seeds_a_search(local):
    stale = tune(local, TASK.with_constants({"step_cycles": 2500}), SimulatorRunner(), Budget())["tiling"]
    device = Device()
    tune(local, TASK, device, Budget(4))
    assert stale in device.tried[1:]


def test_a_search_learns_from_the_shapes_of_its_own_setting_and_runs_none_of_them(local):
    def first_pick(label):
        device = Device(slowdown=lambda each: 1.3 if each["unitFlag"] else 1.0, roughness=0.01)
        return tune(local, matmul(3072, 8192, 4096, kernel="api"), device, Budget(1), label=label), device

    for m in (512, 2048, 4096):
        device = Device(slowdown=lambda each: 1.3 if each["unitFlag"] else 1.0, roughness=0.01)
        tune(local, matmul(m, 4096, 7168, kernel="api"), device, Budget(10), label="v1")
    (taught, device), (untaught, _) = first_pick("v1"), first_pick("v2")
    assert (taught["tiling"]["unitFlag"], untaught["tiling"]["unitFlag"], len(device.tried)) == (0, 1, 1)
    assert taught["search"]["cut_short"]


def test_relatives_are_of_one_chip_and_setting_and_the_most_similar_come_first(workspace):
    shapes = [(1000, {"kernel": "api"}), (8, {}), (512, {}), (1024, {}), (1001, {"chip": "910B4"})]
    for m, fields in shapes:
        tune(workspace, matmul(m, 4096, 7168, **fields), Device(), Budget(1))
    tune(workspace, matmul(1002, 4096, 7168), Device(), Budget(1), label="other")
    found = workspace.store.device_runs.related_problems(TASK, SETTING, 10)
    assert [each["problem"]["M"] for each in found] == [512, 8, 1000]


def unchecked(run):
    return replace(run, checked=False)


@pytest.mark.parametrize("outcome", [Outcome.WRONG, Outcome.CRASHED, Outcome.REJECTED])
def test_older_runs_make_no_winner_when_no_run_of_this_search_is_good(local, outcome):
    tune(local, TASK, Device(), Budget(12))
    before = len(local.store.results(TASK))
    with pytest.raises(NoTilingError, match="block 3 differs"):
        tune(local, TASK, Device(lambda each: failed(each, outcome)), Budget(4))
    assert len(local.store.results(TASK)) <= before


def test_after_the_incumbent_fails_only_a_tiling_that_passed_today_can_win(local):
    incumbent = tune(local, TASK, Device(), Budget(12))["tiling"]
    device = Device(wrong_on(incumbent), slowdown=lambda each: 3)
    assert tune(local, TASK, device, Budget(2))["tiling"] == device.tried[1]


def test_unchecked_times_never_replace_checked_ones_nor_mix_with_them(local):
    first = tune(local, TASK, Device(slowdown=lambda each: 3), Budget(8))
    device = Device(unchecked)
    again = tune(local, TASK, device, Budget(30))
    for each in (again, lookup(local, TASK)):
        assert (each["tiling"], each["time_us"], each["checked"]) == (first["tiling"], first["time_us"], True)
    assert len(device.tried) < 10


def test_checked_times_replace_faster_unchecked_ones(local):
    tune(local, TASK, Device(unchecked), Budget(8))
    device = Device(slowdown=lambda each: 3)
    found = tune(local, TASK, device, Budget(4))
    assert found["checked"] and found["time_us"] == device.true_us(TASK, found["tiling"])


def test_a_time_under_the_physical_bound_is_rejected_and_ends_the_search_early(local):
    device = Device(slowdown=lambda each: 1e-3)
    with pytest.raises(NoTilingError, match="faster than this chip can be"):
        tune(local, TASK, device, Budget(30))
    assert {each.outcome for each in local.store.measurements(TASK, SETTING)} == {Outcome.REJECTED}
    assert len(device.tried) < 10 and not local.store.results(TASK)


@pytest.mark.parametrize("label", ["v1", "v2"])
def test_only_a_checked_run_clears_a_failure(local, label):
    only = matmul(1024, 4096, 7168, TASK.model().baseline())
    with pytest.raises(NoTilingError):
        tune(local, only, Device(failed), Budget(4), label="v1")
    with pytest.raises(NoTilingError, match="only a checked run"):
        tune(local, only, Device(unchecked), Budget(4), label=label)
    assert tune(local, only, Device(), Budget(4), label=label)["checked"]


def test_a_tiling_that_failed_under_another_label_cannot_win_on_its_older_runs(local):
    incumbent = tune(local, TASK, Device(unchecked), Budget(8), label="v1")["tiling"]
    local.store.add_measurement(TASK, replace(SETTING, identity="v2"), failed(Device().run(TASK, incumbent)))
    assert tune(local, TASK, Device(unchecked), Budget(8), label="v1")["tiling"] != incumbent


def test_retrying_runs_a_failed_tiling_first_and_lets_it_win(local):
    baseline = TASK.model().baseline()
    tune(local, TASK, Device(wrong_on(baseline), slowdown=lambda each: 3), Budget(4))
    device = Device(slowdown=lambda each: 1 if each == baseline else 3)
    drive(study := StoredStudy(StudyStore(local), [TASK], Plan(Budget(6), retry_failed=True), device), device)
    assert study.document(TASK)["tiling"] == device.tried[1] == baseline


def given(*names):
    device = Device(noise=0.01)
    device.passed_fields = lambda task: names
    return device


def varied(tilings):
    return {name for name in tilings[0] if len({each[name] for each in tilings}) > 1}


@pytest.mark.parametrize("kernel", ["basic", "api"])
def test_fields_that_the_kernel_is_not_given_are_held_still_and_named(local, kernel):
    task, device = matmul(1024, 4096, 7168, kernel=kernel), given("baseM", "baseN", "baseK")
    for _ in "12":
        found = tune(local, task, device, Budget(8))
    assert set() < varied(device.tried) <= {"baseM", "baseN", "baseK"}
    assert {"singleCoreM", "stepKa"} <= found["held"].keys()
    assert found["held"].items() <= found["tiling"].items() and not found["pins"]
    assert lookup(local, task)["held"] == found["held"]


def test_a_command_line_that_failed_does_not_come_back_with_other_held_values(local):
    broken, device = given("baseM", "baseN", "baseK"), given("baseM", "baseN", "baseK")
    broken.change = failed
    with pytest.raises(NoTilingError):
        tune(local, TASK, broken, Budget(1))
    tune(local, TASK, device, Budget(6))
    assert varied(broken.tried + device.tried) <= {"baseM", "baseN", "baseK"}
    assert broken.tried[0] not in device.tried


def test_a_field_that_only_repeats_a_given_one_moves_with_it(local):
    device = given("baseM", "baseN")
    found = tune(local, matmul(1024, 4096, 7168, kernel="tiles"), device, Budget(8))
    assert {"baseM", "baseN"} & varied(device.tried) and "singleCoreM" not in found["held"]


def test_nothing_is_held_when_every_field_is_given(local):
    assert "held" not in tune(local, TASK, given(*TASK.parameters.names), Budget(2))


def test_a_study_that_is_told_its_times_stores_them_and_its_winner(local):
    study = StoredStudy(StudyStore(local), [TASK], Plan(Budget(5)), label="by-hand")
    while trial := study.ask():
        study.tell(trial, {"time_us": 100 + trial.tiling["baseK"], "correct": True})
    served = lookup(local, TASK)
    assert (served["tiling"], served["label"]) == (study.document(TASK)["tiling"], "by-hand")
    assert served["checked"] and served["time_us"] == 100 + served["tiling"]["baseK"]


def test_a_winner_that_is_withdrawn_during_its_search_is_not_returned(local):
    def withdraw(run):
        local.store.withdraw(TASK, run.tiling, "hangs in production")
        return run

    with pytest.raises(NoTilingError, match="during the search"):
        tune(local, TASK, Device(withdraw), Budget(2))


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_optunas_samplers_tune_from_the_command_line(cli, sampler):
    (found,) = cli("tune", "128x256x512", "--sampler", sampler, "--trials", 6, "--json").json
    assert found["search"]["runs"] == 6 and found["baseline"]["speedup"] >= 0.99
    assert cli("best", "128x256x512", "--json").json[0]["tiling"] == found["tiling"]

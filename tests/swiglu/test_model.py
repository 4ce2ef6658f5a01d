import json
from itertools import pairwise

import pytest

from tests.support.results import timed_baseline
from tests.support.shared import SHARED, needs_shared
from tests.support.swiglu_tasks import CHIPS, every_legal_tiling, random_tasks, swiglu
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.swiglu.operator import SWIGLU
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import search


def tiling(*values):
    return dict(zip(SWIGLU.all_parameters.names, map(int, values), strict=True))


def test_every_answer_is_legal_and_between_the_bound_and_the_baseline():
    last = tiling(64, 300, 32, 1)
    for task in random_tasks(150, seed=1):
        model = task.model()
        baseline, estimate, shortlist = timed_baseline(model), model.estimate(), model.prune(0.1, 8)
        answers = [*shortlist.rows, *model.neighbours(estimate.tiling)]
        for each in (baseline.tiling, estimate.tiling, model.refit(last), *(tiling(*row) for row in answers)):
            assert not model.violations(each), task.key
        assert model.bound_us() < shortlist.times_us[0] <= estimate.time_us <= baseline.time_us
        assert model.simulate(estimate.tiling).task_us == estimate.time_us
        assert model.refit(estimate.tiling) == estimate.tiling
        last = estimate.tiling


def test_the_search_finds_the_exhaustive_best():
    for task in random_tasks(20, seed=2, rows=(7, 60, 1000), widths=(359, 2048, 5500)):
        best_us = task.model().simulate_rows(every_legal_tiling(task)).min()
        assert search(task, SimulatorRunner()).time_us == pytest.approx(best_us, rel=1e-9), task.key


def test_a_timeline_adds_up_to_the_extrapolated_time_and_no_pipe_overlaps_itself():
    for task in random_tasks(60, seed=3, rows=(60, 1000)):
        model = task.model()
        chosen = model.baseline()
        spans, timing = model.timeline(chosen, 50_000), model.simulate(chosen)
        assert len(spans) < 50_000
        assert spans[:5] == model.timeline(chosen, 5)
        for pipe in ("mte2", "vec"):
            own = [each for each in spans if each.pipe == pipe]
            assert all(a.end_us <= b.start_us + 1e-9 for a, b in pairwise(own))
        # A timeline walks every tile. It lacks only the last store's latency and any wait for HBM.
        assert 0.85 * timing.task_us - 0.5 < max(each.end_us for each in spans) < timing.task_us, task.key


def test_pins_hold_in_every_answer():
    for task in random_tasks(40, seed=4):
        free = task.model().prune(1.0, 50).rows[-1]
        for name, value in tiling(*free).items():
            model = SWIGLU.task(task.fields(), CHIPS, {name: value}).model()
            picks = [model.baseline(), model.estimate().tiling, tiling(*model.prune(0, 1).rows[0])]
            assert all(each[name] == value and not model.violations(each) for each in picks), task.key


@pytest.mark.parametrize(
    ("fields", "pins", "cause"),
    [
        ({}, {"UbFactorDimx": 40}, "Unified Buffer needs"),
        ({}, {"cores": 65}, "64 vector cores"),
        ({}, {"UbFactorDimy": 512}, "must be 2048"),
        ({}, {"isSpecialCoreCut": 1}, "needs groups"),
        ({"chip": "910B2"}, {"UbFactorDimx": 2}, "16-bit x"),
        ({"chip": "910B2"}, {"UbFactorDimy": 100}, "multiple of 32"),
        ({"chip": "910B2", "groups": 4, "bias": True}, {"isSpecialCoreCut": 1}, "bf16 bias or none"),
        ({"activate_dim": 0}, {"cores": 63}, "use cores=32"),
    ],
)
def test_an_impossible_pin_names_the_rule(fields, pins, cause):
    with pytest.raises(NoTilingError, match=cause):
        swiglu("128x4096", pins, **fields).model().estimate()


def test_an_overflow_gives_the_bytes_and_cannot_be_timed():
    model, large = swiglu("128x2048", chip="910B2", groups=1).model(), tiling(8, 11, 1024, 0)
    (broken,) = model.violations(large)
    assert (broken.needed_bytes, broken.available_bytes) == (11 * (17 * 1024 + 36) + 12 * 1024 + 32, 196608)
    with pytest.raises(InputError, match="Unified Buffer"):
        model.simulate(large)


def test_a2_is_never_given_several_rows_whose_maximum_would_be_misread():
    model = swiglu("512x576", chip="910B2", groups=2).model()
    assert model.library_tiling()["UbFactorDimx"] > 1
    assert set(model.prune(10, 1000).rows[:, 1]) == {1}
    assert "looks unsafe" in model.explain(model.baseline()).details["vendor"]


def test_small_even_groups_go_to_a_core_each_and_a_dominant_one_is_spread():
    assert swiglu("128x4096", groups=64, smooth=True).model().estimate().tiling["isSpecialCoreCut"] == 1
    skewed = swiglu("1024x4096", group_index=[1021, 1, 1, 1]).model()
    assert skewed.estimate().tiling["isSpecialCoreCut"] == 0


def test_large_groups_get_a_core_each_only_if_their_sizes_are_known_or_it_is_pinned():
    known = swiglu("4096x4096", group_index=[128] * 32, smooth=True).model().estimate().tiling
    assert known["isSpecialCoreCut"] == 1
    unknown = swiglu("4096x4096", groups=32, smooth=True).model()
    assert not unknown.prune(10, 10_000).rows[:, 3].any()
    assert unknown.refit(known)["isSpecialCoreCut"] == 0
    assert (
        swiglu("4096x4096", {"isSpecialCoreCut": 1}, groups=32, smooth=True).model().estimate().tiling
        == known
    )


@pytest.mark.parametrize("chip", ["910B2", "950PR"])
def test_a_tiling_for_unknown_groups_hardly_loses_to_the_default_when_they_are_skewed(chip):
    fields = {"chip": chip, "swiglu_mode": 1, "bias": True, "smooth": True}
    task = swiglu("64x5760", groups=16, **fields)
    model = task.model()
    skewed = swiglu("64x5760", group_index="19,9,7,4,4,3,3,2,2,2,2,2,1,1,2,1", **fields).model()
    estimate = model.estimate().tiling
    rows = [*model.prune(10, 1000).rows, *model.neighbours(estimate)]
    for each in (estimate, model.refit(tiling(4, 1, 2880, 0)), *(tiling(*row) for row in rows)):
        assert skewed.simulate(each).task_us <= 1.05 * skewed.library_us()
    assert "even groups" in task.problem.caution(estimate)
    assert "1/n" in model.explain(estimate).details["skew"]


def test_groups_that_share_a_core_take_longer():
    by_group = tiling(2, 4, 1024, 1)
    apart, together = (
        swiglu("200x2048", group_index=counts).model().simulate(by_group).task_us
        for counts in ([100, 100, 0], [100, 0, 100])
    )
    assert together > 1.7 * apart


def test_rows_beyond_the_groups_cost_nothing():
    chosen = tiling(16, 4, 1024, 0)
    padded, exact = (swiglu(f"{rows}x2048", group_index="60,40").model() for rows in (4096, 100))
    assert padded.simulate(chosen) == exact.simulate(chosen)


def test_two_buffers_overlap_loads_with_vector_work_unless_one_tile_holds_all():
    model = swiglu("640x2048").model()
    one_tile, five_tiles = (model.simulate(tiling(64, rows, 1024, 0)).task_us for rows in (10, 2))
    assert five_tiles < one_tile
    assert swiglu("640x2048", l2="warm").model().simulate(tiling(64, 10, 1024, 0)).task_us < one_tile


def test_split_dynamic_rows_pass_through_memory_once_more():
    model = swiglu("64x16384", dtype="bf16").model()
    traffic = model.explain(tiling(64, 1, 4096, 0)).traffic_bytes
    assert (traffic["read"], traffic["written"]) == (64 * 8192 * (4 + 4), 64 * (8192 * (1 + 4) + 4))


@pytest.mark.parametrize("shape", ["16777216x2", "1x16777216", "1048576x1048576"])
def test_the_largest_problems_are_answered(shape):
    assert swiglu(shape).model().estimate().time_us > swiglu(shape).model().bound_us()


@pytest.mark.parametrize(
    ("shape", "fields"), [("64x4096", {"groups": 8}), ("64x4096", {"activate_dim": 0}), ("64x16384", {})]
)
def test_a_path_that_no_timing_reaches_gets_a_wider_band(shape, fields):
    assert swiglu(shape, **fields).error_band >= 0.3 > swiglu("64x4096").error_band


@needs_shared
def test_the_shipped_constants_are_the_commands_output_and_within_their_bounds(cli, tmp_path):
    run = cli(
        "calibrate",
        SHARED / "measurements/swiglu.csv",
        "--from-priors",
        "--output",
        tmp_path / "c.json",
        "--json",
    )
    assert all(fit["left_out"]["mean"] < 0.12 for fit in run.json["fits"])
    fitted, shipped = (
        json.loads(path.read_text()) for path in (tmp_path / "c.json", SWIGLU.folder / "calibration.json")
    )
    assert fitted.keys() == shipped.keys() == SWIGLU.constants.keys()
    for family, bounds in SWIGLU.constants.items():
        constants = shipped[family]["constants"]
        assert fitted[family]["constants"] == pytest.approx(constants, rel=0.02)
        assert fitted[family]["bands"] == pytest.approx(shipped[family]["bands"], abs=0.01)
        assert all(each.low <= constants[name] <= each.high for name, each in bounds.items())

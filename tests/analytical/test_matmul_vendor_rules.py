"""The rules and fixes that the vendor's code needs beyond what its documents say."""

from itertools import product

import pytest

from tests.support.legality import faults, kernel_faults, sample_fixes
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.matmul.operator import MATMUL


def completed(task, base, **fields):
    return task.model().complete(dict(zip(("baseM", "baseN", "baseK"), base, strict=True)) | fields)


def broken(task, tiling):
    return [each.rule for each in task.model().violations(tiling)]


@pytest.mark.parametrize(
    ("steps", "rules"), [((9, 2), ["steps-divide"]), ((2, 9), ["steps-divide"]), ((8, 2), []), ((16, 3), [])]
)
def test_the_larger_api_step_is_a_multiple_of_the_smaller_or_covers_k(steps, rules):
    task = matmul(64, 7168, 2048, dtype="bf16")
    assert broken(task, completed(task, (32, 32, 128), stepKa=steps[0], stepKb=steps[1])) == rules


def test_api_steps_are_legal_exactly_where_a_walk_of_the_k_loop_stays_in_its_copies():
    for k in (640, 1000, 1472):
        task = matmul(64, 64, k, dtype="bf16")
        model, tiling = task.model(), completed(task, (16, 16, 64))
        for a, b in product(range(1, 25), repeat=2):
            tiling |= {"stepKa": a, "stepKb": b}
            assert bool(model.violations(tiling)) == bool(kernel_faults(task.problem, tiling)), (k, a, b)


def test_catlass_has_no_unit_flag_for_int8_on_the_910_alone():
    settings = {"kernel": "tiles", "dtype": "int8"}
    assert matmul(4096, 4096, 4096, chip="910B2", **settings).model().estimate().tiling["unitFlag"] == 0
    with pytest.raises(NoTilingError, match="unitFlag must be 0"):
        matmul(4096, 4096, 4096, {"unitFlag": 1}, chip="910B2", **settings).model().estimate()
    assert matmul(4096, 4096, 4096, {"unitFlag": 1}, **settings).model().estimate().tiling["unitFlag"] == 1


def test_catlass_clips_a_block_that_is_larger_than_the_matrix():
    task = matmul(16, 7168, 2048, {"baseM": 128, "baseN": 256}, chip="910B2", kernel="tiles")
    model = task.model()
    tiling, time_us = model.estimate()
    assert not faults(task, tiling)
    assert model.simulate(tiling | {"baseM": 16}).task_us == pytest.approx(time_us, rel=0.02)


def test_a_basic_run_with_the_other_16_bit_output_is_timed_and_its_rule_named():
    plain = matmul(1024, 1024, 1024, dtype="mxfp8", kernel="basic")
    other = matmul(1024, 1024, 1024, dtype="mxfp8", kernel="basic", out_dtype="fp16")
    tiling, time_us = plain.model().estimate()
    assert other.model().simulate(tiling).task_us == time_us
    assert broken(other, tiling) == ["output-type"]
    with pytest.raises(NoTilingError, match="leave out_dtype unset"):
        other.model().estimate()
    with pytest.raises(InputError, match="no choice of out_dtype"):
        matmul(1024, 1024, 1024, kernel="basic", out_dtype="fp32")


def test_a_tiles_run_with_fewer_buffers_of_scales_than_of_data_is_timed_and_its_rule_named():
    task = matmul(96, 32768, 5120, dtype="mxfp8", kernel="tiles")
    model, tiling = task.model(), completed(task, (96, 256, 128), stepKa=2, scaleFactorKa=20, l1Buffers=4)
    (violation,) = model.violations(tiling)
    assert violation.rule == "l1"
    assert "fewer buffers of scales" in violation.message
    assert model.bound_us() < model.simulate(tiling).task_us < 2 * model.estimate().time_us
    with pytest.raises(InputError, match="L1 needs"):
        model.simulate(tiling | {"stepKa": 4, "stepKb": 4})


@pytest.mark.parametrize(
    ("shape", "chip", "base", "requires"),
    [
        ((32, 80, 512), "950PR", (32, 80, 64), ()),
        ((48, 48, 512), "950PR", (48, 48, 64), ("mmad-barrier",)),
        ((48, 48, 64), "950PR", (48, 48, 64), ()),
        ((64, 272, 512), "950PR", (64, 256, 64), ("mmad-barrier",)),
        ((129, 256, 512), "950PR", (128, 256, 64), ("disable-gemv", "mmad-barrier")),
        ((1, 256, 64), "910B2", (16, 256, 64), ("pad-single-row",)),
    ],
)
def test_small_blocks_require_fixes_in_the_samples_alone(shape, chip, base, requires):
    task = matmul(*shape, dtype="fp16", chip=chip)
    tiling = completed(task, base, cores=1)
    assert task.problem.requires(tiling) == requires
    assert ("PipeBarrier<PIPE_M>" in (task.problem.caution(tiling) or "")) == ("mmad-barrier" in requires)
    assert matmul(*shape, dtype="fp16", chip=chip, kernel="api").problem.requires(tiling) == ()


@pytest.mark.parametrize(("n", "waits"), [(144, True), (160, False)])
def test_the_barrier_holds_each_mmad_until_the_last_one_has_finished(n, waits):
    task = matmul(16, n, 4096, dtype="fp16", chip="910B2", l2="warm")
    task = task.with_constants({"mmad_latency_cycles": 5000.0})
    spans = task.model().timeline(completed(task, (16, n, 64), cores=1, stepKa=4), 40)
    first, second = [each for each in spans if each.name == "Mmad"][:2]
    assert ((second.end_us - first.end_us) * task.problem.chip.mhz > 4999) == waits


def test_a_tiling_that_needs_no_fix_wins_within_one_percent_and_no_further():
    outcomes = set()
    for m, n, chip in product((16, 32, 48, 64), (2112, 4096, 7168), ("950PR", "910B2")):
        task = matmul(m, n, 2048, chip=chip)
        shortlist = task.model().prune(0.05, 100_000)
        tilings = [dict(zip(MATMUL.parameters.names, row, strict=True)) for row in shortlist.rows.tolist()]
        needy = [bool(sample_fixes(task.problem, each)) for each in tilings]
        close = shortlist.times_us <= 1.01 * shortlist.times_us.min()
        assert close[0]
        assert needy[0] == all(each for each, is_close in zip(needy, close, strict=True) if is_close)
        outcomes.add((needy[0], shortlist.times_us.argmin() == 0))
    assert outcomes == {(True, True), (False, True), (False, False)}

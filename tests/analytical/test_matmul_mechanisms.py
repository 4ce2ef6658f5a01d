"""Skewed groups, narrow weights, dequantisation, inputs that stay in L1, and advice on the problem."""

import numpy as np
import pytest

from tests.support.legality import faults
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError
from tilewright.analytical.model import FALLING_GROUPS

EXPERTS = {"chip": "910B2", "dtype": "bf16", "groups": 16}


def experts(routing=None):
    return matmul(128, 4096, 7168, group_index=routing, **EXPERTS)


@pytest.mark.parametrize("routing", [[128] + [0] * 15, [113] + [1] * 15, [64, 32, 16, 8, 4, 4] + [0] * 10])
def test_a_tiling_for_unknown_groups_is_near_the_best_for_a_hot_expert(routing):
    skewed = experts(routing).model()
    for tiling in (experts().model().estimate().tiling, experts().model().baseline()):
        assert skewed.simulate(tiling).task_us < 1.3 * skewed.estimate().time_us


def test_a_low_block_is_slow_for_a_hot_expert_and_is_never_offered():
    even, hot = experts(), experts([128] + [0] * 15).model()
    low = matmul(128, 4096, 7168, {"baseM": 16}, **EXPERTS).model().estimate().tiling
    assert hot.simulate(low).task_us > 2 * hot.estimate().time_us
    offered = [*even.model().prune(0.1, 16).rows, *even.model().neighbours(even.model().estimate().tiling)]
    assert min(even.parameters.tiling(row)["baseM"] for row in offered) > 16
    assert "skew" in even.model().explain(low).details


@pytest.mark.parametrize(("rows", "groups"), [(128, 16), (8192, 256), (40, 64)])
def test_the_falling_routing_takes_about_as_long_as_real_groups_of_those_sizes(rows, groups):
    unknown = matmul(rows, 4096, 7168, **EXPERTS | {"groups": groups}).model()
    ends = np.cumsum(1 / np.arange(1, min(rows, groups) + 1))
    counts = np.diff(np.rint(rows * ends / ends[-1]), prepend=0).astype(int).tolist()
    real = matmul(rows, 4096, 7168, chip="910B2", dtype="bf16", group_index=counts).model()
    tiling = unknown.estimate().tiling
    falling_us = unknown.explain(tiling).skewed_us[FALLING_GROUPS]
    assert falling_us == pytest.approx(real.simulate(tiling).task_us, rel=0.1)


def test_equal_counts_time_like_even_groups_and_empty_groups_cost_nothing():
    tiling = experts().model().baseline()
    even_us = experts().model().simulate(tiling).task_us
    assert experts([8] * 16).model().simulate(tiling).task_us == pytest.approx(even_us)
    assert experts([16] * 8 + [0] * 8).model().simulate(tiling).task_us == pytest.approx(even_us / 2, rel=0.1)


def test_groups_of_many_sizes_get_a_legal_tiling_above_the_bound():
    task = matmul(2**15, 2048, 1024, group_index=list(range(0, 1000, 17)), chip="910B2", dtype="int8")
    estimate = task.model().estimate()
    assert not faults(task, estimate.tiling)
    assert task.model().bound_us() < estimate.time_us < 3 * task.model().bound_us()


@pytest.mark.parametrize(
    ("routing", "cause"), [([8] * 15, "15 counts"), ([64] * 16, "running totals"), ([0] * 16, "from 1 to M")]
)
def test_counts_that_do_not_fit_the_problem_are_refused(routing, cause):
    with pytest.raises(InputError, match=cause):
        experts(routing)


def test_weights_of_half_the_width_halve_the_traffic_of_a_decode_step():
    full, narrow = (
        matmul(
            16, 8192, 16384, chip="910B2", dtype="int8", kernel="tiles", b_layout="nz", b_dtype=each
        ).model()
        for each in ("int8", "int4")
    )
    assert narrow.bound_us() == pytest.approx(full.bound_us() / 2, rel=0.01)
    assert narrow.estimate().time_us < 0.6 * full.estimate().time_us
    assert (
        full.task.problem_key == matmul(16, 8192, 16384, **full.task.fields() | {"b_dtype": None}).problem_key
    )
    with pytest.raises(InputError, match="b_dtype cannot be fp16"):
        matmul(16, 64, 64, chip="910B2", dtype="int8", b_dtype="fp16")


def test_dequantisation_is_charged_to_our_tilings_as_to_the_library():
    raw, scaled = (
        matmul(16, 2048, 1024, chip="910B2", dtype="int8", kernel="tiles", out_dtype=each).model()
        for each in ("int32", "bf16")
    )
    assert scaled.estimate().time_us > raw.estimate().time_us + 1
    assert scaled.library_us() < 1.15 * scaled.estimate().time_us


def test_the_matmul_api_reads_an_input_once_for_a_slab_if_one_copy_covers_k():
    model = matmul(32768, 256, 256, chip="910B2", dtype="bf16", kernel="api").model()
    block = {"singleCoreM": 2048, "baseM": 128, "baseN": 256, "baseK": 64, "stepKa": 2}
    streamed, held = (model.explain(model.complete(block | {"stepKb": step})) for step in (2, 4))
    a_bytes, b_bytes = 32768 * 256 * 2, 256 * 256 * 2
    assert streamed.traffic_bytes["read"] == a_bytes + 256 * b_bytes
    assert held.traffic_bytes["read"] == a_bytes + 16 * b_bytes
    assert held.simulated.task_us < streamed.simulated.task_us


def test_padding_k_and_nz_weights_are_advised_only_where_they_gain():
    advice = matmul(4096, 5120, 3200, chip="910B2", dtype="int8").model().advice()
    assert [each.changes for each in advice] == [{"K": 3328}, {"b_layout": "nz"}]
    assert all(each.gain > 1.1 for each in advice)
    assert matmul(4096, 4096, 4096, dtype="bf16").model().advice() == []


def library_us(*shape):
    return matmul(*shape, chip="910B3", dtype="fp16", b_layout="kn", l2="warm").model().library_us()


def test_the_library_converts_unaligned_inputs_only_where_they_give_several_rounds_of_blocks():
    few = library_us(1000, 1001, 4001) / library_us(1024, 1024, 4096)
    many = library_us(4000, 4001, 4001) / library_us(4096, 4096, 4096)
    assert few > 2 and many < 1.4


def test_short_unaligned_rows_of_b_make_the_library_convert_all_of_a():
    assert library_us(4096, 100, 8192) > 1.5 * library_us(4096, 112, 8192)


@pytest.mark.parametrize("k", [1088, 3136])
def test_short_copies_are_no_way_around_a_pitch_of_half_a_sector(k):
    model = matmul(8192, 8192, k, chip="910B2", dtype="fp16", kernel="tiles", l2="warm").model()
    block = {"baseM": 128, "baseN": 256, "baseK": 64}
    short, long = (model.simulate(model.complete(block | {"stepKa": step})).task_us for step in (1, 4))
    assert long < 1.1 * short

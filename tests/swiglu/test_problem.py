import pytest

from tests.support.swiglu_tasks import CHIPS, random_tasks, swiglu
from tilewright.analytical.errors import InputError
from tilewright.analytical.swiglu.operator import SWIGLU

A2 = {"chip": "910B2"}


@pytest.mark.parametrize(
    ("shape", "fields", "cause"),
    [
        ("8x63", {}, "multiple of 2, but cols is 63"),
        ("15x64", {"row_shape": "3x5", "activate_dim": 1}, "multiple of 2, but axis -2 of x is 5"),
        ("8x64", {"weight_scale": False}, "int32 x requires weight_scale"),
        ("8x64", {"dtype": "bf16", "weight_scale": True}, "weight_scale is only for int32"),
        ("8x64", {"dtype": "fp16", "activation_scale": True}, "activation_scale is only for int32"),
        ("8x64", {"dtype": "bf16", "bias": True}, "bias is only for int32"),
        ("8x62", {"dst_type": "fp4_e2m1"}, "last axis of y must be a multiple of 2"),
        ("8x62", {"dst_type": 41}, "last axis of y must be a multiple of 2"),
        ("8x5121", {"activate_dim": 0}, "cannot exceed 5120"),
        ("8x64", {"group_index": "5,4"}, "sum of group_index, 9, cannot exceed the 8 rows"),
        ("8x7296", {**A2, "groups": 2}, "cannot exceed 7232"),
        ("8x64", {"activate_dim": 2}, "from -2 to 1"),
        ("8x64", {"activate_dim": "last"}, "activate_dim must be an axis"),
        ("8x64", {"activate_dim": 0, "groups": 2}, "no groups"),
        ("8x64", {"activate_dim": 0, "swiglu_mode": 1}, "swiglu_mode must be 0"),
        ("8x64", {"row_shape": "3x3"}, "does not multiply to rows"),
        ("1x64", {"row_shape": "1x1x1x1x1x1x1x1"}, "up to 7 numbers"),
        ("8x64", {"dst_type": "hif8", "round_mode": "rint"}, "allowed: round"),
        ("8x64", {"round_mode": "floor"}, "int8 has no round_mode floor"),
        ("8x64", {"dst_type": 3}, "unknown dst_type"),
        ("8x64", {"quant_mode": "static", "quant_scale": "none"}, "requires a quant_scale"),
        ("8x64", {"quant_mode": "static", "smooth": True}, "smooth is only for"),
        ("8x64", {"quant_offset": True}, "only for quant_mode static"),
        ("8x64", {"quant_scale": "scalar"}, "only for quant_mode static"),
        ("8x64", {"smooth": True, "quant_scale_dtype": "fp16"}, "only for A2 and A3 with groups"),
        ("8x64", {"swiglu_mode": 2}, "allowed: 0, 1"),
        ("8x64", {"swiglu_mode": 1, "activate_left": False}, "requires activate_left"),
        ("8x64", {"swiglu_mode": 1, "clamp_limit": 0}, "above 0"),
        ("8x64", {"swiglu_mode": 1, "glu_alpha": "nan"}, "finite"),
        ("8x64", {"groups": 3, "group_index": "4,4"}, "2 counts, but groups is 3"),
        ("8x64", {"group_index": "4,-1"}, "each of group_index"),
        ("8x64", {"group_index": "4,,1"}, "each of group_index"),
        ("8x64", {"group_index": "0,0"}, "no work"),
        ("8x10304", {"groups": 2, "group_pairs": True}, "exceeds 5120"),
        ("8x64", {**A2, "dst_type": "fp8_e4m3"}, "must be int8"),
        ("8x64", {**A2, "activate_dim": 0}, "must be -1"),
        ("8x64", {**A2, "row_shape": "2x4"}, "2 axes"),
        ("8x64", {**A2, "swiglu_mode": 1}, "needs groups"),
        ("8x96", {**A2, "groups": 2}, "pad 96 to 128"),
        ("8x64", {**A2, "groups": 2, "dtype": "fp16"}, "allowed: int32, bf16"),
        ("8x64", {**A2, "quant_mode": "static", "quant_offset": False}, "requires quant_offset"),
        ("8x64", {**A2, "groups": 2, "group_pairs": True, "bias": True}, "no bias"),
        ("8x64", {**A2, "group_index": "0,8", "group_pairs": True}, "first count of 0"),
    ],
)
def test_a_broken_constraint_is_named(shape, fields, cause):
    with pytest.raises(InputError, match=cause):
        swiglu(shape, **fields)


@pytest.mark.parametrize(
    ("shape", "fields", "kernel"),
    [
        ("8x10240", {"bias": True, "quant_mode": "static"}, "full-row"),
        ("8x10242", {}, "split-row"),
        ("8x5120", {"activate_dim": 0, "bias": True}, "non-last-axis"),
        ("8x7232", {**A2, "groups": 2, "bias": True, "swiglu_mode": 1, "quant_mode": "static"}, "a2-grouped"),
        ("8x28674", {**A2, "dtype": "fp16"}, "a2-ungrouped"),
    ],
)
def test_a_problem_at_a_limit_runs_on_its_kernel(shape, fields, kernel):
    task = swiglu(shape, **fields)
    assert task.problem.kernel_name == kernel
    assert not task.model().violations(task.model().estimate().tiling)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"activate_dim": 1, "dst_type": "2", "groups": 0, "clamp_limit": 3, "dtype": "torch.int32"}),
        ({}, {"row_shape": "2x4", "activate_dim": 2}),
        ({"smooth": 1}, {"quant_scale": "vector"}),
        ({"bias": True}, {"bias_dtype": "float32"}),
        ({"dst_type": 36}, {"dst_type": "torch.float8_e4m3fn"}),
        ({"group_index": [3, 0, 5]}, {"groups": 3, "group_index": "3 0 5"}),
    ],
)
def test_two_spellings_of_a_problem_share_a_key(one, other):
    assert swiglu("8x64", **one).key == swiglu("8x64", **other).key


def test_a_problem_is_read_back_from_its_fields_and_has_a_key_of_its_own():
    tasks = list(random_tasks(300, seed=0))
    assert all(CHIPS.task(task.fields()) == task for task in tasks)
    assert len({task.key for task in tasks}) == len(set(tasks))


def test_sizes_name_the_operator_unless_op_does():
    assert CHIPS.task({"rows": 8, "cols": 64}).operator is SWIGLU
    both = {"rows": 8, "cols": 64, "M": 16, "N": 16, "K": 64}
    assert CHIPS.task(both).operator.name == "matmul"
    assert CHIPS.task({**both, "op": "swiglu"}).operator is SWIGLU
    with pytest.raises(InputError, match="cols missing"):
        CHIPS.task({"rows": 8})

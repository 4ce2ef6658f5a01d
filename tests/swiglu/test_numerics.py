"""The reference against values worked out by hand and a twin in float64; then the check of outputs."""

import math

import numpy as np
import pytest

from tests.support.swiglu_kernel import kernel
from tests.support.swiglu_tasks import random_tasks, swiglu
from tilewright.tuner.numerics import make_case
from tilewright.tuner.operators.swiglu.reference import convert, decode, unrounded

LN3 = math.log(3)  # its sigmoid is 3/4


def floats(*rows):
    return np.array(rows, np.float32)


def test_dynamic_quantisation_scales_each_row_to_the_largest_value():
    problem = swiglu("2x4", dtype="bf16", smooth=True).problem
    tensors = {"x": floats([8, -1, LN3, LN3], [0, 0, 5, 5]), "quant_scale": floats([1, 2])}
    y, scale = unrounded(problem, tensors, np.arange(2))
    assert y == pytest.approx(floats([127, -31.75], [0, 0]))
    assert scale == pytest.approx([6 * LN3 / 127, 0])


@pytest.mark.parametrize(("bias", "linear"), [(np.int32, (10 + 2) * 0.5 * 3), (np.float32, 10 * 0.5 * 3 + 2)])
def test_an_integer_bias_goes_in_before_the_scales_and_a_float_after(bias, linear):
    problem = swiglu("1x2", quant_mode="static", bias=True).problem
    tensors = {
        "x": np.array([[10, 1]], np.int32),
        "weight_scale": floats([0.5, LN3 / 3]),
        "activation_scale": np.float32([3]),
        "bias": np.array([[2, 0]], bias),
        "quant_scale": floats([0.25]),
        "quant_offset": floats([-7]),
    }
    assert unrounded(problem, tensors, np.arange(1))[0] == pytest.approx(0.75 * LN3 * linear / 0.25 - 7)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        # Pairs (9, -9) and (-3, 0.5); the clamp is 2, and alpha makes its sigmoid 3/4.
        (1, [1.5 * (-2 + 1), -3 / (1 + 3**1.5) * 1.5]),
        # Halves (9, -9) and (-3, 0.5).
        (2, [1.5 * (-2 + 1), -9 / (1 + 3**4.5) * 1.5]),
        (3, [2 * -2, -9 / (1 + math.exp(9)) * 0.5]),
    ],
)
def test_each_clamped_mode(mode, expected):
    fields = {"chip": "910B2", "groups": 1, "dtype": "bf16", "quant_mode": "static", "activate_left": True}
    problem = swiglu("1x64", swiglu_mode=mode, clamp_limit=2, glu_alpha=LN3 / 2, **fields).problem
    x = np.zeros((1, 64), np.float32)
    x[0, [0, 1, 2, 3] if mode == 1 else [0, 1, 32, 33]] = 9, -9, -3, 0.5
    y, _ = unrounded(problem, {"x": x, "quant_scale": floats([1])}, np.arange(1))
    assert y[0, :2] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("dst_type", "round_mode", "numbers", "expected"),
    [
        ("int8", "rint", [0.5, 1.5, -2.5, 127.6, -1e9], [0, 2, -2, 127, -128]),
        ("hif8", "round", [1.0625, -1.0625, 17.9, 18, 1e9], [1.125, -1.125, 16, 20, 32768]),
        ("fp8_e5m2", "rint", [1.125, 1.375, -1e9], [1, 1.5, -57344]),
        ("fp8_e4m3", "rint", [17, 19, 500], [16, 20, 448]),
        # 2.503 is 2.5 in bf16, and so a tie.
        ("fp4_e2m1", "rint", [0.25, 0.75, 2.503, 2.52, -5, 9], [0, 1, 2, 3, -4, 6]),
        ("fp4_e2m1", "round", [0.25, 2.497, 2.4, -5, 9], [0.5, 3, 2, -6, 6]),
        ("fp4_e2m1", "floor", [0.9, 2.999, -0.1, -3, -9], [0.5, 3, -0.5, -3, -6]),
        ("fp4_e2m1", "ceil", [0.1, 3.001, -0.9, 9], [0.5, 3, -0.5, 6]),
        ("fp4_e2m1", "trunc", [5.9, -5.9, 0.4], [4, -4, 0]),
        ("fp4_e1m2", "rint", [0.125, 0.375, -1.625, 2], [0, 0.5, -1.5, 1.75]),
        ("fp4_e1m2", "round", [0.125, -1.625], [0.25, -1.75]),
        ("fp4_e1m2", "floor", [0.7, -0.7], [0.5, -0.75]),
        ("fp4_e1m2", "ceil", [0.7, -0.7], [0.75, -0.5]),
        ("fp4_e1m2", "trunc", [0.7, -0.7], [0.5, -0.5]),
    ],
)
def test_each_output_type_rounds_and_saturates(dst_type, round_mode, numbers, expected):
    assert decode(convert(np.float32(numbers), dst_type, round_mode), dst_type).tolist() == expected


def check(case, outputs, directory):
    for name in case.outputs:
        (directory / f"{name}.out").write_bytes(outputs[name].tobytes())
    return case.check({name: directory / f"{name}.out" for name in case.outputs})


def test_an_independent_kernel_passes_and_one_with_shifted_columns_does_not(tmp_path):
    for task in random_tasks(120, seed=5, rows=(7, 60), widths=(32, 96, 359, 5152)):
        case = make_case(task, tmp_path)
        outputs = kernel(task.problem, case.inputs)
        assert check(case, outputs, tmp_path) is None, task.fields()
        shifted = {**outputs, "y": np.roll(outputs["y"], 1, axis=1)}
        assert "elements of y are wrong" in check(case, shifted, tmp_path), task.fields()


def test_only_the_rows_of_the_groups_are_compared(tmp_path):
    task = swiglu("10x128", group_index="3,0,4")
    case = make_case(task, tmp_path)
    outputs = kernel(task.problem, case.inputs)
    outputs["y"][7:] ^= 0x55
    assert check(case, outputs, tmp_path) is None
    outputs["scale"][6] = np.nan
    assert "1 of 7 scales are wrong; [6]" in check(case, outputs, tmp_path)
    outputs["y"][6, 63] ^= 0x40
    assert "1 of 448 elements of y are wrong; [6, 63]" in check(case, outputs, tmp_path)
    assert "y has 448 bytes, not 640" in check(case, {**outputs, "y": outputs["y"][:7]}, tmp_path)


@pytest.mark.parametrize(
    ("fields", "mistake"),
    [
        ({}, {"activate_left": True}),
        ({"swiglu_mode": 1}, {"swiglu_mode": 0}),
        ({"dst_type": "fp4_e2m1", "round_mode": "floor"}, {"round_mode": "trunc"}),
    ],
)
def test_a_kernel_that_ignores_a_parameter_is_caught(tmp_path, fields, mistake):
    case = make_case(swiglu("16x256", **fields), tmp_path)
    assert check(case, kernel(swiglu("16x256", **fields | mistake).problem, case.inputs), tmp_path)

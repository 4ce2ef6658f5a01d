"""Number formats, a matmul's input files, and the check of its output."""

import random

import ml_dtypes
import numpy as np
import pytest

from tests.support.matmul_files import full_product, operands
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError
from tilewright.tuner.numerics import formats, make_case


def library_type(name):
    if name in ("e1m2", "hif8"):
        library = pytest.importorskip("en_dtypes")
        return {"e1m2": library.float4_e1m2, "hif8": library.hifloat8}[name]
    return {"e2m1": ml_dtypes.float4_e2m1fn, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}[
        name
    ]


@pytest.mark.parametrize("name", ["e1m2", "e2m1", "e4m3", "e5m2", "hif8"])
def test_codes_and_rounding_agree_with_the_formats_own_library(name):
    dtype, table = library_type(name), formats.values(name)
    np.testing.assert_array_equal(table, np.arange(len(table), dtype=np.uint8).view(dtype).astype(np.float32))
    finite = np.unique(table[np.isfinite(table)])
    between = [finite[:-1] + share * np.diff(finite) for share in (0, 0.3, 0.5, 0.7)]
    numbers = np.concatenate(between).astype(np.float32)
    rounded = formats.decode(formats.encode(numbers, name), name)
    np.testing.assert_array_equal(rounded, numbers.astype(dtype).astype(np.float32))
    assert formats.decode(formats.encode(np.float32([-1e9]), name), name) == finite[0]


def test_the_even_element_of_an_fp4_pair_is_in_the_low_bits():
    codes = np.uint8([[1, 2, 15]])
    assert formats.pack_fp4(codes).tolist() == [[0x21, 0x0F]]
    assert formats.unpack_fp4(formats.pack_fp4(codes)).tolist() == [[1, 2, 15, 0]]


def test_an_mx_scale_puts_its_blocks_largest_number_in_the_top_binade():
    numbers = np.zeros((1, 96), np.float32)
    numbers[0, [0, 1, 32, 33]] = 48, -8, 0.75, 0.25
    codes, scales = formats.quantise_mx(numbers, "e2m1")
    assert scales[0, :2].tolist() == [127 + 3, 127 - 3]
    np.testing.assert_array_equal(formats.dequantise_mx(codes, scales, "e2m1"), numbers)


def verdict(case, output, tmp_path):
    (tmp_path / "c").write_bytes(output.tobytes())
    return case.check({"c": tmp_path / "c"})


@pytest.mark.parametrize("seed", range(48))
def test_the_true_product_passes_and_one_wrong_element_is_named(seed, tmp_path):
    rng = random.Random(seed)
    dtype = ("mxfp4", "mxfp4_e2m1", "mxfp8", "fp8", "int8", "fp16", "bf16", "fp32")[seed % 8]
    task = matmul(
        *(rng.choice((1, 17, 130, 600)) for _ in "MN"),
        rng.choice((1, 33, 64, 1100)),
        dtype=dtype,
        kernel="tiles",
        out_dtype=rng.choice(("fp16", "bf16", "int32" if dtype == "int8" else "fp32")),
        a_layout=rng.choice(("mk", "km")),
        b_layout=rng.choice(("nk", "kn")),
        bias=rng.random() < 0.5,
        **rng.choice(({}, {"batch": 3}, {"groups": 4})),
    )
    case = make_case(task, tmp_path)
    output = full_product(task.problem, case.inputs)
    assert verdict(case, output, tmp_path) is None
    row, column = (rng.randrange(each) for each in output.shape)
    output[row, column] = float(output[row, column]) * 1.25 + 1
    assert f"1 of {output.size:,} elements are wrong; [{row}, {column}]" in verdict(case, output, tmp_path)


def test_the_group_list_holds_the_given_counts(tmp_path):
    case = make_case(matmul(40, 32, 64, dtype="fp16", group_index="30,0,10"), tmp_path)
    assert np.fromfile(case.inputs["group_list"], np.int64).tolist() == [30, 30, 40]


@pytest.fixture(scope="module", params=["mxfp4", "fp16"])
def solved(request, tmp_path_factory):
    task = matmul(1100, 1100, 8192, dtype=request.param)
    case = make_case(task, tmp_path_factory.mktemp("case"))
    a, b = operands(task.problem, case.inputs)
    return case, a[0], b[0], full_product(task.problem, case.inputs)


FAULTS = {
    "zeros": lambda a, b, c: 0,
    "never written": lambda a, b, c: np.nan,
    "transposed": lambda a, b, c: c[1024:1040, 1024:1040].T.copy(),
    "from other rows": lambda a, b, c: c[515:531, 1024:1040],
    "added twice": lambda a, b, c: 2 * c[1024:1040, 1024:1040],
    "short of 32 of K": lambda a, b, c: a[1024:1040, :-32] @ b[1024:1040, :-32].T,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_wrong_block_is_caught(solved, fault, tmp_path):
    case, a, b, right = solved
    output = right.copy()
    output[1024:1040, 1024:1040] = FAULTS[fault](a, b, right)
    assert "elements are wrong; [1024, 10" in verdict(case, output, tmp_path)


def test_a_short_output_is_wrong(solved, tmp_path):
    case, _, _, right = solved
    assert verdict(case, right, tmp_path) is None
    assert "bytes, not 2,420,000" in verdict(case, right[:-1], tmp_path)


def test_a_problem_always_gets_the_same_inputs(tmp_path_factory):
    first, second = (make_case(matmul(9, 9, 99, dtype="hif8"), tmp_path_factory.mktemp("case")) for _ in "12")
    assert first.inputs["b"].read_bytes() == second.inputs["b"].read_bytes() != first.inputs["a"].read_bytes()


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (matmul(64, 64, 64, b_layout="nz"), "`verify`"),
        (matmul(64, 64, 64, out_dtype="int8"), "`verify`"),
        (matmul(2**20, 2**20, 64, kernel="api"), "2,048.1 GiB"),
    ],
)
def test_what_cannot_be_checked_is_refused_before_any_file_is_written(task, words, tmp_path):
    with pytest.raises(InputError, match=words):
        make_case(task, tmp_path)
    assert not list(tmp_path.iterdir())

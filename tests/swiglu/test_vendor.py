"""The vendor's default, against its own unit tests and documents."""

import csv
import math
from dataclasses import replace

import pytest

from tests.support.shared import SHARED, needs_shared
from tests.support.swiglu_tasks import swiglu
from tilewright.analytical.swiglu import rules
from tilewright.analytical.swiglu.keys import tiling_key
from tilewright.analytical.swiglu.vendor import default_tile


def vendor_problem(case):
    *outer, cols = map(int, case["xShape"].split("x"))
    is_950, is_int = case["soc"] == "Ascend950", case["xDtype"] == "INT32"
    groups, *pairs = case["groupIndex"].split("x")
    task = swiglu(
        f"{math.prod(outer)}x{cols}",
        chip="950PR" if is_950 else "910B2",
        dtype=case["xDtype"],
        row_shape=outer,
        # One case hands scales to bf16 x. The kernel ignores them, and the API forbids them.
        activation_scale=is_int and bool(case["activationScale"]),
        bias_dtype=case["biasDtype"],
        quant_mode=case["quantMode"],
        quant_scale={"": "none", "1": "scalar"}.get(case["quantScale"], "vector"),
        quant_scale_dtype=case["quantScaleDtype"],
        swiglu_mode=case["swigluMode"],
        groups=groups,
        group_pairs=bool(pairs),
    )
    chip = replace(task.problem.chip, ub_bytes=int(case["ubSize"]), vector_cores=int(case["vectorCores"]))
    return task.on_chip(chip).problem


@needs_shared
def test_the_default_matches_every_asserted_column_of_the_vendors_tests():
    with (SHARED / "ascend/swiglu_tilings.csv").open() as file:
        cases = list(csv.DictReader(file))
    assert len(cases) == 25
    for case in cases:
        problem = vendor_problem(case)
        tile = default_tile(problem)
        ours = {
            "asserted_tilingKey": tiling_key(problem, tile),
            **dict.fromkeys(("asserted_UbFactorDimx", "formula_rowsPerTile"), tile.rows),
            **dict.fromkeys(("asserted_UbFactorDimy", "formula_colsPerTile"), tile.cols),
            **dict.fromkeys(
                ("asserted_usedCoreNum", "asserted_maxCoreNum", "formula_usedCoreNum"), tile.cores
            ),
        }
        theirs = {name: int(case[name]) for name in ours if case[name]}
        assert {name: ours[name] for name in theirs} == theirs, case["case"]
        assert not list(rules.violations(problem, tile))


@pytest.mark.parametrize(
    ("width", "default", "fitting"), [(512, 14, 21), (1024, 8, 10), (2048, 4, 4), (2880, 2, 3), (3584, 1, 2)]
)
def test_a2_leaves_rows_of_its_buffer_unused(width, default, fitting):
    problem = swiglu(f"4096x{2 * width}", chip="910B2", groups=4).problem
    tile = default_tile(problem)
    assert (tile.rows, tile.cores) == (default, 36)
    assert not rules.overflow(problem, tile._replace(rows=fitting))
    assert rules.overflow(problem, tile._replace(rows=fitting + 1))


@pytest.mark.parametrize(
    ("shape", "fields", "tile"),
    [
        # 50 bytes a column: (253952 - 1056) // 50 is 5057, and 5056 in whole 32s.
        ("100x16384", {"dtype": "int32", "smooth": True}, (64, 1, 5056, 0)),
        # 45 bytes a column give 4352, a whole number of 512-byte lines.
        ("100x16384", {"chip": "910B2"}, (48, 1, 4352, 0)),
        ("127x1024", {"chip": "910B2", "dtype": "bf16"}, (12, 3, 512, 0)),
        # 4 by 15 cores, each with 1 by 2 rows.
        ("240x256", {"row_shape": "4x60", "activate_dim": 1}, (60, 2, 256, 0)),
        ("512x4096", {"groups": 32}, (64, 5, 2048, 1)),
        ("512x4096", {"groups": 32, "smooth": True}, (64, 5, 2048, 0)),
    ],
)
def test_the_default_follows_the_host_code_where_no_vendor_test_reaches(shape, fields, tile):
    assert default_tile(swiglu(shape, **fields).problem) == tile

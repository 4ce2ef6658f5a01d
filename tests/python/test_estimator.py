import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import tilewright
from tests.support.legality import faults, sample_fixes
from tilewright.analytical.catalogue import Catalogue

SETTINGS = [
    {"chip": "950PR", "dtype": "mxfp4"},
    {"chip": "910B4", "dtype": "fp16", "kernel": "basic"},
    {"chip": "910B4", "dtype": "int8", "kernel": "api", "b_layout": "kn", "pins": {"baseN": 128}},
    {"chip": "950PR", "dtype": "bf16", "kernel": "tiles", "batch": 4, "allow": ["split-k", "deep-l1"]},
    {"chip": "910B1", "dtype": "bf16", "kernel": "tiles", "pins": {"singleCoreK": 1024}},
    {"chip": "910B1", "dtype": "bf16", "groups": 8},
    {"chip": "910B4", "dtype": "bf16", "kernel": "stock"},
]


def shapes(count):
    rng = random.Random(0)
    return [
        (int(2 ** rng.uniform(0, 13)), 16 * rng.randint(8, 900), 64 * rng.randint(16, 200))
        for _ in range(count)
    ]


def task_of(op, settings, **sizes):
    fields = {name: value for name, value in settings.items() if name not in ("pins", "allow")}
    return Catalogue().task({"op": op, **fields, **sizes}, settings.get("pins"), settings.get("allow", ()))


@pytest.mark.parametrize("settings", SETTINGS)
def test_an_estimator_gives_the_tiling_and_time_that_a_lookup_estimates(settings):
    pick = tilewright.estimator("matmul", **settings)
    for m, n, k in shapes(25):
        tiling, time_us = pick(m, n, k)
        task = task_of("matmul", settings, M=m, N=n, K=k)
        assert (tiling._asdict(), time_us) == task.model().estimate()
        if settings.get("kernel") != "stock":
            assert not faults(task, tiling._asdict())
            assert set(tiling.requires) == sample_fixes(task.problem, tiling._asdict())


@pytest.mark.parametrize(
    "settings",
    [
        {"chip": "950PR"},
        {"chip": "950PR", "dtype": "bf16", "groups": 64},
        {"chip": "910B4", "dtype": "bf16"},
        {"chip": "910B4", "dtype": "int32", "groups": 32, "pins": {"cores": 16}},
    ],
)
def test_swiglu_has_an_estimator_too(settings):
    pick = tilewright.estimator("swiglu", **settings)
    for rows in (1, 7, 64, 100, 513, 4096, 70001):
        for cols in (512, 4096, 7168):
            tiling, time_us = pick(rows, cols)
            model = task_of("swiglu", settings, rows=rows, cols=cols).model()
            assert (tiling._asdict(), time_us) == model.estimate()
            assert not model.violations(tiling._asdict())


def test_sizes_may_be_named_or_come_from_numpy():
    pick = tilewright.estimator("matmul")
    assert pick(128, 7168, 2048) == pick(128, K=2048, N=7168) == pick(*np.array([128, 7168, 2048]))


def test_a_tiling_names_its_fixes_even_after_pickling():
    tiling, _ = tilewright.estimator("matmul", kernel="basic")(1, 7168, 2048)
    copy = pickle.loads(pickle.dumps(tiling))
    assert copy == tiling
    assert copy.baseM == tiling.baseM
    assert "disable-gemv" in copy.requires


@pytest.mark.parametrize(
    "sizes",
    [(0, 64, 64), (-1, 64, 64), (1.5, 64, 64), (True, 64, 64), (2**70, 64, 64), (64, 64), ("x", 1, 1)],
)
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(tilewright.InputError):
        tilewright.estimator("matmul")(*sizes)


@pytest.mark.parametrize(
    "options", [{"dtyp": "bf16"}, {"chip": "H100"}, {"chip": "910B4", "dtype": "mxfp4"}, {"M": 128}]
)
def test_bad_settings_are_refused_before_the_first_shape(options):
    with pytest.raises(tilewright.InputError):
        tilewright.estimator("matmul", **options)


def test_a_shape_without_a_tiling_is_refused_with_the_rule_and_later_ones_are_answered():
    pick = tilewright.estimator("matmul", dtype="int8", chip="910B4", kernel="api", pins={"stepKb": 100})
    with pytest.raises(tilewright.NoTilingError, match="stepKb=100"):
        pick(64, 64, 64)
    assert pick(64, 64, 32000)[0].stepKb == 100


def test_threads_may_share_an_estimator():
    pick, asked = tilewright.estimator("matmul", kernel="api"), shapes(400)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda shape: pick(*shape), asked)) == [pick(*shape) for shape in asked]


def test_a_declared_kernel_is_refused_with_the_calls_that_know_its_runs(tmp_path):
    kernel = {"name": "copy", "shape": ["rows"], "parameters": {"BLOCK": [1, 2]}, "baseline": {"BLOCK": 1}}
    with tilewright.connect(f"sqlite:///{tmp_path}/x.db") as tw:
        tw.add_kernel(kernel)
        with pytest.raises(tilewright.InputError, match=r"no cost model.*`best`.*`dispatch`"):
            tw.estimator("copy")


@pytest.mark.parametrize("dtype", ["bf16", "int32"])
def test_a_swiglu_tiling_that_fitted_few_rows_is_checked_again_for_many(dtype):
    """On A2 a core keeps a scale for each of its rows, so the buffer fills as the rows grow."""
    settings, rng = {"chip": "910B4", "dtype": dtype}, random.Random(0)
    pick = tilewright.estimator("swiglu", **settings)
    for _ in range(300):
        rows, cols = int(2 ** rng.uniform(6, 20)), rng.choice((512, 3072, 7168))
        with suppress(tilewright.NoTilingError):
            tiling, _ = pick(rows, cols)
            assert not task_of("swiglu", settings, rows=rows, cols=cols).model().violations(tiling._asdict())

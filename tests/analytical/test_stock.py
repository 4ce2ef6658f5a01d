"""Kernel stock: its rules against a restatement of the kernels' loops and against runs on a chip."""

import csv
import random
from itertools import pairwise
from statistics import fmean, median
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.matmul_tasks import matmul
from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.matmul.records import named, workload
from tilewright.analytical.matmul.stock import bounds
from tilewright.analytical.matmul.stock.schedule import stock_schedule

RUNS = SHARED / "measurements/stock_matmul.csv"
FIELDS = ("chip", "dtype", "a_layout", "b_layout", "bias")
SIZES = {"fp16": 2, "bf16": 2, "fp32": 4}


def stock(m, n, k, pins=None, **fields):
    return matmul(m, n, k, pins, **{"chip": "910B3", "kernel": "stock", **fields})


def up(size, unit):
    return -(-size // unit)


def overflows(p, t):
    row = t["baseK"] * SIZES[p.dtype]
    return (
        t["baseM"] * row * t["dbL0A"] > 2**16
        or t["baseN"] * row * t["dbL0B"] > 2**16
        or t["baseM"] * t["baseN"] * 4 * t["dbL0C"] > 2**17
        or (t["depthA1"] * t["baseM"] + t["depthB1"] * t["baseN"]) * row + p.bias * 4 * t["baseN"] > 2**19
        or (p.bias and t["baseN"] > 256)
        or t["usedCoreNum"] > p.chip.cube_cores
    )


def computes_everything_once(t, m, n, k):
    """Walk a template's loops for one problem, as far as the tiling decides what they cover."""
    tiles = {"M": up(m, t["singleCoreM"]), "N": up(n, t["singleCoreN"])}
    if t["tilingEnable"] == 2:
        return t["singleCoreK"] == t["stepKa"] * t["baseK"] and t["l2IterateOrder"] == 0
    if t["tilingEnable"] == 3:
        whole = t["singleCoreN"] == n if t["iterateOrder"] else tiles["M"] == 1
        return whole and 1 < t["usedCoreNum"] <= up(k, t["singleCoreK"])
    last = [count - (t[f"l2{axis}TileCnt"] - 1) * t[f"l2{axis}TileBlock"] for axis, count in tiles.items()]
    if not (0 < last[0] <= t["l2MTileBlock"] and 0 < last[1] <= t["l2NTileBlock"] and t["singleCoreK"] == k):
        return False
    if t["tilingEnable"] == 10 and (t["singleCoreM"], t["l2MTileCnt"], t["l2NTileCnt"]) != (m, 1, 1):
        return False
    if t["tilingEnable"] == 20:
        return t["singleCoreN"] == n <= t["stepN"] * t["baseN"] and t["stepKb"] * t["baseK"] >= k
    return (t["singleCoreM"], t["singleCoreN"]) == (t["baseM"], t["baseN"])


def key_mates(size, unit=16):
    """Return the extreme sizes that share a bank key with this one."""
    return {size} if size % unit == 0 else {size - size % unit + 1, size - size % unit + unit - 1}


def is_safe_in_a_bank(p, t):
    steps = sorted((t["stepKa"], t["stepKb"]))
    return (
        not overflows(p, t)
        and (steps[1] % steps[0] == 0 or steps[1] * t["baseK"] >= t["singleCoreK"])
        and all(
            computes_everything_once(t, m, n, k)
            for m in key_mates(p.M)
            for n in key_mates(p.N)
            for k in key_mates(p.K, 32 // SIZES[p.dtype])
        )
    )


@pytest.fixture(scope="module")
def solved():
    rng, found = random.Random(0), []
    while len(found) < 120:
        sizes = [int(2 ** rng.uniform(0, rng.choice((12, 15, 20)))) for _ in "MNK"]
        sizes = [up(size, unit) * unit for size in sizes for unit in [rng.choice((1, 16, 256))]]
        fields = {
            "chip": rng.choice(("910B2", "910B3", "910B4", "910_9392")),
            "dtype": rng.choice(list(SIZES)),
            "a_layout": rng.choice(("mk", "km")),
            "b_layout": rng.choice(("nk", "kn", "nz")),
            "bias": rng.random() < 0.3,
        }
        task = stock(*sizes, **fields)
        try:
            found.append((task, task.model().estimate()))
        except NoTilingError as error:
            assert fields["b_layout"] == "nz" and "pad K" in str(error), task.key
    return found


def test_whatever_the_search_offers_is_safe_for_every_problem_of_its_key(solved):
    templates = set()
    for task, estimate in solved:
        model = task.model()
        rows = np.vstack([model.prune(0.3, 16).rows, model.neighbours(estimate.tiling)])
        assert model.legal(rows).all()
        for tiling in (estimate.tiling, model.baseline(), *map(task.parameters.tiling, rows.tolist())):
            assert is_safe_in_a_bank(task.problem, tiling), (task.key, tiling)
            assert task.parameters.parse(tiling) == tiling
            templates.add(tiling["tilingEnable"])
    assert templates == {0, 2, 3, 10, 20}


def test_times_run_from_the_bound_over_the_pruned_best_and_the_estimate_to_the_baseline(solved):
    for task, estimate in solved:
        model = task.model()
        best_us, baseline_us = model.prune(0.1, 4).times_us[0], model.simulate(model.baseline()).task_us
        assert 0 < model.bound_us() <= best_us <= estimate.time_us <= baseline_us, task.key
        assert model.bound_us() <= model.library_us() < np.inf, task.key


def test_no_entry_is_simulated_faster_than_the_bounds_that_rule_entries_out(solved):
    for task, _ in solved:
        model, w = task.model(), named(workload(task.problem))
        rows = model.sample(8, np.random.default_rng(0))
        for row, time_us in zip(rows.tolist(), model.simulate_rows(rows), strict=True):
            t, cycles = SimpleNamespace(**task.parameters.tiling(row)), time_us * w.mhz * (1 + 1e-9)
            assert bounds.least_cycles(w, stock_schedule(w, t)) <= cycles, (task.key, t)
            if t.tilingEnable == 0:
                tile, misses = (t.singleCoreM, t.singleCoreN), bounds.miss_cycles(w)
                least = bounds.least_plain_cycles(w, t.usedCoreNum, *tile, misses)
                assert bounds.overhead(w) + least <= cycles, (task.key, t)


def test_the_closed_form_agrees_with_the_simulator(solved):
    ratios = [task.model().explain(pick.tiling).estimated_us / pick.time_us for task, pick in solved]
    assert median(abs(each - 1) for each in ratios) < 0.05
    assert 0.5 < min(ratios) < max(ratios) < 2


def test_a_tiling_of_another_problem_is_refitted_to_a_safe_one(solved):
    for (task, estimate), (_, foreign) in pairwise(solved):
        assert task.model().refit(estimate.tiling) == estimate.tiling
        assert is_safe_in_a_bank(task.problem, task.model().refit(foreign.tiling)), task.key


def test_the_estimate_is_near_the_searched_best(solved):
    shares = [task.model().prune(0, 1).times_us[0] / estimate.time_us for task, estimate in solved]
    assert fmean(shares) > 0.97


def test_pins_are_honoured_by_all_that_the_search_offers(solved):
    rng = random.Random(1)
    for task, _ in solved[:40]:
        p, parameters = task.problem, task.parameters
        (row,) = task.model().sample(1, np.random.default_rng(0))
        tiling = parameters.tiling(row.tolist())
        pins = {name: tiling[name] for name in rng.sample(parameters.names, 1)}
        model = stock(p.M, p.N, p.K, pins, **{name: task.fields()[name] for name in FIELDS}).model()
        for each in (model.estimate().tiling, model.baseline(), parameters.tiling(model.prune(0, 1).rows[0])):
            assert each.items() >= pins.items() and not model.violations(each), (task.key, pins)
        assert model.estimate().time_us <= model.simulate(model.baseline()).task_us, (task.key, pins)


def test_deep_k_is_split_and_a_square_problem_is_not():
    deep, square = stock(192, 128, 24576, b_layout="kn"), stock(4096, 4096, 4096)
    assert deep.model().estimate().tiling["tilingEnable"] == 3
    assert square.model().estimate().tiling["tilingEnable"] == 0


@pytest.mark.parametrize("shape", [(1, 10416, 5120), (313, 2, 2)])
def test_split_k_is_searched_for_a_side_of_one_or_two(shape):
    model = stock(*shape, {"tilingEnable": 2}).model()
    assert len(model.neighbours(model.estimate().tiling)) > 3


def test_an_unaligned_k_gets_the_plain_template_only_on_request_and_with_a_caution():
    free, pinned = stock(1537, 2305, 4099), stock(1537, 2305, 4099, {"tilingEnable": 0})
    plain = pinned.model().estimate().tiling
    assert free.model().estimate().tiling["tilingEnable"] in (2, 3)
    assert not free.model().violations(plain)
    assert "cannot go into a bank" in pinned.problem.caution(plain)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"singleCoreM": 256, "l2MTileBlock": 8}, "tile-is-block"),
        ({"singleCoreK": 2048}, "whole-k"),
        ({"l2MTileCnt": 2}, "super-tiles"),
        ({"stepKa": 6, "depthA1": 12}, "steps-divide"),
        ({"depthA1": 12}, "depth"),
        ({"dbL0C": 2}, "l0c"),
        ({"usedCoreNum": 21}, "cores-on-chip"),
        ({"tilingEnable": 1020}, "template"),
    ],
)
def test_one_broken_rule_is_named_alone_and_the_tiling_is_still_timed(change, rule):
    model = stock(2048, 2048, 4096).model()
    tiling = model.complete({"baseM": 128, "baseN": 256})
    assert not model.violations(tiling)
    assert [each.rule for each in model.violations(tiling | change)] == [rule]
    assert model.simulate(tiling | change).task_us > 0


def test_a_is_held_in_l1_only_for_fp32():
    assert stock(16, 256, 4096, {"tilingEnable": 10}, dtype="fp32").model().estimate().tiling["depthA1"] > 1
    with pytest.raises(NoTilingError, match="needs fp32"):
        stock(16, 256, 4096, {"tilingEnable": 10}).model().estimate()


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"singleCoreN": 32, "l2NTileBlock": 8}, "tile-is-block"),
        ({"l2NTileCnt": 2, "l2NTileBlock": 8}, "one-super-tile"),
    ],
)
def test_the_kernel_that_holds_a_computes_one_block_a_tile_and_one_super_tile(change, rule):
    model = stock(16, 256, 4096, dtype="fp32").model()
    vendors = model.complete({"tilingEnable": 10, "baseM": 16, "baseN": 16, "baseK": 256})
    assert not model.violations(vendors)
    assert [each.rule for each in model.violations(vendors | change)] == [rule]


@pytest.mark.parametrize(
    ("k", "fields", "template", "refusal"),
    [
        (6144, {}, 10000, None),
        (6144, {"b_layout": "nz"}, 10000, None),
        (6160, {}, 10000, "not built"),
        (256, {"bias": True}, 20, "not built"),
        (6144, {"dtype": "fp32"}, 4, "no fixed order"),
        (256, {}, 1020, "every known run of it failed"),
    ],
)
def test_a_template_is_taken_where_cann_builds_it_and_else_refused_with_the_reason(
    k, fields, template, refusal
):
    model = stock(8192, 192, k, **fields).model()
    messages = [each.message for each in model.violations(model.complete({"tilingEnable": template}))]
    assert refusal in messages[0] if refusal else not messages


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"chip": "950PR", "dtype": "fp16"}, "never looks up its knowledge bank"),
        ({"dtype": "int8"}, "quantised matmuls are other operators"),
        ({"batch": 4}, "batched and grouped"),
    ],
)
def test_a_problem_that_no_bank_reaches_is_refused_with_the_reason(fields, reason):
    with pytest.raises(InputError, match=reason):
        stock(128, 128, 128, **fields)


@needs_shared
def test_predict_refuses_the_runs_that_failed_on_a_chip_and_times_the_others(cli):
    with RUNS.open() as file:
        ran = [row["outcome"] == "ok" for row in csv.DictReader(file)]
    rows = list(zip(cli("predict", RUNS, "--json").json, ran, strict=True))
    assert fmean(bool(each["violations"]) for each, ok in rows if not ok) > 0.98
    assert fmean(not each["violations"] for each, ok in rows if ok) > 0.95
    assert median(abs(each["error"]) for each, ok in rows if ok) < 0.06
    assert fmean(abs(each["error"]) <= each["error_band"] for each, ok in rows if ok) > 0.9

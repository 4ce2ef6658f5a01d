import pytest

from benchmarks.long_search import true_best
from tests.support.legality import faults
from tests.support.matmul_tasks import matmul
from tilewright.analytical.errors import InputError, NoTilingError

KIB, MIB, GIB = 2**10, 2**20, 2**30
REFERENCE = {
    "cores": 32,
    "singleCoreM": 2048,
    "singleCoreN": 1024,
    "singleCoreK": 8192,
    "baseM": 256,
    "baseN": 256,
    "baseK": 256,
    "stepKa": 2,
    "stepKb": 2,
    "scaleFactorKa": 4,
    "scaleFactorKb": 4,
    "l1Buffers": 2,
    "l0Buffers": 2,
    "l0cBuffers": 1,
    "unitFlag": 0,
    "tailSplit": 0,
}


@pytest.fixture(scope="module")
def reference():
    return matmul(8192, 8192, 8192).model()


def test_the_reference_tiling_gives_the_vendors_figures(reference):
    explanation = reference.explain(REFERENCE)
    assert explanation.roofline_us["cube"] == pytest.approx(635.5, abs=0.05)
    assert explanation.roofline_us["mte2"] == pytest.approx(486.6, abs=0.05)
    assert explanation.traffic_bytes["read"] == 2.125 * GIB
    assert explanation.traffic_bytes["hbm"] == 68 * MIB
    used = {each.name: each.used_bytes / KIB for each in explanation.buffers}
    assert used == {
        "L0A": 64,
        "L0B": 64,
        "L0A_MX": 4,
        "L0B_MX": 4,
        "L0C": 256,
        "L1 for A": 160,
        "L1 for B": 160,
    }


def test_the_baseline_of_the_reference_shape_is_the_sample(reference):
    assert reference.baseline() == REFERENCE


def test_pruning_reports_its_stages_from_the_whole_space_down(reference):
    stages = reference.prune(0.02, 16).stages
    assert stages["legal"] > 1e7 > stages["geometries"] >= stages["promising"] >= stages["shortlist"] > 0


@pytest.mark.parametrize(
    ("change", "rule", "needed", "available"),
    [
        ({"baseM": 512}, "l0a", 128 * KIB, 64 * KIB),
        ({"baseN": 512, "baseK": 128}, "l0c", 512 * KIB, 256 * KIB),
        ({"baseK": 512}, "l0b-mx", 8 * KIB, 4 * KIB),
        ({"stepKa": 4, "stepKb": 4}, "l1-a", 320 * KIB, 256 * KIB),
    ],
)
def test_an_overflow_is_named_with_its_bytes(reference, change, rule, needed, available):
    found = {each.rule: each for each in reference.violations(REFERENCE | change)}[rule]
    assert (found.needed_bytes, found.available_bytes) == (needed, available)
    assert f"needs {needed} bytes and has {available}" in found.message


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"cores": 31}, "cores-equal-slabs"),
        ({"singleCoreM": 2050}, "slab-side"),
        ({"stepKa": 1}, "equal-steps"),
        ({"scaleFactorKa": 3, "scaleFactorKb": 3}, "k-multiple"),
        ({"singleCoreK": 4096}, "split-k"),
    ],
)
def test_one_broken_rule_is_named_alone(reference, change, rule):
    assert [each.rule for each in reference.violations(REFERENCE | change)] == [rule]


def test_a_k_that_basic_cannot_run_gets_remedies_that_work():
    with pytest.raises(NoTilingError, match="pad K to 1024, or use kernel api"):
        matmul(128, 4096, 1000).model().estimate()
    for task in (matmul(128, 4096, 1024), matmul(128, 4096, 1000, kernel="api")):
        assert not faults(task, task.model().estimate().tiling)


def test_an_impossible_pin_is_named_with_the_rule_it_breaks():
    with pytest.raises(NoTilingError, match=r"baseM=512, baseN=512: L0C needs 1048576 bytes"):
        matmul(8192, 8192, 8192, {"baseM": 512, "baseN": 512}).model().estimate()


def test_the_mxfp8_baseline_cuts_the_samples_block_until_it_leaves_no_tail():
    task = matmul(480, 2112, 7168, dtype="mxfp8", kernel="basic")
    tiling = task.model().baseline()
    assert not faults(task, tiling)
    assert [tiling[name] for name in ("baseM", "baseN", "baseK", "stepKa", "cores")] == [240, 192, 128, 2, 22]


def test_refit_keeps_the_block_and_spreads_a_smaller_matrix_over_the_cores():
    tiling = matmul(2048, 1024, 4096).model().refit(REFERENCE | {"singleCoreM": 4096, "singleCoreN": 512})
    assert [tiling[name] for name in ("baseM", "baseN", "baseK", "cores")] == [256, 256, 256, 32]


def test_refit_takes_neither_the_k_nor_the_cores_of_a_smaller_shape():
    settings = {"kernel": "tiles", "allow": ["split-k"]}
    small = matmul(256, 512, 512, **settings).model().baseline()
    tiling = matmul(8192, 8192, 8000, **settings).model().refit(small | {"singleCoreK": 500})
    assert (tiling["singleCoreK"], tiling["cores"]) == (8000, 32)


def test_a_batch_too_large_to_count_is_refused():
    with pytest.raises(InputError, match=r"2\^48 elements"):
        matmul(2**24, 2**24, 2**24, batch=2).model().estimate()


@pytest.mark.parametrize("kernel", ["basic", "api", "tiles"])
def test_pruning_matches_an_independent_search(kernel):
    task = matmul(320, 1280, 8192, kernel=kernel)
    best = true_best(task, chains=64, rounds=200)
    assert not faults(task, best.tiling)
    assert task.model().prune(0.02, 1).times_us[0] <= best.time_us / 0.98


def test_a_pinned_step_gets_a_partner_whose_copies_divide():
    task = matmul(80, 1600, 288, {"stepKb": 4}, kernel="api")
    assert not faults(task, task.model().estimate().tiling)

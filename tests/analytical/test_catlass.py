"""Kernel `tiles` is timed under the policy and the order of blocks that are exported for it."""

import re
from collections import defaultdict

import pytest

from tests.support.matmul_tasks import matmul
from tilewright.tuner.operators.matmul.export import catlass_types


def tiles(shape, tiling, chip="910B2", **fields):
    task = matmul(*shape, chip=chip, dtype="bf16", kernel="tiles", **fields)
    return task, task.model().complete({"baseM": 128, "baseN": 256, "baseK": 64, "stepKa": 4} | tiling)


def exported(task, tiling):
    text = "\n".join(catlass_types(task, tiling))
    return dict(re.findall(r"constexpr \w+ (\w+) = (\w+);", text))


def swizzled(rows, columns, offset, direction):
    """The blocks in the order of catlass's GemmIdentityBlockSwizzle."""
    across, along = (columns, rows) if direction else (rows, columns)
    for band, first in enumerate(range(0, across, offset)):
        for step in reversed(range(along)) if band % 2 else range(along):
            for place in range(first, min(across, first + offset)):
                yield (step, place) if direction else (place, step)


def replayed_bytes(task, tiling):
    """Run the exported kernel's copies: it skips one if that L1 buffer was last given the same tile."""
    m, n, k = task.problem.M, task.problem.N, task.problem.K
    code, copy_k = exported(task, tiling), tiling["baseK"] * tiling["stepKa"]
    order = int(code["swizzleOffset"]), int(code["swizzleDirection"])
    held, copies, total = {}, defaultdict(int), 0
    for number, (i, j) in enumerate(swizzled(m // tiling["baseM"], n // tiling["baseN"], *order)):
        core = number % tiling["cores"]
        for start in range(0, k, copy_k):
            buffer, copies[core] = copies[core] % tiling["l1Buffers"], copies[core] + 1
            for side, index in (("M", i), ("N", j)):
                if code["enableL1Resident"] == "false" or held.get((core, side, buffer)) != (index, start):
                    total += 2 * tiling[f"base{side}"] * min(copy_k, k - start)
                held[core, side, buffer] = index, start
    return total


@pytest.mark.parametrize(
    ("shape", "tiling", "is_resident"),
    [
        ((36864, 256, 512), {}, True),
        ((36864, 768, 256), {}, True),
        ((128, 73728, 384), {}, True),
        ((6144, 12288, 512), {}, True),
        ((1280, 30720, 512), {"cores": 20}, True),
        ((36864, 512, 256), {"stepKa": 2, "l1Buffers": 4}, True),
        ((36864, 256, 256), {"stepKa": 2, "l1Buffers": 3}, False),
        ((36864, 256, 768), {}, False),
        ((1024, 512, 256), {}, False),
    ],
)
def test_the_model_reads_what_the_exported_kernel_copies(shape, tiling, is_resident):
    task, whole = tiles(shape, tiling)
    assert (exported(task, whole)["enableL1Resident"] == "true") == is_resident
    read = task.model().explain(whole).traffic_bytes["read"]
    # The model leaves out that the other input can hit too, where one band turns into the next.
    assert 0.99 < read / replayed_bytes(task, whole) < 1.08


def test_an_input_that_stays_in_l1_saves_time():
    task, held = tiles((36864, 256, 512), {"baseM": 64}, l2="warm")
    streamed = held | {"stepKa": 3, "stepKb": 3}
    assert task.model().simulate(held).task_us < 0.9 * task.model().simulate(streamed).task_us


@pytest.mark.parametrize("shape", [(2560, 1536, 4096), (1536, 2560, 4096), (1536, 2048, 256)])
def test_the_picture_gives_each_block_to_the_core_that_the_exported_kernel_does(shape):
    task, tiling = tiles(shape, {})
    code = exported(task, tiling)
    blocks = swizzled(
        shape[0] // 128, shape[1] // 256, int(code["swizzleOffset"]), int(code["swizzleDirection"])
    )
    drawn = {(p.rows[0] // 128, p.cols[0] // 256): int(p.label) for p in task.model().coverage(tiling).parts}
    assert drawn == {block: number % 24 for number, block in enumerate(blocks)}


def test_only_a_tiling_that_is_exported_with_the_stagger_is_timed_with_it():
    # Every round is full, so `tailSplit` changes nothing but the policy.
    task, plain = tiles((512, 12288, 2048), {})
    split = plain | {"tailSplit": 1}
    assert "enableShuffleK" in exported(task, plain) and "enableShuffleK" not in exported(task, split)
    assert task.model().simulate(split).task_us > 1.05 * task.model().simulate(plain).task_us


def test_a_batch_is_timed_without_the_stagger_and_groups_with_it():
    batch, tiling = tiles((512, 6144, 2048), {}, batch=2)
    groups, _ = tiles((1024, 6144, 2048), {}, groups=2)
    assert "enableShuffleK" in exported(groups, tiling) and "enableShuffleK" not in exported(batch, tiling)
    assert batch.model().simulate(tiling).task_us > 1.05 * groups.model().simulate(tiling).task_us


@pytest.mark.parametrize(("share", "step"), [(208, 4), (512, 3), (336, 2), (256, 4)])
def test_split_k_is_exported_and_timed_in_whole_copies_with_no_empty_part(share, step):
    task, tiling = tiles((128, 256, 1000), {"singleCoreK": share, "stepKa": step})
    parts, copies = int(exported(task, tiling)["splitkFactor"]), -(-1000 // (64 * step))
    # catlass's scheduler gives the last part what is left of K, as an unsigned number.
    assert 1 < parts <= copies
    longest = -(-copies // parts) * 64 * step
    assert f"up to {longest} of K" in "\n".join(catlass_types(task, tiling))
    spans = [each for each in task.model().timeline(tiling, 1000) if each.pipe == "mac"]
    assert len(spans) == longest // 64


def test_a_stagger_gains_little_with_many_more_copies_than_cores():
    def gain(k):
        task, plain = tiles((512, 12288, k), {})
        return task.model().simulate(plain | {"tailSplit": 1}).task_us / task.model().simulate(plain).task_us

    assert gain(1024) > 1.05 * gain(32768)

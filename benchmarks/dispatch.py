"""Dispatch tables: the loss and the time for M = 1..8192, and 4 variants of recorded Triton kernels."""

import argparse
import csv
import gzip
import random
import statistics
import tempfile
import time
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import LinearConstraint, milp

import tilewright
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.variants import variants_of

LANDSCAPES = Path(__file__).resolve().parents[2] / "shared" / "landscapes"
KERNELS = {
    "gemm": (3, "BLOCK_M * BLOCK_N <= 8192 * num_warps"),
    "prefill": (2, "BLOCK_M * (BLOCK_N + 128) <= 8192 * num_warps"),
    "swiglu": (2, "ROWS * COLS <= 2048 * num_warps"),
}
"""How many sizes each recorded kernel's shape has, and its rule."""
LAYERS = (
    (7168, 2048, {}),
    (7168, 2048, {"chip": "910B4"}),
    (5120, 3072, {"dtype": "bf16"}),
    (2880, 4096, {"chip": "910B2", "dtype": "int8"}),
    (4096, 14336, {"dtype": "mxfp8"}),
    (1536, 7168, {"chip": "910B3", "dtype": "bf16"}),
    (576, 7168, {"dtype": "fp16", "b_layout": "kn"}),
)
UNSEEN_LAYERS = (
    (12288, 5120, {"chip": "950PR_9579", "dtype": "bf16"}),
    (3072, 8192, {"dtype": "fp8", "b_layout": "kn"}),
    (6144, 4096, {"chip": "910B3", "dtype": "int8", "b_layout": "nz"}),
    (3584, 18944, {"chip": "910B2", "dtype": "bf16", "bias": True}),
)
"""These had no part in the design of the choice."""
GROUPED_LAYERS = (
    (7168, 2048, {"dtype": "mxfp8", "groups": 32}),
    (4096, 7168, {"chip": "910B2", "dtype": "int8", "groups": 16}),
    (1536, 2048, {"dtype": "bf16", "groups": 8}),
)
_LAST_M, _BOUND_M = 8192, 2048
_HOPELESS = 1.3
"""A block whose instant estimate is this much slower than a shape's best gets no thorough search there."""


def _connect(folder: str, name: str) -> tilewright.Client:
    return tilewright.connect(f"sqlite:///{folder}/{name}.db")


def ranges(folder: str, every: int) -> None:
    """Compare each table, as `predict` times it, with a thorough search of each M that is checked."""
    print("M = 1..8192, 8 variants. Targets: 0.5% on average and 2% at worst, in 2 s")
    tw, catalogue = _connect(folder, "ranges"), Catalogue()
    for groups in (0, 2):
        tw.dispatch("matmul", "1..4x512x512", kernel="tiles", groups=groups)
    for kernel in ("tiles", "api"):
        for n, k, fields in LAYERS + UNSEEN_LAYERS + GROUPED_LAYERS * (kernel == "tiles"):
            started = time.process_time()
            table = tw.dispatch(
                "matmul", M=range(1, _LAST_M + 1), N=n, K=k, kernel=kernel, variants=8, **fields
            )
            seconds, losses, worst = time.process_time() - started, {}, int(table.worst_shape.split("x")[0])
            evenly = [random.Random(m).randrange(m, m + every) for m in range(1, _LAST_M + 2 - every, every)]
            for m in {*evenly, *range(1, 2048, max(1, every // 8)), worst}:
                number = next(each["variant"] for each in table.ranges if each["from"] <= m <= each["to"])
                model = catalogue.task({"M": m, "N": n, "K": k, "kernel": kernel, **fields}, {}, ()).model()
                time_us = model.simulate(model.complete(table.variants[number])).task_us
                losses[m] = max(0.0, time_us / float(model.prune(0.0, 1).times_us[0]) - 1)
            name = " ".join([kernel, f"{n}x{k}", table.problem["chip"], table.problem["dtype"]])
            name += f" {fields['groups']} groups" if "groups" in fields else ""
            mean = statistics.fmean(map(losses.__getitem__, evenly))
            print(
                f"  {name:<48} {mean:.2%} and {max(losses.values()):.1%} "
                f"(it reports {table.mean_loss:.2%} and {table.worst_loss:.1%}), "
                f"{len(table.ranges)} ranges, {seconds:.1f} s of CPU",
                flush=True,
            )


def _block_losses(n: int, k: int, fields: dict[str, Any]) -> NDArray[np.float64]:
    """Return the loss of each block of kernel `tiles` at some M, with its best pipeline and cores there."""
    catalogue, sizes, columns = Catalogue(), range(1, _BOUND_M, 16), []

    def searched_us(m: int, pins: dict[str, int]) -> float:
        task = catalogue.task({"M": m, "N": n, "K": k, "kernel": "tiles", **fields}, pins, ())
        return float(task.model().simulate_rows(variants_of(task).good_tilings(task, True)).min())

    best_us = np.array([searched_us(m, {}) for m in sizes])
    for base_m, base_n in product(range(16, 1025, 16), repeat=2):
        with suppress(tilewright.NoTilingError):
            pins = {"baseM": base_m, "baseN": base_n}
            pick = tilewright.estimator("matmul", kernel="tiles", set=pins, **fields)
            times_us = np.array([pick(m, n, k)[1] for m in sizes])
            for place in np.flatnonzero(times_us < _HOPELESS * best_us):
                times_us[place] = searched_us(sizes[place], pins)
            columns.append(times_us / best_us - 1)
    return np.column_stack(columns)


def _fewest(losses: NDArray[np.float64], most_loss: float) -> int:
    """Return the fewest columns that give every row at most this loss, by an exact set cover."""
    covers = np.unique(losses <= most_loss, axis=1).astype(float)
    found = milp(np.ones(covers.shape[1]), constraints=LinearConstraint(covers, lb=1), integrality=1)
    return round(found.fun) if found.success else len(losses)


def bounds() -> None:
    """Bound the worst loss under `tiles` from below: 8 variants have at most 8 blocks."""
    print("The least worst loss that any 8 blocks of kernel tiles allow, and the blocks that 2% needs")
    for n, k, fields in LAYERS + UNSEEN_LAYERS:
        losses = _block_losses(n, k, fields)
        steps = np.arange(0.0, _HOPELESS - 1, 0.001)
        first = bisect_left(steps, True, key=lambda each, of=losses: _fewest(of, each) <= 8)
        print(
            f"  {n}x{k} {fields}: over {steps[max(0, first - 1)]:.1%}, {_fewest(losses, 0.02)} blocks",
            flush=True,
        )


def landscape(folder: str, name: str, seed: int) -> float:
    """Tune a recorded kernel with 16 runs a shape, and return the share of the best that 4 variants reach."""
    rank, rule = KERNELS[name]
    with gzip.open(LANDSCAPES / f"{name}.csv.gz", "rt") as lines:
        columns, *rows = csv.reader(lines)
    end, rng = columns.index("outcome"), random.Random(seed)
    runs = {tuple(map(int, row[:end])): [float(each) for each in row[end + 1 :] if each] for row in rows}
    sizes, names = columns[:rank], columns[rank:end]
    values = {each: sorted({key[at] for key in runs}) for at, each in enumerate(names, rank)}
    best: dict[tuple[int, ...], float] = {}
    for key, times in runs.items():
        if times:
            best[key[:rank]] = min(best.get(key[:rank], float("inf")), statistics.median(times))

    def replay(problem: Mapping[str, Any], tiling: Mapping[str, Any]) -> float:
        if times := runs[*(problem[each] for each in sizes), *(tiling[each] for each in names)]:
            return rng.choice(times)
        raise tilewright.BuildFailed("out of shared memory")

    tw, op, shapes = _connect(folder, f"{name}{seed}"), f"triton_{name}", list(map(list, best))
    tw.add_kernel({"name": op, "shape": sizes, "parameters": values, "rules": [rule]})
    tw.tune(op, shapes, run=replay, trials=16, seed=seed, progress=False)
    table, shares = tw.dispatch(op, shapes, variants=4), []
    for each in table.ranges:
        assert each["from"] == each["to"], "no two recorded shapes are next to each other"
        shape, variant = tuple(each["from"]), table.variants[each["variant"]]
        times = runs[*shape, *(variant[each] for each in names)]
        shares.append(best[shape] / statistics.median(times) if times else 0.0)
    return statistics.fmean(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("ranges", "landscapes", "bounds"))
    parser.add_argument("--every", type=int, default=64, help="Search one M in so many. 1 checks them all.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.only == "bounds":
        bounds()
        return
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "landscapes":
            ranges(folder, arguments.every)
        if arguments.only == "ranges":
            return
        if not LANDSCAPES.exists():
            print(f"The landscapes are skipped: {LANDSCAPES} is absent.")
            return
        print(
            "4 variants from 16 runs a shape, as a share of each shape's best speed. Target: 97% on average"
        )
        means = []
        for name in KERNELS:
            shares = [landscape(folder, name, seed) for seed in range(arguments.seeds)]
            means.append(statistics.fmean(shares))
            print(f"  {name:<8} {means[-1]:.1%} ({', '.join(f'{each:.1%}' for each in shares)})", flush=True)
        print(f"  mean     {statistics.fmean(means):.1%}")


if __name__ == "__main__":
    main()

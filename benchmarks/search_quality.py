"""How near `tune` and the instant estimate come to the simulator's true best, and how long `tune` takes."""

import argparse
import csv
import random
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.long_search import true_best
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import search

SHAPES = Path(__file__).resolve().parents[2] / "shared/samples/shapes/fp4_gemm.csv"
DECODE_ROWS = 256
KERNELS = {
    "basic": ("basic", ()),
    "api": ("api", ()),
    "tiles": ("tiles", ()),
    "tiles, all allowed": ("tiles", MATMUL.allowances),
}
SETTINGS = (("mxfp4", "950PR"), ("fp16", "910B4"))

Shape = tuple[int, ...]


@cache
def read_shapes() -> list[Shape]:
    rows = list(csv.reader(SHAPES.read_text(encoding="utf-8").splitlines()))[1:]
    return [tuple(map(int, row)) for row in rows if "".join(row).strip()]


def sample(shapes: list[Shape], count: int, seed: int) -> list[Shape]:
    """Half decode, half prefill."""
    rng = random.Random(seed)
    decode = [shape for shape in shapes if shape[0] <= DECODE_ROWS]
    prefill = [shape for shape in shapes if shape[0] > DECODE_ROWS]
    return rng.sample(decode, count // 2) + rng.sample(prefill, count - count // 2)


def runnable(
    shapes: list[Shape], dtype: str, chip: str, kernel: str, allow: tuple[str, ...]
) -> dict[Shape, Task]:
    """The tasks of the shapes that the kernel can run. Finding out also warms the process."""
    chips, tasks = Catalogue(), {}
    for shape in shapes:
        values = dict(zip("MNK", shape, strict=True), dtype=dtype, chip=chip, kernel=kernel)
        task = MATMUL.task(values, chips, allow=allow)
        try:
            task.model().estimate()
        except NoTilingError:
            continue
        tasks[shape] = task
    return tasks


def _estimate_us(task: Task) -> float:
    return task.model().estimate().time_us


def _tuned_us(task: Task) -> float:
    return search(task, SimulatorRunner()).time_us


def _cpu_ms(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return 1e3 * (time.process_time() - started)


def report(chosen: list[Task], rounds: int) -> None:
    found = np.array([(_tuned_us(task), _estimate_us(task)) for task in chosen])
    long_us = np.array([true_best(task, rounds=rounds).time_us for task in chosen])
    # Where the product beats the long search, its own time is the best known.
    shares = np.minimum(long_us, found.min(axis=1))[:, None] / found
    for name, share, target in zip(("tune", "estimate"), shares.T, ("99.5%, 98%", "99%, 94%"), strict=True):
        worst = chosen[share.argmin()].shape
        print(f"  {name:9} mean {share.mean():.2%}, worst {share.min():.2%} at {worst} (target {target})")
    print(f"  the long search is within 0.1% of tune, or ahead, on {np.sum(long_us <= 1.001 * found[:, 0])}")
    print(f"  tune      median {np.median([_cpu_ms(partial(_tuned_us, task)) for task in chosen]):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=20, help="how many to search at length")
    parser.add_argument("--rounds", type=int, default=2000, help="the long search's length")
    parser.add_argument("--seed", type=int, default=0, help="chooses the shapes")
    options, shapes = parser.parse_args(), read_shapes()
    print("Simulated times, as shares of the best known speed. Latencies are CPU time in a warm process.")
    for dtype, chip in SETTINGS:
        for name, (kernel, allow) in KERNELS.items():
            tasks = runnable(shapes, dtype, chip, kernel, allow)
            chosen = [tasks[shape] for shape in sample(list(tasks), options.shapes, options.seed)]
            print(f"{dtype} on {chip}, {name}: {len(chosen)} shapes", flush=True)
            report(chosen, options.rounds)


if __name__ == "__main__":
    main()

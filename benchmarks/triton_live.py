"""`tilewright.autotune` beside `triton.autotune` on a device: the speed reached, and the time spent.

Both get the same configs of the example's RMSNorm, the same shapes and the same timer, each in a process of
its own with an empty compiler cache. Then every pick is timed again, in one process. With no GPU or NPU it
runs small shapes in Triton's interpreter, which only shows that the benchmark works.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from itertools import product
from statistics import median

import torch

if not (torch.cuda.is_available() or find_spec("torch_npu")):
    os.environ["TRITON_INTERPRET"] = "1"

import triton

import tilewright
from examples.triton_rmsnorm import device, rmsnorm, rmsnorm_kernel
from tilewright._autotune.device import time_us

INTERPRETED = device() == "cpu"
SHAPES = [(8, 256), (16, 384)] if INTERPRETED else list(product((8, 256, 4096, 16384), (1024, 4096, 7168)))
VALUES = (
    ((4, 16), (128, 512), (4,)) if INTERPRETED else ((1, 2, 4, 8, 16), (256, 1024, 2048, 4096), (2, 4, 8))
)
CONFIGS = [
    triton.Config({"BLOCK_ROWS": rows, "BLOCK_COLS": cols}, num_warps=warps)
    for rows, cols, warps in product(*VALUES)
]
TUNERS = ("triton.autotune", "tilewright.autotune")


def inputs(shape):
    return [torch.randn(each, dtype=torch.float16, device=device()) for each in (shape, shape[1])]


def tune(tuner: str, trials: int) -> dict:
    """Return a tuner's seconds for all shapes, its timed runs, and the positions of its picks."""
    runs, picks = [], []

    def do_bench(launch, quantiles):
        runs.append(time_us(launch, None, INTERPRETED) / 1e3)
        return [runs[-1]] * len(quantiles)

    options = {"configs": CONFIGS, "key": ["rows", "cols"], "do_bench": do_bench}
    decorate = (
        triton.autotune(**options) if tuner == TUNERS[0] else tilewright.autotune(**options, trials=trials)
    )
    kernel, started = decorate(rmsnorm_kernel.fn), time.perf_counter()
    with tilewright.tuning():
        for shape in SHAPES:
            rmsnorm(*inputs(shape), kernel=kernel)
            picks.append(CONFIGS.index(kernel.best_config))
    return {"seconds": time.perf_counter() - started, "runs": len(runs), "picks": picks}


def tune_apart(tuner: str, trials: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        places = {"TRITON_CACHE_DIR": folder, "XDG_CACHE_HOME": folder, "TILEWRIGHT_SERVER": ""}
        places["TILEWRIGHT_DATABASE_URL"] = f"sqlite:///{folder}/store.db"
        command = [sys.executable, "-m", __spec__.name, "--trials", str(trials), "--only", tuner]
        return json.loads(subprocess.check_output(command, env=os.environ | places).splitlines()[-1])


def time_again_us(shape, position: int) -> float:
    kernel, tensors = triton.autotune([CONFIGS[position]], key=[])(rmsnorm_kernel.fn), inputs(shape)
    return median(time_us(lambda: rmsnorm(*tensors, kernel=kernel), None, INTERPRETED) for _ in range(3))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=16, help="our runs for each shape")
    parser.add_argument("--only", choices=TUNERS, help="run one tuner, and print its picks as JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(tune(options.only, options.trials)))
        return 0
    results = {tuner: tune_apart(tuner, options.trials) for tuner in TUNERS}
    times_us = [
        {position: time_again_us(shape, position) for position in {r["picks"][at] for r in results.values()}}
        for at, shape in enumerate(SHAPES)
    ]
    where = "Triton's interpreter, whose times say nothing of a device" if INTERPRETED else device()
    print(f"{len(SHAPES)} shapes and {len(CONFIGS)} configs on {where}")
    for tuner, result in results.items():
        shares = [
            min(times.values()) / times[at] for times, at in zip(times_us, result["picks"], strict=True)
        ]
        print(
            f"{tuner:<20}{result['runs']:5} runs{result['seconds']:8.1f} s   "
            f"{sum(shares) / len(shares):.1%} of the better pick's speed, {min(shares):.1%} at worst"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""`tilewright.estimator`: its speed beside nvMatmulHeuristics, its quality, and its slow corners."""

import argparse
import http.client
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from resource import RUSAGE_CHILDREN, getrusage
from typing import Any

import numpy as np

import tilewright
from benchmarks import lookups
from benchmarks.search_quality import Shape, read_shapes
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.fixes import ranking_time
from tilewright.analytical.matmul.operator import MATMUL

CHIPS = (("950PR", "mxfp4"), ("950PR_9579", "bf16"), ("910B4", "fp16"), ("910B2", "int8"))
MATMULS: dict[str, dict[str, Any]] = {
    "basic": {"kernel": "basic"},
    "api": {"kernel": "api"},
    "tiles": {"kernel": "tiles"},
    "tiles, all allowed": {"kernel": "tiles", "allow": MATMUL.allowances},
    "tiles, 32 groups": {"kernel": "tiles", "groups": 32},
    "stock": {"kernel": "stock"},
}
SWIGLUS = (
    {"chip": "950PR", "dtype": "bf16"},
    {"chip": "950PR", "dtype": "int32", "groups": 32},
    {"chip": "910B4", "dtype": "bf16"},
    {"chip": "910B4", "dtype": "int32", "groups": 32},
)
NO_TILING = ((1048576, 14414400, 65521), {"dtype": "int8", "kernel": "api", "pins": {"stepKb": 1000}})
PASSES = 3
STORED, REQUESTS = 2000, 600


def logarithmic(rng: random.Random, low: int, high: int) -> int:
    return int(low * (high / low) ** rng.random())


def matmul_shapes(count: int, rng: random.Random) -> dict[str, list[Shape]]:
    """Return the layers of real models at any M, and shapes whose sides have few factors of two."""
    layers = [shape[1:] for shape in read_shapes()]
    return {
        "real": [(logarithmic(rng, 1, 16384), *rng.choice(layers)) for _ in range(count)],
        "awkward": [
            (logarithmic(rng, 1, 16384), 16 * logarithmic(rng, 2, 2048), 64 * logarithmic(rng, 2, 400))
            for _ in range(count)
        ],
    }


def swiglu_shapes(count: int, rng: random.Random) -> dict[str, list[Shape]]:
    """Return a few layers at any number of rows, which is how an engine asks."""
    widths = (512, 1536, 4096, 5760, 7168)
    return {"real": [(logarithmic(rng, 1, 65536), rng.choice(widths)) for _ in range(count)]}


@contextmanager
def peer() -> Iterator[Callable[..., object]]:
    """Yield nvMatmulHeuristics' best configuration for an H100, with the backend that it answers fastest."""
    import nvMatmulHeuristics as nv

    heuristics = nv.NvMatmulHeuristicsInterface(nv.NvMatmulHeuristicsTarget.CUTLASS, "HSS")
    gpu, layout = heuristics.createHardwareDescriptor(), nv.NvMatmulHeuristicsMatmulLayout.TN_ROW_MAJOR
    heuristics.setHardwarePredefinedGpu(gpu, nv.NvMatmulHeuristicsNvidiaGpu.H100_SXM)
    heuristics.loadInternalDiscoverySet(layout, gpu)
    try:
        yield lambda m, n, k: heuristics.get_with_mnk(m, n, k, layout, 1, gpu)
    finally:
        heuristics.handle = None  # in 0.1.0.27, freeing it crashes the process


def _pass_us(function: Callable[..., object], shapes: list[Shape]) -> list[float]:
    times_us = []
    for shape in shapes:
        started = time.perf_counter()
        function(*shape)
        times_us.append(1e6 * (time.perf_counter() - started))
    return times_us


def _share(op: str, settings: dict[str, Any], shape: Shape, tiling: Any, time_us: float) -> float:
    """Return an estimate's speed as a share of that of `tune`'s pick. Fixes count against both."""
    catalogue = Catalogue()
    sizes = dict(zip(catalogue.operator(op).shape_fields, shape, strict=True))
    task = catalogue.task({"op": op, **settings, **sizes}, allow=settings.get("allow", ()))
    best = task.model().prune(0.0, 1)
    requires = task.problem.requires(task.parameters.tiling(best.rows[0]))
    return ranking_time(best.times_us[0], requires) / ranking_time(time_us, tiling.requires)


def report(
    name: str, op: str, settings: list[dict[str, Any]], shapes: list[Shape], theirs: Callable[[], list[float]]
) -> None:
    """Each shape's time is its least in a few passes over all shapes, which take turns with the peer's."""
    ours_us, peer_us, shares = [], [], []
    for each in settings:
        pick, picks = tilewright.estimator(op, **each), {}
        for shape in shapes:
            with suppress(tilewright.NoTilingError, tilewright.InputError):
                picks[shape] = pick(*shape)
        passes = [(_pass_us(pick, list(picks)), theirs()) for _ in range(PASSES)]
        ours_us += np.min([ours for ours, _ in passes], axis=0).tolist()
        peer_us += np.min([other for _, other in passes], axis=0).tolist()
        shares += [(_share(op, each, shape, *found), shape, each["chip"]) for shape, found in picks.items()]
    (median, p99), values = np.percentile(ours_us, (50, 99)), np.array([each[0] for each in shares])
    worst, shape, chip = min(shares)
    print(
        f"{name:28}{median:7.1f} us, {np.median(peer_us) / median:5.2f}x the peer's speed "
        f"({np.median(peer_us):.1f} us), p99 {p99 / median:.1f}x the median; mean {values.mean():.2%}, "
        f"{np.mean(values < 0.94):.1%} of {len(values)} under 94%, worst {worst:.1%} "
        f"({'x'.join(map(str, shape))} on {chip})",
        flush=True,
    )


def _takes(settings: dict[str, Any]) -> bool:
    with suppress(tilewright.InputError):
        return bool(tilewright.estimator("matmul", **settings))
    return False


def show_corners() -> None:
    shape, settings = NO_TILING
    pick, started = tilewright.estimator("matmul", **settings), time.process_time()
    with suppress(tilewright.NoTilingError):
        pick(*shape)
    print(f"Pins that leave no tiling: {1e3 * (time.process_time() - started):.2f} ms")
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NUMBA_CACHE_DIR": folder, "TILEWRIGHT_DATABASE_URL": f"sqlite:///{folder}/x.db"}
        for command in ("best", "tune"):
            before = sum(getrusage(RUSAGE_CHILDREN)[:2])
            arguments = [sys.executable, "-m", "tilewright", command, "128x7168x2048"]
            subprocess.run(arguments, env=env, check=True, capture_output=True)
            seconds = sum(getrusage(RUSAGE_CHILDREN)[:2]) - before
            print(f"The first `{command}` after an install: {seconds:.1f} s of CPU time")


def show_misses() -> None:
    """Time requests on one connection, in turns: stored shapes, and new ones far from them and among them."""
    shapes = lookups.random_shapes(STORED + 2 * REQUESTS)
    kinds = {
        "stored": shapes[:REQUESTS],
        "a miss": [(m, n, 64) for m, n, _ in shapes[-REQUESTS:]],
        "a miss with four tuned neighbours": shapes[STORED : STORED + REQUESTS],
        "the same, at another M of 20 layers": [
            (m + step, n, k) for step in range(1, REQUESTS // 20 + 1) for m, n, k in shapes[:20]
        ],
    }
    times_us: dict[str, list[float]] = {name: [] for name in kinds}
    with tempfile.TemporaryDirectory() as folder:
        lookups.fill(url := f"sqlite:///{folder}/store.db", shapes[:STORED])
        with lookups.running("tilewright", "serve", "--port", "0", url=url) as server:
            connection = http.client.HTTPConnection("127.0.0.1", server.port)

            def ask(*shape: int) -> None:
                path = "/v1/tilings/matmul?M={}&N={}&K={}".format(*shape)
                connection.request("GET", path, headers={"Authorization": f"Bearer {lookups.TOKEN}"})
                assert b'"status":"ok"' in connection.getresponse().read()

            ask(3, 128, 128)
            server.wait_until_idle()
            connection.close()  # the server has dropped it meanwhile, and the next request opens another
            for start in range(0, REQUESTS, 20):
                for name, asked in kinds.items():
                    times_us[name] += _pass_us(ask, asked[start : start + 20])
    stored_us = np.median(times_us["stored"])
    for name, each in times_us.items():
        print(f"Over REST, {name}: {np.median(each):.0f} us, {np.median(each) / stored_us:.1f}x (target 2x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=100, help="of each kind, on each chip")
    parser.add_argument("--seed", type=int, default=0, help="chooses the shapes")
    parser.add_argument("--only", nargs="+", choices=(*MATMULS, "swiglu", "corners", "rest"))
    options = parser.parse_args()
    rng, chosen = random.Random(options.seed), options.only or (*MATMULS, "swiglu", "corners", "rest")
    matmuls, swiglus = matmul_shapes(options.shapes, rng), swiglu_shapes(options.shapes, rng)
    print("Targets: 2x the peer's speed, p99 within 5x the median; 99% of tune's speed, and 94% at worst.")
    with peer() as theirs:
        for name in (each for each in MATMULS if each in chosen):
            settings = [{"chip": chip, "dtype": dtype, **MATMULS[name]} for chip, dtype in CHIPS]
            for kind, shapes in matmuls.items():
                timed = partial(_pass_us, theirs, shapes)
                report(f"{name}, {kind}", "matmul", list(filter(_takes, settings)), shapes, timed)
        if "swiglu" in chosen:
            timed = partial(_pass_us, theirs, matmuls["real"])
            report("swiglu", "swiglu", list(SWIGLUS), swiglus["real"], timed)
    if "corners" in chosen:
        show_corners()
    if "rest" in chosen:
        show_misses()


if __name__ == "__main__":
    main()

"""The Python API: its import, a first answer, a stored lookup in process, and a batch from a server."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import tilewright
from benchmarks.lookups import TOKEN, fill, random_shapes, running

STORED = 20_000
BATCH = 1000
FRESH_PROCESS = """
import sys, time
def now(): return time.perf_counter(), time.process_time()
start = now()
import tilewright
imported = now()
assert tilewright.connect(sys.argv[1]).best("matmul", sys.argv[2]).origin == "stored"
print(*(end - begin for pair in ((start, imported), (imported, now())) for begin, end in zip(*pair)))
"""


def timed(call: Callable[[], object], other_cpu_s: Callable[[], float] = float) -> tuple[float, float]:
    """Return the call's seconds on the wall clock, and those of CPU in this process and in another."""
    wall_s, cpu_s = time.perf_counter(), time.process_time() + other_cpu_s()
    call()
    return time.perf_counter() - wall_s, time.process_time() + other_cpu_s() - cpu_s


def report(name: str, times_s: list[tuple[float, ...]], unit: str, target: float | None = None) -> bool:
    """Print the medians, and return whether the wall clock's meets the target."""
    wall, cpu = (median(each) * {"ms": 1e3, "us": 1e6}[unit] for each in zip(*times_s, strict=True))
    verdict = f"target {target:g}: {'met' if wall <= target else 'MISSED'}" if target else ""
    print(f"{name:<48}{wall:8.1f} {unit} ({cpu:.1f} of CPU)  {verdict}")
    return not target or wall <= target


def main() -> int:
    shapes = random_shapes(STORED)
    batches = [shapes[start : start + BATCH] for start in range(0, 9 * BATCH, BATCH)]
    with tempfile.TemporaryDirectory() as folder:
        fill(url := f"sqlite:///{folder}/store.db", shapes)
        command = [sys.executable, "-c", FRESH_PROCESS, url, "x".join(map(str, shapes[0]))]
        starts = [tuple(map(float, subprocess.check_output(command).split())) for _ in range(5)]
        met = [
            report("import tilewright", [each[:2] for each in starts], "ms", 50),
            report("connect() and a first stored answer", [each[2:] for each in starts], "ms", 400),
        ]
        with tilewright.connect(url) as tw:
            for name in ("a new problem", "asked before"):
                times_s = [
                    timed(lambda m=m, n=n, k=k: tw.best("matmul", M=m, N=n, K=k, chip="950PR"))
                    for m, n, k in batches[0]
                ]
                met.append(report(f"A stored best in process, {name}", times_s, "us", 50))
            assert {each.origin for each in tw.best("matmul", batches[0], chip="950PR")} == {"stored"}
        with running("tilewright", "serve", "--port", "0", "--no-worker", url=url) as server:
            remote = tilewright.connect(
                f"http://127.0.0.1:{server.port}", token=TOKEN, cache=folder, timeout=120
            )
            served_s = partial(server.cpu_s, with_children=True)
            remote.best("matmul", "3x128x128")  # An estimate waits until the server has loaded its models.
            server.wait_until_idle()
            for name in ("new problems", "asked before"):
                times_s = [timed(lambda each=each: remote.best("matmul", each), served_s) for each in batches]
                met.append(report(f"1,000 from a server in one call, {name}", times_s, "ms", 50))
            times_s = [
                timed(lambda each=each: remote.best("matmul", each), served_s) for each in shapes[:200]
            ]
            report("One from a server", times_s, "ms")
            remote.close()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

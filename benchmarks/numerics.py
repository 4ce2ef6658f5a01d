"""Making a matmul's inputs and checking its output, beside the vendor sample's own method."""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from tests.support.matmul_files import full_product
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.operator import Task
from tilewright.tuner.numerics import make_case

T = TypeVar("T")
REFERENCE = "8192x8192x8192"


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def task_of(shape: str, dtype: str) -> Task:
    return MATMUL.task({**MATMUL.parse_shape(shape), "dtype": dtype}, Catalogue())


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def sample_method(shape: str, dtype: str, inputs: dict[str, Path], directory: Path) -> str:
    """A full product, then a comparison that forgives 0.1% of the elements. Writes the outputs to check."""
    task = task_of(shape, dtype)
    right, product_s = timed(lambda: full_product(task.problem, inputs))
    wrong = right.copy()
    wrong[-16:, -16:] = 0
    for name, output in (("right", right), ("wrong", wrong)):
        (directory / name).write_bytes(output.tobytes())
    close, check_s = timed(lambda: np.isclose(wrong.astype("f4"), right.astype("f4"), 1e-3, 1e-3))
    verdict = "missed" if 1 - close.mean() <= 1e-3 else "caught"
    return f"product {product_s:.1f} s, check {check_s:.2f} s, {peak_gb():.2f} GB; wrong block {verdict}"


def measure(shape: str, dtype: str) -> bool:
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as pool:
        directory = Path(name)
        case, once_s = timed(lambda: make_case(task_of(shape, dtype), directory))
        # In its own process, so that its memory is not counted as ours.
        peer = pool.submit(sample_method, shape, dtype, dict(case.inputs), directory).result()
        accepted, right_s = timed(lambda: case.check({"c": directory / "right"}) is None)
        caught, wrong_s = timed(lambda: case.check({"c": directory / "wrong"}) is not None)
    check_s = max(right_s, wrong_s)
    print(f"{shape} {dtype}")
    print(f"  ours    inputs {once_s:.1f} s, check {check_s:.2f} s, {peak_gb():.2f} GB", end="; ")
    print(
        f"right output {'passed' if accepted else 'FAILED'}, wrong block {'caught' if caught else 'MISSED'}"
    )
    print(f"  sample  {peer}", flush=True)
    return accepted and caught and (shape != REFERENCE or (once_s <= 60 and check_s <= 2 and peak_gb() <= 2))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["1x7168x2048", "128x129280x1024", REFERENCE])
    parser.add_argument("--dtype", nargs="+", default=["mxfp4", "fp16"])
    arguments = parser.parse_args()
    print(f"CPU seconds and peak memory. Target for {REFERENCE}: inputs 60 s, check 2 s, 2 GB.", flush=True)
    met = [measure(shape, dtype) for shape in arguments.shapes for dtype in arguments.dtype]
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())

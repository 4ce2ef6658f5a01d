"""Run our answers through the vendor's host tiling, K loops and static_asserts, and count the faults.

PATH holds checkouts named asc-devkit, catlass and ops-nn. docs/benchmarks.md says what is exercised.
"""

import argparse
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.vendor_code import api, basic, swiglu, tiles
from benchmarks.vendor_code.answers import Answer, answers
from benchmarks.vendor_code.compiler import Faults

KERNELS = {
    "basic": ("asc-devkit", basic.check),
    "api": ("asc-devkit", api.check),
    "tiles": ("catlass", tiles.check),
    "swiglu": ("ops-nn", swiglu.check),
}


def report(kernel: str, checked: list[Answer], faults: Faults) -> None:
    """Print each kind of fault once, with how many answers have it and the first of them."""
    print(f"{kernel}: {len(faults)} of {len(checked)} answers have a fault (target: 0)")
    kinds = defaultdict(list)
    for index, message in sorted(faults.items()):
        kinds[re.sub(r"\b\d+\b", "#", message)].append(index)
    for indexes in sorted(kinds.values(), key=len, reverse=True):
        print(f"  {len(indexes):5} like: {faults[indexes[0]]}\n        {checked[indexes[0]]}")
    sys.stdout.flush()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vendor_code", description=__doc__)
    parser.add_argument("path", type=Path, metavar="PATH")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--count", type=int, default=10_000, help="answers for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--build", type=Path, help="keep the build here, and reuse what has not changed")
    options = parser.parse_args()
    for kernel in options.kernels:
        if not (checkout := options.path / KERNELS[kernel][0]).is_dir():
            parser.error(f"{checkout} is missing; docs/benchmarks.md says what to check out")
    faulty = 0
    with tempfile.TemporaryDirectory() as scratch:
        for kernel in options.kernels:
            name, check = KERNELS[kernel]
            build = (options.build or Path(scratch)).resolve() / kernel
            build.mkdir(parents=True, exist_ok=True)
            checked = answers(kernel, options.count, options.seed)
            faults = check((options.path / name).resolve(), build, checked)
            report(kernel, checked, faults)
            faulty += len(faults)
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main())

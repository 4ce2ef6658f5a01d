"""A job of simulated shapes against `tune` on the same file: whole commands, cold, on one core and SQLite."""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path

from benchmarks.cli import Run, run


def shape_file(scratch: Path, count: int) -> str:
    chance, shapes = random.Random(count), {}
    while len(shapes) < count:
        m = round(2 ** chance.uniform(0, 14))
        shapes[f"{m},{128 * chance.randint(4, 128)},{256 * chance.randint(2, 64)}"] = None
    path = scratch / f"{count}.csv"
    path.write_text("\n".join(["M,N,K", *shapes]))
    return str(path)


def job(scratch: Path, file: str, store: str) -> Run:
    """Submitting, a worker's whole life, and printing the results. The memory is the worker's."""
    submitted = run(scratch, store, "jobs", "submit", file)
    worker = run(scratch, store, "worker", "--until-idle")
    results = run(scratch, store, "jobs", "results", submitted.output.decode().strip(), "--json")
    print(f"  submit {submitted}; worker {worker}; results {results}")
    steps = (submitted, worker, results)
    wall_s, cpu_s = sum(each.wall_s for each in steps), sum(each.cpu_s for each in steps)
    return Run(wall_s, cpu_s, worker.peak_mb, results.output)


def ratio(ours: Run, theirs: Run) -> str:
    return f"{ours.wall_s / theirs.wall_s:.2f}x ({ours.cpu_s / theirs.cpu_s:.2f}x the CPU)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=1000)
    parser.add_argument("--large", action="store_true", help="also ten times as many, which takes minutes")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        print("warming the caches of compiled code")
        job(scratch, shape_file(scratch, 2), "warm.db")
        run(scratch, "warm.db", "tune", "512x512x512")
        file = shape_file(scratch, options.shapes)
        tuned = run(scratch, "tune.db", "tune", file, "--json")
        print(f"tune, {options.shapes:,} shapes: {tuned}")
        small = job(scratch, file, "job.db")
        print(f"job, {options.shapes:,} shapes: {ratio(small, tuned)} of tune; target for 1,000: 1.3x")
        if options.large:
            large = job(scratch, shape_file(scratch, 10 * options.shapes), "large.db")
            memory = f"the worker peaks at {large.peak_mb:.0f} MB against {small.peak_mb:.0f} MB"
            print(f"ten times as many: {ratio(large, small)}, and {memory}; target: 11x, in flat memory")
        tilings = [[each["tiling"] for each in json.loads(done.output)] for done in (tuned, small)]
        if tilings[0] != tilings[1]:
            raise SystemExit("the job and tune chose different tilings")


if __name__ == "__main__":
    main()

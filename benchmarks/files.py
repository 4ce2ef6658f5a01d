"""Reading a long profile and exporting a large store: whole commands on one core."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.cli import run
from tests.support.profiles import HEADER, launch, linear, profile_text

# A real profile has 48 columns, and about one matmul in seven rows.
COUNTERS = (0.123,) * (48 - len(HEADER))
STEP = [
    (*row, *COUNTERS)
    for m in range(1, 51)
    for row in (linear(16 * m, 4096, 1024, 100.5), *[launch("Add", "4096,1024;4096,1024", "4096,1024")] * 6)
]
PLAIN_READ = """
import collections, csv, sys
rows = csv.DictReader(open(sys.argv[1], newline=""))
collections.Counter((row["Type"], row["Input Shapes"]) for row in rows)
"""
FINDER = """
#include "table.h"
#include <chrono>
#include <cstdio>
int main() {
    const auto& entries = tilewright::matmul_Ascend950PR_9589_bf16_api::entries;
    const std::size_t count = sizeof(entries) / sizeof(entries[0]), finds = 2000000;
    std::size_t hits = 0;
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < finds; ++i) {
        const auto& wanted = entries[i * 7919 % count];
        hits += tilewright::find(wanted.shape[0], wanted.shape[1], wanted.shape[2]) == &wanted;
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    std::printf("%.0f ns", time.count() / finds);
    return hits != finds;
}
"""


def timed(*command: str | Path, cwd: Path | None = None) -> tuple[float, str]:
    started = time.perf_counter()
    output = subprocess.check_output(command, cwd=cwd, text=True)
    return time.perf_counter() - started, output


def profiles(scratch: Path, rows: int) -> None:
    header, _, step = profile_text(STEP).partition("\r\n")
    path, runs = scratch / "kernel_details.csv", []
    for count in (rows // 10, rows):
        with path.open("w", newline="") as file:
            file.write(header + "".join(f",counter_{at}" for at in range(len(COUNTERS))) + "\r\n")
            file.writelines([step] * (count // len(STEP)))
        runs.append(run(scratch, "empty.db", "shapes", str(path), "--json"))
        assert sum(each["calls"] for each in json.loads(runs[-1].output)) == count // len(STEP) * 50
        print(f"shapes, {count:,} rows ({path.stat().st_size / 1e6:.0f} MB): {runs[-1]}")
    short, long = runs
    print(f"  memory for ten times the rows: {long.peak_mb / short.peak_mb:.2f}x (target: flat)")
    plain_s, _ = timed(sys.executable, "-c", PLAIN_READ, path)
    print(f"  {long.wall_s / plain_s:.2f}x the time of a plain csv.DictReader count (target: within 2x)")


def fill(store: Path, count: int) -> None:
    """With baselines, since tuning would take most of the run. A child's peak memory starts from its
    parent's, so this has a process of its own.
    """
    from tilewright.analytical.evidence import Evidence, Setting
    from tilewright.service.results import result
    from tilewright.service.workspace import Workspace

    with closing(Workspace(f"sqlite:///{store}")) as workspace:
        for at in range(count):
            sizes = {"M": 1 + at % 500, "N": 512 * (1 + at // 500), "K": 4096}
            task = workspace.catalogue.task({**sizes, "dtype": "bf16"})
            model = task.model()
            document = result(task, model.estimate(), Evidence.SIMULATED)
            workspace.store.add_result(
                task, Setting(Evidence.SIMULATED, task.model_version, "", "cold"), document
            )


def exports(scratch: Path, count: int) -> None:
    times = []
    for size in (count // 10, count):
        store = f"{size}.db"
        timed(sys.executable, "-m", "benchmarks.files", "--fill", scratch / store, "--results", str(size))
        for name in ("table.csv", "table.json", "table.h"):
            done = run(scratch, store, "export", "--all", "-o", str(scratch / name))
            print(f"export --all -o {name}, {size:,} results: {done}")
        times.append(done.wall_s)
    print(f"  time for ten times the results: {times[1] / times[0]:.1f}x (target: at most 11x)")
    (scratch / "main.cpp").write_text(FINDER)
    compile_s, _ = timed("g++", "-std=c++17", "-O2", "main.cpp", cwd=scratch)
    print(f"  g++ takes {compile_s:.1f} s, and a find {timed(scratch / 'a.out')[1]} (target: under 1 us)")
    print(f"export of one stored shape: {run(scratch, store, 'export', '1x512x4096', '--dtype', 'bf16')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the long profile")
    parser.add_argument("--results", type=int, default=10_000, help="in the large store")
    parser.add_argument("--fill", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fill:
        fill(arguments.fill, arguments.results)
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        run(scratch, "empty.db", "export", "64x512x512")
        profiles(scratch, arguments.rows)
        exports(scratch, arguments.results)


if __name__ == "__main__":
    main()

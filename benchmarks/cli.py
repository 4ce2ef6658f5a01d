"""The command line as a user meets it: whole commands on one core, with compiled code cached."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import linear_regression, median
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SHAPES = ROOT.parent / "shared/samples/shapes/fp4_gemm.csv"
REFERENCE = "8192x8192x8192"
# Far beyond the real shapes, where a cost that grows with the shape could not hide.
HUGE = ((60_000, 60_000, 65_536), (4_000_000, 1024, 1024), (128, 128, 1 << 24))

Shape = tuple[int, int, int]


class Run(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU), {self.peak_mb:.0f} MB"


def run(scratch: Path, store: str, *arguments: str) -> Run:
    env = {**os.environ, "TILEWRIGHT_DATABASE_URL": f"sqlite:///{scratch / store}"}
    # An installed copy has its bytecode on disk, whatever this shell says.
    env["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "tilewright", *arguments]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"tilewright {' '.join(arguments)} failed: {errors.read().decode()}")
        return Run(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output.read())


def tuning_ms(scratch: Path, shapes: list[Shape]) -> list[float]:
    """The CPU time to tune and store each shape, in a warm process."""
    # Not at the top: a child's peak memory starts from its parent's.
    from tilewright.service.tuning import tune
    from tilewright.service.workspace import Workspace
    from tilewright.tuner.runners.simulator import SimulatorRunner
    from tilewright.tuner.study import Budget

    times = []
    with closing(Workspace(f"sqlite:///{scratch / 'each.db'}")) as workspace:
        for shape in [(256, 256, 256), *shapes]:
            task = workspace.catalogue.task(dict(zip("MNK", shape, strict=True)))
            started = time.process_time()
            tune(workspace, task, SimulatorRunner(), Budget())
            times.append(1e3 * (time.process_time() - started))
    return times[1:]


def show_growth(scratch: Path, shapes: list[Shape]) -> None:
    shapes = sorted(shapes, key=math.prod)
    times = tuning_ms(scratch, [*shapes, *HUGE])
    print("\nCPU time per shape; target: does not grow with M x N x K")
    quarter = math.ceil(len(shapes) / 4)
    for start in range(0, len(shapes), quarter):
        part = shapes[start : start + quarter]
        part_ms = times[start : start + len(part)]
        span = f"{math.prod(part[0]):.1e} to {math.prod(part[-1]):.1e}"
        print(f"  {span:<24}median {median(part_ms):5.1f} ms, worst {max(part_ms):5.1f} ms")
    for shape, ms in zip(HUGE, times[len(shapes) :], strict=True):
        print(f"  {'x'.join(map(str, shape)):<24}{ms:12.1f} ms")
    logs = [math.log(math.prod(each)) for each in shapes], [math.log(ms) for ms in times[: len(shapes)]]
    print(f"  over the file, time goes as (M x N x K)^{linear_regression(*logs).slope:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=SHAPES, help="a table of shapes")
    parser.add_argument("--repeats", type=int, default=7, help="runs of each quick command")
    options = parser.parse_args()
    file = str(options.file.resolve())
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        run(scratch, "one.db", "tune", REFERENCE)
        run(scratch, "one.db", "best", file)
        whole = run(scratch, "file.db", "tune", file, "--json")
        problems = [each["problem"] for each in json.loads(whole.output)]
        print(f"{f'tune, {len(problems)} shapes':<22}{whole}; target for 194: 15 s and 400 MB")
        for name, target, store, arguments in (
            ("--help", "; target: 0.3 s", "one.db", ["--help"]),
            ("best, stored", "; target: 0.8 s", "one.db", ["best", REFERENCE]),
            ("best, all stored", "", "file.db", ["best", file]),
            ("best, untuned", "", "one.db", ["best", "100x200x512"]),
        ):
            runs = sorted(run(scratch, store, *arguments) for _ in range(options.repeats))
            print(f"{name:<22}{runs[len(runs) // 2]}{target}")
        show_growth(scratch, [(each["M"], each["N"], each["K"]) for each in problems])


if __name__ == "__main__":
    main()

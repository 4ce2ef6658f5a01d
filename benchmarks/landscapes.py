"""How near a search with no model comes to the best of whole spaces timed on real GPUs, beside other tuners.

Each recorded space is replayed as the device of a declared kernel, through the public Python API. A run draws
one of the tiling's recorded times, and a winner is judged by their median.
"""

import argparse
import csv
import gzip
import math
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median

import tilewright
from benchmarks.peer_tuners import PEERS, Config, Trials
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import measurement
from tilewright.tuner.runners.callable import CallableRunner

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "landscapes"
TRITON = {
    "gemm": (3, "BLOCK_M * BLOCK_N <= 8192 * num_warps"),
    "prefill": (2, "BLOCK_M * (BLOCK_N + 128) <= 8192 * num_warps"),
    "swiglu": (2, "ROWS * COLS <= 2048 * num_warps"),
}
"""For each kernel, the number of sizes in its shape, and its one declared rule."""
HUB = ("hub_convolution_A100", "hub_dedispersion_MI250X", "hub_gemm_RTX_3090")
STORED_RUNS = 10_000

Shape = tuple[int, ...]
Shares = dict[str, list[float]]
"""By the name of a landscape, the share of the best speed that each search reached."""


class Landscape:
    """A recorded space. A failed tiling has no times."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name, (sizes, rule) = name, TRITON.get(name, (0, ""))
        with gzip.open(folder / f"{name}.csv.gz", "rt", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        end = header.index("outcome" if sizes else "time_ms")
        self.sizes, self.parameters = header[:sizes] or ["size"], header[sizes:end]
        self.times_us: dict[Shape, dict[Config, list[float]]] = defaultdict(dict)
        for row in rows:
            recorded = (
                [float(each) for each in row[end + 1 :] if each]
                if sizes
                else []
                if row[-1]
                else [1e3 * float(row[end])]
            )
            self.times_us[tuple(map(int, row[:sizes])) or (1,)][tuple(map(int, row[sizes:end]))] = recorded
        self.shapes = sorted(self.times_us)
        self.configs = list(self.times_us[self.shapes[0]])
        self._best_us = {
            shape: min(median(each) for each in times.values() if each)
            for shape, times in self.times_us.items()
        }
        columns = zip(self.parameters, zip(*self.configs, strict=True), strict=True)
        self.declaration = {
            "name": f"replay_{name.lower()}",
            "shape": self.sizes,
            "parameters": {parameter: sorted(set(values)) for parameter, values in columns},
            **({"rules": [rule]} if rule else {"tilings": list(map(self.tiling, self.configs))}),
        }

    def tiling(self, config: Config) -> dict[str, int]:
        return dict(zip(self.parameters, config, strict=True))

    def problem(self, shape: Shape) -> dict[str, int]:
        return dict(zip(self.sizes, shape, strict=True))

    def config(self, tiling: Mapping[str, int]) -> Config:
        return tuple(tiling[each] for each in self.parameters)

    def draw(self, shape: Shape, config: Config, rng: random.Random) -> float:
        return rng.choice(self.times_us[shape][config] or [math.inf])

    def share(self, shape: Shape, config: Config) -> float:
        return self._best_us[shape] / median(self.times_us[shape][config] or [math.inf])


class Replay:
    """One empty store, with the landscape as its device."""

    def __init__(self, landscape: Landscape, url: str, seed: int) -> None:
        self.landscape, self.url, self._seed, self._rng = landscape, url, seed, random.Random(seed)
        self.client = tilewright.connect(url)
        self.client.add_kernel(landscape.declaration)
        self.op = landscape.declaration["name"]
        self.runs, self.built, self.failed, self.cpu_s = 0, set(), 0, 0.0

    def run(self, problem: Mapping[str, int], tiling: Mapping[str, int]) -> float:
        config, shape = self.landscape.config(tiling), tuple(problem[each] for each in self.landscape.sizes)
        self.runs += 1
        self.built.add(config)
        if math.isinf(time_us := self.landscape.draw(shape, config, self._rng)):
            self.failed += 1
            raise tilewright.BuildFailed("it did not build when it was recorded")
        return time_us

    def tune(self, shapes: Sequence[Shape], trials: int) -> list[float]:
        """Return each winner's share of the best speed. A shape with no winner has none."""
        problems, started = list(map(self.landscape.problem, shapes)), time.process_time()
        found = self.client.tune(
            self.op, problems, run=self.run, trials=trials, seed=self._seed, progress=False
        )
        self.cpu_s += time.process_time() - started
        pairs = zip(shapes, found, strict=True)
        return [self._share(shape, each.tiling) if each.status == "ok" else 0.0 for shape, each in pairs]

    def estimate(self, shape: Shape) -> float:
        return self._share(shape, self.client.best(self.op, self.landscape.problem(shape)).tiling)

    def _share(self, shape: Shape, tiling: Mapping[str, int]) -> float:
        return self.landscape.share(shape, self.landscape.config(tiling))


@contextmanager
def replay(landscape: Landscape, seed: int) -> Iterator[Replay]:
    with tempfile.TemporaryDirectory() as folder:
        device = Replay(landscape, f"sqlite:///{Path(folder) / 'replay.db'}", seed)
        with closing(device.client):
            yield device


def report(title: str, shares: Shares, remark: str = "") -> None:
    each = ", ".join(f"{name} {mean(values):.1%}" for name, values in shares.items())
    worst = min(map(min, shares.values()))
    print(
        f"{title:52} {mean(map(mean, shares.values())):.1%} (worst {worst:.1%}; {each}){remark}", flush=True
    )


def ours(
    title: str,
    target: str,
    cases: Sequence[tuple[Landscape, int]],
    search: Callable[[Replay, int], list[float]],
) -> None:
    """Report on a search, given for each case a landscape and a number that also seeds it."""
    shares, totals = defaultdict(list), []
    for landscape, number in cases:
        with replay(landscape, number) as device:
            shares[landscape.name] += search(device, number)
            totals.append((device.runs, len(device.built), device.failed, device.cpu_s))
    runs, builds, failed, cpu_s = map(sum, zip(*totals, strict=True))
    costs = f"{builds / runs:.0%} of runs built, {failed / runs:.0%} failed, {1e3 * cpu_s / runs:.0f} ms each"
    report(title, shares, f"\n    target {target}; {costs}")


def peers(cases: Sequence[tuple[Landscape, int]], budgets: Sequence[int]) -> None:
    """Report on each peer. It tunes one shape at a time, and its first runs do not depend on its budget."""
    for name, peer in PEERS.items():
        shares = {each: defaultdict(list) for each in budgets}
        for landscape, number in cases:
            shape, rng = one_shape(landscape, number), random.Random(number)
            trials = Trials(landscape.configs, partial(landscape.draw, shape, rng=rng), max(budgets))
            peer(trials, number)
            for runs in budgets:
                shares[runs][landscape.name].append(landscape.share(shape, trials.best(runs)))
        for runs in budgets:
            report(f"  {name}, {runs} runs", shares[runs])


def one_shape(landscape: Landscape, number: int) -> Shape:
    return landscape.shapes[number % len(landscape.shapes)]


def untuned(device: Replay, seed: int) -> list[float]:
    shapes = device.landscape.shapes
    device.tune(shapes[seed % 2 :: 2], 16)
    return list(map(device.estimate, shapes[1 - seed % 2 :: 2]))


def speed(landscape: Landscape) -> None:
    """Report our own time with many runs stored, and that of estimates for shapes never asked for before."""
    rng, (*stored, new) = random.Random(0), landscape.shapes
    with replay(landscape, 0) as device, closing(Workspace(device.url)) as workspace:
        for shape in stored:
            task = workspace.catalogue.task({"op": device.op, **landscape.problem(shape)})
            setting = CallableRunner(device.run).setting(task)
            for config in rng.sample(landscape.configs, -(-STORED_RUNS // len(stored))):
                time_us = landscape.draw(shape, config, rng)
                outcome = tilewright.BuildFailed() if math.isinf(time_us) else time_us
                workspace.store.add_measurement(task, setting, measurement(landscape.tiling(config), outcome))
        # This gives the stored runs their results, as the searches that made them would have.
        device.tune(stored, 3)
        for title, shapes, trials in (("A new shape", [new], 16), ("All shapes again", landscape.shapes, 8)):
            device.runs, device.cpu_s = 0, 0.0
            device.tune(shapes, trials)
            print(f"{title}, {STORED_RUNS:,} runs stored: {1e3 * device.cpu_s / device.runs:.0f} ms a run")
        times_ms = []
        for _ in range(200):
            problem = landscape.problem(tuple(rng.randint(1, 8192) for _ in landscape.sizes))
            started = time.process_time()
            device.client.best(device.op, problem)
            times_ms.append(1e3 * (time.process_time() - started))
        print(f"An estimate: {median(times_ms):.2f} ms (target 1); the first {times_ms[0]:.0f} ms")


def main() -> None:
    parts = ("together", "alone", "untuned", "hub", "speed")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=4, metavar="N", help="how often a batch is tuned")
    parser.add_argument("--first-seed", type=int, default=3000, help="the search was designed on lower ones")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    first, triton = options.first_seed, [Landscape(options.folder, each) for each in TRITON]
    batches = [(each, first + seed) for each in triton for seed in range(options.seeds)]
    print("Shares of the best speed, as a mean over the kernels. Our own time is CPU time, with the store's.")
    if "together" in options.parts:
        for trials, target in ((8, "97.5%"), (16, "98.7%, and 93% at worst")):
            ours(
                f"All shapes together, {trials} runs a shape",
                target,
                batches,
                lambda device, _, trials=trials: device.tune(device.landscape.shapes, trials),
            )
    if "alone" in options.parts:
        cases = [(each, first + place) for each in triton for place in range(len(each.shapes))]
        ours(
            "One shape alone, 32 runs",
            "97.5%",
            cases,
            lambda device, number: device.tune([one_shape(device.landscape, number)], 32),
        )
        peers(cases, (8, 16, 32))
    if "untuned" in options.parts:
        ours("Untuned shapes, after every second got 16 runs", "95%", batches, untuned)
    if "hub" in options.parts:
        hub = [Landscape(options.folder, each) for each in HUB]
        cases = [(each, first + seed) for each in hub for seed in range(2 * options.seeds)]
        ours(
            "The hub spaces, 50 runs",
            "above every peer at 100",
            cases,
            lambda device, _: device.tune([(1,)], 50),
        )
        peers(cases, (50, 100))
    if "speed" in options.parts:
        speed(triton[0])


if __name__ == "__main__":
    main()

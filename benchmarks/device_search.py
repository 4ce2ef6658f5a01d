"""How near a search comes to the true best of stand-in chips in a few runs, beside other tuners."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.expert_space import ExpertSpace, top_picks
from benchmarks.long_search import true_best
from benchmarks.peer_tuners import PEERS
from benchmarks.stand_in_chips import SEEN, UNSEEN, StandIn, StandInRunner
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.operator import Task
from tilewright.service.tuning import tune
from tilewright.service.workspace import Workspace
from tilewright.tuner.history import Known, PriorRuns
from tilewright.tuner.search import search
from tilewright.tuner.study import Budget

# Layers of DeepSeek-V3, Llama 3 and Qwen: six decode shapes, then six prefill shapes.
SHAPES = (
    (1, 7168, 2048),
    (16, 4096, 7168),
    (32, 18432, 7168),
    (64, 8192, 28672),
    (128, 7168, 16384),
    (256, 1536, 7168),
    (512, 24576, 1536),
    (1024, 4096, 14336),
    (2048, 10240, 8192),
    (4096, 7168, 2048),
    (8192, 2112, 7168),
    (16384, 6144, 4096),
)
EARLIER_SHAPES = (
    (4, 28672, 8192),
    (8, 5120, 5120),
    (48, 14336, 4096),
    (96, 2048, 7168),
    (192, 7168, 4096),
    (384, 8192, 8192),
    (768, 3072, 12288),
    (1536, 5120, 13824),
    (3072, 4096, 4096),
    (6144, 12288, 2048),
)
KERNELS = ("basic", "api", "tiles")
PEER_RUNS = 200
FIRST_PICK, GRID_BEST = "the model's first pick, with no run", "the best in the peers' lists of values"
TOP_PICKS = "the model's top 16, 1% noise"


class Trial(NamedTuple):
    name: str
    runs: int
    noise: float
    taught: bool
    target: str


TRIALS = (
    Trial("16 runs, 1% noise, empty store", 16, 0.01, False, "98%, 95% at worst, above every peer"),
    Trial("8 runs, 1% noise, 10 shapes tuned", 8, 0.01, True, "98%"),
    Trial("32 runs, 3% noise, empty store", 32, 0.03, False, "98%"),
)


class Score(NamedTuple):
    name: str
    share: float
    runs: int = 0
    cpu_s: float = 0.0


def make_task(chip: StandIn, kernel: str, shape: tuple[int, ...]) -> Task:
    values = dict(zip("MNK", shape, strict=True), chip=chip.chip, dtype=chip.dtype, kernel=kernel)
    return MATMUL.task(values, Catalogue())


def teach(chip: StandIn, kernel: str) -> list[PriorRuns]:
    """Tune the earlier shapes as a batch does, each learning from the store."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Workspace(f"sqlite:///{Path(folder) / 'a.db'}")) as workspace,
    ):
        related = []
        for seed, shape in enumerate(EARLIER_SHAPES):
            task = make_task(chip, kernel, shape)
            runner = StandInRunner(chip.times(task), 0.01, seed)
            tune(workspace, task, runner, Budget(16))
            related.append(PriorRuns(task, workspace.store.measurements(task, runner.setting(task))))
        return related


def scores(chip: StandIn, task: Task, related: list[PriorRuns], seed: int, peers: bool) -> Iterator[Score]:
    """Each winner is judged by its true time, not by what its noisy runs showed."""
    times = chip.times(task)
    found = {}
    for trial in TRIALS:
        runner, started = StandInRunner(times, trial.noise, seed), time.process_time()
        result = search(
            task, runner, Budget(trial.runs), Known(related=related.copy) if trial.taught else None
        )
        found[trial.name] = runner.true_us(result.tiling), result.runs, time.process_time() - started
    truth = StandInRunner(times, 0, seed).true_us
    picks = {
        TOP_PICKS: top_picks(task, StandInRunner(times, 0.01, seed)),
        FIRST_PICK: task.model().estimate().tiling,
    }
    if peers:
        space = ExpertSpace(task)
        picks[GRID_BEST] = min(map(space.tiling, space.rows), key=truth)
        for name, peer in PEERS.items():
            picks[name] = space.tune(peer, StandInRunner(times, 0.01, seed), PEER_RUNS, seed)
    found |= {name: (truth(tiling), 0, 0.0) for name, tiling in picks.items()}
    # Where a tuner beats the long search, its own time is the best known.
    best_us = min(true_best(task, times, rounds=700).time_us, *(each[0] for each in found.values()))
    return (Score(name, best_us / time_us, runs, cpu_s) for name, (time_us, runs, cpu_s) in found.items())


def report(title: str, results: list[Score]) -> None:
    print(title)
    by_name, targets = defaultdict(list), {each.name: each.target for each in TRIALS}
    for each in results:
        by_name[each.name].append(each[1:])
    for name, rows in by_name.items():
        shares, runs, cpu_s = np.array(rows).T
        line = f"  {name:46} mean {shares.mean():.1%}, worst {shares.min():.1%}"
        line += f", {np.sum(shares < 0.95)} of {len(shares)} below 95%"
        if name in targets:
            line += f" (target {targets[name]}); {runs.mean():.1f} runs"
            line += f", {1e3 * cpu_s.sum() / runs.sum():.0f} ms each (target 30)"
        print(line, flush=True)


def main() -> None:
    chips = {each.name: each for each in (*SEEN, *UNSEEN)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", nargs="+", choices=chips, default=[each.name for each in UNSEEN])
    parser.add_argument("--full", action="store_true", help="every kernel on every chip, not one each")
    parser.add_argument(
        "--peers",
        type=int,
        default=0,
        metavar="N",
        help=f"give the peers {PEER_RUNS} runs on every Nth shape",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the noise")
    options = parser.parse_args()
    print("Shares of the true best speed, on stand-in chips. Our own time is CPU time in a warm process.")
    groups = defaultdict(list)
    for chip in map(chips.__getitem__, options.chips):
        for kernel in KERNELS if options.full else [KERNELS[list(chips).index(chip.name) % len(KERNELS)]]:
            related, results = teach(chip, kernel), []
            for index, shape in enumerate(SHAPES):
                peers = bool(options.peers) and (index + KERNELS.index(kernel)) % options.peers == 0
                found = list(
                    scores(chip, make_task(chip, kernel, shape), related, 100 * options.seed + index, peers)
                )
                results += (each for each in found if each.name not in (*PEERS, GRID_BEST))
                groups["The shapes that the peers ran"] += found if peers else ()
            report(f"{chip.name}: {chip.dtype} on {chip.chip}, {kernel}", results)
            groups["Chips that the search was designed on" if chip in SEEN else "Unseen chips"] += results
    for title, results in groups.items():
        if results:
            report(title, results)


if __name__ == "__main__":
    main()

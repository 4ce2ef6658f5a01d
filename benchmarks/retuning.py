"""How often tuning again changes the winner: among equal tilings, and when the others are really faster."""

import argparse
import random
from collections.abc import Iterator

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.history import Known
from tilewright.tuner.search import search
from tilewright.tuner.study import Budget

NOISE = 0.03
RETUNES_IN_A_ROW = 2
"""The first re-tune is the likeliest to change a winner, so chains are kept short."""


class FlatDevice:
    """A stand-in on which every tiling takes the same time, but for a `slow` one and for noise."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self.slow: Tiling | None = None
        self.others_us = 1000.0

    def setting(self, task: Task) -> Setting:
        return Setting(Evidence.MEASURED, "stand-in", "", "cold")

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        time_us = 1000.0 if tiling == self.slow else self.others_us
        return Measurement(tiling, Outcome.OK, time_us * self._rng.lognormvariate(0, NOISE), checked=True)


def changes(task: Task, trials: int, seed: int, gain: float) -> Iterator[bool]:
    """Tune once, then say of each re-tune whether it changed the winner, which the rest beat by `gain`."""
    device = FlatDevice(seed)
    found = search(task, device, Budget(trials))
    winner, history = found.tiling, found.measurements
    device.slow, device.others_us = winner, 1000.0 * (1 - gain)
    for _ in range(1 if gain else RETUNES_IN_A_ROW):
        found = search(task, device, Budget(trials), Known(history, incumbent=winner))
        yield found.tiling != winner
        winner, history = found.tiling, history + found.measurements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=int, default=100, help="how many first tunes, for each budget")
    parser.add_argument("--trials", type=int, nargs="+", default=[8, 16, 32])
    options = parser.parse_args()
    task = Catalogue().task({"M": 128, "N": 512, "K": 2048})
    for trials in options.trials:
        for title, gain, stores in (
            ("equal tilings (target: 1 in 50 at most)", 0.0, options.stores),
            ("the others 15% faster", 0.15, options.stores // 5),
        ):
            found = [each for seed in range(stores) for each in changes(task, trials, seed, gain)]
            print(f"{trials} runs, {NOISE:.0%} noise, {title}: {sum(found)} of {len(found)}", flush=True)


if __name__ == "__main__":
    main()

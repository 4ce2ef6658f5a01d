"""A stand-in device for tests of the search."""

import random
from collections import Counter

from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting

SETTING = Setting(Evidence.MEASURED, "9.0", "", "cold")


class Device:
    """A chip that is up to `roughness` slower than the simulator, each tiling in its own way.

    `slowdown` gives a further factor for a tiling, and `change` has the last word on each measurement.
    """

    def __init__(self, change=None, *, slowdown=None, roughness=0.2, noise=0.0, seed=0, setting=SETTING):
        self.change = change or (lambda measurement: measurement)
        self.slowdown = slowdown or (lambda tiling: 1.0)
        self.roughness, self.noise, self.rng = roughness, noise, random.Random(seed)
        self.setting = lambda task: setting
        self.tried = []

    def true_us(self, task, tiling):
        quirk = 1 + self.roughness * random.Random(str(tiling)).random()
        return task.model().simulate(tiling).task_us * quirk * self.slowdown(tiling)

    def run(self, task, tiling):
        self.tried.append(tiling)
        time_us = self.true_us(task, tiling) * self.rng.lognormvariate(0, self.noise)
        return self.change(Measurement(tiling, Outcome.OK, time_us, checked=True))

    def counts(self):
        return Counter(tuple(tiling.values()) for tiling in self.tried)


def failed(measurement, outcome=Outcome.WRONG):
    return Measurement(measurement.tiling, outcome, reason="block 3 differs")

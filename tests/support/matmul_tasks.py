"""Matmul tasks for tests: named ones, and seeded random ones from M = 1 to the largest size."""

import random

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.matmul.operator import MATMUL

CHIPS = Catalogue()
_PINS = {
    "cores": (1, 4, 7, 20),
    "singleCoreM": (16, 128, 2048),
    "singleCoreN": (64, 256, 1024),
    "baseM": (16, 64, 256, 512),
    "baseN": (32, 128, 256),
    "baseK": (64, 128, 256),
    "stepKa": (1, 2, 3),
    "stepKb": (1, 4),
    "scaleFactorKa": (1, 2, 4),
    "l1Buffers": (1, 2, 3),
    "l0Buffers": (1, 2),
    "l0cBuffers": (1, 2),
    "unitFlag": (0, 1),
    "tailSplit": (0, 1),
    "singleCoreK": (256, 1024),
}


def matmul(m, n, k, pins=None, allow=(), **fields):
    return MATMUL.task({"M": m, "N": n, "K": k, **fields}, CHIPS, pins, allow)


def _size(rng):
    size = (
        rng.choice((1, 2**24)) if rng.random() < 0.08 else int(2 ** rng.uniform(0, rng.choice((14, 14, 24))))
    )
    multiple = rng.choice((1, 2, 16, 64, 256))
    return -(-size // multiple) * multiple


def random_tasks(count, seed, pin_share=0.4):
    rng = random.Random(seed)
    while count:
        chip, kernel = rng.choice(list(CHIPS)), rng.choice(("basic", "api", "tiles"))
        fields = {"chip": chip.name, "kernel": kernel, "dtype": rng.choice(list(chip.macs_per_cycle))}
        fields["l2"] = rng.choice(("cold", "warm"))
        if kernel != "basic":
            fields |= {"a_layout": rng.choice(("mk", "mk", "km")), "b_layout": rng.choice(("nk", "kn", "nz"))}
            fields |= {"bias": rng.random() < 0.3, "out_dtype": rng.choice(("bf16", "fp32"))}
            if rng.random() < 0.3:
                fields[rng.choice(("batch", "groups"))] = rng.choice((2, 7, 256, 2**24))
        names = rng.sample(list(_PINS), rng.randint(1, 2)) if rng.random() < pin_share else ()
        pins = {name: rng.choice(_PINS[name]) for name in names}
        allow = [each for each in MATMUL.allowances if rng.random() < 0.5]
        try:
            task = matmul(_size(rng), _size(rng), _size(rng), pins, allow, **fields)
            task.model()
        except InputError:
            continue
        count -= 1
        yield task

"""Seeded streams of awkward problems, each with a tiling that Tilewright would hand out for it."""

import random
from typing import Any, NamedTuple

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.matmul.variants import KERNELS
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.operator import SWIGLU
from tilewright.analytical.variants import variants_of
from tilewright.tuner.exporters.entry import kind_text, pins_text
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import search

_CHIPS = Catalogue()
_CHIP_NAMES = ("950PR", "950PR", "950PR_9579", "910B2", "910B3", "910B4")
_MODEL_SIZES = (576, 768, 1536, 2048, 2112, 2880, 4096, 5120, 7168, 11008, 14336)
_SOURCES = ("estimate",) * 9 + ("baseline",) * 2 + ("search",) + ("neighbour",) * 8
"""A search on a device can end on any tiling that moves lead to, so those count as answers too."""


class Answer(NamedTuple):
    task: Task
    tiling: Tiling
    source: str

    def __str__(self) -> str:
        return f"{self.task.shape} {kind_text(self.task)}; {self.source} {pins_text(self.tiling)}"


def answers(kernel: str, count: int, seed: int) -> list[Answer]:
    """`count` answers, each for a problem of its own. Problems that Tilewright refuses are passed over."""
    rng, found = random.Random(f"{kernel} {seed}"), []
    while len(found) < count:
        try:
            task = _swiglu_task(rng) if kernel == "swiglu" else _matmul_task(rng, kernel)
            source = rng.choice(_SOURCES + ("variant",) * 5 * (kernel in KERNELS))
            found.append(Answer(task, _tiling(rng, task, source), source))
        except (InputError, NoTilingError):
            continue
    return found


def _tiling(rng: random.Random, task: Task, source: str) -> Tiling:
    if source == "search":
        return search(task, SimulatorRunner()).tiling
    if source == "variant":
        return _launched(rng, task)
    model = task.model()
    tiling = model.baseline() if source == "baseline" else model.estimate().tiling
    for _ in range(rng.randint(1, 4) if source == "neighbour" else 0):
        if len(rows := model.neighbours(tiling)):
            tiling = dict(zip(task.parameters.names, rng.choice(rows).tolist(), strict=True))
    return tiling


def _launched(rng: random.Random, task: Task) -> Tiling:
    """What a dispatch table would run here with the variant of another M."""
    variants = variants_of(task)
    other = variants.task_at((_size(rng, 8192, 2), *task.sizes[1:]))
    variant = rng.choice(variants.of_tilings(other, variants.good_tilings(other, False)))
    if task.space().violations(tiling := task.space().complete(variants.fixed_fields(variant))):
        raise NoTilingError("a table would not use this variant here")
    return tiling


def _size(rng: random.Random, largest: int, unit: int = 1) -> int:
    """A real model's size, or one beside a power of two, or any other; a multiple of `unit`."""
    size = rng.choice(
        (
            rng.choice(_MODEL_SIZES),
            2 ** rng.randrange(largest.bit_length()) + rng.choice((-1, 0, 0, 1)),
            round(largest ** rng.random()),
        )
    )
    return max(1, -(-size // unit)) * unit


def _some(rng: random.Random, share: float, *options: dict[str, Any]) -> dict[str, Any]:
    """The fields of about that share of the options."""
    return {name: value for each in options if rng.random() < share for name, value in each.items()}


def _matmul_task(rng: random.Random, kernel: str) -> Task:
    chip = _CHIPS.find(rng.choice(_CHIP_NAMES))
    fields = {
        "M": _size(rng, 4096) if rng.random() < 0.7 else rng.randint(1, 65),
        "N": _size(rng, 16384, rng.choice((1, 2, 16, 64))),
        "K": _size(rng, 32768, rng.choice((1, 2, 16, 64, 256))),
        "chip": chip.name,
        "kernel": kernel,
        "dtype": rng.choice(list(chip.macs_per_cycle)),
        "l2": rng.choice(("cold", "cold", "warm")),
    }
    if kernel == "basic":
        # These are the dtypes of the two samples that Tilewright has recipes for.
        fields["dtype"] = rng.choice(("fp16", "mxfp4"))
    else:
        fields["b_layout"] = rng.choice(("nk", "nk", "kn", "kn", "nz"))
        several = {"groups": rng.choice((2, 8, 32))} if kernel == "tiles" else {"batch": rng.choice((2, 7))}
        output = {"out_dtype": rng.choice(("fp16", "fp32", "int32"))}
        fields |= _some(rng, 0.2, {"a_layout": "km"}, {"bias": True}, several, output)
    pins = _some(rng, 0.04, {"baseM": 16}, {"baseN": 32}, {"baseK": 64}, {"stepKa": 3}, {"l1Buffers": 1})
    allowed = [each for each in MATMUL.allowances if rng.random() < 0.25]
    return MATMUL.task(fields, _CHIPS, pins, allowed)


def _swiglu_task(rng: random.Random) -> Task:
    rows, dst_type = _size(rng, 1024) % 3001 + 1, rng.choice(list(OUTPUT_TYPES))
    fields = {
        "rows": rows,
        # With one column of y, a kernel reads quantScale through a raw pointer, which has no stand-in.
        "cols": max(4, _size(rng, 32768, rng.choice((2, 16, 64, 128)))),
        "chip": rng.choice(_CHIP_NAMES),
        "dtype": rng.choice(("int32", "int32", "bf16", "fp16")),
    } | _some(
        rng,
        0.25,
        {"smooth": True},
        {"quant_mode": "static", "quant_scale": rng.choice(("scalar", "vector"))},
        {"quant_scale_dtype": rng.choice(("fp32", "fp16", "bf16"))},
        {"bias_dtype": rng.choice(("int32", "fp32", "fp16", "bf16"))},
        {"activation_scale": False},
        {"activate_left": True},
        {"swiglu_mode": rng.randint(1, 3)},
        {"dst_type": dst_type, "round_mode": rng.choice(OUTPUT_TYPES[dst_type].round_modes)},
    )
    form = rng.random()
    if form < 0.55:
        weights = [rng.paretovariate(1.5) for _ in range(rng.choice((1, 3, 8, 32, 128)))]
        skewed = {"group_index": [int(rows * each / sum(weights)) for each in weights]}
        fields |= {"groups": len(weights)} | _some(rng, 0.3, skewed, {"group_pairs": True})
    elif form < 0.7:
        outer, inner = rng.choice((1, 3, 70)), 2 * rng.choice((1, 5, 1 + rows // 64))
        fields |= {"rows": outer * inner, "row_shape": f"{outer}x{inner}", "activate_dim": 1}
    return SWIGLU.task(fields, _CHIPS)

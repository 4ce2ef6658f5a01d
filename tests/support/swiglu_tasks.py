"""Swiglu tasks for tests: one by its fields, or a seeded stream that covers every kernel."""

import random
from dataclasses import replace

import numpy as np

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.operator import SWIGLU
from tilewright.analytical.swiglu.rules import problem_violation

CHIPS = Catalogue()


def swiglu(shape, pins=None, **fields):
    return SWIGLU.task({**SWIGLU.parse_shape(shape), **fields}, CHIPS, pins)


def _random_fields(rng, rows, widths):
    fields = {"rows": rng.choice(rows), "cols": 2 * rng.choice(widths)}
    fields["chip"] = rng.choice(("950PR", "950PR", "950PR_9579", "910B2", "910B4"))
    fields["dtype"] = rng.choice(("int32", "int32", "bf16", "fp16"))
    dst_type = rng.choice(list(OUTPUT_TYPES))
    options = (
        {"smooth": True},
        {"quant_mode": "static", "quant_scale": rng.choice(("scalar", "vector"))},
        {"bias_dtype": rng.choice(("int32", "fp32", "fp16", "bf16"))},
        {"activation_scale": False},
        {"activate_left": True},
        {"swiglu_mode": rng.randint(1, 3)},
        {"dst_type": dst_type, "round_mode": rng.choice(OUTPUT_TYPES[dst_type].round_modes)},
        {"l2": "warm"},
    )
    for option in options:
        fields |= option if rng.random() < 0.25 else {}
    form = rng.random()
    if form < 0.55:
        fields["groups"] = groups = rng.choice((1, 3, 8, 32, 128))
        fields["group_pairs"] = rng.random() < 0.2
        if form < 0.3:
            weights = [rng.paretovariate(1.5) for _ in range(groups)]
            fields["group_index"] = [int(fields["rows"] * each / sum(weights)) for each in weights]
    elif form < 0.7:
        outer, inner = rng.choice((1, 3, 70)), 2 * rng.choice((1, 5, max(1, fields["rows"] // 16)))
        fields |= {"rows": outer * inner, "row_shape": f"{outer}x{inner}", "activate_dim": 1}
    return fields


def random_tasks(
    count, seed, rows=(1, 7, 60, 128, 1000, 4096), widths=(96, 359, 768, 2048, 2880, 5500, 14336)
):
    rng = random.Random(seed)
    while count:
        try:
            task = SWIGLU.task(_random_fields(rng, rows, widths), CHIPS)
        except InputError:
            continue
        if not problem_violation(task.problem):
            count -= 1
            yield task


def every_legal_tiling(task):
    """By the rules, with none of the search's own lists.

    Groups of unknown size go by rows if they are large, and may lose 5% to the default if they are skewed.
    """
    model, width = task.model(), task.problem.width

    def is_legal(*values):
        return not model.violations(dict(zip(SWIGLU.all_parameters.names, values, strict=True)))

    default_cores = model.library_tiling()["cores"]
    tiles = []
    for cols in {width, *range(32, width + 64, 32)}:
        rows = 1
        while rows <= task.problem.rows and is_legal(default_cores, rows, cols, 0):
            tiles.append((rows, cols))
            rows += 1
    cores = range(1, task.problem.chip.vector_cores + 1)
    p = task.problem
    searched = (0, 1) if p.group_index or p.rows // (p.groups or 1) <= 16 else (0,)
    cuts = [cut for cut in searched if is_legal(default_cores, *tiles[0], cut)]
    rows = np.array(
        [(each, *tile, cut) for each in cores for tile in tiles if is_legal(each, *tile, 0) for cut in cuts]
    )
    if not p.assumes_even_groups:
        return rows
    ends = np.cumsum(1 / np.arange(1, p.groups + 1))
    counts = np.diff(np.rint(p.rows * ends / ends[-1]), prepend=0).astype(int)
    skewed = replace(task, problem=replace(p, group_index=",".join(map(str, counts)))).model()
    return rows[skewed.simulate_rows(rows) <= 1.05 * skewed.simulate(skewed.baseline()).task_us]

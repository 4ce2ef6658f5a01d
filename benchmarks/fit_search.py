"""Fit the instant effort of the matmul search to the simulator, and write `analytical/matmul/efforts.csv`.

Run it after a change to the cost model, if `benchmarks.estimator` shows a loss. For each kernel, family and
regime it draws problems, and finds their best tilings with a greater effort. It then keeps every random
change of the instant effort that loses less of that speed for the time that it takes.
"""

import argparse
import csv
import math
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from benchmarks.estimator import logarithmic, matmul_shapes
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fixes import FIX_MARGIN
from tilewright.analytical.matmul.effort import REGIMES, Weights, regime
from tilewright.analytical.matmul.efforts import FITTED, as_efforts, efforts, fitted_passes
from tilewright.analytical.matmul.moves import MOVES
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.matmul.pruning import NO_ROOM, search
from tilewright.analytical.matmul.records import named

CHIPS = {
    "910": ("910B4", "910B3", "910B2", "910B1"),
    "950": ("950PR", "950PR", "950PR_9579", "950PR_9579", "950PR_957b", "950DT_9571"),
}
DTYPES = {"910": ("fp16",) * 4 + ("int8",) * 3 + ("fp32",), "950": ("mxfp4", "bf16") * 3 + ("mxfp8", "fp8")}
VARIATIONS = (
    {"b_layout": "kn"},
    {"b_layout": "nz"},
    {"a_layout": "km"},
    {"l2": "warm"},
    {"bias": True},
    {"batch": 8},
)

COUNTS = {
    "slabs": 16,
    "patience": 8,
    "splittings": 4,
    "geometries": 64,
    "first_tilings": 48,
    "pipelines": 3,
    "walks": 4,
    "length": 48,
}
"""The fitted fields that are whole numbers, each with its largest value."""
AMOUNTS = (
    *Weights.__annotations__,
    "longest_block",
    "small_block",
    "smaller_block",
    "small_blocks",
    "slack",
    "leap",
)
LONGEST_CHAIN, MOST_CHAINS = 4, 24
DOUBTS = ("gap_doubt", "gain_doubt", "surprise_doubt")
STAGE_US = np.array([0.038, 0.01, 0.55, 1.1, 0.12])
"""About what each tiling takes in each stage, and each draft. Counts make the fit repeatable."""
QUICK_US, LATE_PRICE = 11.0, 1.2e-2
"""Half of the searches should take no longer in these stages. One that does counts as this loss of speed."""
MEAN_PRICE, MOVE_PRICE = 1.2e-4, 4e-6
"""The loss of speed that is worth a microsecond, and one more move in the lists."""
TOLERATED, TAIL_PRICE = 0.03, 4.0
"""A loss counts so many times more beyond this share."""
SLOW_US, SLOW_PRICE = 40.0, 6.0
"""A search counts so many times more beyond this time."""
PARTS = 8
"""A change is tried on one such part of the problems after another, and dropped once it looks worse."""


Passes = list[dict[str, str]]


class Case(NamedTuple):
    arguments: tuple[Any, Any, int, int, int]
    best: float


def ranking_cycles(arguments: Sequence[Any], effort: Any) -> tuple[float, ...]:
    """Return the cycles by which a search's answer competes, and then the counts of its stages."""
    w, pins, m, n, k = arguments
    _, cycles, fixes, counts = search(w, pins, effort, m, n, k, NO_ROOM)
    return cycles * (1 + FIX_MARGIN * any(fixes)), *counts


def draw_groups(rows: int, rng: random.Random) -> dict[str, Any]:
    """Return a number of groups, and at times a routing that favours some of them."""
    groups = rng.choice((4, 8, 16, 32, 32, 64, 128, 256))
    if rng.random() < 0.75:
        return {"groups": groups}
    chosen = Counter(rng.choices(range(groups), [rng.expovariate(1) ** 2 for _ in range(groups)], k=rows))
    return {"group_index": [chosen[each] for each in range(groups)]}


def draw_cases(kind: tuple[str, str, str], count: int, effort: Any, rng: random.Random) -> list[Case]:
    """Return real layers, awkward shapes and any shapes at all, mostly with the usual settings."""
    (kernel, family, wanted), catalogue, cases = kind, Catalogue(), []
    while len(cases) < count:
        shapes = [each for (each,) in matmul_shapes(1, rng).values()] * 3
        shapes.append((logarithmic(rng, 1, 65536), logarithmic(rng, 16, 65536), logarithmic(rng, 32, 32768)))
        shape = rng.choice(shapes)
        values = {"kernel": kernel, "chip": rng.choice(CHIPS[family]), "dtype": rng.choice(DTYPES[family])}
        values |= rng.choice(VARIATIONS) if rng.random() < 0.3 else {}
        if kernel == "grouped":
            values |= {"kernel": "tiles", **draw_groups(shape[0], rng)}
        allow = MATMUL.allowances if kernel == "tiles" and rng.random() < 0.5 else ()
        with suppress(InputError):
            model = MATMUL.task(values | dict(zip("MNK", shape, strict=True)), catalogue, allow=allow).model()
            if REGIMES[regime(named(model._like[0]))] == wanted:
                arguments = model._like, model._pins[None], *shape
                if (best := ranking_cycles(arguments, effort)[0]) < math.inf:
                    cases.append(Case(arguments, best))
    return cases


def outcomes(cases: Sequence[Case], passes: Passes) -> np.ndarray:
    """Return a row for each case: the share of the best speed that is lost, and about the time in us."""
    effort = as_efforts([passes]).repeat(len(REGIMES), axis=0)
    found = np.array([ranking_cycles(each.arguments, effort) for each in cases])
    return np.column_stack(
        [1 - np.array([each.best for each in cases]) / found[:, 0], found[:, 1:] @ STAGE_US]
    )


def cost(rows: np.ndarray, passes: Passes) -> float:
    losses, times_us = rows.T
    is_late = 1 / (1 + np.exp((QUICK_US - times_us) / 2))
    loss = np.mean(losses + TAIL_PRICE * np.maximum(0, losses - TOLERATED))
    slowness = times_us + SLOW_PRICE * np.maximum(0, times_us - SLOW_US)
    moves = sum(each["moves"].count(",") + (each["moves"] + each["finish"]).count("+") for each in passes)
    return loss + LATE_PRICE * is_late.mean() + MEAN_PRICE * slowness.mean() + MOVE_PRICE * moves


def changed_chain(chain: str, rng: random.Random) -> str:
    """Return a chain of moves with one added, replaced or dropped."""
    moves, kind = chain.split("+"), rng.random()
    if kind < 0.5 or len(moves) == LONGEST_CHAIN:
        del moves[rng.randrange(len(moves))]
    if kind > 0.25 or not moves:
        moves.insert(rng.choice((len(moves), rng.randint(0, len(moves)))), rng.choice(MOVES))
    return "+".join(moves)


def changed_order(chains: list[str], known: Sequence[str], rng: random.Random) -> list[str]:
    """Return the chains with one added, altered, moved or dropped. `known` are those of other problems."""
    kind, place = rng.random(), int(len(chains) * rng.random() ** 2)
    if kind < 0.3:
        chains[place] = changed_chain(chains[place], rng)
    elif kind < 0.65 and len(chains) < MOST_CHAINS:
        chains.insert(place, rng.choice(rng.choice((MOVES, known))))
    elif kind < 0.85 or len(chains) == 1:
        chains.insert(place, chains.pop(rng.randrange(len(chains))))
    else:
        del chains[rng.randrange(len(chains))]
    return chains


def changed(passes: Passes, known: Sequence[str], rng: random.Random) -> Passes:
    """Return the passes with one field changed."""
    place, kind = rng.randrange(len(passes)), rng.random()
    values, factor = passes[place], math.exp(rng.gauss(0, rng.choice((0.2, 0.8))))
    if kind < 0.1:
        name, value = "finish", changed_chain(values["finish"], rng)
    elif kind < 0.5:
        name, value = "moves", ",".join(changed_order(values["moves"].split(","), known, rng))
    elif kind < 0.6:
        name = rng.choice(list(COUNTS))
        value = str(
            min(COUNTS[name], max(1, (math.ceil if factor > 1 else math.floor)(int(values[name]) * factor)))
        )
    else:
        name = rng.choice(DOUBTS if place and kind < 0.68 else AMOUNTS)
        value = f"{float(values[name]) * factor:.3g}"
    return [each | {name: value} if each is values else each for each in passes]


def fitted(passes: Passes, cases: list[Case], tries: int, rng: random.Random) -> Passes:
    rows, others = outcomes(cases, passes), fitted_passes().values()
    known = sorted({chain for each in others for values in each for chain in values["moves"].split(",")})
    for _ in range(tries):
        other, first, new = changed(passes, known, rng), rng.randrange(PARTS), rows.copy()
        for turn in range(PARTS):
            part = slice((first + turn) % PARTS, None, PARTS)
            new[part] = outcomes(cases[part], other)
            gain = cost(rows, passes) - cost(new, other)
            # The losses' spread tells how much of a gain or a loss may be chance.
            chance = np.std(new[:, 0] - rows[:, 0]) / math.sqrt(len(cases))
            if gain <= -chance * (turn < 2):
                break
        else:
            if gain > chance:
                passes, rows = other, new
    return passes


def summary(cases: Sequence[Case], passes: Passes) -> str:
    losses, times_us = np.maximum(0, outcomes(cases, passes).T)
    return (
        f"mean {1 - losses.mean():.2%}, worst {1 - losses.max():.0%}, "
        f"{np.mean(losses > 0.06):.2%} under 94%; "
        f"median {np.median(times_us):.1f} us, mean {times_us.mean():.1f} us"
    )


def write(table: dict[tuple[str, str, str], Passes]) -> None:
    rows = [row for passes in table.values() for row in passes]
    with FITTED.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=3000, help="for each kernel, family and regime")
    parser.add_argument("--tries", type=int, default=2500, help="random changes, for each of them")
    parser.add_argument("--seed", type=int, default=0, help="chooses the problems and the changes")
    options = parser.parse_args()
    table, rng = dict(fitted_passes()), random.Random(f"fit_search {options.seed}")
    for kind, before in table.items():
        _, moderate, thorough = efforts(*kind[:2])
        table[kind] = fitted(before, draw_cases(kind, options.problems, moderate, rng), options.tries, rng)
        left_out = draw_cases(kind, options.problems // 10, thorough, rng)
        print(f"{', '.join(kind)}: on problems left out of the fit")
        print(f"  before: {summary(left_out, before)}\n  after: {summary(left_out, table[kind])}", flush=True)
        write(table)


if __name__ == "__main__":
    main()

"""The efforts of the matmul search. One procedure gives both the instant estimate and `tune`'s shortlist.

`efforts.csv` has the instant search's passes for each kernel, family of chips and regime, which
`python -m benchmarks.fit_search` fits to the simulator. The greater efforts make one pass with its weights.
"""

import csv
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilewright.analytical.matmul.effort import EFFORT, REGIMES
from tilewright.analytical.matmul.moves import MOVES, Move

FITTED = Path(__file__).with_name("efforts.csv")

_GREATER = {
    # field: (moderate, thorough)
    "slabs": (32, 64),
    "patience": (1000, 1000),
    "small_block": (0.03, 0.03),
    "small_held_block": (0.03, 0.03),
    "small_blocks": (16, 16),
    "splittings": (4, 4),
    "geometries": (300, 2000),
    "slack": (1.0, 10.0),
    "first_tilings": (300, 2000),
    "walks": (14, 60),
    "length": (50, 200),
    "simulated": (16, 300),
    "doubt": (1.0, 1.0),
    "simulated_walks": (2, 30),
}


class Efforts(NamedTuple):
    """Arrays with a row of passes for each regime. A search takes about 15 us, 1 ms or 5 ms with them."""

    instant: Any
    moderate: Any
    thorough: Any


def as_efforts(rows: Sequence[Sequence[Mapping[str, Any]]]) -> Any:
    """Return an array of `Effort` records. The field `moves` names moves, with commas between them."""
    records = np.zeros((len(rows), len(rows[0])), EFFORT)
    for place in np.ndindex(records.shape):
        values, record = rows[place[0]][place[1]], records[place]
        first = [MOVES.index(name) for name in values["moves"].split(",")]
        order = first + [each for each in range(len(MOVES)) if each not in first]
        record["order"][: len(order)] = order
        for name in values.keys() & set(EFFORT.names or ()):
            record[name] = len(first) if name == "moves" else values[name]
    return records


@cache
def fitted_passes() -> dict[tuple[str, str, str], list[dict[str, str]]]:
    """Return the rows of `efforts.csv` for each kernel, family and regime."""
    passes: dict[tuple[str, str, str], list[dict[str, str]]] = {}
    for row in csv.DictReader(FITTED.read_text(encoding="utf-8").splitlines()):
        passes.setdefault((row["kernel"], row["family"], row["regime"]), []).append(row)
    return passes


@cache
def efforts(kernel: str, family: str) -> Efforts:
    """Return the efforts of a kernel. `family` is the `priors` of the chip's traits."""
    instant = [fitted_passes()[kernel, family, regime] for regime in REGIMES]
    # Every geometry has its own first tiling, so these walks only need to find the pipelines.
    moves = ",".join(name for name in MOVES if Move[name.split()[0]] <= Move.TAIL_SPLIT)
    greater = (
        {name: pair[column] for name, pair in _GREATER.items()} | {"moves": moves} for column in range(2)
    )
    return Efforts(
        as_efforts(instant), *(as_efforts([[last | each] for *_, last in instant]) for each in greater)
    )

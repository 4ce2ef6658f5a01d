"""The efforts of the matmul search. One procedure gives both the instant estimate and `tune`'s shortlist.

`efforts.csv` has the instant search's passes for each kernel, family of chips and regime, which
`python -m benchmarks.fit_search` fits to the simulator. The greater efforts make one pass with its weights.
"""

import csv
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilewright.analytical.matmul.effort import EFFORT, GOES_ON, REGIMES
from tilewright.analytical.matmul.moves import MOVES

FITTED = Path(__file__).with_name("efforts.csv")

_GREATER = {
    # field: (moderate, thorough)
    "moves": (",".join(MOVES),) * 2,
    "slabs": (32, 64),
    "patience": (1000, 1000),
    "longest_block": (1024, 4096),
    "small_block": (0.03, 0.03),
    "smaller_block": (0.03, 0.03),
    "small_blocks": (16, 16),
    "splittings": (4, 4),
    "geometries": (300, 1200),
    "slack": (1.0, 10.0),
    "first_tilings": (300, 1200),
    "pipelines": (2, 3),
    "walks": (14, 120),
    "length": (50, 200),
    "simulated": (16, 300),
    "doubt": (1.0, 1.0),
    "simulated_walks": (2, 12),
}


class Efforts(NamedTuple):
    """Arrays with a row of passes for each regime. A search takes about 15 us, 1 ms or 8 ms with them."""

    instant: Any
    moderate: Any
    thorough: Any


def _numbers(chains: str) -> list[int]:
    """Return the moves of chains such as "HOLD 2+STEP_B up,COPY 2", as an `Effort` lists them."""
    return [
        MOVES.index(name) + GOES_ON * (joint == "+") for name, joint in re.findall(r"([^,+]+)(\+?)", chains)
    ]


def as_efforts(rows: Sequence[Sequence[Mapping[str, Any]]]) -> Any:
    """Return an array of `Effort` records, from rows of passes as `efforts.csv` has them."""
    records = np.zeros((len(rows), len(rows[0])), EFFORT)
    for place in np.ndindex(records.shape):
        values, record = rows[place[0]][place[1]], records[place]
        order, finish = _numbers(values["moves"]), _numbers(values["finish"])
        record["order"][: len(order)], record["finish"][: len(finish)] = order, finish
        for name in values.keys() & set(EFFORT.names or ()) - {"finish"}:
            record[name] = len(order) if name == "moves" else values[name]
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
    """Return the efforts of a kernel, or of "grouped". `family` is the `priors` of the chip's traits."""
    instant = [fitted_passes()[kernel, family, regime] for regime in REGIMES]
    greater = ({name: pair[column] for name, pair in _GREATER.items()} for column in range(2))
    return Efforts(
        as_efforts(instant), *(as_efforts([[last | each] for *_, last in instant]) for each in greater)
    )

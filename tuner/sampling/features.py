"""The numbers that describe tilings to the Gaussian process, and what is expected of them before any run."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.operator import Task

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Rows = NDArray[np.int64]


class Features(NamedTuple):
    """A row for each tiling."""

    log_us: Floats
    """The log time to expect before any run, give or take a constant."""
    effects: Singles
    """Each column may add to the log time, in proportion."""
    place: Singles
    """Tilings that lie close together here are likely to take similar times."""

    def take(self, which: NDArray[np.intp] | list[int]) -> "Features":
        return Features(self.log_us[which], self.effects[which], self.place[which])

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Families(NamedTuple):
    """Columns of features, grouped into families that matter or not as a whole."""

    of_column: NDArray[np.intp]
    weights: Floats
    """The usual weight of each family: a variance for effects, an inverse squared length for places."""
    links: Floats
    """Each row is a way in which the families' log weights may stray together, as standard deviations."""


class Prior(NamedTuple):
    """What is expected of a kernel before any run. Sizes are standard deviations of log time."""

    effects: Families
    place: Families
    shared: float
    """The size of the smooth part that all problems share."""
    local: float
    """The size of the smooth part that only near problems share."""
    quirk: float
    local_effects: float
    local_place: float
    """The weights of the families in the local part, as multiples of those in the shared part."""
    cliff: float
    """Slowdowns beyond this count for ever less: one bad tiling must not discredit all that resemble it."""
    is_modelled: bool
    """Whether `Features.log_us` comes from a trusted model, so that only the model's errors are learnt."""


class Describer(Protocol):
    """Turns tilings into features, on the same scales for every task of a kernel."""

    prior: Prior
    extents: list[int]
    """The parameters that may cut a shape into tiles in some unknown way."""

    def describe(self, task: Task, rows: Rows) -> Features: ...


def octaves(values: NDArray[np.int64] | Floats) -> Floats:
    """Return the logarithm to base two, with zero one octave below one and negative values below that."""
    return np.asarray(np.log2(np.maximum(values, 0.5)) - np.log2(1 - np.minimum(values, 0)))


def softened(excess: Floats, cliff: float) -> Floats:
    """Return log slowdowns, with those beyond `cliff` shrunk."""
    return np.minimum(excess, cliff * np.log1p(np.maximum(excess, 0) / cliff))

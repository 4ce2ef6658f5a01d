"""The types in which weights are stored and multiplied."""

from typing import NamedTuple

from tilewright.analytical.chips import Chip
from tilewright.analytical.dtypes import DTYPES

SCHEMES = ("w4a8", "w4a16", "w8a16")
"""Weights of the first number of bits, which multiply activations of the second."""
MXFP4 = "mxfp4_e2m1"

_GROUP_SCALE_BYTES = 2 / 128
"""A 16-bit scale for each 128 weights, which is the usual group of 4-bit checkpoints."""


class Weights(NamedTuple):
    dtype: str
    """The type of the activations, at whose rate the Cube multiplies."""
    stored: str | None = None
    """The weights' own type, if it is narrower."""
    packed_bytes: float | None = None
    """The bytes of one weight in HBM, with its share of the scales, where the checkpoint states it."""

    @property
    def bits(self) -> int:
        return DTYPES[self.stored or self.dtype].bits

    @property
    def name(self) -> str:
        """A dtype, or one of `SCHEMES`."""
        return f"w{self.bits}a{DTYPES[self.dtype].bits}" if self.stored else self.dtype

    @property
    def element_bytes(self) -> float:
        scales = _GROUP_SCALE_BYTES if self.stored == "int4" else 0
        return self.packed_bytes or DTYPES[self.stored or self.dtype].element_bytes + scales


class Dtypes(NamedTuple):
    dense: Weights
    expert: Weights
    kv: str


def named_weights(name: str, float_dtype: str, mx: bool = False) -> Weights:
    """Return the weights that a dtype or one of `SCHEMES` stands for.

    With `mx`, W4A8 is MXFP4 times MXFP8.
    """
    if name == "w4a8":
        return Weights("mxfp8", MXFP4) if mx else Weights("int8", "int4")
    if name in SCHEMES:
        return Weights(float_dtype, "int4" if name == "w4a16" else "int8")
    return Weights(name)


def converted(weights: Weights, chip: Chip, float_dtype: str) -> Weights:
    """Return a checkpoint's weights as they are deployed on a chip, which may lack their type."""
    if weights.dtype in chip.macs_per_cycle:
        return weights
    if DTYPES[weights.dtype].bits == 8:
        return Weights("int8", weights.stored and "int4")
    return Weights(float_dtype)

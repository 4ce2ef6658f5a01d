"""Ascend's narrow floats as codes of one byte, FP4 packing, and MX quantisation.

A format is the table of its codes' values. That serves e1m2 and hifloat8 too, which ml_dtypes lacks and whose
one library has no wheels for aarch64, the CPU of most Ascend hosts.
"""

import math
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.dtypes import MX_BLOCK

Codes = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]

_E8M0_BIAS = 127
_STANDARD = {
    "e2m1": (ml_dtypes.float4_e2m1fn, 16),
    "e4m3": (ml_dtypes.float8_e4m3fn, 256),
    "e5m2": (ml_dtypes.float8_e5m2, 256),
}
# A hifloat8's first bits after the sign say how many exponent bits follow. The rest is mantissa.
_HIF8_EXPONENT_BITS = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}


def _hif8_magnitude(code: int) -> float:
    bits = f"{code:07b}"
    for prefix, width in _HIF8_EXPONENT_BITS.items():
        if bits.startswith(prefix):
            exponent, mantissa = bits[len(prefix) :][:width], bits[len(prefix) + width :]
            # The exponent is a sign and a magnitude whose leading 1 is not stored.
            power = int("1" + exponent[1:], 2) * (-1) ** int(exponent[0]) if width else 0
            value = math.ldexp(int("1" + mantissa, 2), power - len(mantissa))
            return value if value <= 2**15 else math.inf
    return math.ldexp(1, code - 23) if code else 0.0


@cache
def values(name: str) -> NDArray[np.float32]:
    """Return the value of each code of `e1m2`, `e2m1`, `e4m3`, `e5m2` or `hif8`.

    The upper half is negative.
    """
    if name in _STANDARD:
        dtype, count = _STANDARD[name]
        return np.array(np.arange(count, dtype=np.uint8).view(dtype), np.float32)
    positive = {"e1m2": [code / 4 for code in range(8)], "hif8": [*map(_hif8_magnitude, range(128))]}[name]
    table = np.array([*positive, *(-each for each in positive)], np.float32)
    if name == "hif8":
        table[128] = np.nan
    return table


def decode(codes: Codes, name: str) -> NDArray[np.float32]:
    return values(name)[codes]


def largest(name: str) -> float:
    table = values(name)
    return float(table[np.isfinite(table)].max())


def encode(numbers: Floats, name: str) -> Codes:
    """Return the nearest finite value.

    Ties go to the even code, or away from zero in hifloat8, as on the chip.
    """
    table = values(name)
    sign_bit = len(table) // 2
    ascending = np.argsort(table[:sign_bit])[: np.isfinite(table[:sign_bit]).sum()].astype(np.uint8)
    borders = (table[ascending[:-1]] + table[ascending[1:]]).astype(numbers.dtype) / 2
    if name != "hif8":
        borders[::2] = np.nextafter(borders[::2], np.inf)
    codes = ascending[np.searchsorted(borders, np.abs(numbers), side="right")]
    negative = np.signbit(numbers) & ((codes > 0) | (name != "hif8"))  # hifloat8 has no -0
    signed: Codes = codes | negative * np.uint8(sign_bit)
    return signed


def pack_fp4(codes: Codes) -> Codes:
    """Return two codes a byte along the last axis, the even one in the low bits.

    An odd row ends in a zero.
    """
    packed = codes[..., ::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed


def unpack_fp4(packed: Codes) -> Codes:
    return np.stack((packed & 15, packed >> 4), axis=-1).reshape(*packed.shape[:-1], -1)


def quantise_mx(numbers: Floats, name: str) -> tuple[Codes, Codes]:
    """Return element codes, and an E8M0 scale for each 32 of the last axis, by OCP's Microscaling rule."""
    blocks = numbers.reshape(*numbers.shape[:-1], -1, MX_BLOCK)
    powers = np.frexp(np.abs(blocks).max(axis=-1))[1] - math.frexp(largest(name))[1]
    powers = powers.clip(-_E8M0_BIAS, _E8M0_BIAS)
    codes = encode(np.ldexp(blocks, -powers[..., None]), name)
    return codes.reshape(numbers.shape), (powers + _E8M0_BIAS).astype(np.uint8)


def dequantise_mx(codes: Codes, scales: Codes, name: str) -> NDArray[np.float32]:
    blocks = decode(codes, name).reshape(*scales.shape, MX_BLOCK)
    numbers: NDArray[np.float32] = np.ldexp(blocks, scales[..., None].astype(np.int32) - _E8M0_BIAS)
    return numbers.reshape(codes.shape)

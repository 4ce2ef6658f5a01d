"""DequantSwigluQuant in fp32, as the kernels compute it.

Tensors go by the API's names in snake case. `x` is [rows, cols], and each parameter has a row for each group.
"""

import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.problem import Swiglu
from tilewright.tuner.numerics import formats

Array = NDArray[Any]
Tensors = Mapping[str, Array]


def unrounded(p: Swiglu, tensors: Tensors, rows: Array) -> tuple[Array, Array | None]:
    """Return these rows of y before their conversion; in dynamic mode, their scales too.

    A row of zeros, for which the kernels divide 0 by 0, gives zeros and a scale of 0.
    """
    experts = _experts(tensors, rows)
    result = _activate(p, *_halves(p, tensors, rows, experts))
    given = {
        name: tensors[name][experts].astype(np.float32)
        for name in ("quant_scale", "quant_offset")
        if name in tensors
    }
    if not p.is_dynamic:
        return result / given["quant_scale"] + given.get("quant_offset", 0), None
    result = result * given.get("quant_scale", 1)
    scale = np.abs(result).max(axis=1, keepdims=True) / np.float32(OUTPUT_TYPES[p.dst_type].largest)
    return np.divide(result, scale, out=np.zeros_like(result), where=scale > 0), scale[:, 0]


def _experts(tensors: Tensors, rows: Array) -> Array:
    """Return which row of the parameters each of these rows of y takes."""
    if (index := tensors.get("group_index")) is None:
        return np.zeros(len(rows), np.intp)
    groups = np.searchsorted(np.cumsum(index[:, 1] if index.ndim == 2 else index), rows, side="right")
    return np.asarray(index[groups, 0] if index.ndim == 2 else groups)


def _dequantise(tensors: Tensors, rows: Array, experts: Array) -> Array:
    x = tensors["x"][rows]
    bias = tensors["bias"][experts] if "bias" in tensors else None
    if bias is not None and bias.dtype == np.int32:
        x, bias = x + bias, None
    result: Array = x.astype(np.float32)
    if "weight_scale" in tensors:
        result *= tensors["weight_scale"][experts]
    if "activation_scale" in tensors:
        result *= tensors["activation_scale"][rows, None]
    return result if bias is None else result + bias.astype(np.float32)


def _halves(p: Swiglu, tensors: Tensors, rows: Array, experts: Array) -> tuple[Array, Array]:
    """Return the part that is activated, and the linear part."""
    if p.activate_dim == -1:
        whole = _dequantise(tensors, rows, experts)
        if p.swiglu_mode == 1:
            return whole[:, ::2], whole[:, 1::2]
        left, right = whole[:, : p.width], whole[:, p.width :]
    else:
        half = math.prod(p.x_shape[p.activate_dim : -1]) // 2
        first = rows + rows // half * half
        left, right = (_dequantise(tensors, each, experts) for each in (first, first + half))
    return (left, right) if p.activate_left else (right, left)


def _swish(gate: Array, alpha: float) -> Array:
    with np.errstate(over="ignore"):  # an infinite divisor gives the right limit, 0
        return np.asarray(gate / (1 + np.exp(-alpha * gate)))


def _activate(p: Swiglu, gate: Array, linear: Array) -> Array:
    if p.clamp_limit is None:
        return np.asarray(_swish(gate, 1) * linear)
    linear = linear.clip(-p.clamp_limit, p.clamp_limit)
    if p.glu_alpha is None or p.glu_bias is None:
        return np.asarray(np.minimum(_swish(gate, 1), p.clamp_limit) * linear)
    return np.asarray(_swish(np.minimum(gate, p.clamp_limit), p.glu_alpha) * (linear + p.glu_bias))


def _format(dst_type: str) -> str:
    return dst_type.rpartition("_")[2]


def convert(numbers: Array, dst_type: str, round_mode: str) -> formats.Codes:
    """Return one code for each element. Every type saturates."""
    if dst_type == "int8":
        return np.asarray(np.rint(numbers).clip(-128, 127).astype(np.int8).view(np.uint8))
    name = _format(dst_type)
    if OUTPUT_TYPES[dst_type].bits == 4:
        # FP4 is rounded twice: to bf16, and only then in the chosen mode.
        numbers = numbers.astype(ml_dtypes.bfloat16).astype(np.float32)
        if round_mode != "rint":
            numbers = _round_fp4(numbers, formats.values(name)[:8], round_mode)
    return formats.encode(numbers, name)


def _round_fp4(numbers: Array, magnitudes: Array, round_mode: str) -> Array:
    size = np.minimum(np.abs(numbers), magnitudes[-1])
    below = magnitudes[np.searchsorted(magnitudes, size, side="right") - 1]
    above = magnitudes[np.searchsorted(magnitudes, size)]
    away = {"round": above - size <= size - below, "floor": numbers < 0, "ceil": numbers > 0, "trunc": False}
    return np.asarray(np.copysign(np.where(away[round_mode], above, below), numbers))


def decode(codes: formats.Codes, dst_type: str) -> Array:
    return codes.view(np.int8) if dst_type == "int8" else formats.decode(codes, _format(dst_type))

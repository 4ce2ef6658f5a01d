"""The DequantSwigluQuant problem of a profiled kernel, worked out from its tensors."""

import math
from collections.abc import Callable

from tilewright.tuner.readers.kernels import (
    MISFIT,
    NO_SHAPES,
    ProfiledKernel,
    Reader,
    Tensor,
    UnusableError,
    Values,
)


def _swiglu(kernel: ProfiledKernel) -> Values:
    """Read the problem.

    Attributes are not recorded: only an offset or a scalar scale shows static quantisation.
    """
    (x, *optional), y = kernel.inputs, kernel.outputs[0]
    if not (x.dims and y.dims):
        raise UnusableError(NO_SHAPES)
    halved = [axis for axis, (a, b) in enumerate(zip(x.dims, y.dims, strict=False)) if a != b]
    if len(x.dims) < 2 or len(y.dims) != len(x.dims) or len(halved) != 1 or 0 in x.dims:
        raise UnusableError(MISFIT)
    rows, cols = math.prod(x.dims[:-1]), x.dims[-1]
    given = _swiglu_inputs(optional, x)
    index, scale = given.get("group_index"), given.get("quant_scale")
    groups = index.dims[0] if index else 0
    scalar = scale is not None and math.prod(scale.dims) <= max(1, groups)
    values: dict[str, object] = {
        "op": "swiglu",
        "rows": rows,
        "cols": cols,
        "dtype": x.dtype,
        "groups": groups,
    }
    values |= {name: name in given for name in ("weight_scale", "activation_scale", "bias", "quant_offset")}
    values |= {f"{name}_dtype": given[name].dtype for name in ("bias", "quant_scale") if name in given}
    values |= {
        "quant_mode": "static" if scalar or "quant_offset" in given else "dynamic",
        "quant_scale": "scalar" if scalar else "vector" if scale else "none",
        "dst_type": y.spelling,
        "group_pairs": index is not None and index.dims[1:] == (2,),
        "assumed": "swiglu_mode" + " quant_mode" * bool(scale and not scalar and "quant_offset" not in given),
    }
    if halved[0] != len(x.dims) - 1:
        values |= {"row_shape": "x".join(map(str, x.dims[:-1])), "activate_dim": halved[0]}
    return {name: str(value) for name, value in values.items()}


def _swiglu_inputs(optional: list[Tensor], x: Tensor) -> dict[str, Tensor]:
    """Name the inputs.

    Absent ones may leave no gap, so each takes the first free place that its shape suits.
    """
    rows, cols, dequantises = math.prod(x.dims[:-1]), x.dims[-1], x.dtype == "int32"
    places: dict[str, Callable[[Tensor], bool]] = {
        "weight_scale": lambda t: dequantises,
        "activation_scale": lambda t: dequantises and t.dtype == "fp32" and math.prod(t.dims) == rows,
        "bias": lambda t: dequantises and t.dims[-1] == cols,
        "quant_scale": lambda t: "int" not in t.dtype,
        "quant_offset": lambda t: "int" not in t.dtype,
        "group_index": lambda t: "int" in t.dtype,
    }
    given, left = {}, optional[::-1]
    for name, suits in places.items():
        if left and (not left[-1].dims or suits(left[-1])) and (tensor := left.pop()).dims:
            given[name] = tensor
    if any(each.dims for each in left):
        raise UnusableError(MISFIT)
    return given


READERS: dict[str, Reader] = {r"dequantswigluquant(v\d)?": _swiglu}

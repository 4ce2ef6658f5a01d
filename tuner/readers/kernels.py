"""The problem that a profiled kernel solved, worked out from its type and its tensors."""

import math
import re
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from tilewright.analytical.dtypes import ALIASES, DTYPES

_NZ = "FRACTAL_NZ"
_DIMS = re.compile(r"\d{1,18}(,\d{1,18}){0,8}", re.ASCII)
_NO_SHAPES = "no shapes were recorded"
_MISFIT = "the shapes do not fit the operator"


class UnusableError(Exception):
    """Why a kernel gives no problem. The text is one of a fixed few, so that rows can be counted by it."""


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    """Empty for a scalar or an absent input."""
    dtype: str
    nz: bool
    spelling: str
    """The dtype as written, which tells the two FP8 types apart."""


class Kernel(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    transposes: tuple[bool, bool] | None
    """Of A and B, where the kernel's name tells."""


Values = dict[str, str]
"""A problem's fields, and under `assumed` those that the profile leaves open."""


def tensors(shapes: str, dtypes: str, formats: str) -> list[Tensor]:
    """From cells such as `"128,64;4,4,16,16"`, `DT_BF16;DT_BF16` and `ND;FRACTAL_NZ`."""
    found = []
    cells = (re.sub(r'["\s]', "", each).split(";") for each in (shapes, dtypes, formats))
    for dims, dtype, layout in zip_longest(*cells, fillvalue=""):
        sizes = tuple(map(int, dims.split(","))) if _DIMS.fullmatch(dims) else ()
        found.append(Tensor(sizes, ALIASES.get(dtype.lower(), dtype.lower()), _NZ in layout.upper(), dtype))
    return found


def _operands(kernel: Kernel) -> tuple[Tensor, Tensor, Tensor]:
    if len(kernel.inputs) < 2:
        raise UnusableError(_NO_SHAPES)
    a, b, out = *kernel.inputs[:2], kernel.outputs[0]
    if not (a.dims and b.dims and out.dims):
        raise UnusableError(_NO_SHAPES)
    if 0 in (*a.dims, *b.dims, *out.dims):
        raise UnusableError("an empty matrix")
    if a.nz or out.nz:
        raise UnusableError("A or the output is in NZ format, which is not modelled")
    if min(len(a.dims), len(out.dims), len(_logical(b))) < 2:
        raise UnusableError(_MISFIT)
    return a, b, out


def _logical(b: Tensor) -> tuple[int, ...]:
    """An NZ matrix is recorded as columns / c0, rows / 16, 16, c0; its sizes come back rounded up."""
    if not _is_fractal(b):
        return b.dims
    *batch, strips, blocks, rows, columns = b.dims
    return (*batch, blocks * rows, strips * columns)


def _is_fractal(b: Tensor) -> bool:
    return b.nz and len(b.dims) >= 4


def _holds(b: Tensor, rows: int, columns: int) -> bool:
    units = b.dims[-2:] if _is_fractal(b) else (1, 1)
    padded = tuple(-(-size // unit) * unit for size, unit in zip((rows, columns), units, strict=True))
    return _logical(b)[-2:] == padded


def _product(kernel: Kernel, a: tuple[int, ...], b: Tensor, m: int, n: int) -> Values:
    """Sizes and layouts. A square operand fits either way round; a linear layer's layout is then assumed."""
    fits = [
        (a_layout, "nz" if b.nz else b_layout, k)
        for a_layout, (rows, k) in (("mk", a[-2:]), ("km", a[-2:][::-1]))
        for b_layout, stored in (("nk", (n, k)), ("kn", (k, n)))
        if rows == m and _holds(b, *stored)
        if kernel.transposes in (None, (a_layout == "km", b_layout == "nk"))
    ]
    if not fits:
        raise UnusableError(_MISFIT)
    a_layout, b_layout, k = fits[0]
    values = {"op": "matmul", "M": m, "N": n, "K": k, "a_layout": a_layout, "b_layout": b_layout}
    unsure = [name for at, name in enumerate(("a_layout", "b_layout")) if len({fit[at] for fit in fits}) > 1]
    plain = {"batch": 1, "groups": 0, "bias": False, "assumed": " ".join(unsure)}
    return {name: str(value) for name, value in (values | plain | _dtypes(kernel)).items()}


def _dtypes(kernel: Kernel) -> Values:
    a, b, out = *kernel.inputs[:2], kernel.outputs[0]
    if not {a.dtype, b.dtype, out.dtype} <= DTYPES.keys():
        raise UnusableError("a data type that is not modelled, such as int4")
    if a.dtype != b.dtype:
        raise UnusableError("A and B differ in data type, which is not modelled")
    scaled = any("e8m0" in each.dtype for each in kernel.inputs)
    return {"dtype": "mxfp8" if scaled and a.dtype == "fp8" else a.dtype, "out_dtype": out.dtype}


def _has_row(inputs: list[Tensor], n: int) -> bool:
    return any(each.dims[-1:] == (n,) and "e8m0" not in each.dtype for each in inputs)


def _matmul(kernel: Kernel) -> Values:
    a, b, out = _operands(kernel)
    *batches, m, n = out.dims
    values = _product(kernel, a.dims, b, m, n) | {"bias": str(_has_row(kernel.inputs[2:3], n))}
    batch = math.prod(batches)
    if math.prod(_logical(b)[:-2]) == 1 and values["a_layout"] == "mk":
        # One B for the whole batch: the rows of A follow each other in memory.
        return values | {"M": str(batch * m)}
    return values | {"batch": str(batch)}


def _quantised(kernel: Kernel) -> Values:
    """After the scale come an offset, a bias and a scale per row. Absent ones may leave no gap."""
    values = _matmul(kernel)
    later = kernel.inputs[3:]
    if len(later) == 3:
        later = later[1:2]
    elif values["M"] == values["N"] or values["out_dtype"] == "int8":
        later = [each for each in later if each.dtype != "fp32"]
    return values | {"bias": str(_has_row(later, int(values["N"])))}


def _transposed_batch(kernel: Kernel) -> Values:
    """A and the output may have their batch axis second."""
    _, b, out = _operands(kernel)
    if len(_logical(b)) != 3:
        raise UnusableError(_MISFIT)
    batch, rows, columns = _logical(b)
    a = kernel.inputs[0].dims
    m, n = math.prod(a[:-1]) // batch, math.prod(out.dims) // math.prod(a[:-1])
    if batch not in a[:-1] or n not in (rows, columns):
        raise UnusableError(_MISFIT)
    return _product(kernel, (m, a[-1]), b, m, n) | {"batch": str(batch)}


def _grouped(kernel: Kernel) -> Values:
    a, b, out = _operands(kernel)
    if (len(a.dims), len(_logical(b)), len(out.dims)) != (2, 3, 2):
        raise UnusableError("groups that split K or come as lists of tensors, which are not modelled")
    values = _product(kernel, a.dims, b, *out.dims)
    third = kernel.inputs[2:3]
    if all(each.dims for each in kernel.inputs) and DTYPES[a.dtype].bits <= 8:
        # With no gaps for absent inputs, the third may be the scale.
        third = [each for each in third if each.dtype == "int32"]
    return values | {"groups": str(b.dims[0]), "bias": str(_has_row(third, out.dims[-1]))}


def _swiglu(kernel: Kernel) -> Values:
    """The attributes are not recorded. Only an offset or a scalar scale shows that quantisation is static."""
    (x, *optional), y = kernel.inputs, kernel.outputs[0]
    if not (x.dims and y.dims):
        raise UnusableError(_NO_SHAPES)
    halved = [axis for axis, (a, b) in enumerate(zip(x.dims, y.dims, strict=False)) if a != b]
    if len(x.dims) < 2 or len(y.dims) != len(x.dims) or len(halved) != 1 or 0 in x.dims:
        raise UnusableError(_MISFIT)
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
    """By name. Absent ones may leave no gap, so each takes the first free place that its shape suits."""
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
        raise UnusableError(_MISFIT)
    return given


def _untyped(kernel: Kernel) -> Values:
    raise UnusableError("no operator type, as at profiler level 0")


def _weight_only(kernel: Kernel) -> Values:
    raise UnusableError("A and B differ in data type, which is not modelled")


def _fused(kernel: Kernel) -> Values:
    raise UnusableError("a matmul fused with other work")


_READERS: dict[str, Callable[[Kernel], Values]] = {
    r"(batch)?matmul(v\d|common)?|gemm(v\d)?": _matmul,
    r"quantbatchmatmul(v3)?": _quantised,
    r"quantbatchmatmulv4": _matmul,
    r"transposebatchmatmul": _transposed_batch,
    r"groupedmatmul(v\d)?": _grouped,
    r"dequantswigluquant(v\d)?": _swiglu,
    r"weightquantbatchmatmul(v\d)?": _weight_only,
    r".*matmul.*|superkernel": _fused,
    r"n/a": _untyped,
}


def kernel_reader(op_type: str) -> Callable[[Kernel], Values] | None:
    """What gives such a kernel's problem, or raises `UnusableError`. None for other operators."""
    name = op_type.strip().lower()
    return next((read for pattern, read in _READERS.items() if re.fullmatch(pattern, name)), None)

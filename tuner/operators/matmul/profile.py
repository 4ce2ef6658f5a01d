"""The matmul that a profiled kernel computed, worked out from its type and its tensors."""

import math

from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.matmul.problem import NARROW_WEIGHTS
from tilewright.tuner.readers.kernels import (
    MISFIT,
    NO_SHAPES,
    ProfiledKernel,
    Reader,
    Tensor,
    UnusableError,
    Values,
)


def _operands(kernel: ProfiledKernel) -> tuple[Tensor, Tensor, Tensor]:
    if len(kernel.inputs) < 2:
        raise UnusableError(NO_SHAPES)
    a, b, out = kernel.inputs[0], _weight(kernel), kernel.outputs[0]
    if not (a.dims and b.dims and out.dims):
        raise UnusableError(NO_SHAPES)
    if 0 in (*a.dims, *b.dims, *out.dims):
        raise UnusableError("an empty matrix")
    if a.nz or out.nz:
        raise UnusableError("A or the output is in NZ format, which is not modelled")
    if min(len(a.dims), len(out.dims), len(_logical(b))) < 2:
        raise UnusableError(MISFIT)
    return a, b, out


def _logical(b: Tensor) -> tuple[int, ...]:
    """Return a matrix's sizes. NZ is recorded as columns / c0, rows / 16, 16, c0, so they come rounded up."""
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


def _product(kernel: ProfiledKernel, a: tuple[int, ...], b: Tensor, m: int, n: int) -> Values:
    """Return the sizes and layouts.

    A square operand fits either way round; a linear layer's layout is then assumed.
    """
    fits = [
        (a_layout, "nz" if b.nz else b_layout, k)
        for a_layout, (rows, k) in (("mk", a[-2:]), ("km", a[-2:][::-1]))
        for b_layout, stored in (("nk", (n, k)), ("kn", (k, n)))
        if rows == m and _holds(b, *stored)
        if kernel.transposes in (None, (a_layout == "km", b_layout == "nk"))
    ]
    if not fits:
        raise UnusableError(MISFIT)
    a_layout, b_layout, k = fits[0]
    values = {"op": "matmul", "M": m, "N": n, "K": k, "a_layout": a_layout, "b_layout": b_layout}
    unsure = [name for at, name in enumerate(("a_layout", "b_layout")) if len({fit[at] for fit in fits}) > 1]
    plain = {"batch": 1, "groups": 0, "bias": False, "assumed": " ".join(unsure)}
    return {name: str(value) for name, value in (values | plain | _dtypes(kernel)).items()}


def _dtypes(kernel: ProfiledKernel) -> Values:
    a, b, out = kernel.inputs[0], _weight(kernel), kernel.outputs[0]
    if not {a.dtype, b.dtype, out.dtype} <= DTYPES.keys() or a.dtype == "int4":
        raise UnusableError("a data type that is not modelled, such as int4")
    scaled = any("e8m0" in each.dtype for each in kernel.inputs)
    dtype = "mxfp8" if scaled and a.dtype == "fp8" else a.dtype
    if a.dtype != b.dtype and b.dtype not in NARROW_WEIGHTS.get(dtype, ()):
        raise UnusableError("A and B differ in data type in a way that is not modelled")
    return {"dtype": dtype, "b_dtype": dtype if a.dtype == b.dtype else b.dtype, "out_dtype": out.dtype}


def _weight(kernel: ProfiledKernel) -> Tensor:
    """Return B. An int32 weight holds eight int4 values in each element of its last axis."""
    b = kernel.inputs[1]
    return (
        b._replace(dims=(*b.dims[:-1], b.dims[-1] * 8), dtype="int4") if b.dtype == "int32" and b.dims else b
    )


def _has_row(inputs: list[Tensor], n: int) -> bool:
    return any(each.dims[-1:] == (n,) and "e8m0" not in each.dtype for each in inputs)


def _matmul(kernel: ProfiledKernel) -> Values:
    a, b, out = _operands(kernel)
    *batches, m, n = out.dims
    values = _product(kernel, a.dims, b, m, n) | {"bias": str(_has_row(kernel.inputs[2:3], n))}
    batch = math.prod(batches)
    if math.prod(_logical(b)[:-2]) == 1 and values["a_layout"] == "mk":
        # One B for the whole batch: the rows of A follow each other in memory.
        return values | {"M": str(batch * m)}
    return values | {"batch": str(batch)}


def _quantised(kernel: ProfiledKernel) -> Values:
    """Read a quantised matmul. An offset, a bias and a row scale follow the scale, perhaps without gaps."""
    values = _matmul(kernel)
    later = kernel.inputs[3:]
    if len(later) == 3:
        later = later[1:2]
    elif values["M"] == values["N"] or values["out_dtype"] == "int8":
        later = [each for each in later if each.dtype != "fp32"]
    return values | {"bias": str(_has_row(later, int(values["N"])))}


def _transposed_batch(kernel: ProfiledKernel) -> Values:
    """Read a batched matmul whose A and output may have their batch axis second."""
    _, b, out = _operands(kernel)
    if len(_logical(b)) != 3:
        raise UnusableError(MISFIT)
    batch, rows, columns = _logical(b)
    a = kernel.inputs[0].dims
    m, n = math.prod(a[:-1]) // batch, math.prod(out.dims) // math.prod(a[:-1])
    if batch not in a[:-1] or n not in (rows, columns):
        raise UnusableError(MISFIT)
    return _product(kernel, (m, a[-1]), b, m, n) | {"batch": str(batch)}


def _grouped(kernel: ProfiledKernel) -> Values:
    a, b, out = _operands(kernel)
    if (len(a.dims), len(_logical(b)), len(out.dims)) != (2, 3, 2):
        raise UnusableError("groups that split K or come as lists of tensors, which are not modelled")
    values = _product(kernel, a.dims, b, *out.dims)
    third = kernel.inputs[2:3]
    if all(each.dims for each in kernel.inputs) and DTYPES[values["b_dtype"]].bits <= 8:
        # With no gaps for absent inputs, the third may be the scale.
        third = [each for each in third if each.dtype == "int32"]
    return values | {"groups": str(b.dims[0]), "bias": str(_has_row(third, out.dims[-1]))}


def _grouped_swiglu(kernel: ProfiledKernel) -> Values:
    """Read the grouped matmul of an operator that then halves its product with SwiGLU and quantises it."""
    a, _, out = _operands(kernel)
    product = out._replace(
        dims=(*out.dims[:-1], 2 * out.dims[-1]), dtype="int32" if a.dtype == "int8" else "bf16"
    )
    # Its other inputs are scales and the group list. It has no bias.
    return _grouped(kernel._replace(outputs=[product])) | {"bias": "False"}


def _weight_only(kernel: ProfiledKernel) -> Values:
    """Read a weight-quantised matmul. Its bias is the seventh input, after four scales and offsets."""
    values = _matmul(kernel)
    if len(kernel.inputs) == 7 or len(kernel.inputs) <= 3:
        return values | {"bias": str(_has_row(kernel.inputs[6:], int(values["N"])))}
    # With no gaps for absent inputs, an offset has its scale's shape and type, and a bias may have them too.
    scale, last = kernel.inputs[2], kernel.inputs[-1]
    is_offset = len(kernel.inputs) == 4 and (last.dims, last.dtype) == (scale.dims, scale.dtype)
    has_bias = not is_offset and values["out_dtype"] != "int8" and _has_row([last], int(values["N"]))
    return values | {"bias": str(has_bias), "assumed": values["assumed"] + " bias" * is_offset}


def _fused(kernel: ProfiledKernel) -> Values:
    raise UnusableError("a matmul fused with other work")


READERS: dict[str, Reader] = {
    r"(batch)?matmul(v\d|common)?|gemm(v\d)?": _matmul,
    r"quantbatchmatmul(v3)?": _quantised,
    r"quantbatchmatmulv4": _matmul,
    r"transposebatchmatmul": _transposed_batch,
    r"groupedmatmul(v\d)?": _grouped,
    r"groupedmatmulswigluquant(v\d|weightnz\w*)?": _grouped_swiglu,
    r"weightquantbatchmatmul(v\d)?": _weight_only,
    r".*matmul.*|superkernel": _fused,
}

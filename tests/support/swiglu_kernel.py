"""A stand-in for a swiglu kernel. As a program, it takes `name=value` fields and works in its directory."""

import itertools
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

from tests.support.swiglu_tasks import CHIPS
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.operator import SWIGLU
from tilewright.tuner.numerics import formats
from tilewright.tuner.operators.swiglu.reference import convert

DTYPES = {"int32": np.int32, "fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}


def kernel(p, inputs):
    """A kernel of its own: it reads the files and works row by row, in float64. Junk rows are NaN."""

    def read(name, dtype, absent):
        if name not in inputs:
            return np.full((p.rows if name == "activation_scale" else p.groups or 1, 1), absent, float)
        rows = p.rows if name in ("x", "activation_scale") else p.groups or 1
        return np.fromfile(inputs[name], DTYPES[dtype]).astype(float).reshape(rows, -1)

    experts = [0] * p.rows
    if p.groups:
        index = np.fromfile(inputs["group_index"], np.int64).tolist()
        pairs = zip(index[::2], index[1::2], strict=True) if p.group_pairs else enumerate(index)
        experts = list(itertools.chain(*([expert] * count for expert, count in pairs)))
    x, bias = read("x", p.dtype, 0), read("bias", p.bias_dtype, 0)
    weight, per_row = read("weight_scale", "fp32", 1), read("activation_scale", "fp32", 1)
    before, after = (bias, 0 * bias) if p.bias_dtype == "int32" else (0 * bias, bias)
    whole = np.full(x.shape, np.nan)
    for row, expert in enumerate(experts):
        whole[row] = (x[row] + before[expert]) * weight[expert] * per_row[row] + after[expert]
    halves = (
        (whole[:, ::2], whole[:, 1::2])
        if p.swiglu_mode == 1
        else np.split(whole.reshape(p.x_shape), 2, p.activate_dim)
    )
    a, b = (each.reshape(-1, p.width) for each in (halves if p.activate_left else halves[::-1]))
    if p.swiglu_mode in (1, 2):
        a = np.minimum(a, 7)
        v = a * (1 + np.tanh(1.702 * a / 2)) / 2 * (b.clip(-7, 7) + 1)
    else:
        v = a * (1 + np.tanh(a / 2)) / 2
        v = np.minimum(v, 7) * b.clip(-7, 7) if p.swiglu_mode else v * b
    given, offset = read("quant_scale", p.quant_scale_dtype, 1), read("quant_offset", p.quant_scale_dtype, 0)
    scales = np.full(len(v), np.nan, np.float32)
    for row, expert in enumerate(experts[: len(v)]):
        if p.is_dynamic:
            scales[row] = np.abs(v[row] * given[expert]).max() / OUTPUT_TYPES[p.dst_type].largest
            v[row] *= given[expert] / scales[row]
        else:
            v[row] = v[row] / given[expert] + offset[expert]
    codes = convert(np.nan_to_num(v, nan=77).astype(np.float32), p.dst_type, p.round_mode)
    return {"y": formats.pack_fp4(codes) if "fp4" in p.dst_type else codes, "scale": scales}


if __name__ == "__main__":
    problem = SWIGLU.task(dict(each.split("=") for each in sys.argv[1:]), CHIPS).problem
    for name, tensor in kernel(problem, {path.stem: path for path in Path().glob("*.bin")}).items():
        Path(f"{name}.out").write_bytes(tensor.tobytes())

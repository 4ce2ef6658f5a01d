"""A matmul computed in full from its input files, as the vendor documents them."""

import ml_dtypes
import numpy as np

E1M2 = np.array([sign * code / 4 for sign in (1, -1) for code in range(8)], np.float32)
E2M1 = np.array([sign * each for sign in (1, -1) for each in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)
TYPES = {
    "mxfp8": ml_dtypes.float8_e4m3fn,
    "fp8": ml_dtypes.float8_e4m3fn,
    "int8": np.int8,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "int32": np.int32,
}


def read_operand(path, scale_path, dtype, rows, k, k_first=False):
    """As float32 [copies, rows, K]."""
    lines, length = (k, rows) if k_first else (rows, k)
    if dtype.startswith("mxfp4"):
        packed = np.fromfile(path, np.uint8).reshape(-1, lines, (length + 1) // 2)
        codes = np.stack((packed % 16, packed // 16), -1).reshape(len(packed), lines, -1)[..., :length]
        numbers = (E1M2 if dtype == "mxfp4" else E2M1)[codes]
    else:
        numbers = np.fromfile(path, TYPES[dtype]).astype(np.float32).reshape(-1, lines, length)
    numbers = numbers.swapaxes(1, 2) if k_first else numbers
    if not dtype.startswith("mx"):
        return numbers
    scales, pairs = np.fromfile(scale_path, np.uint8), -(-k // 64)
    if k_first:
        scales = scales.reshape(-1, pairs, rows, 2).swapaxes(1, 2)
    factors = np.exp2(scales.reshape(-1, rows, 2 * pairs).astype(np.float32) - 127)
    return numbers * factors.repeat(32, axis=2)[..., :k]


def operands(problem, inputs):
    a = (problem.dtype, problem.M, problem.K, problem.a_layout == "km")
    b = (problem.dtype, problem.N, problem.K, problem.b_layout == "kn")
    return (
        read_operand(inputs["a"], inputs.get("a_scale"), *a),
        read_operand(inputs["b"], inputs.get("b_scale"), *b),
    )


def full_product(problem, inputs):
    """Summed in fp32 like the Cube, or exactly for integers; then in the output's type."""
    a, b = operands(problem, inputs)
    if problem.dtype == "int8":
        a, b = a.astype(np.float64), b.astype(np.float64)
    if problem.groups:
        parts = np.split(a[0], np.fromfile(inputs["group_list"], np.int64)[:-1])
        c = np.vstack([part @ expert.T for part, expert in zip(parts, b, strict=True)])
    else:
        c = (a @ b.swapaxes(1, 2)).reshape(-1, problem.N)
    if problem.bias:
        c += np.fromfile(inputs["bias"], np.int32 if problem.dtype == "int8" else np.float32)
    return c.astype(TYPES[problem.out_dtype])

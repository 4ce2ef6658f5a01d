"""Writes the inputs of rmsnorm.asc, or checks its output: `check.py inputs|verify ROWS COLS fp16|bf16`."""

import sys

import numpy as np


def save(values, path, dtype):
    upper_halves = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    (values.astype(np.float16) if dtype == "fp16" else upper_halves).tofile(path)


def load(path, dtype):
    if dtype == "fp16":
        return np.fromfile(path, np.float16).astype(np.float32)
    return (np.fromfile(path, np.uint16).astype(np.uint32) << 16).view(np.float32)


def main(action, rows, cols, dtype):
    if action == "inputs":
        rng = np.random.default_rng(0)
        # Each row has its own scale, so that another row's norm cannot pass.
        save(rng.normal(size=(rows, cols)) * rng.uniform(0.5, 8, (rows, 1)), "x.bin", dtype)
        save(rng.uniform(0.5, 2, cols), "gamma.bin", dtype)
        return None
    x = load("x.bin", dtype).reshape(rows, cols)
    wanted = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * load("gamma.bin", dtype)
    got = load("y.bin", dtype).reshape(rows, cols)
    wrong = ~np.isclose(got, wanted, rtol=2**-9 if dtype == "fp16" else 2**-7, atol=1e-5)
    return f"{wrong.sum()} of {wrong.size} elements are wrong" if wrong.any() else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))

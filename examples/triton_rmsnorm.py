"""RMSNorm in Triton, with `tilewright.autotune` in place of `triton.autotune`.

    TILEWRIGHT_TUNE=1 python examples/triton_rmsnorm.py    tunes the shapes that have no result
    python examples/triton_rmsnorm.py                      only looks them up

Without a device, set TRITON_INTERPRET=1 too. The times are then the interpreter's, and say nothing of a chip.
"""

import os
from importlib.util import find_spec

import torch
import triton
import triton.language as tl

import tilewright


def reference(arguments):
    x = arguments["x"].float()
    return {"y": x * torch.rsqrt(x.square().mean(-1, keepdim=True) + arguments["eps"]) * arguments["weight"]}


@tilewright.autotune(
    configs=[
        triton.Config({"BLOCK_ROWS": rows, "BLOCK_COLS": cols}) for rows in (4, 16) for cols in (128, 512)
    ],
    key=["rows", "cols"],
    reference=reference,
    name="triton_rmsnorm",
)
@triton.jit
def rmsnorm_kernel(x, weight, y, rows, cols, eps, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr):
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    squares = tl.zeros((BLOCK_ROWS, BLOCK_COLS), tl.float32)
    start = 0
    while start < cols:
        col = start + tl.arange(0, BLOCK_COLS)[None, :]
        values = tl.load(x + row * cols + col, (row < rows) & (col < cols), other=0).to(tl.float32)
        squares += values * values
        start += BLOCK_COLS
    scale = tl.rsqrt(tl.sum(squares, 1) / cols + eps)[:, None]
    start = 0
    while start < cols:
        col = start + tl.arange(0, BLOCK_COLS)[None, :]
        inside = (row < rows) & (col < cols)
        values = tl.load(x + row * cols + col, inside).to(tl.float32)
        tl.store(y + row * cols + col, values * scale * tl.load(weight + col, col < cols), inside)
        start += BLOCK_COLS


def rmsnorm(x, weight, eps=1e-6, kernel=rmsnorm_kernel):
    y = torch.empty_like(x)
    rows, cols = x.shape
    kernel[lambda meta: (triton.cdiv(rows, meta["BLOCK_ROWS"]),)](x, weight, y, rows, cols, eps)
    return y


def device():
    if os.environ.get("TRITON_INTERPRET") == "1":
        return "cpu"
    return "npu" if find_spec("torch_npu") else "cuda"


if __name__ == "__main__":
    for shape in (8, 500), (32, 256):
        x = torch.randn(shape, dtype=torch.float16, device=device())
        weight = torch.randn(shape[1], dtype=torch.float16, device=device())
        torch.testing.assert_close(
            rmsnorm(x, weight), torch.rms_norm(x, shape[1:], weight, 1e-6), rtol=1e-2, atol=1e-2
        )
        print(shape, rmsnorm_kernel.best_config.kwargs)
    print(f"{len(rmsnorm_kernel.missed)} shapes ran untuned")

"""What `tilewright.autotune` and `triton.autotune` add to the launch of a known shape.

The kernels are real `triton.jit` functions whose `run` does nothing, so that only the wrappers are timed.
The bare launch passes the config's keywords itself. It needs no device.
"""

import os
import sys
import tempfile
import time
from timeit import Timer

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl

import tilewright

TARGET_US = 3
LAUNCHES = 2000


def small(x, y, out, n, BLOCK: tl.constexpr): ...


def matmul(a, b, c, n, m, k, a_m, a_k, b_k, b_n, c_m, c_n, BLOCK: tl.constexpr): ...


def attention(
    q, k, v, g, h, out, lengths, offsets, scale, n, heads, q_b, q_h, q_t, k_b, k_h, k_t, v_b, v_h, v_t,
    K: tl.constexpr, V: tl.constexpr, CAUSAL: tl.constexpr, VARLEN: tl.constexpr, BLOCK: tl.constexpr,
): ...  # fmt: skip


def measure(function, tensors: int, by_name: bool, store: str) -> list[float]:
    """Return the CPU microseconds of a launch: bare, and then under ours and under Triton's decorator."""
    bare = triton.jit(function)
    bare.run = lambda *args, **kwargs: None
    configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
    options = {"configs": configs, "key": ["n"], "do_bench": lambda launch, quantiles: [1, 1, 1]}
    kernels = {"bare": bare, "theirs": triton.autotune(**options)(bare)}
    kernels["ours"] = tilewright.autotune(**options, store=store)(bare)
    names = bare.arg_names[:-1]
    values = {name: torch.ones(4) if at < tensors else 512 for at, name in enumerate(names)}
    arguments = ", ".join(f"{name}={name}" if by_name else name for name in names)
    meta = "".join(f", {name}={value}" for name, value in configs[0].all_kwargs().items())
    timers = [
        Timer(f"{kernel}[(1,)]({arguments}{rest})", timer=time.process_time, globals=kernels | values)
        for kernel, rest in (("bare", meta), ("ours", ""), ("theirs", ""))
    ]
    with tilewright.tuning():
        timers[1].timeit(1)
    rounds = [[each.timeit(LAUNCHES) for each in timers] for _ in range(25)]
    return [min(each) / LAUNCHES * 1e6 for each in zip(*rounds, strict=True)]


def main() -> int:
    met = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        for function, tensors in (small, 3), (matmul, 3), (attention, 8):
            count = function.__code__.co_argcount - 1
            for by_name in False, True:
                bare, ours, theirs = measure(function, tensors, by_name, f"sqlite:///{folder}/store.db")
                met &= (is_met := ours - bare <= TARGET_US)
                print(
                    f"{count:2} arguments by {'name    ' if by_name else 'position'}"
                    f"  ours adds {ours - bare:5.2f} us, triton.autotune {theirs - bare:5.2f} us"
                    f"  target {TARGET_US}: {'met' if is_met else 'MISSED'}"
                )
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

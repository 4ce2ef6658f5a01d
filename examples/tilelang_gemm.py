"""A `configs` callable for TileLang's autotuner, which answers from Tilewright.

    @tilelang.autotune(configs=configs)
    @tilelang.jit(out_idx=[-1])
    def gemm(M, N, K, block_M=None, block_N=None, block_K=None): ...

TileLang then builds one config where it would build them all. `tune` fills the store beforehand. Run as a
script, this file shows the answer for an untuned shape, which needs neither TileLang nor a device.
"""

import tilewright

GEMM = {
    "name": "tilelang_gemm",
    "shape": ["M", "N", "K"],
    "chip": "910B4",
    "parameters": {"block_M": [32, 64, 128, 256], "block_N": [32, 64, 128, 256], "block_K": [32, 64, 128]},
    "rules": ["block_M * block_N * 4 <= l0c_bytes", "(block_M + block_N) * block_K * 2 <= l1_bytes"],
    "baseline": {"block_M": 128, "block_N": 128, "block_K": 64},
}


def configs(*args, **kwargs):
    """Return the one config for the arguments of a call of `gemm`."""
    if len(args) == 2 and isinstance(args[0], tuple):
        # TileLang-Ascend, like earlier TileLang, passes the arguments and the keywords as two tuples.
        args, kwargs = args[0], dict(args[1])
    given = dict(zip(GEMM["shape"], args, strict=False)) | kwargs
    with tilewright.connect() as tw:
        tw.add_kernel(GEMM)
        return [tw.best(GEMM["name"], [given[name] for name in GEMM["shape"]]).tiling]


def tune(gemm, shapes, reference, trials=12):
    """Tune `gemm`, the function under `tilelang.jit` alone, and check it against `reference(a, b)`."""

    def run(problem, tiling):
        try:
            profiler = gemm(problem["M"], problem["N"], problem["K"], **tiling).get_profiler()
        except Exception as error:
            raise tilewright.BuildFailed(str(error)) from error
        try:
            profiler.assert_allclose(reference, rtol=1e-2, atol=1e-2)
        except AssertionError as error:
            return {"correct": False, "reason": str(error)}
        return {"time_us": profiler.do_bench() * 1000, "correct": True}

    with tilewright.connect() as tw:
        tw.add_kernel(GEMM)
        return tw.tune(GEMM["name"], shapes, run=run, trials=trials)


if __name__ == "__main__":
    print(configs(1024, 1024, 1024))

"""The Triton and TileLang examples, and the benchmark beside `triton.autotune`."""

import runpy
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from tests.support.shared import ROOT

needs_triton = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs Triton")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_the_decorator_loads_neither_triton_nor_torch():
    loaded = python("-c", "import sys; from tilewright import autotune, tuning; print(*sys.modules)").split()
    assert not {"triton", "torch", "numba", "sqlalchemy"} & set(loaded)


@needs_triton
def test_the_triton_example_serves_what_an_earlier_process_tuned(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNE", "1")
    tuned = python("examples/triton_rmsnorm.py")
    monkeypatch.delenv("TILEWRIGHT_TUNE")
    assert python("examples/triton_rmsnorm.py") == tuned
    assert "0 shapes ran untuned" in tuned


@needs_triton
def test_the_live_benchmark_runs_in_the_interpreter():
    report = python("-m", "benchmarks.triton_live", "--trials", "4")
    assert all(each in report for each in ("triton.autotune", "tilewright.autotune", "interpreter"))


def test_the_tilelang_callable_gives_the_tuned_config_in_both_calling_conventions():
    example = runpy.run_path(ROOT / "examples" / "tilelang_gemm.py")
    configs = example["configs"]
    assert configs(512, 512, 512) == [example["GEMM"]["baseline"]]
    times_ms = {}

    def gemm(M, N, K, **tiling):
        """Stands in for a function under `tilelang.jit`, which needs a device."""

        def assert_allclose(reference, rtol, atol):
            assert tiling["block_K"] != 64, "mismatch"

        def do_bench():
            return times_ms.setdefault(tuple(tiling.items()), 1 + 1 / (1 + len(times_ms)))

        return SimpleNamespace(
            get_profiler=lambda: SimpleNamespace(assert_allclose=assert_allclose, do_bench=do_bench)
        )

    example["tune"](gemm, ["512x512x512"], reference=None)
    best = [dict(min(times_ms, key=times_ms.get))]
    assert configs(512, 512, K=512) == configs((512,), (("K", 512), ("N", 512))) == best

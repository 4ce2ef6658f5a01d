"""`tilewright.autotune` on real Triton kernels, which the interpreter runs."""

import os
import sqlite3
import threading
from types import FunctionType
from unittest.mock import patch

import pytest

import tilewright
from tests.support.server import serving
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE

with patch.dict(os.environ, TRITON_INTERPRET="1"):  # Triton's own library is decorated on import.
    triton = pytest.importorskip("triton")
torch = pytest.importorskip("torch")
tl = triton.language

TIMES_MS = {16: 4, 32: 3, 64: 1, 128: 2}


def double(x, y, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = "", MODE: tl.constexpr = None):
    tl.static_assert(FAULT != "build")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < (n - 1 if FAULT == "short" else n)
    tl.store(y + at, tl.load(x + at, inside) * (3 if FAULT == "wrong" else 2), inside)
    if FAULT == "crash":
        tl.arange(0, 3)


def accumulate(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y, tl.sum(tl.load(x + at, at < n, other=0)))
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


class Kernel:
    """A decorated kernel as a new process would have it, with a record of its launches."""

    def __init__(self, function=double, faults=None, beneath=lambda kernel: kernel, **options):
        self.launches, self.timings = [], 0
        jitted = triton.jit(function)
        run = jitted.run
        jitted.run = lambda *args, **kwargs: self.launches.append(kwargs) or run(*args, **kwargs)
        if "space" not in options:
            extras = {block: {"FAULT": fault} for block, fault in (faults or {}).items()}
            options.setdefault(
                "configs", [triton.Config({"BLOCK": b, **extras.get(b, {})}) for b in TIMES_MS]
            )
        self.kernel = tilewright.autotune(**{"key": ["n"], "do_bench": self.time, **options})(beneath(jitted))

    def time(self, launch, quantiles):
        launch(), launch()
        self.timings += 1
        return [TIMES_MS[self.launches[-1]["BLOCK"]]] * len(quantiles)

    def launch(self, x, y, **kwargs):
        self.kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, n=len(x), **kwargs)
        return self.launches[-1]["BLOCK"]

    def __call__(self, n=100, dtype=torch.float32, tune=False, **kwargs):
        """Return the block with which `double` ran, after checking its output."""
        x, y = torch.arange(1, n + 1).to(dtype), torch.zeros(n, dtype=dtype)
        with tilewright.tuning(tune):
            block = self.launch(x, y, **kwargs)
        assert torch.equal(y, x * 2)
        return block


def test_by_default_it_launches_once_with_the_first_config_and_records_the_miss(cli):
    kernel = Kernel()
    assert kernel() == 16
    assert (len(kernel.launches), kernel.timings) == (1, 0)
    assert [each["n"] for each in kernel.kernel.missed] == [100]
    assert "tests_autotune_test_decorator_double" in cli("misses").out


def test_the_switch_tunes_a_miss_and_later_processes_look_it_up(cli):
    kernel = Kernel()
    assert [kernel(), kernel(tune=True), kernel()] == [16, 64, 64]
    assert not kernel.kernel.missed
    assert "test_decorator_double" not in cli("misses").out
    later = Kernel()
    assert (later(tune=True), later.timings, later.kernel.best_config.kwargs) == (64, 0, {"BLOCK": 64})
    assert tilewright.connect().best(kernel.kernel.name, problem_of()).checked


def problem_of(**options):
    """The problem that `Kernel()()` poses, from a process with a store of its own."""
    probe = Kernel(store="sqlite:///" + os.environ["XDG_CACHE_HOME"] + ".db", **options)
    probe()
    return probe.kernel.missed[0]


def test_the_environment_is_a_switch_too(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNE", "1")
    assert Kernel().launch(torch.ones(50), torch.zeros(50)) == 64
    monkeypatch.setenv("TILEWRIGHT_TUNE", "perhaps")
    with pytest.raises(tilewright.InputError, match="TILEWRIGHT_TUNE"):
        Kernel()


def test_the_switch_leaves_other_threads_serving():
    kernel = Kernel()
    with tilewright.tuning():
        thread = threading.Thread(target=kernel.launch, args=(torch.ones(9), torch.zeros(9)))
        thread.start(), thread.join()
    assert (len(kernel.launches), kernel.timings) == (1, 0)


def test_an_untuned_shape_learns_from_a_tuned_one():
    Kernel()(tune=True)
    kernel = Kernel()
    assert (kernel(120), len(kernel.kernel.missed)) == (64, 1)


def test_again_tunes_a_tuned_shape_once_more():
    Kernel()(tune=True)
    kernel = Kernel()
    with tilewright.tuning(again=True):
        kernel.launch(torch.ones(100), torch.zeros(100))
        timings = kernel.timings
        kernel.launch(torch.ones(100), torch.zeros(100))
    assert 0 < timings == kernel.timings


@pytest.mark.parametrize("fault", ["wrong", "short", "build", "crash"])
def test_a_faulty_config_never_wins(fault):
    assert Kernel(faults={64: fault})(tune=True) == 128


@pytest.mark.parametrize("reference", [None, lambda given: {"y": given["x"] * 2}])
def test_a_config_that_skips_values_is_caught_though_the_output_held_the_answer(reference):
    x = torch.arange(1.0, 101)
    with tilewright.tuning():
        assert Kernel(faults={64: "short"}, reference=reference).launch(x, x * 2) == 128


def test_small_values_are_checked_as_closely_as_large_ones():
    with tilewright.tuning():
        assert Kernel(faults={64: "wrong"}).launch(torch.full((70,), 1e-9), torch.zeros(70)) == 128


def test_a_reference_catches_a_wrong_baseline_which_is_then_no_fallback():
    options = {"faults": {16: "wrong"}, "reference": lambda given: {"y": given["x"] * 2}}
    assert Kernel(**options)(tune=True) == 64
    assert Kernel(**options)(3) != 16


def test_a_reference_that_nothing_matches_condemns_no_config():
    x, y = torch.ones(100), torch.zeros(100)
    with tilewright.tuning(), pytest.raises(tilewright.InputError, match="no config matches the reference"):
        Kernel(reference=lambda given: {"y": given["x"] * 5}).launch(x, y)
    assert not y.any()
    assert Kernel()() == 16


def test_a_broken_timer_condemns_no_config():
    with pytest.raises(tilewright.HostFault, match="timer"):
        Kernel(do_bench=lambda launch: 1)(tune=True)
    assert Kernel()() == 16


@pytest.mark.parametrize("options", [{}, {"reset_to_zero": ["y"], "restore_value": ["x"]}])
def test_tuning_leaves_the_tensors_as_one_launch_would(options):
    x, y = torch.ones(100, requires_grad=True), torch.tensor([7.0])
    with tilewright.tuning():
        assert Kernel(accumulate, **options).launch(x, y) == 64
    assert (x.tolist(), y.item()) == ([2] * 100, 107)


def test_tensors_made_in_inference_mode_and_broadcast_ones_can_be_tuned():
    with torch.inference_mode():
        x, y = torch.ones(100).expand(100, 100), torch.zeros(100)
    with tilewright.tuning():
        assert Kernel().launch(x, y) == 64
    assert y.tolist() == [2] * 100


def test_serving_passes_over_a_config_that_does_not_compile():
    kernel = Kernel(faults={16: "build"})
    assert (kernel(), kernel(), len(kernel.launches)) == (32, 32, 3)


def test_dtypes_options_and_keys_of_any_type_tell_problems_apart():
    kernel = Kernel(key=["n", "MODE", "no_argument"])
    kernel(tune=True)
    for mode in ("causal", True, 0, -1, 0.5, (1, 2), tl.float16):
        kernel(MODE=mode)
    kernel(dtype=torch.float16), kernel(dtype=torch.int32), kernel(multibuffer=False), kernel()
    assert len(kernel.kernel.missed) == 10
    assert kernel(MODE="causal", tune=True) == Kernel(key=["n", "MODE"])(MODE="causal") == 64


def test_configs_may_hold_any_values_and_the_options_of_triton_ascend():
    configs = [
        triton.Config({"BLOCK": 16, "MODE": tl.float16, "multibuffer": False}),
        triton.Config({"BLOCK": 64, "MODE": 0.5, "multibuffer": True, "chip": ""}, num_warps=8, maxnreg=64),
    ]
    Kernel(configs=configs, key={"x": "n"})(tune=True)
    kernel = Kernel(configs=configs, key={"x": "n"})
    kernel()
    assert kernel.launches[-1].items() >= configs[1].all_kwargs().items()
    kernel(num_warps=2), kernel(num_warps=2)
    assert [each["num_warps"] for each in kernel.launches] == [8, 2, 2]


@pytest.mark.parametrize(
    "prune",
    [
        {
            "early_config_prune": lambda configs, named, n, **_: [
                c for c in configs if c.kwargs["BLOCK"] != 64
            ]
        },
        {"perf_model": lambda BLOCK, **_: {32: 1, 128: 2}.get(BLOCK, 9), "top_k": 2},
    ],
)
def test_a_pruned_config_is_never_launched(prune):
    Kernel()(90, tune=True)
    kernel = Kernel(prune_configs_by=prune)
    kernel(90), kernel(95)
    assert kernel(tune=True) == 128
    assert 64 not in {each["BLOCK"] for each in kernel.launches}


def test_a_pruner_may_edit_a_config_or_make_one_up():
    def edit(configs, named, **_):
        for each in configs:
            each.num_stages = 1
        return configs

    edited = Kernel(prune_configs_by={"early_config_prune": edit})
    assert (edited(tune=True), edited.launches[-1]["num_stages"]) == (64, 1)
    made_up = {"early_config_prune": lambda configs, named, **_: [triton.Config({"BLOCK": 8})]}
    assert Kernel(prune_configs_by=made_up)() == 8


def test_hooks_and_heuristics_run_as_they_do_in_triton():
    seen = []
    configs = [
        triton.Config({"BLOCK": b}, pre_hook=lambda given: seen.append(given["BLOCK"])) for b in TIMES_MS
    ]
    kernel = Kernel(
        configs=configs,
        beneath=triton.heuristics({"MODE": lambda given: given["n"] % given["BLOCK"]}),
        post_hook=lambda given, exception: given["y"].zero_(),
    )
    kernel.kernel = triton.heuristics({"FAULT": lambda given: "none"})(kernel.kernel)
    assert (kernel(tune=True), kernel()) == (64, 64)
    assert seen == [each["BLOCK"] for each in kernel.launches]
    assert (kernel.launches[-1]["MODE"], kernel.launches[-1]["FAULT"]) == (36, "none")


def test_one_config_needs_no_store(caplog):
    kernel = Kernel(configs=[triton.Config({"BLOCK": 32})], store="nonsense")
    assert (kernel(tune=True), kernel(), kernel.timings, caplog.text) == (32, 32, 0, "")


def test_a_warm_up_tunes_nothing():
    kernel = Kernel()
    with tilewright.tuning():
        kernel.kernel.warmup(torch.float32, torch.float32, 100, grid=(1,))
    assert [each["warmup"] for each in kernel.launches] == [True]


SPACE = {
    "name": "doubling",
    "shape": ["n"],
    "fields": {"dtype": ["fp32", "fp16"]},
    "parameters": {"BLOCK": list(TIMES_MS), "multibuffer": [True, False]},
    "rules": ["n % BLOCK == 0", "BLOCK * 4 <= ub_bytes", "dtype == 'fp32' or BLOCK < 64"],
}


def test_a_declared_space_is_obeyed_with_and_without_a_store(cli):
    kernel = Kernel(space=SPACE)
    assert kernel(48) == Kernel(space=SPACE, chip="910B4", store="nonsense")(48) == 16
    assert "doubling" in cli("misses").out
    assert (kernel(128, tune=True), kernel(128, torch.float16, tune=True)) == (64, 32)
    assert "multibuffer" in kernel.launches[-1]
    with pytest.raises(tilewright.NoTilingError):
        kernel(7)


def test_a_withdrawn_config_is_dropped_on_refresh():
    kernel, tw = Kernel(), tilewright.connect()
    kernel(tune=True)
    tw.withdraw(tw.history(kernel.kernel.name, problem_of()).results[0].id, "hangs")
    kernel.kernel.refresh()
    assert kernel() != 64


def test_a_read_only_store_serves_what_it_has(sqlite_url):
    Kernel()(tune=True)
    with sqlite3.connect(sqlite_url.removeprefix("sqlite:///")) as database:
        for table in ("misses", "kernels"):
            database.execute(
                f"CREATE TRIGGER no_{table} BEFORE INSERT ON {table} BEGIN SELECT * FROM no; END"
            )
    assert (Kernel(name="new")(), Kernel()(), Kernel()(3000) in TIMES_MS) == (16, 64, True)


def test_a_server_is_used_with_either_token_and_remembered_when_it_is_down(monkeypatch, caplog):
    options = {"faults": {16: "wrong"}, "reference": lambda given: {"y": given["x"] * 2}}
    monkeypatch.setenv(WRITE_VARIABLE, "write-token-of-the-tests")
    monkeypatch.setenv(READ_VARIABLE, "read-token-of-the-tests")
    with serving("--no-worker") as server:
        monkeypatch.setenv("TILEWRIGHT_SERVER", str(server.base_url))
        patient = tilewright.connect(str(server.base_url), token=os.environ[WRITE_VARIABLE], timeout=120)
        assert Kernel(**options, store=patient)(tune=True) == 64
        monkeypatch.delenv(WRITE_VARIABLE)
        assert (Kernel(name="new")(), Kernel(**options)()) == (16, 64)
    kernel = Kernel(**options)
    assert (kernel(), kernel(5)) == (64, 32)
    assert "without the store's advice" in caplog.text
    with pytest.raises(tilewright.UnavailableError):
        kernel(6, tune=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": SPACE, "configs": []}, "either configs"),
        ({"restore_value": ["z"]}, "no argument 'z'"),
        ({"configs": [1, 2]}, "triton.Config"),
        ({"prune_configs_by": {"topk": 1}}, "unknown key"),
        ({"space": {**SPACE, "shape": ["n", "rows"]}}, "no argument 'rows'"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(tilewright.InputError, match=message):
        Kernel(**options)


@pytest.mark.parametrize("inner", ["ops", "model_executor.layers.attention.flash_linear_attention.ops"])
def test_two_packages_kernels_of_the_same_file_and_name_share_nothing(inner):
    def of_package(package, **options):
        scope = {**globals(), "__package__": f"{package}.{inner}"}
        function = FunctionType(double.__code__, scope, None, double.__defaults__)
        function.__annotations__ = double.__annotations__
        return Kernel(function, **options)

    assert of_package("first")(tune=True) == 64
    assert of_package("second")() == 16
    assert of_package("second", configs=[{"BLOCK": 16}, {"BLOCK": 32}])(tune=True) == 32
    assert of_package("first")() == 64

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.model_configs import DEEPSEEK_V3, GPT_OSS, LLAMA_70B, MIXTRAL
from tilewright.analytical.capacity.architecture import Weights
from tilewright.analytical.capacity.blocks import Step
from tilewright.analytical.capacity.layouts import Layout, layout_fault, layouts
from tilewright.analytical.capacity.rates import chip_rates
from tilewright.analytical.capacity.shard import Call, Dtypes, Shard
from tilewright.analytical.catalogue import Catalogue
from tilewright.tuner.readers.model_config import parse_config


def types(dense, expert):
    return Dtypes(Weights(dense), Weights(expert), "bf16")


BF16 = types("bf16", "bf16")
RATES = chip_rates(Catalogue().find("950PR"), {})


def shard(config, tp=1, ep=1, dtypes=BF16):
    return Shard(parse_config(config), Layout(tp, ep), dtypes)


def decode(shard, batch):
    phase = Step("decode", batch // shard.layout.groups, 1, 1000, 1001)
    return {each.name: each for each in shard.work(phase, batch, 8192, RATES)}


def prefill(shard, tokens):
    phase = Step("prefill", 1, tokens, 0, tokens)
    return {each.name: each for each in shard.work(phase, shard.layout.groups, 8192, RATES)}


def shapes(work):
    return {name: each.what.sizes for name, each in work.items() if isinstance(each.what, Call)}


def test_tensor_parallelism_splits_columns_then_rows():
    assert shapes(decode(shard(LLAMA_70B, tp=8), 16)) == {
        "qkv": (16, 1280, 8192),
        "attention out": (16, 8192, 1024),
        "mlp gate and up": (16, 7168, 8192),
        "mlp SwiGLU": (16, 7168),
        "mlp down": (16, 8192, 3584),
        "output head": (16, 16032, 8192),
    }


def test_kv_heads_are_copied_once_there_are_more_chips_than_heads():
    per_token = [shard(LLAMA_70B, tp).cache_bytes(1) for tp in (1, 8, 16)]
    assert per_token == [327_680, 40_960, 40_960]


def test_the_latent_cache_is_small_but_not_split():
    assert shard(DEEPSEEK_V3).cache_bytes(1) == shard(DEEPSEEK_V3, tp=8).cache_bytes(1) == 61 * 576 * 2


def test_latent_attention_expands_keys_only_in_prefill():
    model = shard(DEEPSEEK_V3, tp=8, ep=8)
    assert prefill(model, 512)["kv up"].what.sizes == (512, 4096, 512)
    step = decode(model, 4)
    assert "kv up" not in step
    assert step["key absorb"].what == Call("matmul", "bf16", (4, 512, 128), (("batch", 16),))


def test_windowed_layers_stop_growing():
    model, per_layer = shard(GPT_OSS), 2 * 8 * 64 * 2
    assert model.cache_bytes(100) == 36 * 100 * per_layer
    assert model.cache_bytes(10_000) == 18 * (10_000 + 128) * per_layer


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 60), st.integers(1, 60), st.integers(1, 40), st.booleans())
def test_the_mean_number_of_keys_is_that_of_the_mask(first, count, window, chunked):
    seen = [at % window + 1 if chunked else min(at + 1, window) for at in range(first, first + count)]
    assert Step("decode", 1, 1, first, first + count).keys(window, chunked) == pytest.approx(
        sum(seen) / count
    )


@pytest.mark.parametrize("config", [LLAMA_70B, MIXTRAL, DEEPSEEK_V3, GPT_OSS])
def test_one_chip_holds_every_parameter_and_a_prompt_uses_the_active_ones(config):
    whole = shard(config)
    model = whole.model
    assert whole.weight_bytes == 2 * model.parameters
    work = prefill(whole, 4096)
    del work["output head"]
    matmuls = (each for each in work.values() if isinstance(each.what, Call) and each.what.op == "matmul")
    macs = sum(each.calls * math.prod(each.what.sizes) for each in matmuls)
    tables = 2 * model.vocabulary * model.hidden
    assert macs / 4096 == pytest.approx(model.active_parameters - tables, rel=0.001)


def test_experts_are_one_grouped_matmul_over_those_that_tokens_reach():
    model = shard(DEEPSEEK_V3, tp=1, ep=8)
    full = decode(model, 1024)["experts gate and up"]
    assert (full.calls, full.what.sizes, full.what.fields) == (58, (1024, 4096, 7168), (("groups", 32),))
    assert dict(decode(shard(DEEPSEEK_V3), 1)["experts down"].what.fields) == {"groups": 8}


def test_tokens_travel_only_between_attention_groups():
    assert {"all-reduce", "dispatch and combine"} & set(decode(shard(MIXTRAL, 8, 8), 8)) == {"all-reduce"}
    assert {"all-reduce", "dispatch and combine"} & set(decode(shard(MIXTRAL, 1, 8), 8)) == {
        "dispatch and combine"
    }


def test_a_long_prompt_goes_in_even_passes():
    qkv = prefill(shard(LLAMA_70B), 20_000)["qkv"]
    assert (qkv.calls, qkv.what.sizes[0]) == (3 * 80, 6667)


def test_mx_weights_are_padded_and_it_is_said():
    model = shard(GPT_OSS, tp=4, dtypes=types("bf16", "mxfp4"))
    found = shapes(decode(model, 8))
    assert (found["experts gate and up"][1], found["experts down"][2]) == (1536, 768)
    assert any("K is padded from 720 to 768" in each for each in model.padding)
    assert not shard(GPT_OSS, tp=4).padding


def test_int8_accumulators_go_straight_to_swiglu():
    step = decode(shard(LLAMA_70B, dtypes=types("int8", "int8")), 8)
    assert dict(step["mlp gate and up"].what.fields) == {"out_dtype": "int32"}
    assert (step["mlp SwiGLU"].what.dtype, step["output head"].what.dtype) == ("int32", "bf16")


def test_only_layouts_that_an_engine_can_run_are_tried():
    model = parse_config(MIXTRAL)
    assert all(each.ep <= 8 and 32 % each.tp == 0 for each in layouts(model))
    assert {each.chips for each in (*layouts(model, tp=4), *layouts(model, ep=4))} == {4}
    assert "allowed: 1, 2, 4, 8, 16, 32" in layout_fault(model, Layout(6))
    assert "multiple" in layout_fault(model, Layout(4, 6))


def test_an_all_reduce_is_bounded_by_the_links_that_it_can_use():
    a2 = chip_rates(Catalogue().find("910B2"), {"collective_us": 0})
    assert a2.all_gather(196e6, 8, rounds=2).time_us == pytest.approx(1750)
    assert a2.all_gather(28e6, 2, rounds=2).time_us == pytest.approx(1000)
    assert a2.all_gather(196e6, 16, rounds=2).time_us == pytest.approx(1750 + 980)

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.model_configs import DEEPSEEK_V3, GPT_OSS, LLAMA_70B, MIXTRAL
from tilewright.analytical.capacity.constants import CONSTANTS, shipped_calibration
from tilewright.analytical.capacity.layouts import Layout, layout_fault, layouts
from tilewright.analytical.capacity.rates import Rates
from tilewright.analytical.capacity.shard import Shard
from tilewright.analytical.capacity.weights import Dtypes, Weights, named_weights
from tilewright.analytical.capacity.work import Call, Collective, Step
from tilewright.analytical.catalogue import Catalogue
from tilewright.tuner.readers.model_config import parse_config


def types(dense, expert):
    return Dtypes(Weights(dense), named_weights(expert, "bf16"), "bf16")


BF16 = types("bf16", "bf16")


def rates(chip, **stated):
    constants = {**shipped_calibration().constants, "mesh_efficiency": 1, "vllm.exposed_share": 1}
    return Rates(Catalogue().find(chip), "vllm", constants, stated)


def shard(config, tp=1, ep=1, dtypes=BF16):
    return Shard(parse_config(config), Layout(tp, ep), dtypes)


def decode(shard, batch):
    step = Step("decode", batch // shard.layout.groups, 1, 1000, 1001)
    return {each.name: each for each in (*shard.layers(step, batch), *shard.head(step.sequences))}


def prefill(shard, tokens, passes=1):
    step = Step("prefill", 1, tokens, 0, tokens)
    return {each.name: each for each in shard.layers(step, shard.layout.groups, passes)}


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
    collectives = {"all-reduce", "dispatch", "combine"}
    assert collectives & set(decode(shard(MIXTRAL, 8, 8), 8)) == {"all-reduce"}
    assert collectives & set(decode(shard(MIXTRAL, 1, 8), 8)) == {"dispatch", "combine"}


def test_a_long_prompt_goes_in_even_passes():
    qkv = prefill(shard(LLAMA_70B), 20_000, passes=3)["qkv"]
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
    assert layouts(model, tp=4) == [Layout(4, 4), Layout(4, 1), Layout(4, 8)]
    assert {each.tp for each in layouts(model, ep=4)} == {1, 2, 4, 8, 16, 32}
    assert "allowed: up to 16" in layout_fault(model, Layout(1, 17))
    assert "allowed: 1, 2, 4, 8, 16, 32" in layout_fault(model, Layout(6))
    assert "multiple" in layout_fault(model, Layout(4, 6))


def test_an_all_reduce_is_bounded_by_the_links_that_it_can_use():
    def time_us(size_bytes, chips):
        return rates("910B2", collective_us=0).price(Collective("all-reduce", size_bytes, chips))[1].time_us

    assert time_us(196e6, 8) == pytest.approx(1750)
    assert time_us(28e6, 2) == pytest.approx(1000)
    assert time_us(196e6, 16) == pytest.approx(1750 + 980)


def test_the_shipped_constants_lie_within_their_physical_bounds():
    fitted = shipped_calibration().constants
    assert fitted.keys() == CONSTANTS.keys()
    assert all(each.low <= fitted[name] <= each.high for name, each in CONSTANTS.items())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(["prefill", "decode"]), st.integers(1, 256), st.integers(1, 100_000))
def test_attention_is_never_faster_than_the_chip(phase, sequences, length):
    (block,), chip = parse_config(LLAMA_70B).attention, Catalogue().find("910B2")
    tokens, first = (length, 0) if phase == "prefill" else (1, length - 1)
    _, work = next(block.kernels(1, Step(phase, sequences, tokens, first, length), 2))
    pairs = sequences * (length * (length + 1) / 2 if phase == "prefill" else length)
    cube_us = pairs * 64 * 256 / (4096 * chip.cube_cores * chip.mhz)
    hbm_us = sequences * length * 8 * 256 * 2 / chip.hbm_tb_per_s / 1e6
    assert rates("910B2").price(work)[1].time_us > max(cube_us, hbm_us)


def test_four_bit_experts_are_stored_narrow_and_multiplied_at_the_rate_of_their_activations():
    wide, narrow = (shard(DEEPSEEK_V3, 1, 16, types("int8", name)) for name in ("int8", "w4a8"))
    experts = 58 * 16 * 3 * 7168 * 2048
    assert wide.weight_bytes - narrow.weight_bytes == pytest.approx(experts / 2, rel=0.04)
    call = decode(narrow, 256)["experts down"].what
    assert (call.dtype, dict(call.fields)["b_dtype"]) == ("int8", "int4")


def test_redundant_experts_spread_the_tokens_and_shorten_the_wait_for_the_busiest_chip():
    plain, redundant = (decode(shard(DEEPSEEK_V3, 1, ep), 10_240) for ep in (256, 320))
    assert [each["experts down"].what.sizes[0] for each in (plain, redundant)] == [320, 256]
    waits = [
        rates("910_9382").price(each["waiting for the busiest chip"].what)[1] for each in (plain, redundant)
    ]
    assert 0 < waits[1].time_us < waits[0].time_us / 2

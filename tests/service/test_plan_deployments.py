"""Plans for what people deploy: speculation, pools, narrow weights, and refusals that can be acted on."""

import json

import pytest

from tests.support.model_configs import DEEPSEEK_V3, LLAMA_8B, LLAMA_70B, MIXTRAL, saved
from tests.support.shared import SHARED, needs_shared


@pytest.fixture
def plan(cli, tmp_path):
    def run(config, **options):
        flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
        return cli("plan", saved(tmp_path, config), *flags, "--json").json

    return run


def shapes(part):
    return {each["name"]: each["problem"] for each in part["lines"] if each["problem"]}


def test_a_draft_is_verified_in_one_step_whose_time_is_shared_by_the_accepted_tokens(plan):
    plain = plan(LLAMA_8B, phase="decode", batch=8)
    drafted = plan(LLAMA_8B, phase="decode", batch=8, draft_tokens=3, accepted=2.5)
    assert shapes(drafted["decode"])["qkv"]["M"] == 32
    assert plain["decode_step_ms"] < drafted["decode_step_ms"] == pytest.approx(2.5 * drafted["tpot_ms"])
    assert drafted["tokens_per_s_per_chip"] > plain["tokens_per_s_per_chip"]
    assert drafted["weight_bytes"] > plain["weight_bytes"]


def test_chips_that_do_one_phase_have_only_its_figures(plan, cli, tmp_path):
    prefill, decode = (plan(LLAMA_8B, phase=phase, batch=4, prompt=500) for phase in ("prefill", "decode"))
    assert (prefill["tpot_ms"], prefill["decode"], decode["ttft_ms"], decode["prefill"]) == (None,) * 4
    assert shapes(prefill["prefill"])["qkv"]["M"] == 2000
    assert decode["tpot_ms"] == pytest.approx(decode["decode_step_ms"])
    assert "prefill only" in cli("plan", saved(tmp_path, LLAMA_8B), "--phase", "prefill").out


def test_a_split_plan_is_the_two_pools_sized_apart(plan):
    load = {"chip": "910B2", "requests_per_s": 40, "prompt": 4000}
    split = plan(LLAMA_70B, **load, phase="split", max_ttft_ms=600, max_tpot_ms=60)
    prefill = plan(LLAMA_70B, **load, phase="prefill", max_ttft_ms=600)
    decode = plan(LLAMA_70B, **load, phase="decode", max_tpot_ms=60)
    for name, alone in (("prefill", prefill), ("decode", decode)):
        assert split["pools"][name] == {key: alone[key] for key in split["pools"][name]}
    assert split["chips_needed"] == prefill["chips_needed"] + decode["chips_needed"]
    assert (split["ttft_ms"], split["tpot_ms"]) == (prefill["ttft_ms"], decode["tpot_ms"])
    low, high = split["ranges"]["chips_needed"]
    assert low < split["chips_needed"] < high
    assert plan(LLAMA_70B, **load, phase="split", tp=8, prefill_tp=4)["pools"]["prefill"]["tp"] == 4


def test_the_offline_loop_is_faster_than_a_server_and_an_unfitted_engine_has_a_wider_range(plan):
    plans = {each: plan(MIXTRAL, engine=each, tp=1, ep=8, batch=64) for each in ("vllm", "mindie", "recipes")}
    assert plans["recipes"]["tpot_ms"] < plans["vllm"]["tpot_ms"]
    assert plans["mindie"]["error_band"] > plans["vllm"]["error_band"]


def test_more_chips_than_experts_hold_redundant_ones(plan):
    found = plan(DEEPSEEK_V3, chip="910_9382", phase="decode", tp=1, ep=320, batch=3200)
    assert (found["replica_chips"], found["redundant_experts"]) == (320, 64)


@pytest.mark.parametrize(("dtype", "scheme"), [("int8", "w4a8"), ("bf16", "w4a16")])
def test_four_bit_experts_are_read_in_less_time(plan, dtype, scheme):
    layout = {"chip": "910_9382", "dtype": dtype, "tp": 2, "ep": 2, "batch": 16}
    wide, narrow = plan(MIXTRAL, **layout), plan(MIXTRAL, **layout, expert_dtype=scheme)
    assert narrow["expert_dtype"] == scheme
    assert narrow["weight_bytes"] < 0.6 * wide["weight_bytes"]
    assert narrow["decode_step_ms"] < 0.9 * wide["decode_step_ms"]


def test_int8_weights_are_in_the_engines_layout_unless_another_is_asked_for(plan):
    layouts = [
        shapes(plan(LLAMA_8B, chip="910B2", batch=1, **options)["decode"])["qkv"]["b_layout"]
        for options in ({"dtype": "w8a8"}, {"dtype": "int8", "b_layout": "kn"}, {})
    ]
    assert layouts == ["nz", "kn", "nk"]


def test_a_layout_is_kept_if_its_least_batch_is_late_but_a_larger_one_is_not(plan):
    layout = {"chip": "950PR", "tp": 1, "ep": 128, "phase": "decode"}
    sizes = ", ".join(str(128 * each) for each in range(1, 33))
    tpot_ms = {each["batch"]: each["tpot_ms"] for each in plan(DEEPSEEK_V3, **layout, batch=sizes)["plans"]}
    limit = (tpot_ms[256] + min(tpot_ms.values())) / 2
    assert tpot_ms[128] > limit
    found = plan(DEEPSEEK_V3, **layout, max_tpot_ms=limit)
    assert found["batch"] == max(batch for batch, ms in tpot_ms.items() if ms <= limit)


def test_giving_only_tp_leaves_ep_to_be_chosen(plan):
    load = {"chip": "910_9382", "tokens_per_s": 50_000, "max_tpot_ms": 60, "tp": 8}
    rivals = plan(DEEPSEEK_V3, **load, ep="16,32,64,128,256")["plans"]
    assert plan(DEEPSEEK_V3, **load)["chips_needed"] == min(each["chips_needed"] for each in rivals)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (LLAMA_8B, {"max_tpot_ms": 0.5}),
        (LLAMA_8B, {"max_tpot_ms": 1, "max_ttft_ms": 1, "tokens_per_s": 5000}),
        (LLAMA_70B, {"tp": 1, "max_tpot_ms": 32, "tokens_per_s": 5000}),
        (LLAMA_70B, {"tp": 1, "max_tpot_ms": 2}),
        (LLAMA_70B, {"tp": 4, "max_tpot_ms": 32}),
        (LLAMA_70B, {"tp": 4, "batch": 500, "max_tpot_ms": 100}),
        (MIXTRAL, {"tp": 1, "ep": 1, "phase": "split", "max_ttft_ms": 5, "tokens_per_s": 5000}),
    ],
)
def test_every_remedy_of_a_refusal_is_accepted_with_the_chips_that_it_names(plan, config, options):
    refusal = plan(config, chip="910B2", **options)
    assert refusal["kind"] == "refusal" and refusal["remedies"]
    for remedy in refusal["remedies"]:
        accepted = plan(config, chip="910B2", **options | remedy["options"])
        assert (accepted["status"], accepted["chips_needed"]) == ("ok", remedy["chips_needed"])
        assert all(f"{name} {value:g}" in refusal["reason"] for name, value in remedy["options"].items())


def test_chips_are_compared_on_one_dtype_if_the_table_has_none(cli, tmp_path):
    (tmp_path / "load.csv").write_text("M,N,K,calls_per_second\n128,7168,2048,9000\n")
    found = cli("plan", tmp_path / "load.csv", "--chip", "950PR,910B2", "--json").json
    assert [each["dtype"] for each in found["plans"]] == ["fp16", "fp16"]
    assert any("no dtype" in each for each in found["notes"])


@needs_shared
def test_a_profile_has_a_line_for_communication_and_for_each_other_operator(cli):
    found = cli("plan", SHARED / "samples/profiles/kernel_details_msinsight_level1.csv", "--json").json
    first, second, *_ = found["lines"]
    assert (first["operator"], first["share"]) == ("communication", pytest.approx(0.93, abs=0.01))
    assert second["name"] == "ForeachAddList"
    assert "communication" not in " ".join(found["left_out"])


SLIM = {"model_quant_type": "W8A8_DYNAMIC", "model.layers.0.mlp.up_proj.weight": "W8A8_DYNAMIC"}
MIXED = {
    "model_quant_type": "W8A8_DYNAMIC",
    "kv_cache_type": "C8",
    "model.layers.0.self_attn.q_proj.weight": "W8A8",
    "model.layers.0.block_sparse_moe.experts.0.w1.weight": "W4A8_DYNAMIC",
}


@pytest.mark.parametrize(
    ("config", "side_file", "content", "types"),
    [
        (LLAMA_8B | {"quantize": "w8a8_dynamic"}, None, None, ("int8", None, "bf16")),
        (
            LLAMA_8B | {"quantization_config": {"quant_method": "ascend", **SLIM}},
            None,
            None,
            ("int8", None, "bf16"),
        ),
        (LLAMA_8B | {"quantize": "w8a16"}, None, None, ("w8a16", None, "bf16")),
        (MIXTRAL | {"quantize": "w4a8_dynamic"}, None, None, ("int8", "w4a8", "bf16")),
        (LLAMA_8B, "quant_model_description.json", SLIM, ("int8", None, "bf16")),
        (LLAMA_8B, "quant_model_description_w8a8.json", SLIM, ("int8", None, "bf16")),
        (MIXTRAL, "quant_model_description.json", MIXED, ("int8", "w4a8", "int8")),
        (LLAMA_8B, "hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}, ("fp8", None, "bf16")),
    ],
)
def test_a_quantised_checkpoint_is_planned_in_its_own_types(cli, tmp_path, config, side_file, content, types):
    file = saved(tmp_path, config)
    if side_file:
        (tmp_path / side_file).write_text(json.dumps(content))
    for path in (file, tmp_path):
        found = cli("plan", path, "--batch", 1, "--json").json
        assert (found["dtype"], found["expert_dtype"], found["kv_dtype"]) == types
    tuned = cli("shapes", file, "--batch-sizes", 1, "--json").json
    assert any(each["problem"].get("b_dtype") or each["problem"]["dtype"] != "bf16" for each in tuned)


def test_a_damaged_side_file_is_refused_and_not_passed_over(cli, tmp_path):
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": ')
    run = cli("plan", saved(tmp_path, LLAMA_8B))
    assert run.status == 2 and "hf_quant_config.json" in run.err


@needs_shared
@pytest.mark.parametrize(
    ("name", "billions", "active"),
    [
        ("DeepSeek-V4-Flash", 284, 13),
        ("Kimi-K3", 2800, 104),
        ("MiniMax-M3", 428, 23),
        ("gemma-4-26B-A4B", 25.2, 3.8),
    ],
)
def test_the_newer_models_have_their_published_sizes(cli, name, billions, active):
    found = cli("plan", SHARED / f"samples/newer-models/{name}.json", "--batch", 8, "--json").json
    assert found["parameters"] == pytest.approx(billions * 1e9, rel=0.01)
    assert found["active_parameters"] == pytest.approx(active * 1e9, rel=0.15)

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.model_configs import DEEPSEEK_V3, GPT_OSS, LLAMA_8B, MIXTRAL, sizes
from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.capacity.weights import Weights
from tilewright.analytical.errors import InputError
from tilewright.tuner.readers.model_config import find_config, parse_config

# What transformers 5.17 counts when it builds each family from `bare_config`, and its key for the experts.
TRANSFORMERS = {
    "llama": (493_377_024, None),
    "llama4_text": (4_193_048_064, "num_local_experts"),
    "mistral": (450_909_696, None),
    "ministral3": (568_874_496, None),
    "mixtral": (3_848_590_848, "num_local_experts"),
    "qwen2": (493_432_320, None),
    "qwen2_moe": (776_842_752, "num_experts"),
    "qwen2_vl_text": (450_937_344, None),
    "qwen2_5_vl_text": (450_937_344, None),
    "qwen3": (682_123_776, None),
    "qwen3_moe": (444_127_872, "num_local_experts"),
    "qwen3_vl_text": (682_123_776, None),
    "qwen3_next": (544_666_032, "num_experts"),
    "qwen3_5_text": (520_759_728, None),
    "qwen3_5_moe_text": (544_666_032, "num_experts"),
    "deepseek_v2": (686_765_568, "n_routed_experts"),
    "deepseek_v3": (668_997_120, "n_routed_experts"),
    "deepseek_v32": (823_534_080, "n_routed_experts"),
    "glm": (540_618_240, None),
    "glm4": (540_655_104, None),
    "glm4v_text": (440_350_464, None),
    "glm4_moe": (464_156_160, "n_routed_experts"),
    "glm4v_moe_text": (464_183_808, "n_routed_experts"),
    "glm4_moe_lite": (732_738_048, "n_routed_experts"),
    "glm_moe_dsa": (983_382_528, "n_routed_experts"),
    "gpt_oss": (3_874_107_456, "num_local_experts"),
    "gemma": (756_315_648, None),
    "gemma2": (643_106_304, None),
    "gemma3_text": (643_112_448, None),
    "phi": (418_072_400, None),
    "phi3": (493_377_024, None),
    "phimoe": (3_848_629_248, "num_local_experts"),
    "minimax_m2": (3_966_617_088, "num_local_experts"),
    "ernie4_5": (463_762_944, None),
    "ernie4_5_moe": (393_254_576, "moe_num_experts"),
    "seed_oss": (568_948_224, None),
    "granite": (493_377_024, None),
    "granitemoe": (3_891_058_176, "num_local_experts"),
    "olmo2": (493_413_888, None),
    "olmo3": (493_413_888, None),
    "olmoe": (3_891_095_040, "num_experts"),
    "cohere": (416_558_592, None),
    "cohere2": (416_558_592, None),
    "smollm3": (367_031_808, None),
    "starcoder2": (288_140_544, None),
}


def bare_config(model_type, experts_key):
    linear = {"num_key_heads": 4, "num_value_heads": 8, "key_head_dim": 64, "value_head_dim": 32}
    more = {f"linear_{key}": value for key, value in {**linear, "conv_kernel_dim": 4}.items()}
    if experts_key:
        more |= {"moe_intermediate_size": 256, "intermediate_size_mlp": 8192, "num_experts_per_tok": 2}
        more[experts_key] = 16
    return sizes(model_type, 50000, 1536, 4096, 12, 32, **more)


def windows(config):
    return {block.window: layers for block, layers in parse_config(config).attention.items()}


@pytest.mark.parametrize("model_type", TRANSFORMERS)
def test_absent_keys_take_the_defaults_of_transformers(model_type):
    count, experts_key = TRANSFORMERS[model_type]
    # ERNIE's routers have a few values that only balance training.
    slack = 200 if model_type == "ernie4_5_moe" else 0
    assert abs(parse_config(bare_config(model_type, experts_key)).parameters - count) <= slack


@needs_shared
@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("DeepSeek-V3", 671),
        ("gpt-oss-120b", 116.8),
        ("Meta-Llama-3.1-70B", 70.6),
        ("Qwen3-32B", 32.8),
        ("Qwen3-VL-30B-A3B-Instruct", 30.5),
    ],
)
def test_real_configs_have_their_published_size(name, billions):
    with (SHARED / f"samples/models/{name}.json").open("rb") as stream:
        assert parse_config(find_config(stream)).parameters == pytest.approx(billions * 1e9, rel=0.002)


def test_glm_4_is_the_same_model_under_its_own_keys():
    own = {
        "model_type": "chatglm",
        "architectures": ["ChatGLMModel"],
        "padded_vocab_size": 151552,
        "hidden_size": 4096,
        "ffn_hidden_size": 13696,
        "num_layers": 40,
        "num_attention_heads": 32,
        "kv_channels": 128,
        "multi_query_attention": True,
        "multi_query_group_num": 2,
        "add_qkv_bias": True,
    }
    assert parse_config(own).parameters == parse_config(sizes("glm", 151552, 4096, 13696, 40, 32)).parameters


def test_a_nested_config_may_leave_out_default_sizes_but_no_other_may():
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}
    gemma_3_4b = {"model_type": "gemma3", "text_config": text, "vision_config": {"hidden_size": 1152}}
    assert parse_config(gemma_3_4b).parameters == pytest.approx(3.88e9, rel=0.001)
    assert windows(gemma_3_4b) == {1024: 29, None: 5}
    with pytest.raises(InputError, match="num_attention_heads is missing"):
        parse_config({"model_type": "gemma3_text", **text, "vocab_size": 262208})


def test_a_null_key_is_unset_and_an_absent_one_is_the_default():
    mistral = {**LLAMA_8B, "model_type": "mistral"}
    assert windows(mistral) == {4096: 32}
    assert windows({**mistral, "sliding_window": None}) == {None: 32}
    lite = sizes("deepseek_v2", 102400, 2048, 10944, 27, 16, q_lora_rank=None, first_k_dense_replace=1)
    lite |= {"moe_intermediate_size": 1408, "n_routed_experts": 64, "num_experts_per_tok": 6}
    assert parse_config(lite).parameters == pytest.approx(15.7e9, rel=0.001)


def test_qwen_has_a_window_only_when_it_is_switched_on():
    qwen = {**LLAMA_8B, "model_type": "qwen2", "sliding_window": 512, "max_window_layers": 30}
    assert windows(qwen) == {None: 32}
    assert windows({**qwen, "use_sliding_window": True}) == {None: 30, 512: 2}


def compressed(kind, bits, inputs=False, group_size=None, **more):
    weights = {"type": kind, "num_bits": bits, "group_size": group_size}
    groups = {"0": {"weights": weights, "input_activations": weights if inputs else None}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, **more}


PLAIN, FP4 = Weights("bf16"), Weights("mxfp4_e2m1")
VISION = ["vision_tower.layers.0.self_attn.q_proj"]


@pytest.mark.parametrize(
    ("stated", "dense", "expert", "note"),
    [
        (DEEPSEEK_V3["quantization_config"], Weights("fp8"), None, None),
        (GPT_OSS["quantization_config"], PLAIN, FP4, "only routed"),
        (compressed("int", 8, inputs=True), Weights("int8"), None, None),
        ({"quant_method": "awq", "bits": 4}, Weights("bf16", "int4", 0.5 + 2.5 / 128), None, None),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, Weights("bf16", "int8", 1), None, None),
        (compressed("int", 4, ignore=VISION), Weights("bf16", "int4", 0.5), None, None),
        (
            compressed("int", 4, ignore=["re:.*self_attn.*"]),
            PLAIN,
            Weights("bf16", "int4", 0.5),
            "only routed",
        ),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, FP4, None, "no NVFP4"),
        (compressed("float", 4, inputs=True, group_size=32), FP4, None, None),
        ({"quant_method": "aqlm"}, PLAIN, None, "'aqlm', is not modelled"),
    ],
)
def test_the_checkpoint_gives_the_types_of_weights_and_any_stand_in_is_said(stated, dense, expert, note):
    model = parse_config({**DEEPSEEK_V3, "quantization_config": stated})
    assert (model.dense, model.expert) == (dense, expert or dense)
    assert note in model.notes[0] if note else not model.notes


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (
            {"model_type": "jamba", "architectures": ["JambaForCausalLM"]},
            "'jamba' .'JambaForCausalLM'. is not",
        ),
        ({"architectures": ["LlamaForCausalLMEagle3"]}, "LlamaForCausalLMEagle3"),
        ({"architectures": ["DeciLMForCausalLM"]}, "DeciLMForCausalLM"),
        ({"model_type": "llava", "text_config": {"model_type": "mamba"}}, "'mamba', the language model"),
        ({"model_type": None, "architectures": ["LlamaForCausalLM"]}, "no model_type"),
        ({"layer_types": ["mamba"] * 32}, "'mamba', a kind of layer"),
        ({"num_local_experts": 8}, "llama with experts"),
        ({"kv_lora_rank": 512}, "llama with latent attention"),
        ({"hidden_size": "big"}, "hidden_size must be a whole number"),
        ({"num_key_value_heads": 7}, "does not divide"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(change, named):
    with pytest.raises(InputError, match=named):
        parse_config({**LLAMA_8B, **change})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_found_as_editors_save_it(encoding):
    text = "\r\n" + json.dumps(MIXTRAL, indent=2).replace("\n", "\r\n")
    assert find_config(io.BytesIO(text.encode(encoding))) == MIXTRAL


@pytest.mark.parametrize("content", [b"M,N,K\n1,2,3\n", b'{"shapes": ["1x2x3"]}', b'{"M": 1}\n{"M": 2}', b""])
def test_anything_else_is_left_for_the_reader_of_tables(content):
    stream = io.BytesIO(content)
    assert find_config(stream) is None
    assert stream.read() == content


_KEYS = [*DEEPSEEK_V3, "text_config", "architectures", "layer_types", "head_dim", "mlp_only_layers", "dtype"]
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.sampled_from([*TRANSFORMERS, "llava"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=2),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([LLAMA_8B, DEEPSEEK_V3, GPT_OSS]),
    st.dictionaries(st.sampled_from(_KEYS), _VALUES, max_size=3),
)
def test_a_damaged_config_gives_a_model_or_one_line(config, damage):
    try:
        model = parse_config(config | damage)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 < model.active_parameters <= model.parameters

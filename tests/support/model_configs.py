"""Model configs for tests: published sizes, under the keys of Hugging Face's config.json."""

import json


def sizes(model_type, vocabulary, hidden, width, layers, heads, **more):
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    given = dict(zip(names, (vocabulary, hidden, width, layers, heads), strict=True))
    return {"model_type": model_type, **given, **more}


LLAMA_8B = sizes("llama", 128256, 4096, 14336, 32, 32, num_key_value_heads=8, torch_dtype="bfloat16")
LLAMA_70B = sizes("llama", 128256, 8192, 28672, 80, 64, num_key_value_heads=8)
MIXTRAL = sizes("mixtral", 32000, 4096, 14336, 32, 32, num_local_experts=8, num_experts_per_tok=2)
DEEPSEEK_V3 = sizes(
    "deepseek_v3",
    *(129280, 7168, 18432, 61, 128),
    moe_intermediate_size=2048,
    n_routed_experts=256,
    num_experts_per_tok=8,
    quantization_config={"quant_method": "fp8"},
)
GPT_OSS = sizes(
    "gpt_oss",
    *(201088, 2880, 2880, 36, 64),
    num_local_experts=128,
    num_experts_per_tok=4,
    quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
)


def saved(folder, config):
    path = folder / "config.json"
    path.write_text(json.dumps(config, indent=2))
    return path

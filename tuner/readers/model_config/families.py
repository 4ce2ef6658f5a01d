"""The architectures that we model, by `model_type`. Defaults are those of the transformers library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.analytical.capacity.attention import Attention
from tilewright.analytical.capacity.blocks import FeedForward
from tilewright.tuner.readers.model_config import hybrids, layers
from tilewright.tuner.readers.model_config.keys import Keys
from tilewright.tuner.readers.model_config.layers import Dense, Grouped, Routed, all_but_every, always


@dataclass(frozen=True)
class Family:
    attention: Callable[[Keys, int], Attention] = field(default_factory=Grouped)
    feed_forward: Callable[[Keys, int], FeedForward] = field(default_factory=Dense)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    nested_sizes: Mapping[str, int] = field(default_factory=dict)
    """A nested config may be saved without the sizes that equal these. Any other must give its sizes."""
    layer_norms: int = 2
    last_norms: int = 1
    """Both count vectors of the hidden size, so a norm with a bias counts twice."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The family's own names for the usual keys."""

    def having(self, **defaults: Any) -> "Family":
        return replace(self, defaults={**self.defaults, **defaults})


def _sizes(vocabulary: int, hidden: int, width: int, depth: int, heads: int) -> dict[str, int]:
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    return dict(zip(names, (vocabulary, hidden, width, depth, heads), strict=True))


_NARROW = Dense("moe_intermediate_size")
_QKV_BIAS = Grouped(out_bias=False)
_ALL_SLIDE = Grouped(False, False, local=always)
_PERIODIC = Grouped(local=all_but_every("sliding_window_pattern"))

_LLAMA = Family(feed_forward=Dense(bias="mlp_bias"), nested_sizes=_sizes(32000, 4096, 11008, 32, 32))
_MISTRAL = Family(_ALL_SLIDE, nested_sizes=_sizes(32000, 4096, 14336, 32, 32)).having(
    num_key_value_heads=8, sliding_window=4096
)
_LLAMA4 = Family(
    Grouped(local=layers.llama4_chunks, chunked=True),
    Routed(routes=layers.llama4_routes, otherwise=Dense("intermediate_size_mlp"), shared_count=1),
).having(
    num_key_value_heads=8,
    head_dim=128,
    attention_chunk_size=8192,
    no_rope_layer_interval=4,
    interleave_moe_layer_step=1,
)

_QWEN = Family().having(sliding_window=4096, max_window_layers=28, decoder_sparse_step=1)
_QWEN2 = replace(
    _QWEN,
    attention=Grouped(True, False, local=layers.qwen_slides),
    nested_sizes=_sizes(151936, 4096, 22016, 32, 32),
).having(num_key_value_heads=32)
_QWEN2_VL = replace(_QWEN2, nested_sizes={}).having(num_key_value_heads=8, max_window_layers=80)
_QWEN3 = replace(_QWEN, attention=Grouped(qk_norm="head", local=layers.qwen_slides)).having(
    num_key_value_heads=32, head_dim=128
)
_QWEN_SHARED = Routed(
    _NARROW, layers.qwen_routes, shared_width="shared_expert_intermediate_size", gated_shared=True
)
_QWEN2_MOE = replace(
    _QWEN, attention=Grouped("qkv_bias", False, local=layers.qwen2_moe_slides), feed_forward=_QWEN_SHARED
).having(num_key_value_heads=16, qkv_bias=True, shared_expert_intermediate_size=5632)
_QWEN3_MOE = replace(
    _QWEN,
    attention=Grouped(qk_norm="head", local=lambda keys, _: keys.flag("use_sliding_window")),
    feed_forward=Routed(_NARROW, layers.qwen_routes),
).having(num_key_value_heads=4)
_QWEN3_NEXT = replace(_QWEN, attention=layers.delta_or_gated, feed_forward=_QWEN_SHARED).having(
    num_key_value_heads=2, head_dim=256, full_attention_interval=4, shared_expert_intermediate_size=512
)

_FINE_GRAINED = Routed(_NARROW, layers.deepseek_routes, shared_count="n_shared_experts")
_DEEPSEEK = Family(layers.latent, _FINE_GRAINED).having(
    q_lora_rank=1536,
    kv_lora_rank=512,
    qk_nope_head_dim=128,
    qk_rope_head_dim=64,
    v_head_dim=128,
    n_shared_experts=1,
    first_k_dense_replace=3,
)
_SPARSE = replace(_DEEPSEEK, attention=layers.sparse_latent).having(
    index_topk=2048, index_n_heads=64, index_head_dim=128, index_topk_freq=1, index_skip_topk_offset=2
)

_GLM = Family(_QKV_BIAS).having(num_key_value_heads=2, head_dim=128, attention_bias=True)
_GLM4 = replace(_GLM, layer_norms=4)
_GLM4_MOE = Family(replace(_QKV_BIAS, qk_norm="head", qk_norm_key="use_qk_norm"), _FINE_GRAINED).having(
    num_key_value_heads=8, n_shared_experts=1, first_k_dense_replace=1
)
_CHATGLM = {
    "num_layers": "num_hidden_layers",
    "padded_vocab_size": "vocab_size",
    "ffn_hidden_size": "intermediate_size",
    "kv_channels": "head_dim",
    "multi_query_group_num": "num_key_value_heads",
    "add_qkv_bias": "attention_bias",
    "seq_length": "max_position_embeddings",
}

_GEMMA = Family(feed_forward=Dense(activation="gated")).having(
    num_key_value_heads=16, head_dim=256, tie_word_embeddings=True
)
_GEMMA2 = replace(_GEMMA, attention=_PERIODIC, layer_norms=4).having(
    num_key_value_heads=4, sliding_window=4096, sliding_window_pattern=2
)
_GEMMA3 = replace(
    _GEMMA2, attention=replace(_PERIODIC, qk_norm="head"), nested_sizes=_sizes(262208, 2304, 9216, 26, 8)
).having(sliding_window_pattern=6)

_GEMMA4 = Family(hybrids.gemma4_attention, hybrids.gemma4_feed_forward, layer_norms=4).having(
    num_key_value_heads=4,
    head_dim=256,
    global_head_dim=512,
    sliding_window=512,
    sliding_window_pattern=6,
    hidden_size_per_layer_input=256,
    tie_word_embeddings=True,
)

_CLAMPED = Dense("moe_intermediate_size", activation="clamped swiglu")
_DEEPSEEK_V4 = Family(
    hybrids.deepseek_v4_attention, Routed(_CLAMPED, shared_count="n_shared_experts")
).having(
    head_dim=512,
    q_lora_rank=1024,
    o_groups=8,
    o_lora_rank=1024,
    sliding_window=128,
    index_n_heads=64,
    index_head_dim=128,
    index_topk=512,
    n_shared_experts=1,
    hc_mult=4,
)
_KIMI_LINEAR = replace(
    _DEEPSEEK,
    attention=hybrids.kimi_attention,
    feed_forward=replace(_FINE_GRAINED, shared_count="num_shared_experts"),
).having(q_lora_rank=None, first_k_dense_replace=0)
_MINIMAX_M3 = Family(
    hybrids.minimax_m3_attention,
    Routed(
        replace(_CLAMPED, width="intermediate_size"),
        layers.deepseek_routes,
        replace(_CLAMPED, width="dense_intermediate_size"),
        shared_width="shared_intermediate_size",
    ),
).having(
    num_key_value_heads=4,
    head_dim=128,
    dense_intermediate_size=12288,
    shared_intermediate_size=3072,
    index_n_heads=4,
    index_head_dim=128,
    index_block_size=128,
    index_topk_blocks=16,
)

_ERNIE = Family(Grouped("use_bias", "use_bias"), Dense(bias="use_bias")).having(tie_word_embeddings=True)
_COHERE = Family(layer_norms=1).having(tie_word_embeddings=True)

FAMILIES: dict[str, Family] = {
    "llama": _LLAMA,
    "llama4_text": _LLAMA4,
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "ministral3": Family(_ALL_SLIDE).having(num_key_value_heads=8, head_dim=128),
    "mixtral": Family(_ALL_SLIDE, Routed()).having(num_key_value_heads=8),
    "qwen2": _QWEN2,
    "qwen2_moe": _QWEN2_MOE,
    "qwen2_vl_text": _QWEN2_VL,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_text": _QWEN3,
    "qwen3_vl_moe_text": _QWEN3_MOE.having(num_key_value_heads=16),
    "qwen3_next": _QWEN3_NEXT,
    "qwen3_5_text": replace(_QWEN3_NEXT, feed_forward=Dense()).having(num_key_value_heads=4),
    "qwen3_5_moe_text": _QWEN3_NEXT,
    "deepseek_v2": _DEEPSEEK.having(n_shared_experts=2, first_k_dense_replace=0),
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _SPARSE,
    "deepseek_v4": _DEEPSEEK_V4,
    "kimi_k2": _DEEPSEEK,
    "kimi_linear": _KIMI_LINEAR,
    "chatglm": Family(_QKV_BIAS, spellings=_CHATGLM),
    "glm": _GLM,
    "glm4": _GLM4,
    "glm4v_text": _GLM4.having(head_dim=None),
    "glm4_moe": _GLM4_MOE,
    "glm4v_moe_text": _GLM4_MOE.having(attention_bias=True),
    "glm4_moe_lite": _DEEPSEEK.having(
        q_lora_rank=768, qk_nope_head_dim=192, v_head_dim=256, first_k_dense_replace=1
    ),
    "glm_moe_dsa": _SPARSE.having(q_lora_rank=2048, qk_nope_head_dim=192, v_head_dim=256, index_n_heads=32),
    "gpt_oss": Family(
        replace(_PERIODIC, sinks=True),
        Routed(Dense(bias=True, activation="clamped swiglu"), router_bias=True),
    ).having(
        num_key_value_heads=8, head_dim=64, attention_bias=True, sliding_window=128, sliding_window_pattern=2
    ),
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA3,
    "gemma4_text": _GEMMA4,
    "phi": Family(Grouped(True, True), Dense(bias=True, activation="plain"), last_norms=2).having(
        lm_head_bias=True
    ),
    "phi3": Family(_ALL_SLIDE),
    "phimoe": Family(Grouped(local=always), Routed(), layer_norms=4, last_norms=2).having(
        num_key_value_heads=8
    ),
    "minimax_m2": Family(Grouped(qk_norm="whole"), Routed()).having(num_key_value_heads=8, head_dim=128),
    "minimax_m3": _MINIMAX_M3,
    "minimax_m3_vl_text": _MINIMAX_M3,
    "ernie4_5": _ERNIE.having(num_key_value_heads=2, head_dim=128),
    "ernie4_5_moe": replace(
        _ERNIE, feed_forward=Routed(_NARROW, layers.ernie_routes, shared_count="moe_num_shared_experts")
    ).having(
        num_key_value_heads=4,
        moe_num_shared_experts=2,
        moe_layer_start_index=1,
        moe_layer_end_index=-1,
        moe_layer_interval=1,
    ),
    "seed_oss": Family(Grouped(out_bias="attention_out_bias"), Dense(bias="mlp_bias")).having(
        num_key_value_heads=8, head_dim=128, attention_bias=True
    ),
    "granite": Family(feed_forward=Dense(bias="mlp_bias")),
    "granitemoe": Family(feed_forward=Routed()),
    "olmo2": Family(Grouped(qk_norm="whole")),
    "olmo3": Family(replace(_PERIODIC, qk_norm="whole")).having(
        sliding_window=4096, sliding_window_pattern=4
    ),
    "olmoe": Family(Grouped(qk_norm="whole"), Routed()),
    "cohere": replace(_COHERE, attention=Grouped(qk_norm="whole", qk_norm_key="use_qk_norm")),
    "cohere2": replace(_COHERE, attention=_PERIODIC).having(sliding_window=4096, sliding_window_pattern=4),
    "smollm3": Family(
        Grouped(
            local=lambda keys, layer: (
                keys.flag("use_sliding_window") and not layers.llama4_chunks(keys, layer)
            )
        ),
        Dense(bias="mlp_bias"),
    ).having(num_key_value_heads=4, no_rope_layer_interval=4, tie_word_embeddings=True),
    "starcoder2": Family(
        Grouped("use_bias", "use_bias", local=always),
        Dense(bias="use_bias", activation="plain"),
        layer_norms=4,
        last_norms=2,
    ).having(num_key_value_heads=2, use_bias=True, tie_word_embeddings=True),
}

WRAPPERS: dict[str, str] = {
    **{name.removesuffix("_text"): name for name in FAMILIES if name.endswith("_text")},
    "mistral3": "mistral",
    "kimi_k25": "deepseek_v3",
    "kimi_k3": "kimi_linear",
    "glm46v": "glm4v_text",
    "llava": "llama",
    "llava_next": "llama",
    "llava_onevision": "qwen2",
    "internvl": "qwen2",
    "internvl_chat": "qwen2",
}
"""Models that feed images to a language model as tokens, with the type that it has unless it says."""

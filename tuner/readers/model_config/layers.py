"""Each way in which a config describes a layer. Every function takes the keys and a layer's number."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from tilewright.analytical.capacity.attention import (
    Attention,
    DeltaAttention,
    GroupedAttention,
    Indexer,
    LatentAttention,
)
from tilewright.analytical.capacity.blocks import Activation, Experts, FeedForward, Mlp
from tilewright.analytical.errors import InputError
from tilewright.tuner.readers.model_config.keys import Keys

Rule = Callable[[Keys, int], bool]


def always(keys: Keys, layer: int) -> bool:
    return True


def all_but_every(period_key: str) -> Rule:
    return lambda keys, layer: (layer + 1) % keys.size(period_key) > 0


def qwen_slides(keys: Keys, layer: int) -> bool:
    return keys.flag("use_sliding_window") and layer >= keys.optional("max_window_layers")


def qwen2_moe_slides(keys: Keys, layer: int) -> bool:
    return keys.flag("use_sliding_window") and layer % 2 == 0 and layer < keys.optional("max_window_layers")


def llama4_chunks(keys: Keys, layer: int) -> bool:
    """Return whether a layer's attention is chunked.

    Despite its name, `no_rope_layers` has 1 for the layers with RoPE, which are the chunked ones.
    """
    listed = keys.of_layer("no_rope_layers", layer, (0, 1))
    return all_but_every("no_rope_layer_interval")(keys, layer) if listed is None else bool(listed)


def _is_on(keys: Keys, setting: bool | str) -> bool:
    return keys.flag(setting) if isinstance(setting, str) else setting


@dataclass(frozen=True)
class Grouped:
    """A setting that is text names the key that decides."""

    qkv_bias: bool | str = "attention_bias"
    out_bias: bool | str = "attention_bias"
    qk_norm: Literal["head", "whole"] | None = None
    qk_norm_key: bool | str = True
    sinks: bool = False
    gated: bool = False
    local: Rule | None = None
    """Which layers have a window, unless `layer_types` says."""
    chunked: bool = False

    def __call__(self, keys: Keys, layer: int) -> GroupedAttention:
        heads = keys.size("num_attention_heads")
        kv_heads = keys.size("num_key_value_heads", "num_attention_heads")
        head_dim = keys.optional("head_dim") and keys.size("head_dim")
        head_dim = head_dim or keys.size("hidden_size", low=heads) // heads
        if heads % kv_heads:
            raise InputError(f"num_key_value_heads, {kv_heads}, does not divide num_attention_heads, {heads}")
        normed = {"head": 2, "whole": heads + kv_heads, None: 0}[self.qk_norm] * _is_on(
            keys, self.qk_norm_key
        )
        return GroupedAttention(
            heads,
            kv_heads,
            head_dim,
            qkv_bias=_is_on(keys, self.qkv_bias),
            out_bias=_is_on(keys, self.out_bias),
            gated=self.gated,
            window=self._window(keys, layer) or None,
            chunked=self.chunked,
            vectors=normed * head_dim + self.sinks * heads,
        )

    def _window(self, keys: Keys, layer: int) -> int:
        local = ("chunked_attention" if self.chunked else "sliding_attention",) if self.local else ()
        listed = keys.of_layer("layer_types", layer, ("full_attention", "attention", *local))
        if self.local and (listed in local if listed else self.local(keys, layer)):
            return keys.optional("attention_chunk_size" if self.chunked else "sliding_window")
        return 0


def latent(keys: Keys, layer: int) -> LatentAttention:
    return LatentAttention(
        heads=keys.size("num_attention_heads"),
        q_rank=keys.optional("q_lora_rank") and keys.size("q_lora_rank"),
        kv_rank=keys.size("kv_lora_rank"),
        nope_dim=keys.size("qk_nope_head_dim"),
        rope_dim=keys.size("qk_rope_head_dim"),
        v_dim=keys.size("v_head_dim"),
        bias=keys.flag("attention_bias"),
        gated=keys.flag("mla_use_output_gate"),
    )


def sparse_latent(keys: Keys, layer: int) -> Attention:
    if listed := keys.of_layer("indexer_types", layer, ("full", "shared")):
        own = listed == "full"
    elif keys.get("index_topk_pattern"):
        raise InputError("index_topk_pattern is not read; list the layers in indexer_types")
    else:
        own = max(0, layer - keys.optional("index_skip_topk_offset") + 1) % keys.size("index_topk_freq") == 0
    indexer = Indexer(keys.size("index_n_heads"), keys.size("index_head_dim")) if own else None
    return replace(latent(keys, layer), top_keys=keys.size("index_topk"), indexer=indexer)


def delta_or_gated(keys: Keys, layer: int) -> Attention:
    listed = keys.of_layer("layer_types", layer, ("full_attention", "linear_attention"))
    if listed == "linear_attention" if listed else all_but_every("full_attention_interval")(keys, layer):
        names = ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim")
        return DeltaAttention(*(keys.size(f"linear_{name}") for name in names))
    return Grouped(qk_norm="head", gated=True)(keys, layer)


@dataclass(frozen=True)
class Dense:
    width: str = "intermediate_size"
    bias: bool | str = False
    activation: Activation | None = None
    """None: gated, by the function that the config names."""

    def __call__(self, keys: Keys, layer: int) -> Mlp:
        function = keys.get("hidden_activation") or keys.get("hidden_act") or "silu"
        activation = self.activation or ("swiglu" if function in ("silu", "swish") else "gated")
        return Mlp(keys.size(self.width), activation, _is_on(keys, self.bias))


def qwen_routes(keys: Keys, layer: int) -> bool:
    return (
        layer not in (keys.items("mlp_only_layers") or ())
        and (layer + 1) % keys.size("decoder_sparse_step") == 0
    )


def deepseek_routes(keys: Keys, layer: int) -> bool:
    if listed := keys.of_layer("mlp_layer_types", layer, ("dense", "sparse")):
        return bool(listed == "sparse")
    if isinstance(keys.get("moe_layer_freq"), list):
        return bool(keys.of_layer("moe_layer_freq", layer, (0, 1)))
    return (
        layer >= keys.optional("first_k_dense_replace")
        and layer % (keys.optional("moe_layer_freq") or 1) == 0
    )


def llama4_routes(keys: Keys, layer: int) -> bool:
    listed = keys.items("moe_layers")
    return (layer + 1) % keys.size("interleave_moe_layer_step") == 0 if listed is None else layer in listed


def ernie_routes(keys: Keys, layer: int) -> bool:
    ended = keys.get("moe_layer_end_index") != -1 and layer > keys.optional("moe_layer_end_index")
    started = layer >= keys.optional("moe_layer_start_index")
    return started and not ended and (layer + 1) % keys.size("moe_layer_interval") == 0


EXPERT_COUNTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")


@dataclass(frozen=True)
class Routed:
    expert: Dense = Dense()
    routes: Rule = always
    otherwise: Dense = Dense()
    shared_count: str | int = 0
    """How many shared experts of a routed one's width there are, or the key that says."""
    shared_width: str | None = None
    """The key with the width of all shared experts together, where that is not a routed one's."""
    gated_shared: bool = False
    router_bias: bool = False

    def __call__(self, keys: Keys, layer: int) -> FeedForward:
        if not self.routes(keys, layer):
            return self.otherwise(keys, layer)
        count, expert = keys.size(*EXPERT_COUNTS), self.expert(keys, layer)
        shared = keys.optional(self.shared_count) if isinstance(self.shared_count, str) else self.shared_count
        width = keys.optional(self.shared_width) if self.shared_width else shared * expert.width
        return Experts(
            count,
            keys.size("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_k", high=count),
            expert,
            shared=replace(expert, width=width) if width else None,
            shared_gate=self.gated_shared and width > 0,
            router_bias=self.router_bias,
            latent=keys.optional("routed_expert_hidden_size") and keys.size("routed_expert_hidden_size"),
        )

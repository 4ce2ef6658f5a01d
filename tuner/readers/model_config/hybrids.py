"""The layers of families that mix several kinds of attention in a way of their own."""

from dataclasses import replace

from tilewright.analytical.capacity.attention import Attention, CompressedAttention, DeltaAttention, Indexer
from tilewright.analytical.capacity.blocks import FeedForward
from tilewright.analytical.errors import InputError
from tilewright.tuner.readers.model_config.keys import Keys
from tilewright.tuner.readers.model_config.layers import Dense, Grouped, Routed, all_but_every, latent

_SPARSE_RATIO = 4
_RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}


def deepseek_v4_attention(keys: Keys, layer: int) -> Attention:
    """Return attention to a window, and to a compressed past that is searched or read whole."""
    if listed := keys.of_layer("layer_types", layer, tuple(_RATIOS)):
        ratio = _RATIOS[listed]
    elif (ratio := keys.of_layer("compress_ratios", layer, tuple(_RATIOS.values()))) is None:
        raise InputError("compress_ratios or layer_types is missing")
    sizes = ("num_attention_heads", "head_dim", "q_lora_rank", "o_groups", "o_lora_rank", "sliding_window")
    heads, head_dim, q_rank, groups, out_rank, window = map(keys.size, sizes)
    block = CompressedAttention(heads, head_dim, q_rank, groups, out_rank, window, int(ratio))
    if ratio != _SPARSE_RATIO:
        return block
    indexer = Indexer(keys.size("index_n_heads"), keys.size("index_head_dim"))
    return replace(block, top_keys=keys.size("index_topk"), indexer=indexer)


def kimi_attention(keys: Keys, layer: int) -> Attention:
    """Return Kimi Delta Attention in the listed layers, which count from 1, and MLA in the others."""
    linear = keys.section("linear_attn_config")
    if layer + 1 not in (linear.items("kda_layers") or ()):
        return latent(keys, layer)
    heads, dim = linear.size("num_heads"), linear.size("head_dim")
    taps, full_gate = linear.size("short_conv_kernel_size"), linear.flag("use_full_rank_gate")
    return DeltaAttention(heads, heads, dim, dim, taps, decay_rank=dim, gate_rank=0 if full_gate else dim)


def minimax_m3_attention(keys: Keys, layer: int) -> Attention:
    """Return grouped-query attention, in most layers only to the blocks that an indexer picks."""
    nested = keys.section("sparse_attention_config")
    listed = keys.of_layer("layer_types", layer, ("full_attention", "minimax_m3_sparse"))
    block = Grouped(qk_norm="head", gated=keys.flag("attention_output_gate"))(
        keys.having(layer_types=None), layer
    )
    if not (
        listed == "minimax_m3_sparse" if listed else nested.of_layer("sparse_attention_freq", layer, (0, 1))
    ):
        return block

    def size(nested_key: str, key: str) -> int:
        return keys.size(key) if nested.get(nested_key) is None else nested.size(nested_key)

    window = size("sparse_topk_blocks", "index_topk_blocks") * size("sparse_block_size", "index_block_size")
    indexer = Indexer(
        size("sparse_num_index_heads", "index_n_heads"), size("sparse_index_dim", "index_head_dim")
    )
    return replace(block, window=window, indexer=indexer)


def _shares_cache(keys: Keys, layer: int) -> bool:
    return 0 < keys.size("num_hidden_layers") - keys.optional("num_kv_shared_layers") <= layer


def gemma4_attention(keys: Keys, layer: int) -> Attention:
    """Return a Gemma 4 layer's attention.

    Layers that see the whole context have wider heads, and the last layers may have no cache.
    """
    block = Grouped(qk_norm="head", local=all_but_every("sliding_window_pattern"))(keys, layer)
    if not block.window:
        block = replace(block, head_dim=keys.size("global_head_dim"))
        if keys.flag("attention_k_eq_v"):
            kv_heads = keys.size("num_global_key_value_heads", "num_key_value_heads", high=block.heads)
            block = replace(block, kv_heads=kv_heads, kv_projections=1)
    return replace(block, kv_projections=0) if _shares_cache(keys, layer) else block


def gemma4_feed_forward(keys: Keys, layer: int) -> FeedForward:
    """Return a Gemma 4 layer's feed-forward block.

    Where there are experts, the dense block runs beside them, as a shared expert does.
    """
    if keys.flag("enable_moe_block"):
        return Routed(Dense("moe_intermediate_size", activation="gated"), shared_width="intermediate_size")(
            keys, layer
        )
    block = Dense(activation="gated")(keys, layer)
    doubled = keys.flag("use_double_wide_mlp") and _shares_cache(keys, layer)
    return replace(block, width=2 * block.width) if doubled else block

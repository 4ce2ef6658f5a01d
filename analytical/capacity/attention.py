"""The kinds of attention, and one chip's share of the weights, the cache and the kernels of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilewright.analytical.capacity.blocks import Matrix
from tilewright.analytical.capacity.work import ACTIVATION_BYTES, AttentionWork, Step, VectorWork

_STATE_BYTES = 4
"""Recurrent state accumulates, so it stays in fp32."""

Kernels = Iterator[tuple[str, AttentionWork | VectorWork]]
"""The launches of one layer besides its matmuls, by name."""


class _CacheReader(NamedTuple):
    """One chip's query heads, and the cache that they read."""

    heads: int
    pair_macs: float
    """The multiply-adds of one head for one query and one key."""
    key_bytes: float
    """The bytes of one position in the cache."""
    kind: Literal["softmax", "index"] = "softmax"
    kv_heads: int = 1

    def work(self, step: Step, keys: float, picked: float = 0.0) -> AttentionWork:
        """Return attention to `keys` positions in a row, and to `picked` more that each token chose.

        A decode step reads the cache once for all of a sequence's tokens. A prompt's keys stay in L2.
        """
        tokens = step.sequences * step.tokens
        queries = tokens * self.heads
        scores = queries * (keys + picked)
        counts = (self.kind, scores * self.pair_macs, scores, queries)
        own_bytes, cache_bytes = queries * self.pair_macs * ACTIVATION_BYTES, keys * self.key_bytes
        if step.name == "prefill":
            return AttentionWork(*counts, own_bytes + tokens * self.key_bytes)
        hbm_bytes, gathered_bytes = own_bytes + step.sequences * cache_bytes, tokens * picked * self.key_bytes
        return AttentionWork(*counts, hbm_bytes, gathered_bytes, cache_bytes / self.kv_heads)


def _preparation(step: Step, width: float, kernels: int) -> tuple[str, VectorWork]:
    """Return the small kernels around attention, which read and write `width` values a token twice."""
    moved = 4 * step.sequences * step.tokens * width * ACTIVATION_BYTES
    return "rotary, norms and cache writes", VectorWork(moved, kernels)


def _cube_share(kv_bytes: float) -> float:
    """Return the time of a multiply-add on the cache, as a share of a 16-bit one.

    Kernels that attend to an 8-bit latent quantise their queries too, and run at the 8-bit rate.
    """
    return min(1.0, kv_bytes / ACTIVATION_BYTES)


class Indexer(NamedTuple):
    """Scores every position, so that attention need only read the best."""

    heads: int
    head_dim: int

    def matrices(self, hidden: int, query_rank: int) -> list[Matrix]:
        return [
            Matrix("indexer query", self.heads * self.head_dim, query_rank or hidden),
            Matrix("indexer key", self.head_dim + self.heads, hidden, "unquantised"),
        ]

    def kernels(self, step: Step, keys: float, kv_bytes: float) -> Kernels:
        reader = _CacheReader(
            self.heads, self.head_dim * _cube_share(kv_bytes), self.head_dim * kv_bytes, "index"
        )
        yield "indexer", reader.work(step, keys)
        yield "indexer's rotary and cache writes", _preparation(step, self.heads * self.head_dim / 2, 4)[1]


@dataclass(frozen=True)
class GroupedAttention:
    """Multi-head, grouped-query or multi-query attention."""

    heads: int
    kv_heads: int
    head_dim: int
    qkv_bias: bool = False
    out_bias: bool = False
    gated: bool = False
    """The query projection also gives a gate for the output."""
    window: int | None = None
    chunked: bool = False
    """The window starts anew every `window` positions instead of sliding."""
    vectors: int = 0
    """Parameters outside its matrices, such as query and key norms."""
    kv_projections: int = 2
    """1 if the values are made from the keys; 0 if the layer reads an earlier layer's cache."""
    indexer: Indexer | None = None
    """If there is one, the window is the blocks of positions that it picks from the whole cache."""

    def splits(self, tp: int) -> bool:
        return self.heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def _widths(self, tp: int) -> tuple[int, int]:
        """Return the widths of the queries and of the keys. Past `kv_heads` chips, KV heads are copied."""
        return self.heads // tp * self.head_dim, max(1, self.kv_heads // tp) * self.head_dim

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        queries, keys = self._widths(tp)
        return [
            Matrix(
                "qkv", queries * (1 + self.gated) + keys * self.kv_projections, hidden, bias=self.qkv_bias
            ),
            Matrix("attention out", hidden, queries, bias=self.out_bias),
            *(self.indexer.matrices(hidden, 0) if self.indexer else ()),
        ]

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        width = 2 * self._widths(tp)[1] if self.kv_projections else 0
        if self.indexer:
            return length * (width + self.indexer.head_dim) * kv_bytes
        return min(length, self.window or length) * width * kv_bytes

    def kernels(self, tp: int, step: Step, kv_bytes: float) -> Kernels:
        queries, keys = self._widths(tp)
        reader = _CacheReader(
            self.heads // tp, 2 * self.head_dim, 2 * keys * kv_bytes, kv_heads=keys // self.head_dim
        )
        name = f"attention, window {self.window}" if self.window else "attention"
        yield name, reader.work(step, step.keys(self.window, self.chunked))
        yield _preparation(step, queries + 2 * keys, 3 + 2 * bool(self.vectors) + self.gated)
        if self.indexer:
            yield from self.indexer.kernels(step, step.keys(), kv_bytes)


@dataclass(frozen=True)
class LatentAttention:
    """DeepSeek's MLA. Every chip of a group holds the whole cache, which has no heads to split."""

    heads: int
    q_rank: int
    """0 if queries are not compressed."""
    kv_rank: int
    nope_dim: int
    rope_dim: int
    v_dim: int
    bias: bool = False
    top_keys: int | None = None
    indexer: Indexer | None = None
    """None with `top_keys`: it uses an earlier layer's choice."""
    gated: bool = False

    @property
    def vectors(self) -> int:
        return self.q_rank + self.kv_rank + (2 * self.indexer.head_dim if self.indexer else 0)

    def splits(self, tp: int) -> bool:
        return self.heads % tp == 0

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        heads = self.heads // tp
        # Decoding moves `kv up` to the query and the output, and so attends to the latent itself.
        absorbed = Matrix("", 0, 0, "unquantised", only="decode", copies=heads, borrowed=True)
        return [
            Matrix("latent down", self.q_rank + self.kv_rank + self.rope_dim, hidden, bias=self.bias),
            Matrix("query up", heads * (self.nope_dim + self.rope_dim), self.q_rank or hidden),
            Matrix("kv up", heads * (self.nope_dim + self.v_dim), self.kv_rank, only="prefill"),
            absorbed._replace(name="key absorb", n=self.kv_rank, k=self.nope_dim),
            absorbed._replace(name="value absorb", n=self.v_dim, k=self.kv_rank),
            *[Matrix("attention gate", heads * self.v_dim, hidden)] * self.gated,
            Matrix("attention out", hidden, heads * self.v_dim, bias=self.bias),
            *(self.indexer.matrices(hidden, self.q_rank) if self.indexer else ()),
        ]

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        index_dim = self.indexer.head_dim if self.indexer else 0
        return length * (self.kv_rank + self.rope_dim + index_dim) * kv_bytes

    def kernels(self, tp: int, step: Step, kv_bytes: float) -> Kernels:
        pair_macs: float = self.rope_dim + self.nope_dim + self.v_dim
        # Sparse kernels attend to the latent in prefill too, as each token has keys of its own.
        if step.name == "decode" or self.top_keys:
            pair_macs = self.rope_dim + 2 * self.kv_rank * _cube_share(kv_bytes)
        reader = _CacheReader(self.heads // tp, pair_macs, (self.kv_rank + self.rope_dim) * kv_bytes)
        keys = step.keys(self.top_keys)
        yield "attention", reader.work(step, 0, keys) if self.top_keys else reader.work(step, keys)
        yield _preparation(step, reader.heads * self.rope_dim + self.q_rank + self.kv_rank, 5 + self.gated)
        if self.indexer:
            yield from self.indexer.kernels(step, step.keys(), kv_bytes)


@dataclass(frozen=True)
class CompressedAttention:
    """DeepSeek-V4's: all heads share one vector as key and value, over a window and a compressed past."""

    heads: int
    head_dim: int
    q_rank: int
    out_groups: int
    out_rank: int
    window: int
    ratio: int
    """The positions that one compressed entry stands for; 0 if the layer has only the window."""
    top_keys: int | None = None
    indexer: Indexer | None = None

    @property
    def vectors(self) -> int:
        return self.q_rank + self.head_dim + self.heads

    def splits(self, tp: int) -> bool:
        return self.heads % tp == 0 and self.out_groups % tp == 0

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        groups, width = self.out_groups // tp, self.heads * self.head_dim
        found = [
            Matrix("latent down", self.q_rank + self.head_dim, hidden),
            Matrix("query up", width // tp, self.q_rank),
            Matrix("attention out, by group", self.out_rank, width / self.out_groups, copies=groups),
            Matrix("attention out", hidden, groups * self.out_rank),
        ]
        if self.ratio:
            # An entry and its gate. With an indexer, entries overlap, and its keys are compressed too.
            compressed = 2 * (self.head_dim + self.indexer.head_dim) if self.indexer else self.head_dim
            found.append(Matrix("compressor", 2 * compressed, hidden, "unquantised"))
        return found + (self.indexer.matrices(hidden, self.q_rank) if self.indexer else [])

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        entry = self.head_dim + (self.indexer.head_dim if self.indexer else 0)
        past = length // self.ratio * entry if self.ratio else 0
        return (min(length, self.window) * self.head_dim + past) * kv_bytes

    def kernels(self, tp: int, step: Step, kv_bytes: float) -> Kernels:
        reader = _CacheReader(self.heads // tp, 2 * self.head_dim, self.head_dim * kv_bytes)
        near = step.keys(self.window)
        entries = step.keys() / self.ratio if self.ratio else 0.0
        if self.indexer and self.top_keys:
            picked = step.keys(self.top_keys * self.ratio) / self.ratio
            yield "sparse attention", reader.work(step, near, picked)
            yield from self.indexer.kernels(step, entries, kv_bytes)
        else:
            yield "attention", reader.work(step, near + entries)
        yield _preparation(step, reader.heads * self.head_dim / 2, 5 + bool(self.ratio))


@dataclass(frozen=True)
class DeltaAttention:
    """Gated DeltaNet: linear attention, with a state of fixed size in place of a cache."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    conv_taps: int
    decay_rank: int = 0
    """Kimi's variant lets each channel decay on its own, through a projection of this rank."""
    gate_rank: int = 0
    """The rank of the projection that gives the output's gate; 0 if it is full."""

    @property
    def _channels(self) -> int:
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim

    @property
    def _state(self) -> int:
        return self.value_heads * self.key_dim * self.value_dim

    @property
    def vectors(self) -> int:
        return self._channels * self.conv_taps + 2 * self.value_heads + self.value_dim

    def splits(self, tp: int) -> bool:
        return self.key_heads % tp == 0 and self.value_heads % tp == 0

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        heads = self.value_heads // tp
        decay = Matrix("linear attention decay", heads * self.key_dim, self.decay_rank, "unquantised")
        values, gates = heads * self.value_dim, heads + (self.decay_rank or heads) + self.gate_rank
        return [
            Matrix("linear attention in", self._channels // tp + (0 if self.gate_rank else values), hidden),
            Matrix("linear attention gates", gates, hidden, "unquantised"),
            *[decay] * bool(self.decay_rank),
            *[Matrix("linear attention gate", values, self.gate_rank, "unquantised")] * bool(self.gate_rank),
            Matrix("linear attention out", hidden, values),
        ]

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        return (self._state * _STATE_BYTES + self._channels * (self.conv_taps - 1) * ACTIVATION_BYTES) / tp

    def kernels(self, tp: int, step: Step, kv_bytes: float) -> Kernels:
        tokens = step.sequences * step.tokens
        # The state is read once. It is written for each token of a draft, any of which may be the last kept.
        states = step.sequences + (tokens if step.name == "decode" else step.sequences)
        hbm_bytes = states * self.cache_bytes(tp, 0, kv_bytes)
        # Each token reads the state by its key, corrects it, and reads it by its query.
        macs = 3 * tokens * self._state / tp
        yield "linear attention", AttentionWork("linear", macs, 0, 0, hbm_bytes)
        yield "convolution, gates and norms", _preparation(step, self._channels / tp, 8)[1]


Attention = GroupedAttention | LatentAttention | CompressedAttention | DeltaAttention

"""The blocks that a language model's layers are made of, and one chip's share of each."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

ACTIVATION_BYTES = 2
_STATE_BYTES = 4
"""Recurrent state accumulates, so it stays in fp32."""

Role = Literal["dense", "expert", "unquantised"]
Activation = Literal["swiglu", "clamped swiglu", "gated", "plain"]
"""`gated` is another function than SiLU on one half of the columns; `plain` has no gate."""


class Matrix(NamedTuple):
    """One chip's share of a weight. A side that does not split evenly is a fraction until it is padded."""

    name: str
    n: float
    k: float
    role: Role = "dense"
    bias: bool = False
    activation: Activation | None = None
    """What is applied to its output."""
    only: Literal["prefill", "decode"] | None = None
    heads: int = 0
    """If set, it is another matrix seen head by head, and holds no weights of its own."""

    @property
    def parameters(self) -> float:
        return 0 if self.heads else self.n * (self.k + self.bias)


class Step(NamedTuple):
    """The work of one attention group: whole prompts, or one decode step."""

    name: Literal["prefill", "decode"]
    sequences: int
    tokens: int
    """New tokens per sequence."""
    first: int
    last: int
    """Costs are means over the positions after `first`, up to `last`."""

    def keys(self, window: int | None = None, chunked: bool = False) -> float:
        """The mean number of positions that a token attends to."""

        def pairs(length: int) -> int:
            if window is None or length <= window:
                return length * (length + 1) // 2
            if chunked:
                return length // window * pairs(window) + pairs(length % window)
            return pairs(window) + (length - window) * window

        return (pairs(self.last) - pairs(self.first)) / (self.last - self.first)


class Core(NamedTuple):
    """What the attention kernel itself must do for one sequence."""

    name: str
    operations: float
    hbm_bytes: float


def _core(name: str, step: Step, keys: float, pair_macs: int, key_bytes: float, own_values: int) -> Core:
    """A decode step reads the cache; a prompt's tokens need to pass through only once."""
    cached = keys * key_bytes if step.name == "decode" else key_bytes
    hbm_bytes = step.tokens * (cached + own_values * ACTIVATION_BYTES)
    return Core(name, 2 * step.tokens * keys * pair_macs, hbm_bytes)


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

    def splits(self, tp: int) -> bool:
        return self.heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def _widths(self, tp: int) -> tuple[int, int]:
        """Of queries, and of keys and values together. Past `kv_heads` chips, KV heads are copied."""
        return self.heads // tp * self.head_dim, 2 * max(1, self.kv_heads // tp) * self.head_dim

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        queries, kv = self._widths(tp)
        return [
            Matrix("qkv", queries * (1 + self.gated) + kv, hidden, bias=self.qkv_bias),
            Matrix("attention out", hidden, queries, bias=self.out_bias),
        ]

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        return min(length, self.window or length) * self._widths(tp)[1] * kv_bytes

    def cores(self, tp: int, step: Step, kv_bytes: float) -> list[Core]:
        queries, kv = self._widths(tp)
        name = f"attention, window {self.window}" if self.window else "attention"
        keys = step.keys(self.window, self.chunked)
        return [_core(name, step, keys, 2 * queries, kv * kv_bytes, 2 * queries)]


class Indexer(NamedTuple):
    """Scores every position, so that attention need only read the best."""

    heads: int
    head_dim: int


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

    @property
    def vectors(self) -> int:
        return self.q_rank + self.kv_rank + (2 * self.indexer.head_dim if self.indexer else 0)

    def splits(self, tp: int) -> bool:
        return self.heads % tp == 0

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        heads = self.heads // tp
        found = [
            Matrix("latent down", self.q_rank + self.kv_rank + self.rope_dim, hidden, bias=self.bias),
            Matrix("query up", heads * (self.nope_dim + self.rope_dim), self.q_rank or hidden),
            Matrix("kv up", heads * (self.nope_dim + self.v_dim), self.kv_rank, only="prefill"),
            # Decoding moves `kv up` to the query and the output, and so attends to the latent itself.
            Matrix("key absorb", self.kv_rank, self.nope_dim, "unquantised", only="decode", heads=heads),
            Matrix("value absorb", self.v_dim, self.kv_rank, "unquantised", only="decode", heads=heads),
            Matrix("attention out", hidden, heads * self.v_dim, bias=self.bias),
        ]
        if index := self.indexer:
            found += [
                Matrix("indexer query", index.heads * index.head_dim, self.q_rank or hidden),
                Matrix("indexer key", index.head_dim + index.heads, hidden, "unquantised"),
            ]
        return found

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        return (
            length
            * (self.kv_rank + self.rope_dim + (self.indexer.head_dim if self.indexer else 0))
            * kv_bytes
        )

    def cores(self, tp: int, step: Step, kv_bytes: float) -> list[Core]:
        per_head = self.rope_dim + (2 * self.kv_rank if step.name == "decode" else self.nope_dim + self.v_dim)
        width, latent_bytes = self.heads // tp * per_head, (self.kv_rank + self.rope_dim) * kv_bytes
        found = [_core("attention", step, step.keys(self.top_keys), width, latent_bytes, width)]
        if index := self.indexer:
            width = index.heads * index.head_dim
            found.append(_core("indexer", step, step.keys(), width, index.head_dim * kv_bytes, width))
        return found


@dataclass(frozen=True)
class DeltaAttention:
    """Gated DeltaNet: linear attention, with a state of fixed size in place of a cache."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    conv_taps: int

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
        values = self.value_heads * self.value_dim
        return [
            Matrix("linear attention in", (self._channels + values) // tp, hidden),
            Matrix("linear attention gates", 2 * self.value_heads // tp, hidden, "unquantised"),
            Matrix("linear attention out", hidden, values // tp),
        ]

    def cache_bytes(self, tp: int, length: int, kv_bytes: float) -> float:
        return (self._state * _STATE_BYTES + self._channels * (self.conv_taps - 1) * ACTIVATION_BYTES) / tp

    def cores(self, tp: int, step: Step, kv_bytes: float) -> list[Core]:
        # Each token reads the state by its key, corrects it, and reads it by its query.
        operations = 2 * 3 * step.tokens * self._state / tp
        own_bytes = 2 * step.tokens * self._channels / tp * ACTIVATION_BYTES
        return [Core("linear attention", operations, own_bytes + 2 * self.cache_bytes(tp, 0, kv_bytes))]


@dataclass(frozen=True)
class Mlp:
    width: int
    activation: Activation = "swiglu"
    bias: bool = False

    def matrices(self, hidden: int, tp: int, name: str = "mlp", role: Role = "dense") -> list[Matrix]:
        gated, width = self.activation != "plain", self.width / tp
        up = f"{name} gate and up" if gated else f"{name} up"
        return [
            Matrix(up, width * (1 + gated), hidden, role, self.bias, self.activation),
            Matrix(f"{name} down", hidden, width, role, self.bias),
        ]


@dataclass(frozen=True)
class Experts:
    count: int
    top_k: int
    expert: Mlp
    shared: Mlp | None = None
    """All shared experts, side by side."""
    shared_gate: bool = False
    router_bias: bool = False

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        """Those that every token passes through."""
        router = Matrix("router", self.count + self.shared_gate, hidden, "unquantised", self.router_bias)
        return [router, *(self.shared.matrices(hidden, tp, "shared expert") if self.shared else ())]

    def expert_matrices(self, hidden: int, tp: int) -> list[Matrix]:
        """Those of one routed expert."""
        return self.expert.matrices(hidden, tp, "experts", "expert")


Attention = GroupedAttention | LatentAttention | DeltaAttention
FeedForward = Mlp | Experts

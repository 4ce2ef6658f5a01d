"""A language model, as far as its cost depends on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tilewright.analytical.capacity.attention import Attention
from tilewright.analytical.capacity.blocks import Experts, FeedForward, Matrix
from tilewright.analytical.capacity.weights import Weights


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str
    """The config's `model_type`."""
    hidden: int
    vocabulary: int
    attention: Mapping[Attention, int]
    feed_forward: Mapping[FeedForward, int]
    """Both count the layers that have each block."""
    tied: bool
    """The output head is the embedding table."""
    head_bias: bool
    norm_vectors: int
    """Vectors of `hidden` elements in all of the layer norms."""
    float_dtype: str
    """The 16-bit type of activations, and of weights that are not quantised."""
    dense: Weights
    expert: Weights
    """As the checkpoint has them."""
    kv_dtype: str | None = None
    """The type of the KV cache, if the checkpoint is quantised for one."""
    streams: int = 1
    """Copies of the residual stream, which hyper-connections mix before and after each block."""
    layer_inputs: int = 0
    """The width of the embedding that each layer looks up for itself, if it does."""
    max_positions: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def layers(self) -> int:
        return sum(self.attention.values())

    @property
    def experts(self) -> int:
        """Routed experts per layer; 0 in a dense model."""
        return max(block.count if isinstance(block, Experts) else 0 for block in self.feed_forward)

    @property
    def vectors(self) -> int:
        """Parameters outside the matrices and their biases."""
        return self.norm_vectors * self.hidden + sum(n * block.vectors for block, n in self.attention.items())

    @property
    def embeddings(self) -> int:
        """Parameters of the tables that are only looked up."""
        return self.vocabulary * ((0 if self.tied else self.hidden) + self.layers * self.layer_inputs)

    def head(self, tp: int) -> Matrix:
        return Matrix("output head", self.vocabulary / tp, self.hidden, "unquantised", self.head_bias)

    def layer_matrices(self, tp: int) -> list[tuple[Matrix, int]]:
        """Return all matrices but the routed experts', each with the number of layers that have it."""
        blocks = (*self.attention.items(), *self.feed_forward.items())
        found = [(matrix, n) for block, n in blocks for matrix in block.matrices(self.hidden, tp)]
        if self.streams > 1:
            mixes, width = (2 + self.streams) * self.streams, self.streams * self.hidden
            found.append((Matrix("stream mixing", mixes, width, "unquantised"), 2 * self.layers))
        if self.layer_inputs:
            found.append((Matrix("layer input gate", 2 * self.layer_inputs, self.hidden), self.layers))
            found.append((Matrix("layer input", self.hidden, self.layer_inputs), self.layers))
        return found

    @cached_property
    def parameters(self) -> int:
        """The language model's weights, without vision towers or extra prediction layers."""
        return self._count(active=False)

    @cached_property
    def active_parameters(self) -> int:
        """Without the routed experts that a token does not visit."""
        return self._count(active=True)

    def _count(self, active: bool) -> int:
        routed = sum(
            layers * (block.top_k if active else block.count) * matrix.parameters
            for block, layers in self.feed_forward.items()
            if isinstance(block, Experts)
            for matrix in block.expert_matrices(self.hidden, 1)
        )
        dense = sum(layers * matrix.parameters for matrix, layers in self.layer_matrices(1))
        return round(self.embeddings + self.head(1).parameters + self.vectors + dense + routed)

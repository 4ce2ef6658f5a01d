"""What one pass through a model asks of one chip, before any of it is timed."""

from typing import Literal, NamedTuple

from tilewright.analytical.fields import Value

ACTIVATION_BYTES = 2

Fields = tuple[tuple[str, Value], ...]


class Step(NamedTuple):
    """The tokens that one attention group processes: whole prompts, or one decode step."""

    name: Literal["prefill", "decode"]
    sequences: int
    tokens: int
    """New tokens per sequence. A decode step has several if it verifies a draft."""
    first: int
    last: int
    """Costs are means over the positions after `first`, up to `last`."""

    def keys(self, window: int | None = None, chunked: bool = False) -> float:
        """Return the mean number of positions that a token attends to."""

        def pairs(length: int) -> int:
            if window is None or length <= window:
                return length * (length + 1) // 2
            if chunked:
                return length // window * pairs(window) + pairs(length % window)
            return pairs(window) + (length - window) * window

        return (pairs(self.last) - pairs(self.first)) / (self.last - self.first)


class Call(NamedTuple):
    """A problem of one of our operators, as its fields."""

    op: str
    dtype: str
    sizes: tuple[int, ...]
    fields: Fields = ()
    wishes: Fields = ()
    """Fields to drop on a chip whose operator refuses them."""


class AttentionWork(NamedTuple):
    """One launch of an attention kernel."""

    kind: Literal["softmax", "index", "linear"]
    macs: float
    """Multiply-adds, counted at the 16-bit rate: those of an 8-bit cache count half."""
    scores: float
    """Pairs of a query and a key, over all heads. The vector cores handle each."""
    queries: float
    """Tokens times heads."""
    hbm_bytes: float
    gathered_bytes: float = 0.0
    """Cache entries that are picked one by one, for each query token anew."""
    longest_bytes: float = 0.0
    """The cache of one sequence and one KV head, which the cores can share only in part."""

    def part(self, parts: int) -> "AttentionWork":
        return AttentionWork(self.kind, *(each / parts for each in self[1:]))


class VectorWork(NamedTuple):
    """A few small kernels in a row, and the bytes that they move together."""

    hbm_bytes: float
    kernels: int = 1

    def part(self, parts: int) -> "VectorWork":
        return VectorWork(self.hbm_bytes / parts, self.kernels)


class Widening(NamedTuple):
    """Weights that are stored narrower than they are multiplied, and that the vector cores convert."""

    weights: float


class Collective(NamedTuple):
    kind: Literal["all-reduce", "all-gather", "all-to-all"]
    size_bytes: float
    """The whole tensor or, for an all-to-all, what one chip deals out."""
    chips: int


class ExpertLoad(NamedTuple):
    """The tokens at one chip's routed experts, when they are routed at random."""

    rows: float
    experts: float
    """The experts that the chip holds."""
    copies: float
    """The places for experts in the whole replica, over the number of distinct ones."""
    reached: float
    """The experts that the grouped matmuls were timed with."""
    chips: int
    """The sets of experts that work at once. A layer ends when the busiest does."""
    dtype: str
    expert_macs: float
    expert_bytes: float
    """One expert's multiply-adds for one row, and the bytes of its weights."""
    sent_bytes: float
    """What travels between chips for each row, there and back."""


class UnevenGroups(ExpertLoad):
    """The experts of a chip get different numbers of rows, which fill the Cube's blocks badly."""

    __slots__ = ()


class BusiestChip(ExpertLoad):
    """One chip gets more rows, and reads more experts, than the mean chip."""

    __slots__ = ()


Fitted = AttentionWork | VectorWork | Widening | Collective | UnevenGroups | BusiestChip
"""The work whose time comes from the serving model's own constants."""


class Work(NamedTuple):
    name: str
    calls: float
    what: Call | Fitted

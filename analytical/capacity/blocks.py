"""Weight matrices, the feed-forward blocks that are made of them, and one chip's share of each."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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
    block: str = ""
    """The name of the feed-forward block that it belongs to, if it does."""
    only: Literal["prefill", "decode"] | None = None
    copies: int = 1
    """Matrices of this shape that one launch multiplies, each by its own input."""
    borrowed: bool = False
    """It is another matrix seen head by head, and holds no weights of its own."""

    @property
    def parameters(self) -> float:
        return 0 if self.borrowed else self.copies * self.n * (self.k + self.bias)


@dataclass(frozen=True)
class Mlp:
    width: int
    activation: Activation = "swiglu"
    bias: bool = False

    def matrices(self, hidden: int, tp: int, name: str = "mlp", role: Role = "dense") -> list[Matrix]:
        gated, width = self.activation != "plain", self.width / tp
        up = f"{name} gate and up" if gated else f"{name} up"
        return [
            Matrix(up, width * (1 + gated), hidden, role, self.bias, self.activation, name),
            Matrix(f"{name} down", hidden, width, role, self.bias, None, name),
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
    latent: int = 0
    """The width to which tokens are projected before they go to their experts, if they are."""

    def matrices(self, hidden: int, tp: int) -> list[Matrix]:
        """Return the matrices that every token passes through."""
        found = [Matrix("router", self.count + self.shared_gate, hidden, "unquantised", self.router_bias)]
        if self.shared:
            found += self.shared.matrices(hidden, tp, "shared expert")
        if self.latent:
            found += [Matrix("to experts", self.latent, hidden), Matrix("from experts", hidden, self.latent)]
        return found

    def expert_matrices(self, hidden: int, tp: int) -> list[Matrix]:
        """Return the matrices of one routed expert."""
        return self.expert.matrices(self.latent or hidden, tp, "experts", "expert")


FeedForward = Mlp | Experts

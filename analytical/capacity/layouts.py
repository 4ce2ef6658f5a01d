"""The ways to spread one copy of a model over chips."""

from typing import NamedTuple

from tilewright.analytical.capacity import MAX_CHIPS
from tilewright.analytical.capacity.architecture import Architecture

_POWERS = tuple(1 << exponent for exponent in range(MAX_CHIPS.bit_length()))
_MAX_TRIED_TP = 64
_MAX_COPIES = 2
"""The most copies of a routed expert, on average, when there are more chips than experts."""


class Layout(NamedTuple):
    """Attention and dense weights are split over `tp` chips, and the routed experts into `ep` sets."""

    tp: int
    ep: int = 1

    @property
    def chips(self) -> int:
        return max(self.tp, self.ep)

    @property
    def groups(self) -> int:
        """Attention groups: each has `tp` chips, a copy of the dense weights, and its own sequences."""
        return self.chips // self.tp

    @property
    def expert_tp(self) -> int:
        """The chips that share one expert."""
        return self.chips // self.ep

    def __str__(self) -> str:
        return f"tp {self.tp}" + (f", ep {self.ep}" if self.ep > 1 else "")


def _splits(model: Architecture, tp: int) -> bool:
    return all(block.splits(tp) for block in model.attention)


def layout_fault(model: Architecture, layout: Layout) -> str | None:
    """Return why no engine could run the model so."""
    if not _splits(model, layout.tp):
        allowed = ", ".join(str(tp) for tp in range(1, MAX_CHIPS + 1) if _splits(model, tp))
        return f"tp {layout.tp} does not split the heads of {model.name} evenly; allowed: {allowed}"
    if layout.ep > 1 and not model.experts:
        return f"ep {layout.ep} needs routed experts, and {model.name} has none"
    if layout.ep > max(1, _MAX_COPIES * model.experts):
        return (
            f"ep {layout.ep} is more than {_MAX_COPIES} chips for each of the {model.experts} routed experts "
            f"of {model.name}; allowed: up to {_MAX_COPIES * model.experts}"
        )
    if layout.chips % min(layout):
        return f"one of tp {layout.tp} and ep {layout.ep} must be a multiple of the other"
    return None


def layouts(model: Architecture, tp: int | None = None, ep: int | None = None) -> list[Layout]:
    """Return the layouts worth trying, fewest chips first.

    Whichever of `tp` and `ep` is not given is varied. Never empty: if nothing is sound, the one layout that
    it holds has a `layout_fault`.
    """
    if tp and ep:
        return [Layout(tp, ep)]
    tried = [
        Layout(each, sets)
        for each in ([tp] if tp else [power for power in _POWERS if power <= _MAX_TRIED_TP])
        for sets in ([ep] if ep else [1, *(each * power for power in _POWERS)])
        if ep or sets <= max(1, min(model.experts, MAX_CHIPS))
    ]
    sound = {each for each in tried if _splits(model, each.tp) and not layout_fault(model, each)}
    return sorted(sound, key=lambda each: (each.chips, -each.tp, -each.ep)) or tried[:1]

"""The ways to spread one copy of a model over chips."""

from typing import NamedTuple

from tilewright.analytical.capacity import MAX_CHIPS
from tilewright.analytical.capacity.architecture import Architecture

_POWERS = tuple(1 << exponent for exponent in range(MAX_CHIPS.bit_length()))
_MAX_TRIED_TP = 64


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
    """Why no engine could run the model so."""
    if not _splits(model, layout.tp):
        allowed = ", ".join(str(tp) for tp in range(1, MAX_CHIPS + 1) if _splits(model, tp))
        return f"tp {layout.tp} does not split the heads of {model.name} evenly; allowed: {allowed}"
    if layout.ep > max(1, model.experts):
        return f"ep {layout.ep} needs as many routed experts, and {model.name} has {model.experts or 'none'}"
    if layout.chips % min(layout):
        return f"one of tp {layout.tp} and ep {layout.ep} must be a multiple of the other"
    return None


def layouts(model: Architecture, tp: int | None = None, ep: int | None = None) -> list[Layout]:
    """Those worth trying, fewest chips first. Giving only one of `tp` and `ep` fixes the number of chips.

    Never empty: if nothing is sound, the one layout that it holds has a `layout_fault`.
    """
    if tp and ep:
        return [Layout(tp, ep)]
    tps = [each for each in _POWERS if each <= _MAX_TRIED_TP]
    if tp:
        tried = [Layout(tp, 1), Layout(tp, tp)]
    elif ep == 1:
        tried = [Layout(each, 1) for each in tps]
    elif ep:
        tried = [Layout(each, ep) for each in tps if each <= ep]
    else:
        tried = [Layout(each, sets) for each in tps for sets in _POWERS if sets == 1 or sets >= each]
    sound = {each for each in tried if _splits(model, each.tp) and not layout_fault(model, each)}
    return sorted(sound, key=lambda each: (each.chips, -each.tp, -each.ep)) or tried[:1]

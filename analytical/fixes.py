"""The changes to a kernel's source that some tilings need in order to compute the right answer."""

from collections.abc import Iterable, Sized
from typing import NamedTuple

DISABLE_GEMV = "disable-gemv"
PAD_SINGLE_ROW = "pad-single-row"
MMAD_BARRIER = "mmad-barrier"

FIX_MARGIN = 0.01
"""A tiling that needs a fix wins only if it is faster by more than this than every tiling that needs none."""


class Fix(NamedTuple):
    fault: str
    """What goes wrong without the fix, as a clause that starts a sentence."""
    change: str
    """What to change in the kernel's source, as an imperative clause."""


_GEMV = "A block of one row puts the sample's Mmad into GEMV mode, which gives wrong output"

FIXES = {
    DISABLE_GEMV: Fix(_GEMV, "set mmadParams.disableGemv = true"),
    PAD_SINGLE_ROW: Fix(_GEMV, "pad its m to 16"),
    MMAD_BARRIER: Fix(
        "The sample's accumulating Mmads race on a small block, which gives wrong output",
        "call PipeBarrier<PIPE_M>() after each Mmad with (m / 16) * (n / 16) < 10",
    ),
}
"""Every name that `Problem.requires` can return."""


def ranking_time(time: float, requires: Sized) -> float:
    """Return the time by which a tiling competes, given the fixes that it requires. It is never shown."""
    return time * (1 + FIX_MARGIN) if len(requires) else time


def describe(names: Iterable[str]) -> str:
    """Return one sentence for each named fix: what goes wrong without it, and what to change."""
    return " ".join(
        f"{FIXES[name].fault}: {FIXES[name].change}, or use the patch from `tilewright export`."
        for name in names
    )

"""Sentences that say why a lookup gave an estimate, though the store knows the shape."""

from collections.abc import Mapping
from typing import Any


def hints(result: Mapping[str, Any]) -> list[str]:
    """One sentence for each of a result's `withheld` and `tuned_with` entries."""
    which = "this tiling" if result.get("origin") == "given" else "a stored tiling"
    withheld = [f"{which} is not served: {each['reason']}" for each in result.get("withheld", ())]
    others = (
        ", ".join(f"no {name}" if value in (None, "") else f"{name} {value}" for name, value in each.items())
        for each in result.get("tuned_with", ())
    )
    return [*withheld, *(f"this shape is tuned with {each}; ask for that to get it" for each in others)]

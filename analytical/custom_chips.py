"""A user's own chip, from a few figures laid over a known chip or a family."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.analytical.chips import Chip, Chips, families, shipped
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice, is_blank, quote, real_number, whole_number

_KIB, _MIB = 1 << 10, 1 << 20
# Wide enough for any what-if, and narrow enough to catch a figure in the wrong unit.
_WHOLE = {
    "cube_cores": (1, 256),
    "vector_cores": (1, 512),
    "mhz": (100, 10_000),
    "l1_bytes": (64 * _KIB, 8 * _MIB),
    "l0a_bytes": (8 * _KIB, _MIB),
    "l0b_bytes": (8 * _KIB, _MIB),
    "l0c_bytes": (8 * _KIB, 4 * _MIB),
    "l0_scale_bytes": (0, _MIB),
    "ub_bytes": (32 * _KIB, 8 * _MIB),
    "bias_bytes": (0, _MIB),
}
_REAL = {
    "l2_mib": (1, 16_384),
    "hbm_gib": (1, 16_384),
    "hbm_tb_per_s": (0.01, 100),
    "l0a_bytes_per_cycle": (16, 8192),
    "l0b_bytes_per_cycle": (16, 8192),
    "l2_bytes_per_cycle": (8, 4096),
}
KEYS = ("name", "base", "family", "soc", "source", *_WHOLE, *_REAL)


def chip_name(raw: object) -> str:
    name = str(raw).strip()
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII) or name.lower().strip("_-") == "ascend":
        raise InputError(f"a chip's name is up to 64 letters, digits, '.', '_' and '-', not {quote(raw)}")
    if name.lower().removeprefix("ascend").lstrip("_-") in map(str.lower, shipped().aliases):
        raise InputError(f"{name} is short for another chip; choose another name")
    return name


def _figures(given: Mapping[str, object]) -> dict[str, Any]:
    figures: dict[str, Any] = {
        key: whole_number(key, given[key], *bounds) for key, bounds in _WHOLE.items() if key in given
    }
    for key, (low, high) in _REAL.items():
        if key in given:
            figures[key] = real_number(key, given[key])
            if not low <= figures[key] <= high:
                raise InputError(f"{key} must be from {low} to {high}, not {quote(given[key])}")
    return figures


def custom_chip(values: Mapping[str, object], chips: Chips) -> Chip:
    """Return the chip that a `name`, a `base` chip or a `family`, and figures describe.

    Raises `InputError`.
    """
    given = {key.strip().lower(): raw for key, raw in values.items() if not is_blank(raw)}
    if unknown := [key for key in given if key not in KEYS]:
        raise InputError(f"a chip has no {quote(unknown[0])}; allowed: {', '.join(KEYS)}")
    if "name" not in given:
        raise InputError("the chip needs a name")
    if ("base" in given) == ("family" in given):
        raise InputError(f"give either base, the chip to start from, or family: {', '.join(families())}")
    name, figures = chip_name(given["name"]), _figures(given)
    soc = chip_name(given["soc"]) if "soc" in given else None
    source = " ".join(str(given.get("source", "the user's figures")).split())[:200]
    if "base" in given:
        base = chips.find(given["base"])
        return replace(base, name=name, soc=soc or base.soc, source=f"{base.name}; {source}", **figures)
    family = str(choice("family", "", families()).parse(given["family"]))
    figures = {**families()[family].figures, **figures}
    if missing := [key for key in (*_WHOLE, *_REAL) if key not in figures]:
        raise InputError(f"the chip lacks {', '.join(missing)}")
    return Chip(name=name, soc=soc or name, family=family, source=source, **figures)

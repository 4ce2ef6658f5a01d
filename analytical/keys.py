"""The text of stored keys. A change to anything here hides what users have stored."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import quote

from tilewright.analytical.chips import Chip
from tilewright.analytical.fields import Field, Value

_LONGEST_LIST = 400
"""A longer list of values is hashed, because PostgreSQL cannot index very long text."""


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def capacities(chip: Chip) -> str:
    """Return a digest of what legality rests on: the family, the cores and the buffers."""
    buffers = (chip.l1_bytes, chip.l0a_bytes, chip.l0b_bytes, chip.l0c_bytes, chip.l0_scale_bytes)
    return digest(chip.family, chip.cube_cores, chip.vector_cores, *buffers, chip.ub_bytes, chip.bias_bytes)


@lru_cache(maxsize=256)
def hardware_key(chip: Chip) -> str:
    """Return what all profiles of one device share, whatever their names, rates and calibrations.

    The SoC is part of it. The 910B3 and the 910B4 have the same cores and buffers, but one has twice the
    bandwidth of the other, so a time measured on one is not a measurement of the other.
    """
    return f"{chip.soc}:{capacities(chip)}"


def values_text(values: Iterable[tuple[str, Value]]) -> str:
    """Return named values in one order, with no character that separates the parts of a key."""
    text = ",".join(f"{name}={_escaped(value)}" for name, value in sorted(values))
    return text if len(text) <= _LONGEST_LIST else hashlib.sha256(text.encode()).hexdigest()[:32]


def _escaped(value: Value) -> Value:
    return quote(value, safe="") if isinstance(value, str) and not value.isalnum() else value


def kind_key(op: str, hardware: str, settings: Iterable[Field], values: Mapping[str, Value]) -> str:
    """Return a problem without its shape.

    `settings` are the operator's other fields; defaults are left out.
    """
    given = [(each.name, value) for each in settings if not each.is_default(value := values.get(each.name))]
    return f"2|{op}|{hardware}|{values_text(given)}"


@lru_cache(maxsize=1024)
def narrowing_key(pins: tuple[tuple[str, Value], ...], allow: tuple[str, ...]) -> str:
    """Return what a request adds to its problem."""
    return f"{values_text(pins)}|{','.join(sorted(allow))}"


def tiling_key(fields: Iterable[Field], tiling: Mapping[str, Value]) -> str:
    """Return a tiling as canonical JSON, without the fields that are at their declared defaults."""
    defaults = {each.name: each.default for each in fields if each.default is not None}
    given = {name: value for name, value in tiling.items() if value != defaults.get(name)}
    return json.dumps(given, sort_keys=True, separators=(",", ":"))

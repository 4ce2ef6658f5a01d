"""Chips as data, and the catalogue that finds them by name."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote as url_quote

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, text_field

DEFAULT_CHIP = "Ascend950PR_9589"
CHIP_FIELD = text_field("chip", f"A CANN SoC name, such as 950PR or 910B4. Default: {DEFAULT_CHIP}.")


@dataclass(frozen=True)
class Calibration:
    """One operator's fitted constants, and the relative error that cross-validation found per dtype."""

    constants: Mapping[str, float]
    bands: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Chip:
    """One SoC. Buffers and `*_per_cycle` rates are per core; `chips.toml` gives the sources."""

    name: str
    soc: str
    """The CANN SoC name: `name` itself, unless this is a user's profile of that SoC."""
    family: str
    cube_cores: int
    vector_cores: int
    mhz: int
    l2_mib: float
    hbm_gib: float
    hbm_tb_per_s: float
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    l0_scale_bytes: int
    ub_bytes: int
    bias_bytes: int
    l0a_bytes_per_cycle: float
    l0b_bytes_per_cycle: float
    l2_bytes_per_cycle: float
    line_bytes: int
    macs_per_cycle: Mapping[str, int]
    source: str
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    """By operator. Where one is missing, the family's shipped calibration holds."""

    @property
    def l2_tb_per_s(self) -> float:
        return self.l2_bytes_per_cycle * self.cube_cores * self.mhz / 1e6

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Chip":
        fits = {op: Calibration(**fit) for op, fit in document["calibrations"].items()}
        return cls(**{**document, "calibrations": fits})


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("chips.toml").read_text(encoding="utf-8"))


def families() -> dict[str, dict[str, Any]]:
    """The figures that all chips of a family share."""
    return dict(_data()["families"])


def aliases() -> dict[str, str]:
    return dict(_data()["aliases"])


def ini_clock_corrections() -> dict[str, dict[object, int]]:
    return dict(_data()["ini_clock_corrections"])


@cache
def _shipped() -> tuple[Chip, ...]:
    return tuple(
        Chip(name=name, soc=name, **families()[row["family"]], **row)
        for name, row in _data()["chips"].items()
    )


@lru_cache(maxsize=256)
def other_device(name: str) -> Chip:
    """Return a device of which only the name is known. It has no family, and all of its figures are 0."""
    text = str(CHIP_FIELD.parse(name))
    figures: dict[str, Any] = {each.name: 0 for each in fields(Chip) if each.type in (int, float)}
    return Chip(text, url_quote(text.lower(), safe=""), "", macs_per_cycle={}, source="", **figures)


def _spelling(name: object) -> str:
    return str(name).strip().lower().removeprefix("ascend").lstrip(" _-")


class Chips:
    """The shipped chips plus the user's own, which win over a shipped chip of the same name."""

    def __init__(self, added: Iterable[Chip] = ()) -> None:
        self._chips = {_spelling(chip.name): chip for chip in (*_shipped(), *added)}
        self._aliases = {_spelling(alias): _spelling(name) for alias, name in aliases().items()}

    def __iter__(self) -> Iterator[Chip]:
        return iter(self._chips.values())

    def __contains__(self, name: object) -> bool:
        return _spelling(name) in self._chips or _spelling(name) in self._aliases

    def find(self, name: object) -> Chip:
        """A chip by SoC name, with or without `Ascend`, in any letter case."""
        spelling = _spelling(name)
        chip = self._chips.get(self._aliases.get(spelling, spelling))
        if chip is None:
            allowed = [*aliases(), *(each.name.removeprefix("Ascend") for each in self)]
            raise InputError(f"unknown chip {quote(name)}; allowed: {', '.join(allowed)}")
        return chip

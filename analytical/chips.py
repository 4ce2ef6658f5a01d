"""Chips as data, and the catalogue that finds them by name."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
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


@dataclass(frozen=True)
class Family:
    """How the chips of one architecture, and the vendor's code for them, behave. It is read from data."""

    figures: Mapping[str, Any]
    """The attributes of `Chip` that all of its chips share."""
    npu_arch: str
    short_soc_versions: list[str]
    """Its names in a CANN platform file, as `NpuArch` and, in lower case, as `Short_SoC_version`."""
    tb_per_s_per_ddr_rate: float
    """What turns that file's `ddr_rate` into the rate of HBM; 0 if it cannot be inferred."""
    priors: str
    """The column of each operator's `constants.py` that the family's calibration starts from."""
    row_pitch_bits: int
    """The width of `Nd2NzParams.srcDValue`, which limits the rows that one copy can stride over."""
    single_row_fix: str
    """The name, in `FIXES`, of what keeps an Mmad of one row out of GEMV mode."""
    catlass_arch: str
    catlass_needs_whole_c0: bool
    """Whether catlass asserts that each side of a block is a multiple of 32 bytes."""
    catlass_has_int8_unit_flag: bool
    """Whether catlass's `dispatch_policy.hpp` allows the unit flag for int8 inputs."""
    catlass_staggers_k: bool
    """Whether catlass's kernels can start each core at another place along K (`ShuffleK`)."""
    has_matmul_bank: bool
    """Whether MatMulV3 looks up tuned tilings in a knowledge bank."""
    has_vector_registers: bool
    """Whether vector arithmetic stays in registers. The vendor writes other vector kernels if it does."""
    vector_instructions_per_cycle: int
    profiles_cube_mte3: bool
    """Whether msprof reports the MTE3 pipe of a Cube core, which tells the family from a profile."""
    simulator_cycles_per_s: int
    """The speed of CANN's simulator, at the slow end of what users report."""
    has_shared_simulator: bool
    """Whether the simulator's model of the architecture runs every SoC of the family."""
    servers: Mapping[str, Mapping[str, Any]]
    """The links of the servers that the chips are sold in, by the longest prefix of the SoC's name."""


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
    def traits(self) -> Family:
        """The traits of the chip's family. Raises `InputError` for a device that is no Ascend chip."""
        if family := families().get(self.family):
            return family
        raise InputError(f"{self.name} is of no family that we model; allowed: {', '.join(families())}")

    @property
    def one_spelling(self) -> str:
        """Its name, which is the same however the user typed that of a device outside the catalogue."""
        return self.name if self.family else self.name.upper()

    @property
    def l2_tb_per_s(self) -> float:
        return self.l2_bytes_per_cycle * self.cube_cores * self.mhz / 1e6

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Chip":
        fits = {op: Calibration(**fit) for op, fit in document["calibrations"].items()}
        return cls(**{**document, "calibrations": fits})


class ChipData(NamedTuple):
    """The contents of `chips.toml`."""

    families: dict[str, Family]
    chips: tuple[Chip, ...]
    aliases: dict[str, str]
    series: dict[str, str]
    ini_clock_corrections: dict[str, dict[object, int]]


def parse_chip_data(text: str) -> ChipData:
    """Parse the text of `chips.toml`. A family that lacks a trait raises `TypeError`."""
    data = tomllib.loads(text)
    known = {name: Family(**row) for name, row in data["families"].items()}
    chips = (Chip(name, name, **known[row["family"]].figures, **row) for name, row in data["chips"].items())
    return ChipData(known, tuple(chips), data["aliases"], data["series"], data["ini_clock_corrections"])


@cache
def _read_chip_data() -> ChipData:
    return parse_chip_data(Path(__file__).with_name("chips.toml").read_text(encoding="utf-8"))


def shipped() -> ChipData:
    """Return the families and chips that Tilewright ships."""
    return _read_chip_data()


def families() -> dict[str, Family]:
    """Return the families by name."""
    return shipped().families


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
        self._chips = {_spelling(chip.name): chip for chip in (*shipped().chips, *added)}
        self._aliases = {_spelling(alias): _spelling(name) for alias, name in shipped().aliases.items()}

    def __iter__(self) -> Iterator[Chip]:
        return iter(self._chips.values())

    def __contains__(self, name: object) -> bool:
        return _spelling(name) in self._chips or _spelling(name) in self._aliases

    def find(self, name: object) -> Chip:
        """Return a chip by SoC name, with or without `Ascend`, in any letter case."""
        spelling = _spelling(name)
        chip = self._chips.get(self._aliases.get(spelling, spelling))
        if chip is None:
            start = _spelling(shipped().series.get(spelling.upper().split(" ")[-1], spelling))
            variants = [each.name for key, each in self._chips.items() if start and key.startswith(start)]
            if len(variants) > 1:
                names = ", ".join(each.removeprefix("Ascend") for each in variants)
                raise InputError(f"chip {quote(name)} stands for several SoCs; name one of: {names}")
            allowed = [*shipped().aliases, *(each.name.removeprefix("Ascend") for each in self)]
            raise InputError(f"unknown chip {quote(name)}; allowed: {', '.join(allowed)}")
        return chip

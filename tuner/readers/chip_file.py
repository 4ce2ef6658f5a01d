"""A chip from a CANN platform .ini, or from the user's TOML."""

import configparser
import tomllib
from collections.abc import Mapping
from pathlib import Path

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Chip, families, shipped
from tilewright.analytical.custom_chips import custom_chip
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, real_number

MAX_BYTES = 1 << 20

_INI_KEYS = {
    "cube_cores": ("socinfo", "cube_core_cnt"),
    "vector_cores": ("socinfo", "vector_core_cnt"),
    "l2_mib": ("socinfo", "l2_size"),
    "hbm_gib": ("socinfo", "memory_size"),
    "mhz": ("aicorespec", "cube_freq"),
    "l1_bytes": ("aicorespec", "l1_size"),
    "l0a_bytes": ("aicorespec", "l0_a_size"),
    "l0b_bytes": ("aicorespec", "l0_b_size"),
    "l0c_bytes": ("aicorespec", "l0_c_size"),
    "ub_bytes": ("aicorespec", "ub_size"),
    "bias_bytes": ("aicorespec", "bt_size"),
}
_UNITS = {"l2_mib": 1 << 20, "hbm_gib": 1 << 30}


def read_chip(path: Path, chips: Catalogue, overrides: Mapping[str, object] | None = None) -> Chip:
    """Read a chip, with `overrides` winning over the file, whose name is the default. Raises `InputError`."""
    given = {key.lower(): raw for key, raw in (overrides or {}).items()}
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"a chip file has at most {MAX_BYTES} bytes")
        text = path.read_text(encoding="utf-8-sig")
        values = _ini_values(text, given) if path.suffix.lower() == ".ini" else tomllib.loads(text)
        lowered = {key.lower(): raw for key, raw in values.items()}
        return custom_chip({"name": path.stem, "source": path.name, **lowered, **given}, chips)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML (a CANN platform file must end in .ini): {error}") from None
    except (InputError, configparser.Error) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None


def _ini_values(text: str, given: Mapping[str, object]) -> dict[str, object]:
    parser = configparser.ConfigParser(strict=False, interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string(text)
    ini = {(section.lower(), key): raw for section in parser for key, raw in parser[section].items() if raw}
    soc = ini.get(("version", "soc_version"))
    if soc is None:
        raise InputError("SoC_version is missing from [version]")
    short_name = ini.get(("version", "short_soc_version"), "").lower()
    arch = ini.get(("version", "npuarch"))
    matches = [name for name, each in families().items() if each.npu_arch == arch]
    matches += [name for name, each in families().items() if short_name in each.short_soc_versions]
    if not matches:
        allowed = " and ".join(each.npu_arch for each in families().values())
        raise InputError(f"{quote(soc)} is of no family that we model; allowed: NpuArch {allowed}")
    family, per_ddr_rate = matches[0], families()[matches[0]].tb_per_s_per_ddr_rate

    values: dict[str, object] = {"name": soc, "soc": soc, "family": family}
    for name, place in _INI_KEYS.items():
        if raw := ini.get(place):
            values[name] = real_number(place[1], raw) / _UNITS[name] if name in _UNITS else raw
    values["mhz"] = shipped().ini_clock_corrections.get(soc, {}).get(values.get("mhz"), values.get("mhz"))

    known_chip = next((chip for chip in shipped().chips if chip.name == soc), None)
    if known_chip:
        values = {"hbm_gib": known_chip.hbm_gib, "hbm_tb_per_s": known_chip.hbm_tb_per_s} | values
    if per_ddr_rate and (ddr_rate := ini.get(("aicorememoryrates", "ddr_rate"))):
        inferred = real_number("ddr_rate", ddr_rate) * per_ddr_rate
        # A published rate is better than the inferred one, unless the file describes other memory.
        if known_chip is None or abs(inferred / known_chip.hbm_tb_per_s - 1) > 0.03:
            values["hbm_tb_per_s"] = round(inferred, 2)
    known = {name for name, raw in {**values, **given}.items() if raw is not None}
    if missing := [key for name, (_, key) in _INI_KEYS.items() if name not in known]:
        raise InputError(f"{', '.join(missing)} missing or blank")
    if "hbm_tb_per_s" not in known:
        raise InputError("no key gives this chip's HBM rate; add it, as in --set hbm_tb_per_s=1.6")
    return values

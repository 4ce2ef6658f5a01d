"""The types of a checkpoint's weights, from its `quantization_config`."""

import re
from collections.abc import Mapping
from typing import Any

from tilewright.analytical.capacity.architecture import Weights
from tilewright.analytical.fields import quote
from tilewright.tuner.readers.model_config.keys import Keys

_METHODS = {"fp8": "fp8", "fbgemm_fp8": "fp8", "mxfp8": "mxfp8", "mxfp4": "mxfp4_e2m1"}
_PACKING_METHODS = ("awq", "gptq", "auto-round")
_EXCLUSIONS = ("modules_to_not_convert", "ignore", "exclude_modules")
_NOT_PLANNED = re.compile("vis|audio|mtp")
_SCALE_BYTES = 2

Settings = Mapping[str, Any]


def weight_types(settings: object, float_dtype: str) -> tuple[Weights, Weights, tuple[str, ...]]:
    """Of dense weights and of routed experts, and what the user must know of that choice."""
    plain = Weights(float_dtype)
    if not isinstance(settings, dict):
        return plain, plain, ()
    method = str(settings.get("quant_algo") or settings.get("quant_method")).lower()
    weights, remark = _scheme(method, settings, plain)
    notes = (f"The checkpoint's quantisation, {quote(method)}, {remark}.",) if remark else ()
    # Checkpoints in 8 bits exclude little but norms. Narrower ones often quantise only their experts.
    if (weights.packed_bytes or weights.dtype == _METHODS["mxfp4"]) and _spares_attention(settings):
        spared = "It leaves attention out, so only routed experts are taken as quantised."
        return plain, weights, tuple(f"{note} {spared}" for note in notes)
    return weights, weights, notes


def _scheme(method: str, settings: Settings, plain: Weights) -> tuple[Weights, str | None]:
    if method in _METHODS:
        return Weights(_METHODS[method]), None
    if method in _PACKING_METHODS:
        keys = Keys(settings, {"w_bit": 4, "group_size": 128})
        return _packed(keys.size("bits", "w_bit", high=8), keys.get("group_size"), plain)
    weights, inputs = (_shared(settings, part) for part in ("weights", "input_activations"))
    kind, bits, group_size = weights or (None, None, None)
    if "nvfp4" in method or (kind, bits) == ("float", 4):
        remark = "is taken as converted to mxfp4_e2m1, as Ascend has no NVFP4"
        return Weights(_METHODS["mxfp4"]), None if group_size == 32 else remark
    if bits == 8 and inputs and inputs[:2] == (kind, bits):
        return Weights("fp8" if kind == "float" else "int8"), None
    if isinstance(bits, int) and 1 <= bits <= 8:
        return _packed(bits, group_size, plain)
    return plain, f"is not modelled; without a dtype, {plain.dtype} is"


def _packed(bits: int, group_size: object, plain: Weights) -> tuple[Weights, str]:
    """Each group of weights has a scale and a zero point."""
    extra = (_SCALE_BYTES + bits / 8) / group_size if isinstance(group_size, int) and group_size > 0 else 0
    remark = (
        f"has no kernel that is modelled. Without a dtype, its weights take {bits} bits each in HBM, with "
        f"their scales, but are timed as {plain.dtype}: decoding may be faster than planned"
    )
    return plain._replace(packed_bytes=bits / 8 + extra), remark


def _shared(settings: Settings, part: str) -> tuple[Any, Any, Any] | None:
    """The type, bits and group size that all groups of compressed-tensors give a part, if they agree."""
    try:
        parts = [group[part] for group in settings["config_groups"].values()]
        (found,) = {(each["type"], each["num_bits"], each.get("group_size")) for each in parts}
    except (KeyError, TypeError, AttributeError, ValueError):
        return None
    return found


def _spares_attention(settings: Settings) -> bool:
    names = (str(name) for key in _EXCLUSIONS for name in Keys(settings, {}).items(key) or ())
    return any("self_attn" in name and not _NOT_PLANNED.search(name) for name in names)

"""The types of a checkpoint's weights, from its config and from the file that a quantiser puts beside it."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.analytical.capacity.weights import MXFP4, Weights, named_weights
from tilewright.analytical.fields import quote
from tilewright.tuner.readers.model_config.keys import Keys

_METHODS = {"fp8": "fp8", "fbgemm_fp8": "fp8", "mxfp8": "mxfp8", "mxfp4": MXFP4}
_PACKING_METHODS = ("awq", "gptq", "auto-round")
_METHOD_KEYS = (
    "expert_quant_type",
    "quant_algo",
    "model_quant_type",
    "quantize",
    "dense_quant_type",
    "quant_method",
)
"""The keys that may name the scheme, the most specific first."""
_EXCLUSIONS = ("modules_to_not_convert", "ignore", "exclude_modules")
_NOT_PLANNED = re.compile("vis|audio|mtp")
_SCALE_BYTES = 2
_WIDTHS = re.compile(r"w(4|8|16)a(4|8|16)")
"""How ModelSlim's and ModelOpt's names begin, as in W8A8_DYNAMIC."""
_PROJECTION = re.compile(r"(^|\.)layers\.\d+\..*(proj\w*|\.w[123]|query_key_value|dense\w*)\.weight$")
_KV_KEYS = ("kv_cache_quant_algo", "kv_cache_type", "kv_quant_type", "fa_quant_type")
_KV_DTYPES = {"fp8": "fp8", "int8": "int8", "c8": "int8", "faquant": "int8", "fakquant": "int8"}

Settings = Mapping[str, Any]


class Quantisation(NamedTuple):
    dense: Weights
    expert: Weights
    kv_dtype: str | None = None
    notes: tuple[str, ...] = ()
    """What the user must know of how the checkpoint was understood."""


def summarise_description(description: Settings) -> dict[str, Any]:
    """Return a side file as a `quantization_config`, with only the commonest types of its tensors."""
    if isinstance(nested := description.get("quantization"), dict):
        return nested
    settings = {key: value for key, value in description.items() if "." not in key}
    tensors = [key for key in description if _PROJECTION.search(key) and not _NOT_PLANNED.search(key)]
    routed, dense = ([key for key in tensors if (".experts." in key) == side] for side in (True, False))
    if not routed:
        # Most of a dense model's weights are in its feed-forward blocks.
        dense = [key for key in dense if ".mlp." in key] or dense
    for name, keys in (("dense_quant_type", dense), ("expert_quant_type", routed)):
        if keys:
            settings[name] = _commonest(Counter(str(description[key]) for key in keys))
    return settings


def _commonest(types: Counter[str]) -> str:
    """Return the type that most of the tensors have.

    Quantisers leave sensitive projections alone, so 16 bits count only if most tensors have them.
    """
    quantised = Counter({name: count for name, count in types.items() if name.lower() != "float"})
    return quantised.most_common(1)[0][0] if 2 * quantised.total() >= types.total() else "float"


def read_quantisation(config: Settings, float_dtype: str, has_experts: bool) -> Quantisation:
    """Return the types that a config's `quantization_config`, `quantize` and `expert_dtype` keys describe."""
    plain = Weights(float_dtype)
    found = config.get("quantization_config")
    settings = summarise_description(found) if isinstance(found, dict) else {}
    if not (method := next(filter(None, map(({**config, **settings}).get, _METHOD_KEYS)), None)):
        return Quantisation(plain, plain)
    expert, remark = _scheme(str(method).lower(), settings, plain)
    notes = [f"The checkpoint's quantisation, {quote(method)}, {remark}."] if remark else []
    if side_file := settings.get("side_file"):
        notes.append(f"The weights' types are those of {quote(side_file)}, beside the config.")
    dense = expert
    if "dense_quant_type" in settings:
        dense = _scheme(str(settings["dense_quant_type"]).lower(), settings, plain)[0]
    # Checkpoints in 8 bits exclude little but norms. Narrower ones often quantise only their experts.
    elif expert.bits == 4 and _spares_attention(settings):
        dense = plain
        notes.append("The checkpoint leaves attention out, so only routed experts are taken as quantised.")
    elif expert.name == "w4a8" and has_experts:
        dense = Weights(expert.dtype)
    if (
        config.get("expert_dtype") == "fp4"
        and "expert_quant_type" not in settings
        and expert.dtype in ("fp8", "mxfp8")
    ):
        expert = named_weights("w4a8", float_dtype, mx=True)
    caches = (_KV_DTYPES.get(str(settings.get(key)).lower()) for key in _KV_KEYS)
    return Quantisation(dense, expert, next(filter(None, caches), None), tuple(notes))


def _scheme(method: str, settings: Settings, plain: Weights) -> tuple[Weights, str | None]:
    if method == "float":
        return plain, None
    if method in _METHODS or method.startswith("fp8_"):
        return Weights(_METHODS.get(method, "fp8")), None
    if method == "int8_sq":
        return Weights("int8"), None
    if widths := _WIDTHS.match(method):
        return _by_widths(widths[0], "mxfp" in method, "fp8" in method or "nvfp4" in method, plain)
    if method in _PACKING_METHODS:
        keys = Keys(settings, {"w_bit": 4, "group_size": 128})
        return _packed(keys.size("bits", "w_bit", high=8), keys.get("group_size"), plain), None
    weights, inputs = (_shared(settings, part) for part in ("weights", "input_activations"))
    kind, bits, group_size = weights or (None, None, None)
    if "nvfp4" in method or (kind, bits) == ("float", 4):
        remark = "is taken as converted to mxfp4_e2m1, as Ascend has no NVFP4"
        return Weights(MXFP4), None if group_size == 32 else remark
    if bits == 8 and inputs and inputs[:2] == (kind, bits):
        return Weights("fp8" if kind == "float" else "int8"), None
    if bits == 4 and inputs and inputs[1] == 8:
        return named_weights("w4a8", plain.dtype), None
    if isinstance(bits, int) and 1 <= bits <= 8:
        return _packed(bits, group_size, plain), None
    if method in ("ascend", "modelopt"):
        return plain, (
            "does not say its types. Give the checkpoint's folder, with its quant_model_description.json or "
            f"hf_quant_config.json, or give a dtype; until then {plain.dtype} is planned"
        )
    return plain, f"is not modelled; without a dtype, {plain.dtype} is"


def _by_widths(widths: str, mx: bool, floating: bool, plain: Weights) -> tuple[Weights, str | None]:
    if widths == "w8a8":
        return Weights("mxfp8" if mx else "fp8" if floating else "int8"), None
    if widths == "w4a4":
        w4a8 = named_weights("w4a8", plain.dtype)
        return (
            (Weights(MXFP4), None) if mx else (w4a8, "is timed as w4a8, as int4 activations are not modelled")
        )
    if widths in ("w4a8", "w4a16", "w8a16"):
        return named_weights(widths, plain.dtype, mx or floating), None
    return plain, None


def _packed(bits: int, group_size: object, plain: Weights) -> Weights:
    """Return weights that are packed into fewer bits.

    Each group of weights has a scale and a zero point. Other widths are timed as 4 or 8 bits.
    """
    extra = (_SCALE_BYTES + bits / 8) / group_size if isinstance(group_size, int) and group_size > 0 else 0
    return Weights(plain.dtype, "int4" if bits <= 4 else "int8", bits / 8 + extra)


def _shared(settings: Settings, part: str) -> tuple[Any, Any, Any] | None:
    """Return the type, bits and group size that compressed-tensors gives a part, if its groups agree."""
    try:
        parts = [group[part] for group in settings["config_groups"].values()]
        (found,) = {(each["type"], each["num_bits"], each.get("group_size")) for each in parts}
    except (KeyError, TypeError, AttributeError, ValueError):
        return None
    return found


def _spares_attention(settings: Settings) -> bool:
    names = (str(name) for key in _EXCLUSIONS for name in Keys(settings, {}).items(key) or ())
    return any("self_attn" in name and not _NOT_PLANNED.search(name) for name in names)

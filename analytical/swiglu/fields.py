"""The parameters of aclnnDequantSwigluQuantV2 as fields. Inputs are described, not given."""

import re
from typing import NamedTuple

from tilewright.analytical.dtypes import ALIASES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, choice, flag, number, number_list, quote, size

MAX_GROUPS = 4096
MAX_RANK = 8
ROUND_MODES = ("rint", "round", "floor", "ceil", "trunc")
"""In the order of their codes in the tiling data."""


class OutputType(NamedTuple):
    code: int
    """The API's dstType."""
    bits: int
    largest: float
    round_modes: tuple[str, ...]
    """The first is the default."""
    spellings: tuple[str, ...] = ()


OUTPUT_TYPES = {
    "int8": OutputType(2, 8, 127, ("rint",)),
    "hif8": OutputType(34, 8, 32768, ("round",), ("hifloat8",)),
    "fp8_e5m2": OutputType(35, 8, 57344, ("rint",), ("float8_e5m2",)),
    "fp8_e4m3": OutputType(36, 8, 448, ("rint",), ("float8_e4m3fn", "float8_e4m3", "fp8_e4m3fn")),
    "fp4_e2m1": OutputType(40, 4, 6, ROUND_MODES, ("float4_e2m1", "float4_e2m1fn", "float4_e2m1fn_x2")),
    "fp4_e1m2": OutputType(41, 4, 1.75, ROUND_MODES, ("float4_e1m2", "float4_e1m2fn_x2")),
}
_OUTPUT_ALIASES = {
    prefix + spelling: name
    for name, each in OUTPUT_TYPES.items()
    for spelling in (name, str(each.code), *each.spellings)
    for prefix in ("", "torch.", "torch_npu.", "dt_", "acl_")
}


def _axis(raw: object) -> int:
    if not (match := re.fullmatch(r"([-+]?\d)(\.0)?", str(raw).strip(), re.ASCII)):
        raise InputError(f"activate_dim must be an axis from -{MAX_RANK} to {MAX_RANK - 1}, not {quote(raw)}")
    return int(match[1])


FIELDS = (
    size("rows", "Rows of x: the product of all its axes but the last."),
    size("cols", "The last axis of x."),
    choice("dtype", "Type of x. Default: int32.", ("int32", "fp16", "bf16"), ALIASES),
    number_list(
        "row_shape", "The axes that make up the rows, such as 4x16. Default: one.", "x", 1, MAX_RANK - 1
    ),
    flag("weight_scale", "A scale per column. Required for int32 x, and only for that."),
    flag("activation_scale", "A scale per row. Default: yes for int32 x."),
    flag("bias", "Add a bias row."),
    choice("bias_dtype", "Type of the bias. Default: fp32.", ("int32", "fp32", "fp16", "bf16"), ALIASES),
    choice(
        "quant_mode", "Default: dynamic.", ("dynamic", "static"), {"0": "static", "1": "dynamic"}
    ).with_default("dynamic"),
    flag("smooth", "Dynamic quantisation has a quantScale, which multiplies each column."),
    choice(
        "quant_scale",
        "The quantScale: one value (static only), or one per column. Default: vector if static, else none.",
        ("none", "scalar", "vector"),
    ),
    choice("quant_scale_dtype", "Type of the quantScale. Default: fp32.", ("fp32", "fp16", "bf16"), ALIASES),
    flag("quant_offset", "Static quantisation adds a quantOffset. Default: yes if static."),
    choice(
        "dst_type", "Type of y, by name or by the API's code. Default: int8.", OUTPUT_TYPES, _OUTPUT_ALIASES
    ),
    choice("round_mode", "Default: round for hif8, else rint.", ROUND_MODES),
    flag("activate_left", "Activate the left half, not the right. Default: only with swiglu_mode 1."),
    Field("activate_dim", "integer", "The axis that is halved. Default: -1.", _axis, default=-1),
    size(
        "swiglu_mode", "0 is plain SwiGLU, 1 is GPT-OSS's; 2 and 3 also clamp. Default: 0.", low=0, high=3
    ).with_default(0),
    number("clamp_limit", "For swiglu_mode 1 to 3. Default: 7."),
    number("glu_alpha", "For swiglu_mode 1 and 2. Default: 1.702."),
    number("glu_bias", "For swiglu_mode 1 and 2. Default: 1."),
    size("groups", "Experts that share the rows. Default: none.", low=0, high=MAX_GROUPS),
    number_list(
        "group_index", "Rows of each group, such as 12,0,7. Default: even shares.", ",", 0, MAX_GROUPS
    ),
    flag("group_pairs", "groupIndex has the [G,2] form of (expert, rows) pairs."),
    choice("l2", "Whether the inputs are in L2 at launch. Default: cold.", ("cold", "warm")).with_default(
        "cold"
    ),
)

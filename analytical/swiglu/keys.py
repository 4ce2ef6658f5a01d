"""What a tiling can change outside the tiling data: the key, which selects a kernel, and the workspace."""

from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.analytical.swiglu.rules import Tile, can_ping_pong

_BIAS_950 = (None, "int32", "fp32", "fp16", "bf16")
_BIAS_A2_GROUPED = ("bf16", "fp16", "fp32", "int32")
_SCALE_A2_GROUPED = ("fp32", "fp16", "bf16")


def tiling_key(p: Swiglu, t: Tile) -> int:
    if p.kernel is Variant.A2_UNGROUPED:
        return _a2_ungrouped(p, t)
    if p.kernel is Variant.A2_GROUPED:
        bias = _BIAS_A2_GROUPED.index(p.bias_dtype or "bf16")
        return _digits(
            1, t.by_group, 0, 0, 0, bias, _SCALE_A2_GROUPED.index(p.quant_scale_dtype or "fp32"), 0, 0
        )
    bias, scaled, grouped = _BIAS_950.index(p.bias_dtype), bool(p.quant_scale), bool(p.groups)
    if p.kernel is Variant.SPLIT_ROW:
        bias = bias if p.is_dynamic else p.bias
        return _digits(1, p.is_dynamic, bias, p.activation_scale, scaled, p.quant_offset, grouped)
    if p.kernel is Variant.NON_LAST:
        return _digits(1, 0, bias, p.activation_scale, scaled, 0)
    return _digits(not p.is_dynamic, bias, p.activation_scale, scaled, grouped)


def workspace_bytes(p: Swiglu, t: Tile) -> int:
    """Return the global memory in which each core parks, as fp32, a row that it quantises in pieces."""
    in_pieces = p.kernel is Variant.SPLIT_ROW or t.cols < p.width
    return int(4 * p.width * t.cores) if in_pieces and p.is_dynamic else 0


def _digits(*digits: int) -> int:
    return int("".join(str(int(each)) for each in digits))


def _a2_ungrouped(p: Swiglu, t: Tile) -> int:
    per_column, bias = p.quant_scale != "scalar", p.bias_dtype or "fp32"
    if not p.is_dynamic:
        if p.dtype != "int32":
            return 10000 + 2 * per_column + (p.dtype == "bf16")
        return 10004 + 2 * ("int32", "fp16", "fp32", "bf16").index(bias) + per_column
    if p.dtype != "int32":
        return 30010 if p.dtype == "fp16" else 30012
    if can_ping_pong(p) and t.cols == p.width:
        return 30013
    return 30005 + ("int32", "fp32", "fp16", "bf16").index(bias)

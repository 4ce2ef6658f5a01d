"""The tiling that the operator's own host code picks (hicann/ops-nn, quant/dequant_swiglu_quant/op_host)."""

from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.analytical.swiglu.rules import (
    PING_PONG_WIDTH,
    Tile,
    can_cut_by_group,
    ceil_div,
    interleave_padding,
    piece_unit,
    round_up,
    slab,
    ub_bytes,
    widest_piece,
)

_RESERVE_BYTES = 1024
_SMALL_GROUP_ROWS = 16
_A2_GROUPED_CORES, _A2_SMALL_CORES, _A2_SMALL_ROWS = 36, 12, 128
_A2_FIXED_ROWS = {2048: 8, 4096: 4}
"""By `cols`: where the vendor sets its formula aside."""


def default_tile(p: Swiglu) -> Tile:
    """Return the vendor's tile or, if its code finds that none fits, the smallest, which may overflow."""
    rows, cols = max(1, _tile_rows(p)), _tile_cols(p)
    by_group = int(_cuts_by_group(p))
    return Tile(default_cores(p, rows, by_group), rows, cols, by_group)


def default_cores(p: Swiglu, tile_rows: int, by_group: int) -> int:
    cores = p.chip.vector_cores
    if p.kernel is Variant.NON_LAST:
        return int(slab(p, cores)[2])
    if by_group or p.kernel is Variant.SPLIT_ROW:
        return min(cores, p.rows)
    if p.kernel is Variant.A2_UNGROUPED:
        is_small = p.width < PING_PONG_WIDTH and p.rows < _A2_SMALL_ROWS
        return min(cores, p.rows, _A2_SMALL_CORES if is_small else cores)
    most = _A2_GROUPED_CORES if p.kernel is Variant.A2_GROUPED else cores
    return min(cores, most, int(ceil_div(p.rows, tile_rows)))


def default_cols(p: Swiglu, tile_rows: int) -> int:
    """Return the columns that go with a tile's rows. A tile of several rows takes them whole."""
    return widest_piece(p) if tile_rows > 1 else _tile_cols(p)


def _a2_ungrouped_elements(p: Swiglu) -> int:
    element_bytes = (45 if p.weight_scale else 25) + 4 * (not p.is_dynamic) + 4 * (p.bias_bytes == 2)
    return p.chip.ub_bytes // element_bytes // 32 * 32


def _tile_cols(p: Swiglu) -> int:
    unit = piece_unit(p)
    if unit and p.kernel is Variant.SPLIT_ROW:
        fixed = ub_bytes(p, Tile(1, 1, 0, 0))
        units = (p.chip.ub_bytes - fixed) // (ub_bytes(p, Tile(1, 1, unit, 0)) - fixed)
        return min(max(1, int(units)) * unit, widest_piece(p))
    if unit and p.width > (most := _a2_ungrouped_elements(p)):
        line = 512 // p.x_bytes
        return max(unit, most // line * line if most > line else most)
    return p.width


def _tile_rows(p: Swiglu) -> int:
    room, width = p.chip.ub_bytes - _RESERVE_BYTES, p.width
    if p.kernel is Variant.SPLIT_ROW:
        return 1
    if p.kernel is Variant.A2_UNGROUPED:
        if not (p.is_dynamic and p.x_bytes == 2):
            return 1
        return int(
            min(_a2_ungrouped_elements(p) // round_up(width, 32), ceil_div(p.rows, p.chip.vector_cores))
        )
    if p.kernel is Variant.A2_GROUPED:
        interleaved = p.swiglu_mode == 1
        if p.cols in _A2_FIXED_ROWS and not (p.bias or interleaved):
            return _A2_FIXED_ROWS[p.cols]
        # It budgets a second input buffer that the kernel never allocates.
        room -= 32 + width * (12 + 8 * p.bias + 4 * p.quant_offset)
        return min(p.rows, room // ((25 + 5 * interleaved) * width + 68))
    # On the 950 the bias, the offset and the padding are charged to each row, though stored once.
    floats = round_up(width, 8)
    row = 4 * round_up(p.x_bytes * width, 32) + 2 * round_up(width, 32) + (4 + p.bias_bytes) * floats
    if p.kernel is Variant.FULL_ROW:
        row += 96 + 4 * p.quant_offset * floats + interleave_padding(p) * (p.x_bytes + 4 + p.bias_bytes)
        return int(min(p.rows, (room - 12 * floats) // row))
    fitting = (room - 8 * floats) // (row + 160)
    outer, inner, _ = slab(p, p.chip.vector_cores)
    return int(min(max(1, fitting // inner), outer) * min(fitting, inner))


def has_small_groups(p: Swiglu) -> bool:
    return p.rows // (p.groups or 1) <= _SMALL_GROUP_ROWS


def _cuts_by_group(p: Swiglu) -> bool:
    if not (p.groups and can_cut_by_group(p) and has_small_groups(p)):
        return False
    if p.group_pairs:
        return p.groups >= 64
    if p.kernel is Variant.A2_GROUPED:
        return p.groups >= 32 and p.quant_scale_dtype in (None, "fp32")
    return p.groups >= 32 and not (p.bias or p.quant_scale)

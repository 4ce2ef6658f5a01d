"""A DequantSwigluQuant tiling as the fields of the operator's tiling data."""

import math
from typing import cast

from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.analytical.swiglu.keys import tiling_key, workspace_bytes
from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.analytical.swiglu.rules import Tile, slab
from tilewright.analytical.swiglu.vendor import default_tile
from tilewright.tuner.exporters.text import comments

DERIVED = ("tilingKey",)


def derived(task: Task, tiling: Tiling) -> dict[str, int]:
    """Return the tiling key, which selects the kernel's variant. On A2 it depends on the tiling."""
    return {"tilingKey": tiling_key(cast(Swiglu, task.problem), _tile(task, tiling))}


def _tile(task: Task, tiling: Tiling) -> Tile:
    return Tile(*(tiling[name] for name in task.parameters.names))


def snippet(task: Task, tiling: Tiling) -> list[str]:
    """Return the host code that overrides the operator's own choice.

    A key or workspace that differs from the operator's own is a parameter, so that it cannot be left out.
    """
    problem = cast(Swiglu, task.problem)
    tile, default = _tile(task, tiling), default_tile(problem)
    key, needed_bytes = tiling_key(problem, tile), workspace_bytes(problem, tile)
    parameters = ["TilingData& data"]
    statements = [f"data.set_{name}({value});" for name, value in _fields(problem, tiling).items()]
    usage = [
        "The aclnn call takes no tiling. Call this in the operator's host tiling, just before it saves its "
        "tiling data, and pass what it returns to SetBlockDim.",
        f"The tiling key must be {key}.",
    ]
    if key != tiling_key(problem, default):
        usage.append("The operator would pick another kernel, so its GetTilingKey must return `tilingKey`.")
        parameters.append("uint64_t& tilingKey")
        statements.append(f"tilingKey = {key};")
    if needed_bytes > workspace_bytes(problem, default):
        usage.append(
            "This tiling needs more workspace than the operator's own: pass GetWorkspaceSizes(1)[0]."
        )
        parameters.append("size_t& workspaceBytes")
        statements.append(f"workspaceBytes += {needed_bytes};")
    return [
        *comments(usage),
        "template <class TilingData>",
        f"uint32_t SetTunedTiling({', '.join(parameters)})",
        "{",
        *(f"    {each}" for each in statements),
        f"    return {tiling['cores']};",
        "}",
    ]


def _fields(problem: Swiglu, tiling: Tiling) -> dict[str, int]:
    cores, rows, columns = tiling["cores"], tiling["UbFactorDimx"], tiling["UbFactorDimy"]
    if problem.kernel is Variant.NON_LAST:
        return _non_last_fields(problem, cores, rows)
    if problem.kernel is Variant.A2_UNGROUPED:
        return {"baseRowLen": rows, "baseColLen": columns, "usedCoreNum": cores}
    fields = {"UbFactorDimx": rows, "UbFactorDimy": columns, "usedCoreNum": cores, "maxCoreNum": cores}
    if problem.kernel is Variant.FULL_ROW:
        fields["isSpecialCoreCut"] = tiling["isSpecialCoreCut"]
    if problem.kernel is Variant.SPLIT_ROW:
        fields["loopTimesPerRow"], fields["tailPerRow"] = _pieces(problem.width, columns)
    return fields


def _non_last_fields(problem: Swiglu, cores: int, rows: int) -> dict[str, int]:
    """Return the tiling data. Axis 0 is all that comes before the halved axis, and axis 1 the other rows."""
    outer = math.prod(problem.x_shape[: problem.activate_dim])
    shares = [int(each) for each in slab(problem, cores)[:2]]
    tile = (min(max(1, rows // shares[1]), shares[0]), min(rows, shares[1]))
    fields: dict[str, int] = {}
    for axis, size in enumerate((outer, problem.out_rows // outer)):
        blocks, last_share = _pieces(size, shares[axis])
        fields |= {
            f"blockNum{axis}": blocks,
            f"blockFormer{axis}": shares[axis],
            f"ubFormer{axis}": tile[axis],
        }
        for block, share in ((f"FormerBlock{axis}", shares[axis]), (f"TailBlock{axis}", last_share)):
            fields[f"ubLoopOf{block}"], fields[f"ubTailOf{block}"] = _pieces(share, tile[axis])
    return fields


def _pieces(size: int, piece: int) -> tuple[int, int]:
    """Return the number of pieces, and the size of the last."""
    count = -(-size // piece)
    return count, size - (count - 1) * piece

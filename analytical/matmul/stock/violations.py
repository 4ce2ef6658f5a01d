"""The rules that a knowledge bank entry breaks, and its use of the buffers, in words."""

from typing import Any

from tilewright.analytical.matmul.rules import MAX_BLOCK
from tilewright.analytical.matmul.stock import rules
from tilewright.analytical.matmul.stock.fields import HOLD_B
from tilewright.analytical.matmul.stock.rules import StockRule
from tilewright.analytical.model import BufferUse, Violation

_BUFFERS = {
    StockRule.L0A: ("L0A", "baseM, baseK or dbL0A"),
    StockRule.L0B: ("L0B", "baseN, baseK or dbL0B"),
    StockRule.L0C: ("L0C", "baseM, baseN or dbL0C"),
    StockRule.BIAS_TABLE: ("bias table", "baseN"),
    StockRule.L1: ("L1", "depthA1, depthB1 or the block"),
}
"""Each buffer's name, and the fields to lower when it overflows."""

_THROUGH_VECTOR_CORES = "holds B and stores through the vector cores, and every known run of it failed"
_REFUSED_TEMPLATES = {
    4: (
        "adds the cores' shares of K in no fixed order, ignores a bias, and fails the call unless the inputs "
        "are fp32 in mk and nk; no run of it is known"
    ),
    1020: _THROUGH_VECTOR_CORES,
    2020: _THROUGH_VECTOR_CORES,
}

_MESSAGES = {
    StockRule.TEMPLATE: "tilingEnable {tilingEnable} {why_refused}; use 0, 2, 3, 10, 20 or 10000",
    StockRule.TEMPLATE_INPUTS: (
        "tilingEnable {tilingEnable} is not built for these inputs: NZ weights need 0 or 10000; 10 and 10000 "
        "need rows that the operator does not convert to NZ; 10 needs fp32, and so does 20 with a bias"
    ),
    StockRule.CORES_ON_CHIP: "usedCoreNum = {usedCoreNum} is more than the chip's {cores}",
    StockRule.BLOCK_MULTIPLE: "baseM, baseN and baseK must be multiples of {unit_m}, {unit_n} and {unit_k}",
    StockRule.BLOCK_LIMIT: f"baseM, baseN and baseK must be at most {MAX_BLOCK}",
    StockRule.TILE_SIDE: "singleCoreM and singleCoreN must be multiples of 16, or cover M and N",
    StockRule.TILE_IS_BLOCK: (
        "this template computes one block of each tile, so singleCoreM and singleCoreN must not exceed "
        "baseM and baseN"
    ),
    StockRule.WHOLE_K: "singleCoreK must equal K = {K}; only tilingEnable 2 and 3 split K",
    StockRule.SUPER_TILES: (
        "the super-tiles must cover the {tiles_m} x {tiles_n} tiles with none empty: on each axis, "
        "(TileCnt - 1) * TileBlock < tiles <= TileCnt * TileBlock"
    ),
    StockRule.DEPTH: "depthA1 must be 1 or 2 times stepM * stepKa, and depthB1 1 or 2 times stepN * stepKb",
    StockRule.STEPS_DIVIDE: "the larger of stepKa and stepKb must be a multiple of the smaller, or cover K",
    StockRule.GROUP_HOLDS_K: "stepM or stepN can exceed 1 only if that input's copy covers singleCoreK",
    StockRule.PASS_IS_ONE_COPY: "split-K needs stepKa = stepKb and singleCoreK = stepKa * baseK",
    StockRule.SPLIT_BLOCKS: (
        "deterministic split-K needs 128 x 128 blocks with 256 bytes of K, and stepM, stepN, depthA1, "
        "depthB1 of 3, 1, 9, 6 for iterateOrder 1, or of 1, 3, 6, 9 for iterateOrder 0"
    ),
    StockRule.SPLIT_TILE: (
        "deterministic split-K needs a tile of 384 x {N} for iterateOrder 1, "
        "or of {M} x 384 for iterateOrder 0"
    ),
    StockRule.SPLIT_CORES: "deterministic split-K needs from 2 cores up to its {pieces} pieces of K",
    StockRule.HELD_WHOLE: (
        "{held} stays in L1, so its tile side must be its whole side, one copy must cover all of it, and its "
        "depth must be one copy"
    ),
    StockRule.ONE_SUPER_TILE: "tilingEnable 10 runs only the first super-tile, so both TileCnt must be 1",
}


def _buffers(workload: Any, tiling: Any) -> dict[StockRule, BufferUse]:
    used, room = rules.footprint(workload, tiling)
    names = (name for name, _ in _BUFFERS.values())
    return dict(zip(_BUFFERS, map(BufferUse, names, used, room), strict=True))


def buffer_use(workload: Any, tiling: Any) -> list[BufferUse]:
    return [use for use in _buffers(workload, tiling).values() if use.used_bytes]


def violations(workload: Any, tiling: Any) -> list[Violation]:
    broken = rules.broken_rules(workload, tiling)
    if not broken:
        return []
    values = {name: record[name] for record in (workload, tiling) for name in record.dtype.names}
    values |= {
        "tiles_m": -(-values["M"] // values["singleCoreM"]),
        "tiles_n": -(-values["N"] // values["singleCoreN"]),
        "pieces": -(-values["K"] // values["singleCoreK"]),
        "held": "B" if values["tilingEnable"] == HOLD_B else "A",
        "why_refused": _REFUSED_TEMPLATES.get(values["tilingEnable"], "is not known to run"),
    }
    buffers, found = _buffers(workload, tiling), []
    for rule in (each for each in StockRule if broken >> each & 1):
        name = rule.name.lower().replace("_", "-")
        if use := buffers.get(rule):
            needs = f"{use.name} needs {use.used_bytes} bytes and has {use.capacity_bytes}"
            found.append(
                Violation(name, f"{needs}; lower {_BUFFERS[rule][1]}", use.used_bytes, use.capacity_bytes)
            )
        else:
            found.append(Violation(name, _MESSAGES[rule].format_map(values)))
    return found

"""Broken rules and buffer use, in words."""

from typing import Any

from tilewright.analytical.matmul import rules
from tilewright.analytical.matmul.records import API, BASIC, FRACTAL, TILES, Tiling, Workload, named
from tilewright.analytical.matmul.rules import Rule
from tilewright.analytical.model import BufferUse, Violation

_BUFFERS = ("L0A", "L0B", "L0A_MX", "L0B_MX", "L0C", "bias table", "L1 for A", "L1 for B", "L1")
_SHRINK = {
    Rule.L0A: "baseM or baseK",
    Rule.L0B: "baseN or baseK",
    Rule.L0A_MX: "baseM or baseK",
    Rule.L0B_MX: "baseN or baseK",
    Rule.L0C: "baseM, baseN or l0cBuffers",
    Rule.BIAS_TABLE: "baseN",
    Rule.L1_A: "stepKa, scaleFactorKa or the block",
    Rule.L1_B: "stepKb, scaleFactorKb or the block",
    Rule.L1: "the steps, the scale factors or l1Buffers",
}


def _buffers(workload: Any, tiling: Any) -> dict[Rule, BufferUse]:
    used, room = rules.footprint(workload, tiling), rules.capacity(workload)
    uses = dict(zip(_SHRINK, map(BufferUse, _BUFFERS, used, room), strict=True))
    pooled = room.l1_a == room.l1
    for rule in (Rule.L1_A, Rule.L1_B) if pooled else (Rule.L1,):
        del uses[rule]
    return {rule: use for rule, use in uses.items() if use.used_bytes}


def buffer_use(workload: Any, tiling: Any) -> list[BufferUse]:
    return list(_buffers(workload, tiling).values())


def chip_overflow(workload: Any, tiling: Any) -> str:
    """Return which of the chip's own buffers the tiling overflows, whatever the kernel; empty if none."""
    if max(tiling["baseM"], tiling["baseN"], tiling["baseK"]) > rules.MAX_BLOCK:
        return _message(Rule.BLOCK_LIMIT, named(workload), named(tiling))
    used, room = rules.timed_footprint(workload, tiling), rules.capacity(workload)
    room = room._replace(l1_a=room.l1, l1_b=room.l1)
    sizes = zip(_BUFFERS, used, room, strict=True)
    return "; ".join(f"{name} needs {need} bytes and has {has}" for name, need, has in sizes if need > has)


def violations(workload: Any, tiling: Any) -> list[Violation]:
    broken = rules.broken_rules(workload, tiling)
    if not broken:
        return []
    buffers, found = _buffers(workload, tiling), []
    for rule in (each for each in Rule if broken >> each & 1):
        name = rule.name.lower().replace("_", "-")
        if use := buffers.get(rule):
            message = (
                f"{use.name} needs {use.used_bytes} bytes and has {use.capacity_bytes}; lower {_SHRINK[rule]}"
            )
            if rule == Rule.L1 and rules.timed_footprint(workload, tiling).l1 <= use.capacity_bytes:
                message += " (it would fit with fewer buffers of scales, but catlass has as many as of data)"
            found.append(Violation(name, message, use.used_bytes, use.capacity_bytes))
        elif rule not in _SHRINK:
            found.append(Violation(name, _message(rule, named(workload), named(tiling))))
    return found


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _k_multiple(w: Workload, t: Tiling) -> str:
    spans = (t.baseK * t.stepKa * t.scaleFactorKa, t.baseK * t.stepKb * t.scaleFactorKb)
    span = next(each for each in spans if w.K % each)
    copy = "baseK * stepK * scaleFactor" if w.mx else "baseK * stepK"
    return (
        f"kernel basic needs K = {w.K} to be a multiple of {copy} = {span}, or it reads past its input; "
        f"pad K to {_up(w.K, span)}, or use kernel api"
    )


def _message(rule: Rule, w: Workload, t: Tiling) -> str:
    match rule:
        case Rule.K_MULTIPLE:
            return _k_multiple(w, t)
        case Rule.MATRIX_SIZE:
            return "kernel basic's 32-bit offsets need fewer than 2^32 elements per matrix; use kernel api"
        case Rule.ROW_PITCH:
            return f"kernel basic copies rows of at most {w.max_pitch} elements on this chip; use kernel api"
        case Rule.FP4_PAIRS:
            return (
                "two FP4 values share a byte, so the contiguous side of A and of B must be even; pad it by 1"
            )
        case Rule.NZ_SHAPE:
            c0 = 256 // w.bits
            return (
                f"an NZ matrix needs N to be a multiple of {FRACTAL} and K of {c0}; "
                f"pad them to {_up(w.N, FRACTAL)} and {_up(w.K, c0)}"
            )
        case Rule.OUTPUT_TYPE:
            return (
                "kernel basic is tuned and checked with its default output only; both 16-bit outputs take "
                "the same tiling, so leave out_dtype unset, or use kernel api"
            )
        case Rule.NO_TAILS:
            return (
                "the MXFP8 basic kernel has no tails: slabs must divide M and N, and blocks the slabs; "
                f"pad M and N to {_up(w.M, FRACTAL)} and {_up(w.N, FRACTAL)}, or use kernel api"
            )
        case Rule.BLOCK_MULTIPLE:
            return f"baseM, baseN and baseK must be multiples of {w.unit_m}, {w.unit_n} and {w.unit_k}"
        case Rule.BLOCK_LIMIT:
            return f"baseM, baseN and baseK must be at most {rules.MAX_BLOCK}"
        case Rule.BLOCK_IN_SLAB:
            m, n = _up(min(t.singleCoreM, w.matrix_m), w.unit_m), _up(min(t.singleCoreN, w.N), w.unit_n)
            return f"the {t.baseM} x {t.baseN} block is wider than its slab or matrix; at most {m} x {n}"
        case Rule.SLAB_SIDE:
            return f"singleCoreM and singleCoreN must be multiples of {FRACTAL} below M and N, or all of them"
        case Rule.SLAB_IS_BLOCK:
            return "kernel tiles deals blocks, so singleCoreM/N must be baseM/N, cut to the matrix"
        case Rule.CORES_EQUAL_SLABS:
            slabs = -(-w.M // t.singleCoreM) * -(-w.N // t.singleCoreN)
            return f"cores = {t.cores} must equal the number of slabs, {slabs}"
        case Rule.CORES_ON_CHIP:
            return f"cores = {t.cores} is more than the chip's {w.cores}"
        case Rule.SPLIT_K if w.kernel == TILES:
            return f"singleCoreK must be K, or a smaller multiple of {w.unit_k}"
        case Rule.SPLIT_K:
            return f"singleCoreK must equal K = {w.K}; only kernel tiles splits K"
        case Rule.EQUAL_STEPS:
            return "this kernel copies A and B in step, so stepKa must equal stepKb"
        case Rule.SCALE_FACTORS if not w.mx:
            return "only MX types have scales, so scaleFactorKa and scaleFactorKb must be 1"
        case Rule.SCALE_FACTORS if w.kernel == API:
            return f"scaleFactorKa and scaleFactorKb must be at most {rules.MAX_SCALE_FACTOR}"
        case Rule.SCALE_FACTORS:
            return "this kernel copies both scales in step, so scaleFactorKa must equal scaleFactorKb"
        case Rule.CHUNKS_DIVIDE:
            return "the count of A's copies along K must divide B's, or the reverse; change stepKa or stepKb"
        case Rule.STEPS_DIVIDE:
            return (
                f"the larger of stepKa = {t.stepKa} and stepKb = {t.stepKb} must be a multiple of the "
                "smaller, or cover all of K; otherwise the Matmul API reads past its copy in L1"
            )
        case Rule.CHUNK_IN_K:
            return "no copy may reach a whole block past K; lower the step or the scale factor"
        case Rule.FIXED_SCHEDULE if w.kernel == BASIC:
            return (
                f"kernel basic has l1Buffers 2, l0Buffers 2, l0cBuffers 1, unitFlag {1 - w.mx}, tailSplit 0"
            )
        case Rule.FIXED_SCHEDULE:
            return "kernel api has at most two L1 buffers and no tail splitting"
        case Rule.UNIT_FLAG:
            return "unitFlag needs l0cBuffers = 1"
        case Rule.INT8_UNIT_FLAG:
            return "catlass forbids the unit flag for int8 inputs on the 910, so unitFlag must be 0"
        case Rule.L1_STAGES:
            return "a bias takes one of the eight L1 events, so l1Buffers must be at most 3"
    raise AssertionError(rule)

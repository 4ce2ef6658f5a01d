"""A matmul tiling as the Matmul API and catlass spell it."""

import textwrap
from dataclasses import replace
from typing import cast

from tilewright.analytical.dtypes import DTYPES, MX_BLOCK
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.bank.format import line, record
from tilewright.tuner.exporters.text import comments

DERIVED = ("depthA1", "depthB1", "mxTypePara", "kL1")
_CATLASS = ("preloads", "enableL1Resident", "swizzleOffset", "swizzleDirection", "splitkFactor")
_API = ("shareL1Size", "shareL0CSize", "intrinsicsCheck")
SHAPE_CONSTANTS = (*_CATLASS, *_API)

_MAX_PLAIN_ROW = 65535
"""From this many elements in a row of A or B, the Matmul API needs `intrinsicsCheck`."""
_ACCUMULATOR_BYTES = 4
_BIAS_BYTES = _QUANT_SCALE_BYTES = 8
"""For each column of a block: two buffers of a 32-bit bias, and one of Fixpipe's 64-bit scales."""
_SIBLINGS = {
    "bf16": (
        "fp16",
        "The sample is written for fp16. Also change half to bfloat16_t, and F322F16 to F322BF16.",
    ),
    "mxfp8": (
        "mxfp4",
        "Not for the MxFP4 sample, whose buffers and copies assume two elements a byte. The vendor's MXFP8 "
        "C-API sample has its own names: matrix_m/n/k, block_m/n/k (base), core_m/n (singleCore), data_step "
        "(stepKa), scale_step (stepKa * scaleFactorKa) and num_blocks.",
    ),
}
"""A dtype that has no recipe takes the names of the sample with its schedule, and a note on what differs."""


def snippet(task: Task, tiling: Tiling) -> list[str]:
    """Return the lines of C++ that give the task's kernel this tiling."""
    bodies = {"basic": _sample_constants, "api": tcube_tiling, "tiles": catlass_types, "stock": _bank_line}
    return bodies[task.problem.kernel_name](task, tiling)


def _bank_line(task: Task, tiling: Tiling) -> list[str]:
    usage = [
        "The stock operator takes no code. This line of its knowledge bank would give it the tiling, for all",
        "problems that share the key. `tilewright export --format bank -o DIR` checks those, and writes it.",
    ]
    return comments([*usage, line(record(task, tiling))])


def _sample_constants(task: Task, tiling: Tiling) -> list[str]:
    # Recipes import pydantic, which a table does not need.
    from tilewright.tuner.exporters.snippets import recipe_constants
    from tilewright.tuner.runners.recipe import recipe_for

    problem = cast(Matmul, task.problem)
    dtype, *notes = _SIBLINGS.get(problem.dtype) or [problem.dtype]
    sample = replace(task, problem=replace(problem, dtype=dtype))
    return comments(notes) + recipe_constants(recipe_for(sample), sample, tiling)


def derived(task: Task, tiling: Tiling) -> dict[str, int]:
    """Return what a kernel takes besides the tiling's own fields. 0 where this kernel has no such field."""
    problem = cast(Matmul, task.problem)
    if problem.kernel == "stock":
        return {}
    api, tiles = problem.kernel == "api", problem.kernel == "tiles"
    # Seven bits each for Ka, Kb, M and N, a byte apart. Scales are never fetched ahead along M or N.
    factors = tiling["scaleFactorKa"] | tiling["scaleFactorKb"] << 8 | 1 << 16 | 1 << 24
    return {
        "depthA1": api * tiling["stepKa"] * tiling["l1Buffers"],
        "depthB1": api * tiling["stepKb"] * tiling["l1Buffers"],
        "mxTypePara": api * DTYPES[problem.dtype].mx * factors,
        "kL1": tiles * tiling["stepKa"] * tiling["baseK"],
    }


def shape_constants(task: Task, tiling: Tiling) -> dict[str, int]:
    """Return what else a snippet sets for this shape, beside `derived`. 0 where the kernel lacks it."""
    problem, unused = cast(Matmul, task.problem), dict.fromkeys(SHAPE_CONSTANTS, 0)
    if problem.kernel == "tiles":
        return unused | _catlass_constants(problem, tiling)
    if problem.kernel == "api":
        return unused | _api_constants(task, tiling)
    return {} if problem.kernel == "stock" else unused


def _catlass_constants(problem: Matmul, tiling: Tiling) -> dict[str, int]:
    # The model imports numba, which the tables of the other kernels do not need.
    from tilewright.analytical.matmul.catlass import settings, split_of_k

    preloads, order = settings(problem, tiling)
    parts = split_of_k(problem, tiling)[0] if tiling["singleCoreK"] < problem.K else 1
    values = preloads, order.copied < 1, order.width, order.direction, parts
    return dict(zip(_CATLASS, map(int, values), strict=True))


def _api_constants(task: Task, tiling: Tiling) -> dict[str, int]:
    overrides = _overrides(task, tiling)
    return {
        **{name: int(overrides[name]) for name in ("shareL1Size", "shareL0CSize")},
        "intrinsicsCheck": int("intrinsicsCheck" in _config(cast(Matmul, task.problem), tiling)),
    }


def range_constants(task: Task, most: Tiling) -> dict[str, int]:
    """Return what else a kernel that serves many shapes is compiled with, beside `derived`.

    `task` has the greatest of each size that it serves, and `most` the greatest of each field and setting.
    """
    problem = cast(Matmul, task.problem)
    if problem.kernel == "tiles":
        splits = {"splitsK": int(most["splitkFactor"] > 1)} if "splitkFactor" in most else {}
        preloads = _catlass_constants(problem, most)["preloads"]
        return {"preloads": preloads, "enableL1Resident": most["enableL1Resident"], **splits}
    slabs = {f"maxSingleCore{axis}": most[f"singleCore{axis}"] for axis in "MNK"}
    return slabs | _api_constants(task, most)


def _l1_bytes(problem: Matmul, tiling: Tiling) -> int:
    """Return the L1 that the Matmul API reserves: A, B and their scales, the bias and Fixpipe's scales."""
    dtype, total = DTYPES[problem.dtype], 0
    for axis, side in (("M", "a"), ("N", "b")):
        elements = tiling[f"base{axis}"] * tiling["baseK"] * tiling[f"stepK{side}"] * tiling["l1Buffers"]
        total += elements * dtype.bits // 8 + dtype.mx * elements // MX_BLOCK * tiling[f"scaleFactorK{side}"]
    # A problem does not say whether its output is scaled by column, so that room is kept where L1 has it.
    total += tiling["baseN"] * (problem.bias * _BIAS_BYTES + _QUANT_SCALE_BYTES)
    return min(total, problem.chip.l1_bytes)


def _overrides(task: Task, tiling: Tiling) -> dict[str, str]:
    """Return the TCubeTiling fields that neither of CANN's tiling functions can be told."""
    more = derived(task, tiling)
    fields = {
        "depthA1": more["depthA1"],
        "depthB1": more["depthB1"],
        "stepM": 1,
        "stepN": 1,
        "stepKa": tiling["stepKa"],
        "stepKb": tiling["stepKb"],
        "iterateOrder": 0,
        "dbL0A": tiling["l0Buffers"],
        "dbL0B": tiling["l0Buffers"],
        "dbL0C": tiling["l0cBuffers"],
        # CANN sizes these for its own tiling, and hands what lies beyond them to the kernel's next buffer.
        "shareL1Size": _l1_bytes(cast(Matmul, task.problem), tiling),
        "shareL0CSize": tiling["baseM"] * tiling["baseN"] * _ACCUMULATOR_BYTES * tiling["l0cBuffers"],
    }
    scales = {"mxTypePara": f"0x{more['mxTypePara']:08X}"} if more["mxTypePara"] else {}
    return {name: str(value) for name, value in fields.items()} | scales


def _config(problem: Matmul, tiling: Tiling) -> dict[str, str]:
    """Return the MatmulConfig fields that the tiling relies on."""
    rows = (
        problem.M if problem.a_layout == "km" else problem.K,
        {"nk": problem.K, "kn": problem.N, "nz": 0}[problem.b_layout],
    )
    long_rows = {"intrinsicsCheck": "true"} if max(rows) >= _MAX_PLAIN_ROW else {}
    return {"enUnitFlag": _flag(tiling["unitFlag"])} | long_rows


def _flag(value: int) -> str:
    return "true" if value else "false"


def _sizes(tiling: Tiling, *families: str) -> str:
    return ", ".join(str(tiling[family + axis]) for family in families for axis in "MNK")


def _batch_note(problem: Matmul) -> list[str]:
    return [f"Each core runs its slab of all {problem.batch} matmuls in turn."] if problem.batch > 1 else []


def tcube_tiling(task: Task, tiling: Tiling) -> list[str]:
    """Return the host code for the Matmul API's run-time tiling."""
    problem = cast(Matmul, task.problem)
    config = " and ".join(f"{name} = {value}" for name, value in _config(problem, tiling).items())
    shape = f"{problem.M}, {problem.N}, {problem.K}"
    # GetTiling only fills in the rest. It is not asked for our slab and block: it may choose others all the
    # same, and it refuses a block that is wider than the slab, which the kernel runs well.
    sizes = {family + axis: tiling[family + axis] for family in ("singleCore", "base") for axis in "MNK"}
    fields = {"usedCoreNum": tiling["cores"], **sizes, **_overrides(task, tiling)}
    usage = [
        "`api` is a MultiCoreMatmulTiling whose types are set, and `tiling` an optiling::TCubeTiling.",
        f"Launch {tiling['cores']} blocks of a kernel whose MatmulConfig is MDL, with {config}.",
        "Read sizes from `tiling`: api.GetCoreNum and api.GetSingleShape still give CANN's own choice.",
    ]
    return [
        *comments(usage + _batch_note(problem)),
        "template <class Api, class Tiling>",
        "bool GetTunedTiling(Api& api, Tiling& tiling)",
        "{",
        f"    api.SetDim({tiling['cores']});",
        f"    api.SetOrgShape({shape});",
        f"    api.SetShape({shape});",
        f"    api.EnableBias({_flag(problem.bias)});",
        "    if (api.GetTiling(tiling) == -1) {",
        "        return false;",
        "    }",
        *(f"    tiling.set_{name}({value});" for name, value in fields.items()),
        "    return true;",
        "}",
    ]


def static_tiling(task: Task, tiling: Tiling) -> list[str]:
    """Return the kernel code for the Matmul API's compile-time tiling."""
    problem = cast(Matmul, task.problem)
    config = _config(problem, tiling) | {"enableSetBias": _flag(problem.bias)}
    usage = [f"The kernel must also call SetOrgShape({problem.M}, {problem.N}, {problem.K})."]
    if problem.M % tiling["singleCoreM"] or problem.N % tiling["singleCoreN"]:
        usage.append("The slabs do not divide the matrix: the edge cores must call SetTail with their sizes.")
    return [
        *comments(usage + _batch_note(problem)),
        f"constexpr uint32_t numBlocks = {tiling['cores']};",
        f"constexpr MatmulShapeParams shapeParams = {{{_sizes(tiling, 'singleCore', 'base')}}};",
        "",
        "template <class AType, class BType, class CType, class BiasType>",
        "__aicore__ inline constexpr MatmulApiStaticTiling GetTunedTiling()",
        "{",
        "    MatmulConfig config = GetMMConfig<MatmulConfigMode::CONFIG_MDL>(shapeParams);",
        *(f"    config.{name} = {value};" for name, value in config.items()),
        "    auto tiling = AscendC::GetMatmulApiTiling<AType, BType, CType, BiasType>(config);",
        *(f"    tiling.{name} = {value};" for name, value in _overrides(task, tiling).items()),
        "    return tiling;",
        "}",
    ]


def _catlass_policy(
    problem: Matmul, tiling: Tiling, preloads: bool, is_resident: bool
) -> tuple[str, dict[str, int | str], list[str]]:
    """Return the dispatch policy's name, its arguments after the architecture, and the notes on it."""
    unit_flag = {"enableUnitFlag": _flag(tiling["unitFlag"])}
    l0c, resident, hf32 = (
        {"l0CStages": tiling["l0cBuffers"]},
        {"enableL1Resident": _flag(is_resident)},
        {"useHF32": "false"},
    )
    stages = dict.fromkeys(("l1AStages", "l1BStages"), tiling["l1Buffers"])
    stages |= dict.fromkeys(("l0AStages", "l0BStages"), tiling["l0Buffers"])
    if DTYPES[problem.dtype].mx:
        scales = {"l1ScaleFactorK": tiling["scaleFactorKa"]}
        return "MmadMx", {**unit_flag, **scales, **l0c, **resident, **stages}, []
    if preloads:
        return (
            "MmadPreloadAsyncWithCallback",
            {"preloadStages": 1, **stages, **l0c, **unit_flag, "enableShuffleK": "true", **hf32, **resident},
            ["The kernel must end with SynchronizeBlock, as BasicMatmulTla and GroupedMatmulSliceMTla do."],
        )
    notes = ["This policy does not stagger K: the one that does cannot run this tiling."]
    staggers = problem.chip.traits.catlass_staggers_k
    return "MmadPingpong", {**unit_flag, **hf32, **l0c, **resident, **stages}, notes if staggers else []


def catlass_types(task: Task, tiling: Tiling) -> list[str]:
    """Return the core count and the aliases at the top of a catlass TLA example."""
    # The model imports numba, which a table does not need.
    from tilewright.analytical.matmul.catlass import settings, split_of_k

    problem = cast(Matmul, task.problem)
    preloads, order = settings(problem, tiling)
    policy, arguments, notes = _catlass_policy(problem, tiling, preloads, order.copied < 1)
    block = f"Int<{tiling['baseM']}>, Int<{tiling['baseN']}>"
    lines = [
        f"using ArchTag = Arch::{problem.chip.traits.catlass_arch};",
        *(
            f"constexpr {'bool' if isinstance(value, str) else 'uint32_t'} {name} = {value};"
            for name, value in arguments.items()
        ),
        f"using DispatchPolicy = Gemm::{policy}<",
        *textwrap.wrap(
            f"ArchTag, {', '.join(arguments)}>;", 110, initial_indent="    ", subsequent_indent="    "
        ),
        f"using L1TileShape = Shape<{block}, Int<{derived(task, tiling)['kL1']}>>;",
        f"using L0TileShape = Shape<{block}, Int<{tiling['baseK']}>>;",
        f"constexpr uint32_t numBlocks = {tiling['cores']};",
        # The examples launch `aicCoreNum` blocks. While their own declaration stays, the compiler stops here.
        "constexpr uint32_t aicCoreNum = numBlocks;  // Delete the example's own `auto aicCoreNum` line.",
    ]
    if not tiling["tailSplit"]:
        lines += [
            "// Give these two to the block swizzle, in place of the example's <3, 0> and <3, 1>.",
            f"[[maybe_unused]] constexpr uint32_t swizzleOffset = {order.width};",
            f"[[maybe_unused]] constexpr uint32_t swizzleDirection = {order.direction};",
        ]
    if tiling["singleCoreK"] < problem.K:
        parts, longest = split_of_k(problem, tiling)
        lines += comments([f"This needs a split-K kernel, in which each part covers up to {longest} of K."])
        lines.append(f"constexpr uint32_t splitkFactor = {parts};")
    lines += comments(notes)
    if tiling["tailSplit"]:
        lines += comments(["This needs BlockSchedulerAswt, which cuts the last round over the idle cores."])
    return lines

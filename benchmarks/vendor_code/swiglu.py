"""SwiGLU: the operator's host tiling, then each exported SetTunedTiling, then its kernels on every core."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.vendor_code.answers import Answer
from benchmarks.vendor_code.compiler import Faults, chip_values, compile_object, run_program, vendor_text
from tilewright.analytical.swiglu.problem import Swiglu, Variant
from tilewright.tuner.operators.swiglu.export import snippet

_NAME = "dequant_swiglu_quant"
_TYPES = {"fp32": (0, 32), "fp16": (1, 16), "int32": (3, 32), "int64": (9, 64), "bf16": (27, 16)}
_TYPES |= {"int8": (2, 8), "hif8": (34, 8), "fp8_e5m2": (35, 8), "fp8_e4m3": (36, 8)}
_TYPES |= {"fp4_e2m1": (40, 4), "fp4_e1m2": (41, 4)}
"""Each type's ge::DataType and bits."""
_STRUCTS = {
    Variant.A2_GROUPED: "DequantSwigluQuantBaseTilingData",
    Variant.A2_UNGROUPED: "SwiGluTilingData",
    Variant.FULL_ROW: "DequantSwigluQuantV35BaseTilingData",
    Variant.SPLIT_ROW: "DequantSwigluQuantV35BaseTilingData",
    Variant.NON_LAST: "DequantSwigluQuantV35NlastTilingData",
}
_A2_HEADERS = (
    *(".h", "_cut_group.h", "_static_base.hpp", "_dynamic_base.hpp"),
    *(f"_{mode}_{x}.hpp" for mode in ("static", "dynamic") for x in ("bf16", "bias_int32", "bias_float")),
    "_dynamic_performance.hpp",
)
_950_HEADERS = (
    "_common",
    "",
    "_nlast",
    "_static",
    "_static_not_full",
    "_dynamic_not_full_vf",
    "_dynamic_not_full",
)
_BUILDS = [("910", x, "int8_t") for x in ("int32_t", "half", "bfloat16_t")]
_BUILDS += [("950", x, y) for x in ("int32_t", "half") for y in ("int8_t", "fp4x2_e2m1_t")]
"""CANN builds the kernels for each type of x and y. On the 950, types of one size move the same bytes."""


def check(ops: Path, build: Path, answers: list[Answer]) -> Faults:
    folder = ops / "quant" / _NAME
    headers = vendor_text(folder / "op_host/swi_glu_tiling.h", folder / f"op_host/{_NAME}_tiling.h")
    structs = "\n".join(re.findall(r"BEGIN_TILING_DATA_DEF.*?END_TILING_DATA_DEF;?", headers, re.DOTALL))
    sources = [
        *_host_sources(ops, folder, headers),
        *(_kernel_source(folder / "op_kernel", structs, index) for index in range(len(_BUILDS))),
        _exports_source(structs, answers),
        '#include "swiglu_host.h"\n#include "vector.h"\n#include "swiglu_check.h"',
    ]
    objects = [compile_object(build, text) for text in sources]
    return run_program(build, objects, ((i, i, *_case(each.task.problem)) for i, each in enumerate(answers)))


def _host_sources(ops: Path, folder: Path, headers: str) -> Iterator[str]:
    """The three tiling files, after the real TilingBaseClass less its helpers that print."""
    base = vendor_text(ops / "common/inc/op_host/tiling_base.h")
    base = base[: base.index("virtual void DumpTilingInfo")]
    base += "virtual void DumpTilingInfo() {} gert::TilingContext* context_; uint64_t tilingKey_ = 0, "
    base += "workspaceSize_ = 0, blockDim_ = 0; AiCoreParams aicoreParams_; }; }}}"
    for suffix in ("", "_base", "_arch35"):
        text = vendor_text(folder / f"op_host/{_NAME}_tiling{suffix}.cpp")
        text = re.sub(r"IMPL_OP_OPTILING[^;]*;", "", re.sub(r"OP_LOGE_\w+", "OP_LOGE", text))
        yield "\n".join(('#include "swiglu_host.h"', base, headers, text))


def _kernel_source(folder: Path, structs: str, index: int) -> str:
    family, x, y = _BUILDS[index]
    if family == "910":
        text = vendor_text(*(folder / f"{_NAME}{each}" for each in (*_A2_HEADERS, ".cpp")))
    else:
        headers = (folder / f"arch35/{_NAME}{each}.h" for each in _950_HEADERS)
        text = _without_register_code(vendor_text(*headers, folder / f"{_NAME}_apt.cpp"))
        # g++ does not take members that are defined through an alias of their class.
        text = text.replace("DSQDynamicNotFull<", "DequantSwigluQuantDynamicNotFull<")
        # CANN compiles one branch for each key. Here the key selects its branch as the program runs.
        text = re.sub(r"#(el)?if TILING_KEY_VAR == (\w+)", r"if (TILING_KEY_IS(\2)) {", text)
        text = re.sub(r"(op\.Process\(\);)(\s*#endif)?", r"\1 }", text)
    code = {"int32_t": 3, "half": 1, "bfloat16_t": 27}[x]
    macros = {"DTYPE_X": x, "DTYPE_Y": y, "DTYPE_GROUP_INDEX": "int64_t", "ORIG_DTYPE_X": code}
    macros |= {"DT_FLOAT16": 1, "DT_INT32": 3, "DT_BF16": 27, _NAME: f"kernel{index}"}
    lines = ('#include "host.h"\n#include "vector.h"', *(f"#define {k} {v}" for k, v in macros.items()))
    return "\n".join((*lines, f"namespace build{index} {{", structs, text, "}"))


def _without_register_code(text: str) -> str:
    """The 950's kernels less their arithmetic, which works on registers that have no stand-in."""
    text = re.sub(r"(static constexpr|constexpr static) AscendC::MicroAPI::[^;]*;", "", text)
    for opening in (r"__VEC_SCOPE__\s*\{", r"^\{"):
        for match in reversed(list(re.finditer(opening, text, re.MULTILINE))):
            end = _block_end(text, match.end())
            if "MicroAPI" in text[match.start() : end]:
                text = f"{text[: match.start()]}{{}}{text[end:]}"
    return text


def _block_end(text: str, start: int) -> int:
    """Where the block ends that opens just before `start`."""
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise SystemExit("a block of the vendor's kernel does not end")


def _exports_source(structs: str, answers: list[Answer]) -> str:
    """Each export, and a function that gives it the arguments that it takes."""
    lines = ['#include "swiglu_host.h"\n#include "vector.h"', structs]
    for index, (task, tiling, _) in enumerate(answers):
        export = snippet(task, tiling)
        arguments = [f"*({_STRUCTS[task.problem.kernel]}*)context.data"]
        arguments += re.findall(r"_t& (\w+)", "".join(export))
        lines += [
            f"namespace answer{index} {{",
            *export,
            "void apply(gert::TilingContext& context) {",
            "auto &tilingKey = context.key, &workspaceBytes = context.workspaceBytes;",
            f"context.blocks = SetTunedTiling({', '.join(arguments)}); }} }}",
        ]
    kernels = ", ".join(f"kernel{index}" for index in range(len(_BUILDS)))
    exports = ",\n".join(f"answer{index}::apply" for index in range(len(answers)))
    lines.append(f'using Variant = void({", ".join(["GM_ADDR"] * 11)});\nextern "C" Variant {kernels};')
    lines.append(f"extern Variant* const kernels[] = {{{kernels}}};")
    return "\n".join([*lines, f"extern void (*const exports[])(gert::TilingContext&) = {{{exports}}};"])


def _case(p: Swiglu) -> Iterator[object]:
    """The problem as cpp/swiglu_check.h reads it."""
    x = (
        "int32_t"
        if p.dtype == "int32"
        else "bfloat16_t"
        if (p.dtype, p.chip.family) == ("bf16", "910")
        else "half"
    )
    yield _BUILDS.index((p.chip.family, x, "fp4x2_e2m1_t" if p.dst_type.startswith("fp4") else "int8_t"))
    yield from (sum(p.group_rows), *chip_values(p.chip), int(p.activate_left), p.quant_mode)
    yield from (_TYPES[p.dst_type][0], p.round_mode, p.activate_dim, p.swiglu_mode)
    for dtype, shape in _tensors(p):
        yield from (*_TYPES[dtype], len(shape), *shape) if dtype else (0, 0, 0)
    for group, rows in enumerate(p.group_rows):
        yield from (group, rows) if p.group_pairs else (rows,)


def _tensors(p: Swiglu) -> list[tuple[str | None, tuple[int, ...]]]:
    """The type and shape of each input and output, in the operator's order. An absent one has no type."""
    groups, y_shape = p.groups or 1, list(p.x_shape)
    y_shape[p.activate_dim] //= 2
    quantisation = (groups,) if p.quant_scale == "scalar" else (groups, p.width)
    return [
        (p.dtype, p.x_shape),
        ("fp32" if p.weight_scale else None, (groups, p.cols)),
        ("fp32" if p.activation_scale else None, (*p.x_shape[:-1], 1)),
        (p.bias_dtype, (groups, p.cols)),
        (p.quant_scale and (p.quant_scale_dtype or "fp32"), quantisation),
        ((p.quant_scale_dtype or "fp32") if p.quant_offset else None, quantisation),
        ("int64" if p.groups else None, (groups, 2) if p.group_pairs else (groups,)),
        (p.dst_type, tuple(y_shape)),
        ("fp32", tuple(y_shape[:-1])),
    ]

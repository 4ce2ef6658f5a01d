"""Kernel `api`: each exported GetTunedTiling runs on the vendor's tiler, and its result on the loops."""

from pathlib import Path

from benchmarks.vendor_code.answers import Answer
from benchmarks.vendor_code.compiler import (
    Faults,
    chip_values,
    compile_object,
    empty_headers,
    run_program,
    vendor_text,
)
from tilewright.analytical.dtypes import DTYPES
from tilewright.tuner.operators.matmul.export import tcube_tiling

_TILER_SOURCES = ("bmm_tiling", "math_util", "matmul_tiling_algorithm", "matmul_tiling_base")
_CANN_HEADERS = (
    "kernel_tiling/kernel_tiling.h",
    "register/tilingdata_base.h",
    "securec.h",
    "tiling/platform/platform_ascendc.h",
)
_DATA_TYPES = {"fp32": 0, "fp16": 1, "int8": 2, "int32": 3, "bf16": 27, "hif8": 34, "fp8": 35}
_DATA_TYPES |= {"mxfp8": 35, "mxfp4_e2m1": 37, "mxfp4": 39}
"""The values of matmul_tiling::DataType."""


def check(devkit: Path, build: Path, answers: list[Answer]) -> Faults:
    flags = (
        empty_headers(build, *_CANN_HEADERS),
        f"-I{devkit}/include",
        f"-I{devkit}/include/adv_api/matmul",
    )
    tiler = (f'#include "{devkit}/impl/adv_api/tiling/matmul/{name}.cpp"' for name in _TILER_SOURCES)
    sources = (*tiler, _kernel_source(devkit), _exports_source(answers))
    objects = [compile_object(build, f'#include "api_host.h"\n{text}', *flags) for text in sources]
    return run_program(build, objects, ((i, i, *_case(answer)) for i, answer in enumerate(answers)))


def _kernel_source(devkit: Path) -> str:
    """The checks that the vendor makes only on the 950 concern MX types, so one build serves all chips."""
    folder = devkit / "impl/adv_api/detail/matmul"
    loops = [
        folder / f"scheduler/iterator/k_loop/k_loop_{name}.h"
        for name in ("intf", "mdl_base", "mdl", "mdl_mx")
    ]
    loops += [folder / f"scheduler/iterator/{side}_loop/{side}_loop_mdl_base.h" for side in "mn"]
    return "\n".join(
        (
            '#include "bmm_tiling.h"\n#include "api_kernel.h"\n#define __NPU_ARCH__ 3510',
            vendor_text(folder / "param/matmul_shape_tiling.h", *loops),
            '#include "api_check.h"',
        )
    )


def _exports_source(answers: list[Answer]) -> str:
    lines = ['#include "bmm_tiling.h"']
    for index, (task, tiling, _) in enumerate(answers):
        lines += [f"namespace answer{index} {{", *tcube_tiling(task, tiling), "}"]
    lines.append(
        "extern bool (*const exports[])(matmul_tiling::MultiCoreMatmulTiling&, optiling::TCubeTiling&) = {"
    )
    return "\n".join([*lines, *(f"answer{index}::GetTunedTiling," for index in range(len(answers))), "};"])


def _case(answer: Answer) -> tuple[int, ...]:
    problem = answer.task.problem
    dtype, bias = DTYPES[problem.dtype], "int32" if problem.dtype == "int8" else "fp32"
    types = (_DATA_TYPES[name] for name in (problem.dtype, problem.out_dtype, bias))
    layouts = (problem.a_layout == "km", problem.b_layout == "nk", problem.b_layout == "nz")
    return (*chip_values(problem.chip), dtype.bits, int(dtype.mx), *types, *map(int, layouts))

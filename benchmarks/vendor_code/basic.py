"""Kernel `basic`: the vendor's two samples, patched as our recipes patch them, run on every core."""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.vendor_code.answers import Answer
from benchmarks.vendor_code.compiler import ARCHITECTURES, Faults, compile_object, run_program, vendor_text
from tilewright.tuner.runners.placeholders import values_of
from tilewright.tuner.runners.recipe import patch_source, recipe_for

_CONSTANTS = (
    *("M", "K", "N", "baseM", "baseK", "baseN", "singleCoreM", "singleCoreK", "singleCoreN"),
    *("stepKa", "stepKb", "scaleFactorKa", "scaleFactorKb", "numBlocks"),
)


def check(devkit: Path, build: Path, answers: list[Answer]) -> Faults:
    """Answers that get the same patches share one program, and give it their constants as input."""
    kernels, programs = {}, defaultdict(list)
    for index, (task, tiling, _) in enumerate(answers):
        recipe, values = recipe_for(task), values_of(task, tiling)
        variant = (recipe.name, *(each.find for each in recipe.patches(values)))
        if variant not in kernels:
            name = next(each for each in recipe.files if each.endswith(".asc"))
            patched = patch_source(recipe, name, vendor_text(recipe.locate(devkit) / name), values)
            kernels[variant] = patched[: patched.index("int32_t main(")]
        constants = recipe.constants(values)
        case = (index, *(constants.get(each, 1) for each in _CONSTANTS))
        programs[kernels[variant], task.problem.chip.family, task.problem.dtype].append(case)
    faults = {}
    for (kernel, family, dtype), cases in programs.items():
        source = f'#include "cube.h"\n{_with_variables(kernel)}\n#include "basic_check.h"'
        flags = (
            f"-D__NPU_ARCH__={ARCHITECTURES[family]}",
            f"-DMX={int(dtype != 'fp16')}",
            "-DSCENARIO_NUM=1",
        )
        faults |= run_program(build, [compile_object(build, source, "-O2", *flags)], cases)
    return faults


def _with_variables(kernel: str) -> str:
    """The kernel with its template parameters as variables, and its static_asserts checked as it runs."""
    start = re.search(r"template <\s*uint32_t M,", kernel).start()
    body = re.sub(
        r"(template |(?<=KernelMmad)|(?<=KernelMmadmx))<\s*(uint32_t )?M,[^>]*>", "", kernel[start:]
    )
    body = re.sub(r"(?<=if )constexpr|(static )(?=constexpr)", "", body).replace("constexpr", "const")
    return f"{kernel[:start]}uint32_t {', '.join(_CONSTANTS)};\n{body.replace('static_assert', 'REQUIRE')}"

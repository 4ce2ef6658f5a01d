"""Kernel `tiles`: each export instantiates catlass's BlockMmadTla, with its static_asserts."""

import re
from pathlib import Path

from benchmarks.vendor_code.answers import Answer
from benchmarks.vendor_code.compiler import ARCHITECTURES, Faults, gcc, vendor_text
from tilewright.tuner.operators.matmul.export import catlass_types

_ELEMENTS = {"fp32": "float", "fp16": "half", "bf16": "bfloat16_t", "int32": "int32_t"}
_ELEMENTS |= dict.fromkeys(("mxfp4", "mxfp4_e2m1"), "Nibble")
_BATCH = 1000
"""Answers in one run of the compiler, which keeps every instantiation in memory."""


def check(catlass: Path, build: Path, answers: list[Answer]) -> Faults:
    faults = {}
    for family, architecture in ARCHITECTURES.items():
        places = [index for index, each in enumerate(answers) if each.task.problem.chip.family == family]
        blocks = ("pingpong", "mx" if family == "950" else "preload_async_with_callback")
        preamble = '#include "catlass_types.h"\n' + "".join(_declarations(catlass, name) for name in blocks)
        for start in range(0, len(places), _BATCH):
            source = build / "blocks.cpp"
            uses = (_use(index, answers[index]) for index in places[start : start + _BATCH])
            source.write_text("\n".join((preamble, *uses)))
            done = gcc("-fsyntax-only", f"-I{catlass}/include", f"-DCATLASS_ARCH={architecture}", source)
            faults |= _faults(done.stderr)
    return faults


def _declarations(catlass: Path, name: str) -> str:
    """A BlockMmadTla up to its L1 layouts, and then the checks of the bias from its call operator."""
    text = vendor_text(catlass / f"include/catlass/gemm/block/block_mmad_{name}_tla.hpp")
    head = text[text.index("namespace Catlass") : text.index("static constexpr auto L1A_LAYOUT")]
    bias = re.search(r"if constexpr \(HAS_BIAS\) \{\s*static constexpr[^}]*\}", text)[0]
    unclosed = "#endif\n" * (head.count("#if") - head.count("#endif"))
    return f"{head} static void CheckBias() {{ {bias} }} }};\n{unclosed}}}\n"


def _use(index: int, answer: Answer) -> str:
    """The compiler names the line that asked for a failed instantiation, so that line is numbered."""
    problem = answer.task.problem
    element, output = (_ELEMENTS.get(name, "int8_t") for name in (problem.dtype, problem.out_dtype))
    arguments = f"DispatchPolicy, L1TileShape, L0TileShape, {element}, {output}, {int(problem.bias)}, {index}"
    return "\n".join(
        (
            f"namespace answer{index} {{",
            *catlass_types(answer.task, answer.tiling),
            f'#line {index + 1} "answer"',
            f"auto check = Block<{arguments}>::CheckBias;",
            '#line 1 "export"',
            "}",
        )
    )


def _faults(errors: str) -> Faults:
    faults, index = {}, None
    for line in errors.splitlines():
        if place := re.match(r"answer:(\d+):", line):
            index = int(place[1]) - 1
        if "error:" in line:
            if index is None or "static assertion failed" not in line:
                raise SystemExit(f"catlass does not compile against the stand-ins: {line}")
            faults.setdefault(index, line.split("error: ")[1])
    return faults

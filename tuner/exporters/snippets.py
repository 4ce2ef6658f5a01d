"""One tiling as C++ to paste into its kernel."""

from dataclasses import replace

from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.exporters import matmul, swiglu
from tilewright.tuner.exporters.entry import Entry, provenance
from tilewright.tuner.exporters.text import comments
from tilewright.tuner.runners.declarations import guard
from tilewright.tuner.runners.placeholders import values_of
from tilewright.tuner.runners.recipe import Recipe, recipe_for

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


def snippet(entry: Entry, recipe: Recipe | None = None) -> str:
    """Under the names of `recipe`, else those of the vendor's code for the kernel.

    Raises `InputError` if the recipe is for another kernel.
    """
    task, tiling = entry.task, entry.tiling
    if recipe:
        body = _recipe_constants(recipe_for(task, [recipe]), task, tiling)
    elif task.operator.name == "swiglu":
        body = swiglu.tiling_data(task, tiling)
    else:
        body = _MATMUL_BODIES[task.problem.kernel_name](task, tiling)
    return _with_provenance(entry, body)


def static_snippet(entry: Entry) -> str:
    """Raises `InputError` unless the kernel is the Matmul API."""
    if (kernel := entry.task.problem.kernel_name) != "api":
        raise InputError(f"format static is for kernel api, not {kernel}; use format snippet")
    return _with_provenance(entry, matmul.static_tiling(entry.task, entry.tiling))


def _with_provenance(entry: Entry, body: list[str]) -> str:
    guards = [line for fix in entry.requires for line in guard(fix)]
    return "\n".join([*comments(provenance(entry)), *guards, *body, ""])


def _recipe_constants(recipe: Recipe, task: Task, tiling: Tiling) -> list[str]:
    values = values_of(task, tiling)
    notes = [each.note for each in recipe.patches(values) if each.note]
    constants = recipe.constants(values)
    if not constants:
        raise InputError(f"recipe {recipe.name} sets no constants; use format patch")
    return comments(notes) + [f"constexpr uint32_t {name} = {value};" for name, value in constants.items()]


def _sample_constants(task: Task, tiling: Tiling) -> list[str]:
    dtype, *notes = _SIBLINGS.get(task.problem.value("dtype"), (task.problem.dtype,))
    sample = replace(task, problem=replace(task.problem, dtype=dtype))
    return comments(notes) + _recipe_constants(recipe_for(sample), sample, tiling)


_MATMUL_BODIES = {"basic": _sample_constants, "api": matmul.tcube_tiling, "tiles": matmul.catlass_types}

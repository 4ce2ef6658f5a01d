"""One tiling as C++ to paste into its kernel."""

from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.exporters.entry import Entry, provenance
from tilewright.tuner.exporters.text import comments, identifier, literal
from tilewright.tuner.operators import modules
from tilewright.tuner.runners.declarations import guard
from tilewright.tuner.runners.placeholders import values_of
from tilewright.tuner.runners.recipe import Recipe, recipe_for


def snippet(entry: Entry, recipe: Recipe | None = None) -> str:
    """Return the tiling as C++, under the names of `recipe` or else of the vendor's code for the kernel.

    Raises `InputError` if the recipe is for another kernel.
    """
    task, tiling = entry.task, entry.tiling
    if recipe:
        body = recipe_constants(recipe_for(task, [recipe]), task, tiling)
    elif module := modules("export").get(task.operator.name):
        body = module.snippet(task, tiling)
    else:
        body = [f"constexpr auto {identifier(name)} = {literal(value)};" for name, value in tiling.items()]
    return _with_provenance(entry, body)


def static_snippet(entry: Entry) -> str:
    """Return the compile-time tiling as C++. Raises `InputError` unless the kernel is the Matmul API."""
    if (kernel := entry.task.problem.kernel_name) != "api":
        raise InputError(
            f"format static is for kernel api, not {kernel or entry.task.operator.name}; use format snippet"
        )
    return _with_provenance(
        entry, modules("export")[entry.task.operator.name].static_tiling(entry.task, entry.tiling)
    )


def _with_provenance(entry: Entry, body: list[str]) -> str:
    guards = [line for fix in entry.requires for line in guard(fix)]
    return "\n".join([*comments(provenance(entry)), *guards, *body, ""])


def recipe_constants(recipe: Recipe, task: Task, tiling: Tiling) -> list[str]:
    """Return the declarations of the constants that a recipe sets, under the notes on its patches."""
    values = values_of(task, tiling)
    notes = [each.note for each in recipe.patches(values) if each.note]
    constants = recipe.constants(values)
    if not constants:
        raise InputError(f"recipe {recipe.name} sets no constants; use format patch")
    return comments(notes) + [f"constexpr uint32_t {name} = {value};" for name, value in constants.items()]

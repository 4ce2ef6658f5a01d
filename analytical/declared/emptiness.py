"""The check that a new declaration leaves some tiling for some problem."""

from collections.abc import Sequence

import numpy as np

from tilewright.analytical.chips import Chip, Chips, other_device
from tilewright.analytical.declared.grid import Formula
from tilewright.analytical.declared.kernel import DeclaredKernel
from tilewright.analytical.declared.sampling import Product
from tilewright.analytical.declared.space import DeclaredSpace
from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import PlainProblem, Task


def refuse_empty(kernel: DeclaredKernel, chips: Chips) -> None:
    """Raise `InputError` if the rules that do not read the problem provably leave no tiling on any device."""
    declared = kernel.declaration
    of_problem = {*declared.shape, *declared.fields}
    rules = [each for each in kernel.grid.clauses if of_problem.isdisjoint(each.expression.names)]
    read = sorted(kernel.rule_figures.intersection(name for each in rules for name in each.expression.names))
    devices = {
        tuple(map(figures.get, read)): chip
        for chip in (*chips, *map(other_device, declared.devices))
        if (figures := kernel.figures(chip)).keys() >= set(read)
    }

    def is_empty(some: Sequence[Formula]) -> bool:
        return all(_is_empty(kernel, chip, some) for chip in devices.values())

    if rules and is_empty(rules):
        culprit = next((each for each in rules if is_empty([each])), None)
        if culprit is None:
            raise InputError("rules: the space is empty, because no tiling keeps all of them")
        key = f"rules[{[each.text for each in declared.rules].index(culprit.expression.text)}]"
        raise InputError(f"{key}: the space is empty, because no tiling keeps {culprit.expression.text}")


def _is_empty(kernel: DeclaredKernel, chip: Chip, rules: Sequence[Formula]) -> bool:
    grid, operator = kernel.grid, kernel.operator
    problem = PlainProblem.of(chip, {each.name: each.default or 1 for each in operator.fields})
    space = DeclaredSpace(Task(operator, problem), grid, kernel.figures(chip))
    if grid.listed is not None:
        return not space.holds(grid.listed, rules).any()
    found = Product(grid.codes, rules, space.holds).find(1, np.random.default_rng(0))
    return found.is_whole and not len(found.rows)

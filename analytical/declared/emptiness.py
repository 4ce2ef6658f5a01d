"""The check that a new declaration leaves some tiling for some problem."""

from collections.abc import Sequence

import numpy as np

from tilewright.analytical.chips import Chip, Chips, other_device
from tilewright.analytical.declared.grid import Formula
from tilewright.analytical.declared.kernel import DeclaredKernel
from tilewright.analytical.declared.sampling import Found, Product
from tilewright.analytical.declared.space import DeclaredSpace
from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import PlainProblem, Task


def refuse_empty(kernel: DeclaredKernel, chips: Chips) -> None:
    """Raise `InputError` if the rules that do not read the problem leave no tiling on any device."""
    declared = kernel.declaration
    of_problem = {*declared.shape, *declared.fields}
    rules = [each for each in kernel.grid.clauses if of_problem.isdisjoint(each.expression.names)]
    read = sorted(kernel.rule_figures.intersection(name for each in rules for name in each.expression.names))
    devices = {
        tuple(map(figures.get, read)): chip
        for chip in (*chips, *map(other_device, declared.devices))
        if (figures := kernel.figures(chip)).keys() >= set(read)
    }

    def proofs_of_emptiness(some: Sequence[Formula]) -> list[bool]:
        """Return, for each device, whether the whole space was searched; or nothing if a tiling was found."""
        proofs = []
        for chip in devices.values():
            found = _search(kernel, chip, some)
            if len(found.rows):
                return []
            proofs.append(found.is_whole)
        return proofs

    proofs = proofs_of_emptiness(rules) if rules else []
    # Tuning samples in the same way, so only a baseline could lead it to a tiling that was not found here.
    if not proofs or (declared.baseline and not all(proofs)):
        return
    verdict = (
        "is empty, because no tiling keeps" if all(proofs) else "seems empty: no tiling was found to keep"
    )
    alone = (each for each in rules if len(rules) == 1 or (all(proofs) and proofs_of_emptiness([each])))
    if (culprit := next(alone, None)) is None:
        raise InputError(f"rules: the space {verdict} all of them")
    position = [each.text for each in declared.rules].index(culprit.expression.text)
    raise InputError(f"rules[{position}]: the space {verdict} {culprit.expression.text}")


def _search(kernel: DeclaredKernel, chip: Chip, rules: Sequence[Formula]) -> Found:
    grid, operator = kernel.grid, kernel.operator
    problem = PlainProblem.of(chip, {each.name: each.default or 1 for each in operator.fields})
    space = DeclaredSpace(Task(operator, problem), grid, kernel.figures(chip))
    if grid.listed is not None:
        return Found(grid.listed[space.holds(grid.listed, rules)], True)
    return Product(grid.codes, rules, space.holds).find(1, np.random.default_rng(0))

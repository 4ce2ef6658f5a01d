"""A declared kernel as an operator, and what an edit of its declaration carries over."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.analytical.catalogue import LIKE_A_MODELLED_CHIP
from tilewright.analytical.chips import DEFAULT_CHIP, Chip, Chips
from tilewright.analytical.declared.declaration import (
    CHIP_FIGURES,
    MAX_DECLARED_SIZE,
    Declaration,
    parse_declaration,
)
from tilewright.analytical.declared.values import parameter_field, problem_field
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Value, size
from tilewright.analytical.model import Space
from tilewright.analytical.operator import Operator, PlainProblem, Problem, Task
from tilewright.analytical.parameters import Parameters

if TYPE_CHECKING:
    from tilewright.analytical.declared.grid import Grid


@dataclass(frozen=True, eq=False)
class DeclaredKernel:
    """A declaration, with what it needs to know of the kernel's earlier declarations."""

    declaration: Declaration
    implied: Mapping[str, Value]
    """The default that each field and parameter had when it was first declared, or None.

    Keys leave these values out, so that adding a field hides nothing that is stored. They never change, so
    that editing a default cannot give one problem the measurements of another.
    """

    @classmethod
    def of(cls, declaration: Declaration, previous: "DeclaredKernel | None" = None) -> "DeclaredKernel":
        """Return the kernel of a new declaration, or of an edit of `previous`."""
        implied = {f"fields.{name}": values[0] for name, values in declaration.fields.items()}
        implied |= {f"parameters.{name}": declaration.defaults.get(name) for name in declaration.parameters}
        return cls(declaration, {**implied, **(previous.implied if previous else {})})

    def to_json(self) -> dict[str, Any]:
        return {"declaration": self.declaration.to_json(), "implied": dict(self.implied)}

    @cached_property
    def operator(self) -> Operator:
        declared, implied = self.declaration, self.implied
        sizes = (size(name, "A size of the shape.", high=MAX_DECLARED_SIZE) for name in declared.shape)
        fields = (problem_field(k, v, implied[f"fields.{k}"]) for k, v in declared.fields.items())
        parameters = (
            parameter_field(name, values).with_default(implied[f"parameters.{name}"])
            for name, values in declared.parameters.items()
        )
        return Operator(
            name=declared.name,
            shape_fields=declared.shape,
            fields=(*sizes, *fields),
            parameters=Parameters(tuple(parameters)),
            make_space=self._space,
            make_problem=self._problem,
            default_chip=declared.chip or DEFAULT_CHIP,
            any_device=True,
            folder=Path(__file__).parent,
            declaration=declared.text,
            key_name=f"{declared.name}({','.join(declared.shape)})",
        )

    @cached_property
    def grid(self) -> "Grid":
        """What all of the kernel's spaces share. It imports numpy."""
        from tilewright.analytical.declared.grid import Grid

        return Grid(self.declaration, self.operator.parameters)

    def figures(self, chip: Chip) -> dict[str, float]:
        """Return the figures of a device that expressions can read."""
        known = {name: getattr(chip, name) for name in CHIP_FIGURES} if chip.family else {}
        return self.declaration.devices.get(chip.name.lower(), {}) | known

    @cached_property
    def rule_figures(self) -> frozenset[str]:
        """The figures of a device that the rules read."""
        declared = self.declaration
        names = frozenset(name for rule in declared.rules for name in rule.names)
        return names.difference(declared.shape, declared.fields, declared.parameters)

    def _problem(self, chip: Chip, given: Mapping[str, Value]) -> Problem:
        is_unknown = not chip.family and chip.name.lower() not in self.declaration.devices
        if is_unknown and LIKE_A_MODELLED_CHIP.match(chip.name):
            Chips().find(chip.name)  # It is more likely a typo than another device, and this raises.
        if self.rule_figures and (missing := self.rule_figures - self.figures(chip).keys()):
            raise InputError(
                f"the rules of {self.declaration.name} need {', '.join(sorted(missing))}, which {chip.name} "
                f"does not have; name a chip of `tilewright chips`, or declare it in [devices.NAME]"
            )
        return PlainProblem.of(chip, given)

    def _space(self, task: Task) -> Space:
        from tilewright.analytical.declared.space import DeclaredSpace

        return DeclaredSpace(task, self.grid, self.figures(task.problem.chip))


@lru_cache(maxsize=4096)
def load_kernel(text: str) -> DeclaredKernel:
    """Return the kernel of `to_json` as text. One text gives one object, because caches key on operators."""
    document = json.loads(text)
    return DeclaredKernel(parse_declaration(document["declaration"]), document["implied"])

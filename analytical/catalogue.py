"""The catalogue: the operators and chips that a request can name, the user's own included."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from tilewright.analytical.chips import CHIP_FIELD, Chip, Chips, other_device
from tilewright.analytical.fields import Field, choice, is_blank
from tilewright.analytical.operator import Operator, Task
from tilewright.analytical.operators import OP_FIELD, OPERATORS

LIKE_A_MODELLED_CHIP = re.compile(r"(asc[a-z]*)?[ _-]*9[15]0(?!\d)|ascend$", re.IGNORECASE)
"""An unknown name that starts like this is more likely a typo than another device."""


class Catalogue(Chips):
    """What is shipped, with the added chips and operators. It never changes, so caches may key on it."""

    def __init__(self, chips: Iterable[Chip] = (), operators: Iterable[Operator] = ()) -> None:
        super().__init__(chips)
        self.operators = {**OPERATORS, **{each.name: each for each in operators}}
        self._op_field = choice("op", OP_FIELD.help, self.operators)

    @cached_property
    def problem_fields(self) -> dict[str, dict[str, Field]]:
        """Every field of every operator: by its name, then by the operators that have it."""
        fields: dict[str, dict[str, Field]] = {}
        for operator in self.operators.values():
            for each in (self._op_field, CHIP_FIELD, *operator.fields):
                fields.setdefault(each.name, {})[operator.name] = each
        return fields

    @cached_property
    def size_names(self) -> tuple[str, ...]:
        """The names of the sizes of all operators' shapes."""
        return tuple(dict.fromkeys(name for each in self.operators.values() for name in each.shape_fields))

    @cached_property
    def allowances(self) -> tuple[str, ...]:
        """The allowances of all operators."""
        return tuple(dict.fromkeys(name for each in self.operators.values() for name in each.allowances))

    def device(self, name: str) -> Chip:
        """Return the chip of this name or, if an operator runs on any device, that. Raises `InputError`."""
        if name in self or LIKE_A_MODELLED_CHIP.match(name.strip()):
            return self.find(name)
        return (
            other_device(name)
            if any(each.any_device for each in self.operators.values())
            else self.find(name)
        )

    def named_chip(self, values: Mapping[str, object]) -> Chip:
        """Return the chip that the values name: for their `op` or, without one, for any operator."""
        if is_blank(values.get("op")):
            return self.device(str(values["chip"]))
        return self.operator_of(values).find_chip(values["chip"], self)

    def widened(self, fields: Iterable[Field]) -> list[Field]:
        """Return the fields, with an `op` that accepts every operator in this catalogue."""
        return [replace(self._op_field, help=each.help) if each.name == "op" else each for each in fields]

    def operator(self, name: object = None) -> Operator:
        """Return the operator of this name, or the first if the name is blank. Raises `InputError`."""
        return self.operator_of({"op": name})

    def operator_of(self, values: Mapping[str, object]) -> Operator:
        """Return the operator that `op` names or, with none, the one that has the most of the given sizes."""
        if not is_blank(values.get("op")):
            return self.operators[str(self._op_field.parse(values["op"]))]

        def fit(operator: Operator) -> tuple[bool, int]:
            given = [not is_blank(values.get(name)) for name in operator.shape_fields]
            # Declaring a kernel must not change what a built-in operator's sizes mean.
            return all(given) and operator.name in OPERATORS, sum(given)

        return max(self.operators.values(), key=fit)

    def task(
        self,
        values: Mapping[str, object],
        pins: Mapping[str, object] | None = None,
        allow: Iterable[str] = (),
    ) -> Task:
        """Return the task that a user's values describe. Raises `InputError`."""
        operator = self.operator_of(values)
        if operator.declaration:
            # A table's column is named as some operator spells it, which may be `M` for this kernel's `m`.
            own = {each.name.lower().replace("_", ""): each.name for each in operator.fields}
            values = {
                own.get(name.lower().replace("_", ""), name): raw
                for name, raw in values.items()
                if name not in operator.parameters.names
            }
        return operator.task(values, self, pins, allow)

"""The operators that Tilewright tunes."""

from collections.abc import Iterable, Mapping

from tilewright.analytical.chips import Catalogue
from tilewright.analytical.fields import choice, is_blank
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.operator import Operator, Task
from tilewright.analytical.swiglu.operator import SWIGLU

OPERATORS = {each.name: each for each in (MATMUL, SWIGLU)}
OP_FIELD = choice("op", "The operator. Default: the one whose sizes are named, else matmul.", OPERATORS)


def find_operator(name: object = None) -> Operator:
    return MATMUL if is_blank(name) else OPERATORS[str(OP_FIELD.parse(name))]


def operator_of(values: Mapping[str, object]) -> Operator:
    """The operator that `op` names; with none, the one whose sizes are given."""
    if not is_blank(values.get("op")):
        return find_operator(values["op"])
    return max(
        OPERATORS.values(),
        key=lambda each: sum(not is_blank(values.get(name)) for name in each.shape_fields),
    )


def parse_task(
    values: Mapping[str, object],
    chips: Catalogue,
    pins: Mapping[str, object] | None = None,
    allow: Iterable[str] = (),
) -> Task:
    """`Operator.task` of the operator that `values` names."""
    return operator_of(values).task(values, chips, pins, allow)

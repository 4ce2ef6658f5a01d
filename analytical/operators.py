"""The operators that Tilewright tunes."""

from collections.abc import Iterable, Mapping

from analytical.chips import Catalogue
from analytical.fields import choice, is_blank
from analytical.matmul.operator import MATMUL
from analytical.operator import Operator, Task

OPERATORS = {each.name: each for each in (MATMUL,)}
OP_FIELD = choice("op", "The operator. Default: matmul.", OPERATORS)


def find_operator(name: object = None) -> Operator:
    return MATMUL if is_blank(name) else OPERATORS[str(OP_FIELD.parse(name))]


def parse_task(
    values: Mapping[str, object],
    chips: Catalogue,
    pins: Mapping[str, object] | None = None,
    allow: Iterable[str] = (),
) -> Task:
    """`Operator.task` of the operator that `values` names."""
    return find_operator(values.get("op")).task(values, chips, pins, allow)

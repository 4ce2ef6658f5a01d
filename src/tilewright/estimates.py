"""Estimates in microseconds, from the model alone: no store, no server and no I/O."""

from typing import Any

from tilewright._client.values import named, parse_request, plain
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.estimator import Estimator
from tilewright.errors import InputError


def estimator(op: str, **options: Any) -> Estimator:
    """Return a function that takes a shape's sizes, and returns the model's tiling and its microseconds.

    The options are those of `Client.best`, without the sizes and the filters. An estimator knows nothing of
    what was tuned or withdrawn: `Client.best` does.
    """
    return make_estimator(Catalogue(), op, options)


def make_estimator(catalogue: Catalogue, op: str, options: dict[str, Any]) -> Estimator:
    """Return the estimator of an operator in a catalogue. Raises `InputError`."""
    operator = catalogue.operator(op)
    if operator.declaration:
        raise InputError(
            f"{operator.name} is a declared kernel, which has no cost model to estimate with; use `best`, "
            "which learns from its runs, or `dispatch` for a table that answers in microseconds"
        )
    if sizes := [name for name in operator.shape_fields if name in options]:
        raise InputError(f"give {', '.join(sizes)} to the function that `estimator` returns")
    request = parse_request(op, plain(named(options)), catalogue, filters=False)
    return Estimator(operator, lambda shape: request.task(plain(shape)))

"""The values of an expression, for many tilings at once.

Numbers are 64-bit floats, so whole numbers are exact up to 2**53 and nothing wraps around. An undefined
value, such as a quotient by zero, is NaN. It spreads to the result unless `and`, `or` or `if` skips it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np

from tilewright.analytical.declared.expressions import Node

Numbers = Any
"""A float, or an array with one float for each tiling."""
Scope = Mapping[str, Numbers]
Function = Callable[[Scope], Numbers]

_EXACT = 2.0**53


def _finite(x: Numbers) -> Numbers:
    return x + (x - x)


def _exact(x: Numbers) -> Numbers:
    """Return x, or NaN where it is too large for its last digits to be known."""
    if isinstance(x, float):
        return x if abs(x) <= _EXACT else np.nan
    return np.where(np.abs(x) <= _EXACT, x, np.nan)


def _cdiv(a: Numbers, b: Numbers) -> Numbers:
    return _finite(np.ceil(np.divide(a, b)))


def _bit_and(a: Numbers, b: Numbers) -> Numbers:
    return (np.asarray(a).astype(np.int64) & np.asarray(b).astype(np.int64)) + 0 * (_exact(a) + _exact(b))


def _truth(x: Numbers) -> Numbers:
    return np.abs(np.sign(x))


# `heaviside` and `sign` stand in for the comparisons because they keep NaN.
_OPERATIONS: dict[str, Callable[..., Numbers]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda a, b: _finite(np.divide(a, b)),
    "//": lambda a, b: _finite(np.floor(np.divide(a, b))),
    "%": lambda a, b: _exact(a) - np.floor(np.divide(a, b)) * b,
    "**": lambda a, b: _finite(np.power(a, b)) + 0 * (a + b),
    "<<": lambda a, b: _finite(a * np.exp2(b)),
    ">>": lambda a, b: np.floor(a / np.exp2(b)),
    "&": _bit_and,
    "negative": np.negative,
    "<": lambda a, b: np.heaviside(b - a, 0.0),
    "<=": lambda a, b: np.heaviside(b - a, 1.0),
    ">": lambda a, b: np.heaviside(a - b, 0.0),
    ">=": lambda a, b: np.heaviside(a - b, 1.0),
    "==": lambda a, b: 1.0 - _truth(a - b),
    "!=": lambda a, b: _truth(a - b),
    "not": lambda a: 1.0 - _truth(a),
    "and": lambda a, b: np.where(np.abs(a) > 0, b, a),
    "or": lambda a, b: np.where(a == 0, b, a),
    "if": lambda test, a, b: np.where(test == 0, b, a) + 0 * test,
    "cdiv": _cdiv,
    "round_up": lambda a, b: _cdiv(a, b) * b,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "log2": lambda a: _finite(np.log2(a)),
    "next_power_of_2": lambda a: np.exp2(np.frexp(np.maximum(np.ceil(a) - 1, 0))[1] + 0.0 * a),
}


@lru_cache(maxsize=4096)
def number_of(value: str | float) -> float:
    """Return the number that stands for a value in a scope. Text gets 48 bits of its hash."""
    return float(int.from_bytes(sha256(value.encode()).digest()[:6]) if isinstance(value, str) else value)


def function_of(node: Node) -> Function:
    """Return a function that computes the node from a scope. Call it under `np.errstate(all="ignore")`."""
    if node.operation == "name":
        name = str(node.value)
        return lambda scope: scope[name]
    if not node.operands:
        constant = number_of(node.value)
        return lambda scope: constant
    operation, operands = _OPERATIONS[node.operation], list(map(function_of, node.operands))
    return lambda scope: operation(*[each(scope) for each in operands])

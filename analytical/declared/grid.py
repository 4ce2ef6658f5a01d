"""What all the spaces of a declared kernel share: its codes as arrays, and its expressions as functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.declared.declaration import Declaration
from tilewright.analytical.declared.evaluation import Function, Numbers, function_of, number_of
from tilewright.analytical.declared.expressions import Expression
from tilewright.analytical.parameters import Parameters

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

_LONGEST_TABLE = 1 << 16


class Formula(NamedTuple):
    """An expression that is ready to compute."""

    expression: Expression
    compute: Function
    columns: frozenset[int]
    """The positions of the parameters that it reads."""


class Grid:
    def __init__(self, declaration: Declaration, parameters: Parameters) -> None:
        self.declaration = declaration
        self.names = parameters.names
        self.codes: list[Sequence[int]] = [each.codes for each in parameters.fields]
        """Each parameter's codes, in ascending order."""
        self._has = list(map(_membership, self.codes))
        self._numbers = {
            column: np.array(list(map(number_of, each.choices)))
            for column, each in enumerate(parameters.fields)
            if each.choices
        }
        self.rules = list(map(self.formula, declaration.rules))
        self.clauses = [self.formula(each) for rule in declaration.rules for each in rule.clauses()]
        """The rules in their smallest parts, so that a sampler can apply each as early as possible."""
        self.features = list(map(self.formula, declaration.features))
        self.cost = self.formula(declaration.cost) if declaration.cost else None
        self.baseline = {
            name: self.formula(each)
            for name, each in declaration.baseline.items()
            if isinstance(each, Expression)
        }
        rows = [parameters.row(dict(zip(self.names, each, strict=True))) for each in declaration.tilings]
        self.listed: Rows | None = np.array(rows, np.int64) if rows else None
        """The rows of `tilings`, if the declaration lists them."""
        self._listed_keys = frozenset(() if self.listed is None else row_keys(self.listed))

    def formula(self, expression: Expression) -> Formula:
        columns = (column for column, name in enumerate(self.names) if name in expression.names)
        return Formula(expression, function_of(expression.tree), frozenset(columns))

    def contains(self, rows: Rows) -> Mask:
        """Return, for each row, whether the declaration offers it, before any rule."""
        if self.listed is not None:
            return np.fromiter(map(self._listed_keys.__contains__, row_keys(rows)), np.bool_, len(rows))
        found = np.ones(len(rows), np.bool_)
        for has, codes in zip(self._has, rows.T, strict=True):
            found &= has(codes)
        return found

    def scope(self, rows: Rows, columns: Iterable[int]) -> dict[str, Numbers]:
        """Return some of the rows' columns by name, as the numbers that expressions read."""
        return {
            self.names[column]: self._numbers[column].take(rows[:, column], mode="clip")
            if column in self._numbers
            else rows[:, column].astype(np.float64)
            for column in columns
        }


def row_keys(rows: Rows) -> list[bytes]:
    """Return something hashable for each row."""
    packed = np.ascontiguousarray(rows, np.int64)
    return list(packed.view(f"V{8 * packed.shape[1]}").ravel().tolist())


def _membership(codes: Sequence[int]) -> Callable[[Rows], Mask]:
    low, high = codes[0], codes[-1]
    if high - low < _LONGEST_TABLE:
        # A code outside the table is clipped to one of its ends, which are false.
        table = np.zeros(high - low + 3, np.bool_)
        table[np.array(codes) - (low - 1)] = True
        return lambda column: table.take(column - (low - 1), mode="clip")
    if isinstance(codes, range):
        step = codes.step
        return lambda column: (column >= low) & (column <= high) & ((column - low) % step == 0)
    listed = np.array(codes)
    return lambda column: listed.take(np.searchsorted(listed, column), mode="clip") == column

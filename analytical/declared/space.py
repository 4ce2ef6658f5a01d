"""The legal tilings of one problem of a declared kernel."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.declared.evaluation import Numbers, function_of, number_of
from tilewright.analytical.declared.grid import Formula, Grid, Mask, Rows
from tilewright.analytical.declared.sampling import Product, moves
from tilewright.analytical.declared.values import contains, values_text
from tilewright.analytical.model import Space, Tiling, Violation
from tilewright.analytical.operator import Task


class DeclaredSpace(Space):
    def __init__(self, task: Task, grid: Grid, figures: Mapping[str, float]) -> None:
        super().__init__(task)
        self._grid, self._declared = grid, grid.declaration
        self._problem = {each.name: task.problem.value(each.name) for each in task.operator.fields}
        self._known = {**figures, **self._problem}
        # A figure that this device lacks is undefined. Only a cost, a feature or a baseline can read one.
        self._constants = defaultdict(lambda: math.nan, {k: number_of(v) for k, v in self._known.items()})
        fields = task.parameters.fields
        self._pins = {(at := grid.names.index(name)): fields[at].encode(value) for name, value in task.pins}

    def violations(self, tiling: Tiling) -> list[Violation]:
        undeclared = [
            Violation(f"parameters.{name}", f"{name} = {tiling[name]} is not declared: {values_text(values)}")
            for name, values in self._declared.parameters.items()
            if not contains(values, tiling[name])
        ]
        if undeclared:
            return undeclared
        row = np.array([self.task.parameters.row(tiling)], np.int64)
        broken = [] if self._grid.contains(row)[0] else [Violation("tilings", "it is not a listed tiling")]
        return broken + [
            Violation(rule.expression.text, self._why_broken(rule, row, tiling))
            for rule in self._grid.rules
            if not self.holds(row, [rule])[0]
        ]

    def legal(self, rows: Rows) -> Mask:
        rows = np.asarray(rows, np.int64).reshape(-1, len(self._grid.names))
        found = self._grid.contains(rows) & self.holds(rows, self._grid.clauses)
        for column, code in self._pins.items():
            found &= rows[:, column] == code
        return found

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        if (rows := self._grid.listed) is not None:
            rows = rows[self.legal(rows)]
        else:
            rows, is_whole = Product(self._codes, self._grid.clauses, self.holds).find(
                count, rng, self.task.sizes
            )
            if not is_whole and len(rows) < count and (baseline := self.baseline()):
                near = [rows, np.array([self.task.parameters.row(baseline)]), self.neighbours(baseline)]
                rows = np.unique(np.concatenate(near), axis=0)
            rows = rows[self.legal(rows)] if self._pins else rows
        return rows[rng.choice(len(rows), min(count, len(rows)), replace=False)]

    def neighbours(self, tiling: Tiling) -> Rows:
        """Return the tilings that differ in one parameter or, in a list with none such, in the fewest."""
        row = self.task.parameters.row(tiling)
        if (listed := self._grid.listed) is not None:
            changes = np.count_nonzero(listed != row, axis=1)
            others = self.legal(listed) & (changes > 0)
            nearest: Rows = listed[others & (changes == changes.min(where=others, initial=len(row)))]
            return nearest
        codes = [moves(each, code, self.task.sizes) for each, code in zip(self._codes, row, strict=True)]
        columns = np.repeat(np.arange(len(row)), list(map(len, codes)))
        rows = np.tile(np.array(row, np.int64), (len(columns), 1))
        rows[np.arange(len(columns)), columns] = [code for each in codes for code in each]
        return rows[self.legal(rows)]

    def baseline(self) -> Tiling | None:
        """Return the declared baseline with the task's pins, if that is legal for this problem."""
        tiling: Tiling = dict(self._declared.baseline)
        for name, formula in self._grid.baseline.items():
            with np.errstate(all="ignore"):
                number = float(formula.compute(self._constants))
            if not number.is_integer():
                return None
            tiling[name] = type(self._declared.parameters[name][0])(number)
        return self.refit(tiling) if tiling else None

    def refit(self, tiling: Tiling) -> Tiling | None:
        # It may have been stored under an earlier declaration, with other parameters or values.
        pinned, declared = tiling | dict(self.task.pins), self._declared.parameters
        if pinned.keys() != declared.keys() or not all(contains(declared[k], v) for k, v in pinned.items()):
            return None
        return super().refit(pinned)

    def prior_us(self, rows: Rows) -> NDArray[np.float64] | None:
        """Return the declared cost. Where it is undefined or not positive, the highest of the others."""
        if self._grid.cost is None:
            return None
        (times,) = self._computed(rows, [self._grid.cost])
        usable = np.isfinite(times) & (times > 0)
        return np.where(usable, times, times.max(where=usable, initial=0) or 1.0)

    def features(self, rows: Rows) -> NDArray[np.float64] | None:
        """Return the declared features. An undefined one reads 0."""
        if not self._grid.features:
            return None
        return np.nan_to_num(self._computed(rows, self._grid.features).T, posinf=0, neginf=0)

    def holds(self, rows: Rows, rules: Sequence[Formula]) -> Mask:
        """Return, for each row, whether all of these rules are true. An undefined rule is not."""
        scope, found = self._scope(rows, rules), np.ones(len(rows), np.bool_)
        with np.errstate(all="ignore"):
            for rule in rules:
                found &= np.abs(rule.compute(scope)) > 0
        return found

    @cached_property
    def _codes(self) -> list[Sequence[int]]:
        """Each parameter's codes, or its pin."""
        return [[self._pins[at]] if at in self._pins else each for at, each in enumerate(self._grid.codes)]

    def _scope(self, rows: Rows, formulas: Sequence[Formula]) -> dict[str, Numbers]:
        scope = self._constants.copy()
        scope.update(self._grid.scope(rows, {column for each in formulas for column in each.columns}))
        return scope

    def _computed(self, rows: Rows, formulas: Sequence[Formula]) -> NDArray[np.float64]:
        scope, values = self._scope(rows, formulas), np.empty((len(formulas), len(rows)))
        with np.errstate(all="ignore"):
            for position, each in enumerate(formulas):
                values[position] = each.compute(scope)
        return values

    def _why_broken(self, rule: Formula, row: Rows, tiling: Tiling) -> str:
        given = {**self._known, **tiling}
        values = [f"{name} = {given[name]}" for name in rule.expression.names]
        sides = [rule._replace(compute=function_of(side)) for _, side in rule.expression.sides]
        *numbers, outcome = self._computed(row, [*sides, rule])[:, 0].tolist()
        for (text, _), number in zip(rule.expression.sides, numbers, strict=True):
            values.append(f"{text} = {number:.16g}" if math.isfinite(number) else f"{text} is undefined")
        verdict = "cannot be computed" if math.isnan(outcome) else "is false"
        return f"the rule {rule.expression.text} {verdict}" + (f": {', '.join(values)}" if values else "")

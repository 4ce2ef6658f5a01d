"""The arithmetic of a declaration, read into a tree that holds nothing but names, numbers and operations.

Python's parser reads the text, but nothing is compiled or run. `evaluation` computes a tree's values.
"""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote

MAX_LENGTH = 1000
MAX_DEPTH = 64
_MAX_STEPS = 2000
_MAX_LOG2 = 1000.0
"""A 64-bit float overflows at 2 to the power of 1024."""


class Variable(NamedTuple):
    """What an expression may assume of a name."""

    largest: float = 1
    choices: tuple[str, ...] = ()
    """Its values, if they are names and not numbers."""


class Node(NamedTuple):
    operation: str
    """A key of `OPERATIONS`, or `name`, `number` or `text`."""
    operands: tuple["Node", ...] = ()
    value: str | float = 0.0
    largest: float = 1
    """About the largest magnitude that it can have."""
    choices: tuple[str, ...] = ()
    """Its values, if they are text."""
    steps: int = 1
    """The size of its tree. A chained comparison or `in` uses an operand several times."""


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Node
    names: tuple[str, ...]
    """The variables that it reads, in the order in which they first appear."""
    sides: tuple[tuple[str, Node], ...]
    """The computed sides of its comparisons, with their text, to explain a broken rule."""

    def clauses(self) -> Iterator["Expression"]:
        """Yield the parts that `and` joins, which must each be true. They keep the text of the whole."""
        if self.tree.operation != "and":
            yield self
            return
        for part in self.tree.operands:
            yield from Expression(self.text, part, tuple(_names_in(part)), ()).clauses()


def _names_in(node: Node) -> Iterator[str]:
    if node.operation == "name":
        yield str(node.value)
    for each in node.operands:
        yield from _names_in(each)


def _power(base: float, exponent: float) -> float:
    base = max(base, 1.0)
    return math.inf if math.log2(base) * exponent > _MAX_LOG2 else float(base**exponent)


_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&"},
    **{ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negative"},
}
_DIVISIONS = ("/", "//", "%", "cdiv", "round_up")
FUNCTIONS = {
    **dict.fromkeys(("cdiv", "round_up", "min", "max"), 2),
    **dict.fromkeys(("abs", "ceil", "floor", "sqrt", "log2", "next_power_of_2"), 1),
}
"""The number of arguments of each. `min` and `max` take more too."""

OPERATIONS: dict[str, Callable[..., float]] = {
    **dict.fromkeys((*_COMPARISONS.values(), "not"), lambda *_: 1),
    **dict.fromkeys(("+", "-", "round_up"), lambda a, b: a + b),
    **dict.fromkeys(("/", "//", "cdiv", ">>", "negative", "abs", "ceil", "floor"), lambda a, *_: a),
    **dict.fromkeys(("and", "or", "if", "max", "&"), max),
    "*": lambda a, b: a * b,
    "%": lambda a, b: b,
    "**": _power,
    "<<": lambda a, b: a * _power(2, b),
    "min": min,
    "sqrt": math.sqrt,
    "log2": lambda a: math.log2(max(a, 2)),
    "next_power_of_2": lambda a: max(2 * a, 1),
}
"""For each operation, the `Node.largest` of its result from those of its operands."""


def parse_expression(text: object, variables: Mapping[str, Variable]) -> Expression:
    """Return the expression that the text spells. Raises `InputError` for anything but arithmetic."""
    if not isinstance(text, str | int | float):
        raise InputError(f'an expression is text, such as "BLOCK <= cols", not {quote(text)}')
    source = " ".join(str(text).split())
    if len(source) > MAX_LENGTH or not source.isprintable():
        raise InputError(f"an expression has at most {MAX_LENGTH} printable characters")
    try:
        syntax = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{quote(source)} is not an expression; write it as in Python") from None
    reader = _Reader(variables)
    tree = _numeric(reader.read(syntax, 0))
    return Expression(ast.unparse(syntax), tree, tuple(reader.names), tuple(reader.sides.items()))


class _Reader:
    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self.names: dict[str, None] = {}
        self.sides: dict[str, Node] = {}

    def read(self, syntax: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise InputError(f"the expression is nested more than {MAX_DEPTH} deep")

        def parts(*operands: ast.expr) -> list[Node]:
            return [self.read(each, depth + 1) for each in operands]

        match syntax:
            case ast.Constant(str(text)):
                return Node("text", value=text, choices=(text,))
            case ast.Constant(int(number) | float(number)):
                if not number < 2**63:
                    raise InputError("a number in an expression must be below 2**63")
                return Node("number", value=float(number), largest=float(number))
            case ast.Name(name):
                return self._name(name)
            case ast.UnaryOp(op, operand) if type(op) in _SYMBOLS:
                return _apply(_SYMBOLS[type(op)], *parts(operand))
            case ast.BinOp(left, op, right) if type(op) in _SYMBOLS:
                return _apply(_SYMBOLS[type(op)], *parts(left, right))
            case ast.BoolOp(op, operands):
                return _fold(_SYMBOLS[type(op)], parts(*operands))
            case ast.IfExp(test, body, orelse):
                return _apply("if", *parts(test, body, orelse))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.Tuple(items) | ast.List(items)]) if (
                items
            ):
                item, *members = parts(left, *items)
                found = _fold("or", [_compare("==", item, each) for each in members])
                return found if isinstance(op, ast.In) else _apply("not", found)
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                sides = parts(left, *others)
                written = zip((left, *others), sides, strict=True)
                self.sides |= {ast.unparse(text): side for text, side in written if side.operands}
                pairs = zip(ops, sides, sides[1:], strict=False)
                return _fold("and", [_compare(_COMPARISONS[type(op)], a, b) for op, a, b in pairs])
            case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
                if name in ("min", "max") and len(arguments) > 2:
                    return _fold(name, parts(*arguments))
                if len(arguments) != FUNCTIONS[name]:
                    raise InputError(f"{name} takes {FUNCTIONS[name]} arguments, not {len(arguments)}")
                return _apply(name, *parts(*arguments))
            case ast.Call():
                raise InputError(f"only these functions can be called, by position: {', '.join(FUNCTIONS)}")
        column = syntax.col_offset + 1
        raise InputError(
            f"column {column}: only arithmetic, comparisons, and, or, not and if-else are allowed"
        )

    def _name(self, name: str) -> Node:
        if variable := self._variables.get(name):
            self.names[name] = None
            return Node("name", (), name, float(variable.largest), variable.choices)
        if name in ("true", "false"):
            return Node("number", value=float(name == "true"))
        raise InputError(f"unknown name {quote(name)}; allowed: {', '.join(self._variables)}")


def _numeric(node: Node) -> Node:
    if node.choices:
        raise InputError(f"{quote(node.value)} is text, which only ==, != and in can compare")
    return node


def _apply(operation: str, *operands: Node) -> Node:
    magnitudes = [_numeric(each).largest for each in operands]
    if operation in _DIVISIONS and operands[1].operation == "number" and not operands[1].value:
        raise InputError("it divides by zero")
    if (largest := OPERATIONS[operation](*magnitudes)) > 2**_MAX_LOG2:
        raise InputError("its value can grow too large to compute")
    if (steps := 1 + sum(each.steps for each in operands)) > _MAX_STEPS:
        raise InputError(f"it takes over {_MAX_STEPS} steps to compute")
    return Node(operation, operands, largest=largest, steps=steps)


def _fold(operation: str, operands: list[Node]) -> Node:
    """Return an associative operation on many operands, as a balanced tree so that it stays shallow."""
    if len(operands) <= 2:
        return reduce(lambda a, b: _apply(operation, a, b), operands)
    middle = len(operands) // 2
    return _apply(operation, _fold(operation, operands[:middle]), _fold(operation, operands[middle:]))


def _compare(operation: str, left: Node, right: Node) -> Node:
    if not (left.choices and right.choices and operation in ("==", "!=")):
        return _apply(operation, left, right)
    if set(left.choices).isdisjoint(right.choices):
        name, other = (left, right) if left.operation == "name" else (right, left)
        raise InputError(
            f"{name.value} is never {quote(other.value)}; it is one of {', '.join(name.choices)}"
        )
    return Node(operation, (left, right))

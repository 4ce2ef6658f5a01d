"""How tasks and shapes become rows."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Text, func, literal_column

from tilewright.analytical.keys import hardware_key
from tilewright.analytical.operator import Task
from tilewright.storage.documents import definition
from tilewright.storage.tables import withdrawals

IN_FORCE = withdrawals.c.restored_at.is_(None)

SIZE_DIGITS = 15
_LARGEST = 10**SIZE_DIGITS - 1


def pack_sizes(sizes: Iterable[int]) -> str:
    """Return any number of sizes as digits of one width, so that the text sorts as the sizes do."""
    return "".join([str(min(size, _LARGEST)).zfill(SIZE_DIGITS) for size in sizes])


def unpack_sizes(text: str | bytes) -> tuple[int, ...]:
    return tuple([int(text[start : start + SIZE_DIGITS]) for start in range(0, len(text), SIZE_DIGITS)])


def size_at(packed: ColumnElement[str], position: int) -> ColumnElement[str]:
    """Return SQL for one of a column's packed sizes, counted from 0."""
    start = position * SIZE_DIGITS + 1
    return func.substr(packed, literal_column(str(start)), literal_column(str(SIZE_DIGITS)), type_=Text)


def task_row(task: Task) -> dict[str, Any]:
    problem = task.problem
    return {
        "key": task.key,
        "problem_key": task.problem_key,
        "kind": task.problem_kind,
        "hardware": hardware_key(problem.chip),
        "narrowing": task.narrowing,
        "op": task.operator.name,
        "chip": problem.chip.name,
        "dtype": str(task.fields().get("dtype") or ""),
        "kernel": problem.kernel_name,
        "sizes": pack_sizes(task.sizes),
        "reversed_sizes": pack_sizes(reversed(task.sizes)),
        "definition": definition(task),
    }

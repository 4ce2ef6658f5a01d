"""Changes to how a matmul's inputs are stored that would gain more than any tiling can."""

from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import Value
from tilewright.analytical.matmul.problem import Matmul, make_problem
from tilewright.analytical.matmul.records import SECTOR_BYTES
from tilewright.analytical.model import Advice
from tilewright.analytical.operator import Task

LEAST_GAIN = 1.1


def _changes(problem: Matmul) -> Iterator[tuple[dict[str, Value], str]]:
    """Yield each change that may help, alone and then all together, with its kind."""
    unit = min(problem.chip.line_bytes, SECTOR_BYTES) * 8 // DTYPES[problem.dtype].bits
    changes: list[tuple[dict[str, Value], str]] = []
    for axis in "KN":
        side = getattr(problem, axis)
        if side % unit:
            changes.append(({axis: side + -side % unit}, f"pad-{axis.lower()}"))
    if problem.b_layout != "nz":
        changes.append(({"b_layout": "nz"}, "nz-weights"))
    yield from changes
    if len(changes) > 1:
        together = {name: value for change, _ in changes for name, value in change.items()}
        yield together, "combined"


def advice(task: Task) -> list[Advice]:
    """Return the changes that gain over a tenth, best first. Both sides are the model's instant estimates.

    All of them together are named only if that gains another tenth.
    """
    problem = cast(Matmul, task.problem)
    fields = {name: value for name, value in vars(problem).items() if name != "chip"}
    now_us, found = Task(task.operator, problem, allow=task.allow).model().estimate().time_us, list[Advice]()
    for change, kind in _changes(problem):
        with suppress(InputError, NoTilingError):
            changed = Task(task.operator, make_problem(problem.chip, fields | change), allow=task.allow)
            time_us = changed.model().estimate().time_us
            rival_us = min([now_us, *(each.time_us for each in found if len(change) > 1)])
            if rival_us > LEAST_GAIN * time_us:
                found.append(Advice(kind, change, time_us, now_us / time_us))
    return sorted(found, key=lambda each: each.time_us)

"""The tuned tasks that differ from a given one only in shape, and not by much."""

import math

from sqlalchemy import Select, Text, bindparam, select, tuple_, union_all

from analytical.operator import Task
from storage.reader import Reader
from storage.rows import SIZES, sizes
from storage.tables import tasks

_REACH = 4
"""A tiling made for a size over this many times larger or smaller has nothing to teach the model."""
_EACH_SIDE = 16


def _side(above: bool) -> Select[str, int, int, int]:
    """Walks `ix_tasks_nearby` away from the task: first come those that differ only in their first size."""
    order = [tasks.c[name] for name in reversed(SIZES)]
    place, start = tuple_(*order), tuple_(*(bindparam(name) for name in reversed(SIZES)))
    last, *others = order
    walk = (
        select(tasks.c.key, *tasks.c[SIZES])
        .where(
            tasks.c.kind == bindparam("kind", type_=Text),
            place > start if above else place < start,
            last <= bindparam(f"{last.name}_high") if above else last >= bindparam(f"{last.name}_low"),
            *(each.between(bindparam(f"{each.name}_low"), bindparam(f"{each.name}_high")) for each in others),
            tasks.c.newest_result > 0,
        )
        .order_by(*(each if above else each.desc() for each in order))
    )
    return select(walk.limit(_EACH_SIDE).subquery())


class Nearby:
    def __init__(self, reader: Reader) -> None:
        self._read = reader.prepare(union_all(_side(above=True), _side(above=False)))

    def keys(self, task: Task) -> list[str]:
        """Nearest first."""
        own = sizes(task)
        parameters: dict[str, object] = {"kind": task.kind, **own}
        for name, size in own.items():
            parameters |= {f"{name}_low": -(-size // _REACH), f"{name}_high": size * _REACH}
        found = [
            (sum(abs(math.log(a / b)) for a, b in zip(theirs, own.values(), strict=True) if b), key)
            for key, *theirs in self._read(parameters)
        ]
        return [key for _, key in sorted(found)]

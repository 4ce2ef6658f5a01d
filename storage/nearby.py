"""The tuned problems that resemble a given one: at a shape nearby, or at its shape with other fields."""

import json
import math
from functools import cache, lru_cache
from operator import sub
from typing import Any

from sqlalchemy import Select, Text, bindparam, cast, select, union_all

from tilewright.analytical.keys import hardware_key
from tilewright.analytical.operator import Task
from tilewright.storage.reader import Read, Reader
from tilewright.storage.rows import pack_sizes, size_at, unpack_sizes
from tilewright.storage.tables import tasks

_REACH = 4
"""A tiling made for a size over this many times larger or smaller has nothing to teach the model."""
_EACH_SIDE = 16
_MOST_VARIANTS = 32


def _side(rank: int, above: bool) -> Select[str]:
    """Return a query that walks the index away from the task, starting with changes to the first size."""
    place, start = tasks.c.reversed_sizes, bindparam("start", type_=Text)
    walk = (
        select(place)
        .where(
            tasks.c.kind == bindparam("kind", type_=Text),
            place > start if above else place < start,
            place <= bindparam("highest", type_=Text) if above else place >= bindparam("lowest", type_=Text),
            *(
                size_at(place, at).between(bindparam(f"low_{at}"), bindparam(f"high_{at}"))
                for at in range(rank)
            ),
            tasks.c.newest_result > 0,
        )
        .order_by(place if above else place.desc())
    )
    return select(walk.limit(_EACH_SIDE).subquery())


class Nearby:
    def __init__(self, reader: Reader) -> None:
        @cache
        def walk(rank: int) -> Read:
            return reader.prepare(union_all(_side(rank, above=True), _side(rank, above=False)))

        self._walk = walk
        same = (tasks.c[name] == bindparam(name, type_=Text) for name in ("hardware", "op", "sizes"))
        variants = select(cast(tasks.c.definition, Text)).where(*same, tasks.c.newest_result > 0)
        self._variants = reader.prepare(variants.limit(_MOST_VARIANTS))

    def shapes(self, task: Task) -> list[tuple[int, ...]]:
        """Return some tuned shapes of problems that have all the task's other fields, nearest first."""
        sizes = task.sizes
        own = sizes[::-1]
        parameters = {"kind": task.problem_kind, "start": pack_sizes(own), "lowest": "", "highest": ""}
        for at, size in enumerate(own):
            low, high = pack_sizes([-(-size // _REACH)]), pack_sizes([size * _REACH])
            parameters[f"low_{at}"], parameters[f"high_{at}"] = low, high
            parameters["lowest"] += low
            parameters["highest"] += high
        logs, found = _logs(sizes), {_unpacked(text) for (text,) in self._walk(len(own))(parameters)}
        return [each for _, each in sorted((_apart(logs, theirs), each) for each, theirs in found)]

    def variants(self, task: Task) -> list[dict[str, Any]]:
        """Return the definitions of tuned tasks that have this one's operator, hardware and shape."""
        hardware, sizes = hardware_key(task.problem.chip), pack_sizes(task.sizes)
        rows = self._variants({"hardware": hardware, "op": task.operator.name, "sizes": sizes})
        return [json.loads(text) for (text,) in rows]


def _logs(sizes: tuple[int, ...]) -> tuple[float, ...]:
    return tuple(math.log(max(1, size)) for size in sizes)


@lru_cache(maxsize=1 << 14)
def _unpacked(text: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the sizes of a place in the index, and their logarithms."""
    sizes = unpack_sizes(text)[::-1]
    return sizes, _logs(sizes)


def _apart(logs: tuple[float, ...], others: tuple[float, ...]) -> float:
    return math.fsum(map(abs, map(sub, logs, others)))


def distance(sizes: tuple[int, ...], others: tuple[int, ...]) -> float:
    """Return the distance between two shapes: the sum of the logarithms of their sizes' ratios."""
    return _apart(_logs(sizes), _logs(others))

"""The tuned problems that resemble a given one: at a shape nearby, or at its shape with other fields."""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import BigInteger, Text, bindparam, cast, exists, func, select

from tilewright.analytical.keys import hardware_key
from tilewright.analytical.operator import Task
from tilewright.storage.reader import Reader
from tilewright.storage.rows import IN_FORCE, pack_sizes
from tilewright.storage.tables import IS_FAILURE, measurements, results, tasks, withdrawals

if TYPE_CHECKING:
    from tilewright.storage.shape_index import ShapeIndex

_MOST_VARIANTS = 32
_MOST_UNTUNED_KINDS = 4096
_LATE_RESULTS = 64
"""On PostgreSQL a result can become visible after those with higher ids, so this many are read again."""


class Stamp(NamedTuple):
    """How far the store has grown. On SQLite, it changes with every result, run and withdrawal."""

    last_result: int | None = None
    last_run: int | None = None
    last_withdrawal: int | None = None
    restored: int = 0


class Survey(NamedTuple):
    """Which further reads can tell a miss anything. Most misses need none."""

    stamp: Stamp
    has_marks: bool
    """Whether some tiling has failed for the problem, or is withdrawn."""
    has_variants: bool


class Nearby:
    """A kind's tuned shapes are read on its first miss, and then only those that are added."""

    def __init__(self, reader: Reader) -> None:
        last = (select(func.max(each.c.id)) for each in (results, measurements, withdrawals))
        parts = (*last, select(func.count(withdrawals.c.restored_at)))
        same = [tasks.c[name] == bindparam(name, type_=Text) for name in ("hardware", "op", "sizes")]
        variants = select(cast(tasks.c.definition, Text)).where(*same, tasks.c.newest_result > 0)
        self._variants = reader.prepare(variants.limit(_MOST_VARIANTS))
        key = bindparam("key", type_=Text)
        withdrawn = exists().where(withdrawals.c.problem_key == key, IN_FORCE)
        failed = exists().where(measurements.c.problem_key == key, IS_FAILURE)
        stamp = (each.scalar_subquery() for each in parts)
        self._survey = reader.prepare(select(withdrawn | failed, variants.exists(), *stamp))
        of_kind = tasks.c.kind == bindparam("kind", type_=Text)
        self._places = reader.prepare(
            select(tasks.c.reversed_sizes).where(of_kind, tasks.c.newest_result > 0)
        )
        is_new = tasks.c.newest_result > bindparam("after", type_=BigInteger)
        self._new_places = reader.prepare(select(tasks.c.kind, tasks.c.reversed_sizes).where(is_new))
        self._lock = threading.Lock()
        self._seen = Stamp()
        self._indexes: dict[str, ShapeIndex] = {}
        self._untuned_kinds: set[str] = set()

    def survey(self, task: Task) -> Survey:
        """Look around a problem in one read, and take in the shapes that were tuned since the last."""
        with self._lock:
            (row,) = self._survey(_parameters(task))
            if row[2:] != self._seen:
                self._take_in(self._seen, Stamp._make(row[2:]))
            return Survey(self._seen, row[0], row[1])

    def _take_in(self, seen: Stamp, now: Stamp) -> None:
        if now.restored != seen.restored or (now.last_result or 0) < (seen.last_result or 0):
            self._indexes, self._untuned_kinds = {}, set()
        elif now.last_result != seen.last_result and (self._indexes or self._untuned_kinds):
            added = defaultdict(list)
            for kind, place in self._new_places({"after": max(0, (seen.last_result or 0) - _LATE_RESULTS)}):
                added[kind].append(place)
            self._untuned_kinds -= added.keys()
            for kind in added.keys() & self._indexes.keys():
                self._indexes[kind] = self._indexes[kind].extended(added[kind])
        self._seen = now

    def shapes(self, task: Task) -> Iterator[tuple[int, ...]]:
        """Return the tuned shapes of problems that have all the task's other fields, nearest first.

        They are as of the last `survey`, and some may have lost their results since.
        """
        kind = task.problem_kind
        with self._lock:
            if kind not in self._indexes and kind not in self._untuned_kinds:
                self._read_kind(kind)
            index = self._indexes.get(kind)
        return index.nearest(task.sizes) if index else iter(())

    def _read_kind(self, kind: str) -> None:
        from tilewright.storage.shape_index import ShapeIndex  # a stored lookup must not load numpy

        if rows := self._places({"kind": kind}):
            self._indexes[kind] = ShapeIndex.of(place for (place,) in rows)
            return
        if len(self._untuned_kinds) >= _MOST_UNTUNED_KINDS:
            self._untuned_kinds.clear()
        self._untuned_kinds.add(kind)

    def variants(self, task: Task) -> list[dict[str, Any]]:
        """Return the definitions of tuned tasks that have this one's operator, hardware and shape."""
        return [json.loads(text) for (text,) in self._variants(_parameters(task))]


def _parameters(task: Task) -> dict[str, str]:
    hardware, sizes = hardware_key(task.problem.chip), pack_sizes(task.sizes)
    return {"key": task.problem_key, "hardware": hardware, "op": task.operator.name, "sizes": sizes}


def distance(sizes: tuple[int, ...], others: tuple[int, ...]) -> float:
    """Return the distance between two shapes: the sum of the logarithms of their sizes' ratios."""
    pairs = zip(sizes, others, strict=False)
    return math.fsum(abs(math.log(ours or 1) - math.log(theirs or 1)) for ours, theirs in pairs)

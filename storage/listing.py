"""Paging through the tasks that have a standing result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, func, select

from tilewright.analytical.chips import Chip
from tilewright.analytical.keys import hardware_key
from tilewright.storage.best import EVIDENCE_RANK
from tilewright.storage.database import Database
from tilewright.storage.rows import pack_sizes, size_at, unpack_sizes
from tilewright.storage.tables import tasks

FACETS = ("op", "chip", "dtype", "kernel")

_ORDERS: dict[str, list[Any]] = {
    "newest": [tasks.c.newest_result.desc()],
    "shape": [tasks.c[name] for name in (*FACETS, "sizes", "newest_result")],
}
ORDERS = tuple(_ORDERS)
_TUNED = tasks.c.rung > 0
_MOST_TESTED = 10_000


class Criteria(NamedTuple):
    facets: Mapping[str, str]
    """Values of some of `FACETS`."""
    spans: Sequence[tuple[int, int] | None] = ()
    """The least and the greatest value of each of the operator's shape fields."""
    evidence: str | None = None
    """That of the task's best result."""
    profile: Chip | None = None
    """In place of the facet `chip`, for hardware that has several profiles: they share their results."""


class Listed(NamedTuple):
    problem_key: str
    definition: dict[str, Any]


class Listing:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, criteria: Criteria, order: str, offset: int, limit: int) -> tuple[int, list[Listed]]:
        """Return how many tasks match, and one page of them."""
        conditions = _conditions(criteria)
        # `newest_result` identifies a task as well as its key does, and `ix_tasks_search` alone can give it.
        page = select(tasks.c.newest_result).where(*conditions).order_by(*_ORDERS[order])
        ids = page.offset(offset).limit(limit)
        query = select(*tasks.c[Listed._fields]).where(_TUNED, tasks.c.newest_result.in_(ids))
        with self._database.transaction() as connection:
            total = connection.scalar(select(func.count()).where(*conditions)) or 0
            return total, [Listed(*each) for each in connection.execute(query.order_by(*_ORDERS[order]))]

    def every(self, criteria: Criteria, order: str) -> Iterator[Listed]:
        """Yield all the tasks that matched at the start, without holding many in memory."""
        query = select(*tasks.c[Listed._fields]).where(*_conditions(criteria)).order_by(*_ORDERS[order])
        with self._database.transaction() as connection:
            yield from map(Listed._make, connection.execute(query.execution_options(yield_per=1000)))

    def count_by_facets(self) -> Sequence[Any]:
        """Return each combination of `FACETS` that occurs, followed by its number of tasks."""
        facets = tasks.c[FACETS]
        query = select(*facets, func.count()).where(_TUNED).group_by(*facets).order_by(*facets)
        with self._database.transaction() as connection:
            return connection.execute(query).all()

    def shape_test(self, op: str, chip: Chip, dtype: str) -> Callable[[tuple[int, ...]], bool]:
        """Return a test that is false only of sizes at which no such task is stored.

        With it, a plan need not look up thousands of shapes in vain.
        """
        query = select(tasks.c.sizes).filter_by(hardware=hardware_key(chip), op=op, dtype=dtype)
        with self._database.transaction() as connection:
            stored = connection.scalars(query.limit(_MOST_TESTED)).all()
        if len(stored) == _MOST_TESTED:
            return lambda _: True
        return set(map(unpack_sizes, stored)).__contains__


def _conditions(criteria: Criteria) -> list[ColumnElement[bool]]:
    return [
        tasks.c.rung == EVIDENCE_RANK[criteria.evidence] if criteria.evidence else _TUNED,
        *(tasks.c[name] == value for name, value in criteria.facets.items()),
        *(
            size_at(tasks.c.sizes, at).between(pack_sizes(span[:1]), pack_sizes(span[1:]))
            for at, span in enumerate(criteria.spans)
            if span
        ),
        *([_once_on(criteria.profile)] if criteria.profile else []),
    ]


def _once_on(profile: Chip) -> ColumnElement[bool]:
    """Select the tasks on the profile's hardware; of those that differ only in profile, the newest."""
    other = tasks.alias()
    newer = exists().where(
        other.c.problem_key == tasks.c.problem_key,
        other.c.narrowing == tasks.c.narrowing,
        other.c.newest_result > tasks.c.newest_result,
    )
    return (tasks.c.hardware == hardware_key(profile)) & ~newer

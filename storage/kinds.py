"""What the store holds of all the problems of one kind, whatever their shapes."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import func, or_, select

from tilewright.analytical.evidence import Evidence, Setting
from tilewright.analytical.operator import Task
from tilewright.storage.best import ANY, EVIDENCE_RANK, Filters
from tilewright.storage.rows import IN_FORCE, unpack_sizes
from tilewright.storage.store import Store
from tilewright.storage.tables import IS_FAILURE, measurements, misses, tasks, withdrawals

Sizes = tuple[int, ...]


class Known(NamedTuple):
    settings: dict[Sizes, Setting]
    """For each shape that ran on a device: the setting with the strongest evidence, and then the newest."""
    marked: set[Sizes]
    """The shapes at which some tiling has failed or is withdrawn."""


def known_shapes(store: Store, task: Task, filters: Filters = ANY) -> Known:
    """Return the shapes of the task's kind that have device runs, failures or withdrawals."""
    problems = (
        select(tasks.c.problem_key, tasks.c.sizes).filter_by(kind=task.problem_kind).distinct().subquery()
    )
    setting = measurements.c["evidence", "toolchain", "identity", "cache"]
    runs = (
        select(problems.c.sizes, *setting)
        .join_from(problems, measurements, measurements.c.problem_key == problems.c.problem_key)
        .where(measurements.c.evidence != Evidence.SIMULATED)
        .group_by(problems.c.sizes, *setting)
        .order_by(func.max(measurements.c.id))
    )
    marks = (
        select(table.c.id).where(table.c.problem_key == problems.c.problem_key, counts).exists()
        for table, counts in ((withdrawals, IN_FORCE), (measurements, IS_FAILURE))
    )
    with store.database.transaction() as connection:
        rows = connection.execute(runs).all()
        marked = connection.scalars(select(problems.c.sizes).where(or_(*marks))).all()
    settings = {
        tuple(unpack_sizes(sizes)): Setting(Evidence(parts[0]), *parts[1:])
        for sizes, *parts in sorted(rows, key=lambda row: EVIDENCE_RANK[row.evidence])
        if all(want in (None, has) for want, has in zip(filters, parts, strict=True))
    }
    return Known(settings, {tuple(unpack_sizes(each)) for each in marked})


def missed_lookups(store: Store, task: Task) -> Counter[Sizes]:
    """Return how many lookups have missed at each shape of the task's kind."""
    store.misses.flush()
    prefix, counts = f"{task.problem_kind}|", Counter[Sizes]()
    query = select(misses.c.task_key, misses.c.lookups)
    with store.database.transaction() as connection:
        for key, lookups in connection.execute(
            query.where(misses.c.task_key.startswith(prefix, autoescape=True))
        ):
            # SQLite's LIKE ignores letter case.
            if key.startswith(prefix):
                counts[tuple(map(int, key.rpartition("|")[2].split("x")))] += lookups
    return counts
